"""Which plots a report has, and what goes into each."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from rulebound.blocks import Cell, Mark, Plot, Series, Table
from rulebound.reporting.groups import Group
from rulebound.reporting.record import Record
from rulebound.reporting.tables import accuracy_name, counted, score, whole


def run_accuracy(record: Record) -> Plot:
    """One curve for each family of splits."""
    series = [Series(family, _points([record], family), look) for look, family in enumerate(record.families)]
    caption = f"Accuracy against length for {', '.join(record.families)}"
    return Plot("lengths", "accuracy", series, "accuracy by length", caption, training_lengths([record]))


def compared_accuracy(groups: Sequence[Group]) -> Iterator[tuple[str, Plot, Table]]:
    """For each task and family a title, and the groups' scores as a plot and as a table."""
    members: dict[tuple[str, str], dict[int, Group]] = {}
    for look, group in enumerate(groups):
        for family in group.first.families:
            members.setdefault((group.first.settings["task"], family), {})[look] = group
    several_tasks = len({task for task, _ in members}) > 1
    for (task, family), present in members.items():
        first = next(iter(present.values())).first
        metric, name = first.families[family][0].metric, accuracy_name(first, family, several_tasks)
        rows = [row for group in present.values() for row in _spreads(group, family, metric)]
        counts = sorted({row[2].number for row in rows})
        seeds = "1 seed" if counts == [1] else f"{' or '.join(map(str, counts))} seeds"
        subject = f"{metric.replace('_', ' ').capitalize()} against length on {task}"
        if family != "length":
            subject += f" ({family})"

        series = [Series(_with_seeds(group), _points(group.records, family), look) for look, group in present.items()]
        marks = training_lengths(group.first for group in present.values())
        note = "" if counts == [1] else "Points: seeds. Line: their median. Band: their range."
        caption = f"{subject}. Points are seeds; lines are the median, and bands the range, over {seeds}."
        plot = Plot("lengths", "accuracy", series, name, caption, marks, note=note)

        caption = f"{subject}: the median and the range (min to max) over {seeds}."
        if underfitted := dict.fromkeys(group.label for group in present.values() if group.underfitted):
            caption += f" These did not fit their training data: {'; '.join(underfitted)}."
        columns = ("Arm", "Length", "Seeds", "Problems", "Median", "Min", "Max")
        title = f"{task}: {family}" if several_tasks else family
        yield title, plot, Table("", columns, rows, name=name, caption=caption)


def _points(records: Sequence[Record], family: str) -> list[tuple[int, float]]:
    return [(one.length, one.value) for record in records for one in record.families.get(family, []) if one.length]


def _spreads(group: Group, family: str, metric: str) -> Iterator[list[Any]]:
    points = _points(group.records, family)
    for length, problems in {one.length: one.count for one in group.first.families[family] if one.length}.items():
        values = [value for place, value in points if place == length]
        spread = (score(figure(values), metric) for figure in (median, min, max))
        yield [group.label, *map(whole, (length, len(values), problems)), *spread]


def _with_seeds(group: Group) -> str:
    label = f"{group.label}, {counted(len(group.records), 'seed')}"
    return f"{label}, did not fit its training data" if group.underfitted else label


def training_lengths(records: Iterable[Record]) -> list[Mark]:
    lengths = sorted({record.training_length for record in records if record.training_length})
    return [Mark(f"training length: {', '.join(map(str, lengths))}", lengths)] if lengths else []


def loss(group: Group, look: int | None = None) -> Plot | None:
    """A curve for each seed. A group has a `look` if it is compared with others."""
    label = "" if look is None else _with_seeds(group)
    series = [Series(label, losses, look or 0) for record in group.records if (losses := record.logged("loss"))]
    if not series:
        return None
    marks = []
    if (step := group.first.hardening_step) is not None:
        marks.append(Mark(f"gates hardened after step {step:,}", [step]))
    if steps := sorted({past["step"] for record in group.records for past in record.feedback_rounds}):
        marks.append(Mark("a feedback round begins", steps, dotted=True))
    if look is None:
        points = series[0].points
        name, caption = "training loss", f"Training loss by step, from {points[0][1]:.4g} to {points[-1][1]:.4g}"
    else:
        name, caption = f"arm {look + 1} training loss", f"Training loss by step for {group.label}, one curve per seed."
    note = "One line for each seed." if len(series) > 1 else ""
    return Plot("loss", "loss (log scale)", series, name, caption, marks, note=note)


def logged(records: Sequence[Record], labels: Mapping[str, str], axis: str, name: str, caption: str) -> Plot | None:
    """Entries of the training log: a curve for each record and each key of `labels`."""
    series = [Series(labels[key], record.logged(key), look) for look, key in enumerate(labels) for record in records]
    series = [one for one in series if one.points]
    return Plot("steps", axis, series, name, caption) if series else None


def by_step(table: Table) -> Plot:
    series = [Series(name, one, look) for look, (name, seeds) in enumerate(table.curves.items()) for one in seeds]
    return Plot("steps", "accuracy", series, "accuracy by step", "".join(table.title))


def coefficients(rows: Sequence[Mapping[str, Any]]) -> tuple[Plot, Table]:
    """The spectrum of a Boolean function."""
    kinds, name, caption = ("learned", "target", "interpolator"), "coefficients", "Coefficients by monomial"
    series = [Series(kind, list(enumerate((row[kind] for row in rows), 1)), look) for look, kind in enumerate(kinds)]
    ticks = [re.sub(r"[^x\d]", "", row["monomial"]) for row in rows]
    lines = [
        [row["monomial"], whole(place), *(Cell(f"{row[kind]:z.3f}", row[kind]) for kind in kinds)]
        for place, row in enumerate(rows, 1)
    ]
    table = Table(
        "", ["Monomial", "Place in the chart", *map(str.capitalize, kinds)], lines, name=name, caption=caption
    )
    return Plot("bars", "coefficient", series, name, caption, ticks=ticks), table
