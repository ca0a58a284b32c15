"""The tables of what runs measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from rulebound.analysis.evaluation import Scores
from rulebound.blocks import Cell, Table, percent
from rulebound.reporting.groups import Group
from rulebound.reporting.record import Record, Score
from rulebound.tasks.registry import TASKS
from rulebound.tasks.task import LOSSES

_UNDERFITTED = "did not fit its training data"


def whole(number: float) -> Cell:
    return Cell(f"{number:,.0f}", number)


def seconds(number: float) -> Cell:
    return Cell(f"{number:,.1f}", number)


def score(value: float | None, metric: str = "") -> Cell:
    if value is None:
        return Cell()
    return Cell(f"{value:.3g}" if metric in LOSSES else percent(value), value)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def accuracy_name(record: Record, family: str, with_task: bool = False) -> str:
    """The words that name a family's files. Only a bundled task's own words are among them."""
    task, name = record.settings["task"], "accuracy by length"
    if type(record.run.task).__module__.startswith("rulebound.") and task in TASKS:
        if with_task:
            name += f" {task}"
        if family != "length":
            name += f" {family}"
    return name


def arm(group: Group, look: int, **notes: Cell) -> Cell:
    badge = {"note": Cell(_UNDERFITTED, style="badge inconclusive")} if group.underfitted else {}
    return Cell(group.label, style="arm", series=look, notes=badge | notes)


def status(record: Record) -> Cell:
    if record.stale:
        return Cell("model changed", style="badge refuted")
    return Cell(record.certificate["status"], style=f"badge {record.certificate['status']}")


def splits(record: Record, title: str, scores: Sequence[Score], name: str) -> Table:
    metric, rows = scores[0].metric, []
    for one in scores:
        notes = {} if one.metric == metric else {"metric": Cell(one.metric)}
        notes |= {other: score(value, other) for other, value in one.others.items()}
        before = [score(one.without_feedback)] if record.feedback else []
        rows.append([one.split, replace(score(one.value, one.metric), notes=notes), *before, whole(one.count)])
    columns = ["Split", metric.replace("_", " ").capitalize(), *(["Without feedback"] if record.feedback else [])]
    return Table(title, [*columns, "Count"], rows, name=name, style="scores")


def by_size(group: Group, title: str, name: str) -> Table | None:
    """The median scores on the splits that have two sizes."""
    sizes = group.first.sizes
    if len(sizes) < 2:
        return None
    sides, rows = sorted({first for first, _ in sizes}), []
    for first in sides:
        cells = (score(group.median_score(sizes[first, second])) for second in sides)
        rows.append([whole(first), *(replace(cell, shade=cell.number) for cell in cells)])
    down, across = group.first.run.task.size_names
    return Table(title, [f"{down} ↓ {across} →", *map(whole, sides)], rows, name=name, style="heat")


def feedback(record: Record) -> Table:
    rows = []
    for number, past in enumerate(record.feedback_rounds, 1):
        then, added = past["certificate"], whole(len(past["counterexamples"]))
        rows.append([whole(number), whole(past["step"]), then["status"], whole(then["failing_contexts"]), added])
    columns = ("Round", "After step", "Certificate then", "Failing contexts", "Problems added")
    return Table("", columns, rows, name="feedback", caption="Counterexample feedback")


def arms(groups: Sequence[Group]) -> Table:
    rows = []
    for look, group in enumerate(groups):
        held_out = [record.results["held_out"] for record in group.records if record.scores_held_out_rows]
        row = {
            "Recipe": arm(group, look, description=Cell(group.description)),
            "Runs": whole(len(group.records)),
            "Certified": whole(sum(one.certificate["certified"] and not one.stale for one in group.records)),
            "Used feedback": whole(sum(bool(record.feedback) for record in group.records)),
            "Held-out rows (median)": score(median(held_out) if held_out else None),
            "Train split": score(group.training_score, group.first.metric),
            "Parameters": whole(group.median_result("parameters")),
            "Examples seen": whole(group.median_result("examples_seen")),
            "CPU seconds": seconds(group.median_result("train_cpu_seconds")),
        }
        if not any(one.first.scores_held_out_rows for one in groups):
            del row["Held-out rows (median)"]
        rows.append(list(row.values()))
    caption = "The arms. Scores and budgets are medians over seeds."
    return Table("", list(row), rows, name="arms", caption=caption, style="wide")


def every_seed(groups: Sequence[Group]) -> Table:
    rows: list[list[Any]] = []
    for look, group in enumerate(groups):
        for record in group.by_seed:
            name = Cell(record.name, notes={"note": Cell("stopped early")} if record.results["stopped"] else {})
            certificate, fed_back = status(record), Cell("none")
            if record.feedback:
                examples = Cell(counted(record.feedback["counterexamples_seen"], "example"))
                fed_back = Cell(counted(len(record.feedback_rounds), "round"), notes={"note": examples})
            for past in record.feedback_rounds[:1]:
                before = Cell(f"{past['certificate']['status']} without feedback")
                certificate = replace(certificate, notes={"note": before})
            scores = _worst([record.training_score]), _worst(record.test_scores)
            time = seconds(record.results["train_cpu_seconds"])
            rows.append([arm(group, look), name, record.run.seed, *scores, time, certificate, fed_back])
    columns = ("Arm", "Run", "Seed", "Train split", "Worst test split", "CPU seconds", "Certificate", "Feedback")
    return Table("", columns, rows, name="seeds", caption="Every seed", style="wide", form="grouped")


def scores_by_seed(group: Group) -> Table:
    rows = [
        [split, whole(one.count), *(_worst([record.scores.get(split)]) for record in group.by_seed)]
        for split, one in group.first.scores.items()
    ]
    columns = ["Split", "Count", *(f"Seed {record.run.seed}" for record in group.by_seed)]
    return Table("", columns, rows, name="scores by seed", caption="Scores by seed")


def _worst(scores: Sequence[Score | None]) -> Cell:
    """The worst of some scores, and under it the lowest that they were before any feedback."""
    if not (known := [one for one in scores if one]):
        return Cell()
    metric = known[0].metric
    cell = score((max if metric in LOSSES else min)(one.value for one in known), metric)
    before = [one.without_feedback for one in known if one.without_feedback is not None]
    return replace(cell, notes={"without feedback": score(min(before))}) if before else cell


def beside_programs(groups: Sequence[Group], programs: Mapping[str, Scores]) -> Table:
    kinds = [(name, "program") for name in programs]
    kinds += [(group.label, _UNDERFITTED if group.underfitted else "trained") for group in groups]
    rows = []
    for split, one in groups[0].first.scores.items():
        values = [*(own[split][one.metric] for own in programs.values()), *(own.median_score(split) for own in groups)]
        rows.append([split, whole(one.count), *map(score, values)])
    columns = ["Split", "Count", *(Cell(name, notes={"note": Cell(kind)}) for name, kind in kinds)]
    return Table("", columns, rows, name="programs", style="wide")
