"""Which plots a report has, and what goes into each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from rulebound.reporting.groups import Group
from rulebound.reporting.plots import Plot, accuracy_plot, bar_plot, line_plot, loss_plot, style
from rulebound.reporting.record import Record
from rulebound.tasks.registry import TASKS


class Spread(NamedTuple):
    """The scores of one group's seeds at one length, each on `problems` problems."""

    label: str
    underfitted: bool
    length: int
    seeds: int
    problems: int
    median: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Panel:
    """One task's family of splits, as a plot and as the rows of a table."""

    task: str
    family: str
    metric: str
    name: str
    training_lengths: list[int]
    image: Plot
    rows: list[Spread]


def accuracy_name(record: Record, family: str, with_task: bool = False) -> str:
    """The words that name a family's files. Only a bundled task's own words are among them."""
    task = record.settings["task"]
    if not type(record.run.task).__module__.startswith("rulebound.") or task not in TASKS:
        return "accuracy by length"
    return f"accuracy by length {task * with_task} {family * (family != 'length')}"


def run_accuracy(record: Record) -> Plot | None:
    """One curve per family, styled in the order of `record.families`."""
    alone = Group(record.name, [record])
    curves = [(style(index, family), alone.by_length(family)) for index, family in enumerate(record.families)]
    return accuracy_plot(curves, _training_lengths([record])) if curves else None


def run_loss(record: Record) -> Plot | None:
    losses = record.losses
    return loss_plot([(style(0), losses)], record.hardening_step, record.feedback_steps) if losses else None


def compared_accuracy(groups: Sequence[Group]) -> list[Panel]:
    """One panel per task and family, with a curve per group, styled in the order of `groups`."""
    members: dict[tuple[str, str], dict[int, Group]] = {}
    for index, group in enumerate(groups):
        for family in group.first.families:
            members.setdefault((group.first.settings["task"], family), {})[index] = group
    panels = []
    for (task, family), present in members.items():
        curves = [(style(index, _with_seeds(group)), group.by_length(family)) for index, group in present.items()]
        lengths = _training_lengths(group.first for group in present.values())
        first = next(iter(present.values())).first
        name = accuracy_name(first, family, with_task=any(other != task for other, _ in members))
        rows = [row for group in present.values() for row in _spreads(group, family)]
        metric = first.families[family][0].metric
        panels.append(Panel(task, family, metric, name, lengths, accuracy_plot(curves, lengths), rows))
    return panels


def _with_seeds(group: Group) -> str:
    count = len(group.records)
    return f"{group.label}, {count} seed{'s' * (count > 1)}" + ", did not fit its training data" * group.underfitted


def _spreads(group: Group, family: str) -> list[Spread]:
    problems = {score.length: score.count for score in group.first.families[family]}
    return [
        Spread(group.label, group.underfitted, length, len(own), problems[length], median(own), min(own), max(own))
        for length, own in group.by_length(family).items()
    ]


def group_loss(group: Group, index: int) -> Plot | None:
    curves = [(style(index, _with_seeds(group)), losses) for record in group.records if (losses := record.losses)]
    feedback_steps = sorted({step for record in group.records for step in record.feedback_steps})
    return loss_plot(curves, group.first.hardening_step, feedback_steps) if curves else None


def logged(records: Sequence[Record], keys: Mapping[str, str], up: str) -> Plot | None:
    """Entries of the training log: a curve for each key and record. `keys` gives the labels, in the styles' order."""
    curves = [(style(index, keys[key]), record.logged(key)) for index, key in enumerate(keys) for record in records]
    curves = [(look, points) for look, points in curves if points]
    return line_plot(curves, up) if curves else None


def by_step(curves: Mapping[str, Sequence[Sequence[Any]]]) -> Plot:
    """Accuracy against steps: a line for each seed, styled in the order of the names."""
    lines = [(style(index, name), one) for index, (name, seeds) in enumerate(curves.items()) for one in seeds]
    return line_plot(lines, "accuracy")


def coefficients(rows: Sequence[Mapping[str, float]], kinds: Sequence[str]) -> Plot:
    series = [(style(index, kind), [row[kind] for row in rows]) for index, kind in enumerate(kinds)]
    return bar_plot(series, [re.sub(r"[^x\d]", "", str(row["monomial"])) for row in rows], "coefficient")


def _training_lengths(records: Iterable[Record]) -> list[int]:
    return sorted({record.training_length for record in records if record.training_length})
