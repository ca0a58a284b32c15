"""Which plots a report has, and what goes into each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rulebound.reporting.groups import Group
from rulebound.reporting.plots import accuracy_plot, bar_plot, line_plot, loss_plot, style
from rulebound.reporting.record import Record


@dataclass(frozen=True)
class Panel:
    task: str
    family: str
    training_lengths: list[int]
    image: str


def run_accuracy(record: Record) -> str | None:
    """One curve per family, styled in the order of `record.families`."""
    alone = Group(record.name, [record])
    curves = [(style(index), alone.by_length(family)) for index, family in enumerate(record.families)]
    return accuracy_plot(curves, _training_lengths([record])) if curves else None


def run_loss(record: Record) -> str | None:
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
        curves = [(style(index), group.by_length(family)) for index, group in present.items()]
        lengths = _training_lengths(group.first for group in present.values())
        panels.append(Panel(task, family, lengths, accuracy_plot(curves, lengths)))
    return panels


def group_loss(group: Group, index: int) -> str | None:
    curves = [(style(index), losses) for record in group.records if (losses := record.losses)]
    feedback_steps = sorted({step for record in group.records for step in record.feedback_steps})
    return loss_plot(curves, group.first.hardening_step, feedback_steps) if curves else None


def logged(records: Sequence[Record], keys: Sequence[str], up: str) -> str | None:
    """Entries of the training log: a curve for each key and record, styled in the order of `keys`."""
    curves = [(style(index), record.logged(key)) for index, key in enumerate(keys) for record in records]
    curves = [(look, points) for look, points in curves if points]
    return line_plot(curves, up) if curves else None


def by_step(curves: Mapping[str, Sequence[Sequence[Any]]]) -> str:
    """Accuracy against steps: a line for each seed, styled in the order of the names."""
    return line_plot([(style(index), one) for index, seeds in enumerate(curves.values()) for one in seeds], "accuracy")


def coefficients(rows: Sequence[Mapping[str, float]], kinds: Sequence[str]) -> str:
    series = [(style(index), [row[kind] for row in rows]) for index, kind in enumerate(kinds)]
    return bar_plot(series, [re.sub(r"[^x\d]", "", str(row["monomial"])) for row in rows], "coefficient")


def _training_lengths(records: Iterable[Record]) -> list[int]:
    return sorted({record.training_length for record in records if record.training_length})
