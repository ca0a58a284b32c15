"""What a run's folder says was measured, in the form that a report shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rulebound.blocks import Block
from rulebound.rules.shared.file_task import file_task_of
from rulebound.rules.shared.verdict import HELD_OUT_SPLIT
from rulebound.runs.run import Run
from rulebound.tasks.task import TRAINING_SPLIT, Task


@dataclass(frozen=True)
class Score:
    """One split's first metric, the same before any feedback, and its other metrics."""

    split: str
    family: str | None
    length: int | None
    metric: str
    value: float
    without_feedback: float | None
    others: dict[str, float]
    count: int


class Record:
    """A run's stored measurements. They are `stale` if its weights or structure changed since."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.name = run.path.resolve().name
        self.settings = run.settings
        self.results = run.results
        self.certificate: dict[str, Any] = self.results["certificate"]
        self.feedback: dict[str, Any] | None = self.results["feedback"]
        self.feedback_rounds: list[dict[str, Any]] = self.feedback["rounds"] if self.feedback else []
        self.scores_held_out_rows = run.verdict is not None and HELD_OUT_SPLIT in run.verdict.splits
        self.stale = run.is_changed
        self.training_length: int | None = self.settings.get("data.max_length")
        self.splits = run.task.splits(self.settings["evaluation.lengths"])
        self.scores = self._scores()
        self.training_score = self.scores.get(TRAINING_SPLIT)
        self.test_scores = [score for score in self.scores.values() if score.split != TRAINING_SPLIT]
        self.metric = next((score.metric for score in self.scores.values()), "")
        # The names of the splits that have two sizes.
        self.sizes = {split.sizes: split.name for split in self.splits if split.sizes and split.name in self.scores}

    @cached_property
    def shown_task(self) -> Task:
        """The task whose examples are drawn."""
        return self.run.task if self.run.rule is None else self.run.rule.shown_task(self.run.task, self.run.answers)

    def describe_rule(self) -> list[Block]:
        task, rule = self.shown_task, self.run.rule
        return (
            [] if rule is None else rule.describe(self.run.verdict, file_task_of(task).rows if task.from_file else ())
        )

    @cached_property
    def has_mask(self) -> bool:
        return self.run.mask is not None

    @property
    def layout_kind(self) -> str:
        """Which bundled layout the task has or builds on. It is empty for one that is all a user's."""
        return getattr(self.run.task.layout, "kind", "")

    @property
    def has_symbol_rows(self) -> bool:
        return bool(self.run.task.symbol_rows(self.run.model)[0])

    @property
    def families(self) -> dict[str, list[Score]]:
        """The scores that lie on a curve, by family and from short to long."""
        families: dict[str, list[Score]] = {}
        for score in self.scores.values():
            if score.family is not None:
                families.setdefault(score.family, []).append(score)
        return {name: sorted(scores, key=lambda score: score.length or 0) for name, scores in families.items()}

    @property
    def lone_scores(self) -> list[Score]:
        return [
            score for score in self.scores.values() if score.family is None and score.split not in self.sizes.values()
        ]

    def logged(self, key: str) -> list[tuple[int, float]]:
        entries = ((entry["step"], entry.get(key)) for entry in self.run.metrics)
        return [(step, value) for step, value in entries if isinstance(value, float) and math.isfinite(value)]

    @property
    def last_reset(self) -> int | None:
        return max((entry["last_reset"] for entry in self.run.metrics if entry.get("last_reset")), default=None)

    @property
    def hardening_step(self) -> int | None:
        if not (self.settings["prior.enabled"] and self.settings["prior.harden"]):
            return None
        due = math.ceil(self.settings["prior.harden_at"] * self.settings["training.steps"])
        return min(due, self.results["steps"]) if self.results["stopped"] else due

    def _scores(self) -> dict[str, Score]:
        places = {split.name: (split.family, split.length) for split in self.splits if split.family and split.length}
        before = self.feedback["splits_before"] if self.feedback else {}
        scores = {}
        for name, stored in self.results["splits"].items():
            (metric, value), *others = ((key, number) for key, number in stored.items() if key != "count")
            family, length = places.get(name, (None, None))
            without_feedback = before.get(name, {}).get(metric)
            scores[name] = Score(name, family, length, metric, value, without_feedback, dict(others), stored["count"])
        return scores


def distinct_records(runs: Sequence[Run]) -> list[Record]:
    """A folder that is named twice must not count twice in a median."""
    return [Record(run) for run in {run.path.resolve(): run for run in runs}.values()]
