"""What can be said of a model that was trained on a user's file."""

from typing import Any, Literal

import pydantic

from rulebound.settings import Settings
from rulebound.tasks.task import TRAINING_SPLIT

HELD_OUT_SPLIT = "held-out"


class Dispute(Settings):
    """A row whose output is not the model's answer."""

    line: int
    input: str
    output: str
    predicted: str


class Mistake(Settings):
    """A wrong answer to a held-out input. Chunks are what each of its symbols writes, and last what its end does."""

    input: str
    output: str
    predicted: str
    confidence: float
    doubted: bool
    symbols: list[str]
    output_chunks: list[str] | None
    predicted_chunks: list[str] | None


class Confusion(Settings):
    """An empty `expected` symbol means that one was added, and an empty `written` one that it was left out."""

    expected: str
    written: str
    count: int


class Band(Settings):
    """The answers whose confidence is from `low` to `high`: its mean, and the share of them that are `right`."""

    low: float
    high: float
    count: int
    confidence: float
    right: float


class Approximated(Settings):
    """The figures of an approximate model. All but `training` and the alignment's `chunks` is of held-out rows."""

    members: int
    training: dict[str, int | float]
    held_out: dict[str, int | float]
    threshold: float
    doubted: float
    undoubted_word_error: float | None
    bands: list[Band]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    chunks: dict[str, list[tuple[str, int]]]


class Verdict(Settings):
    """`disputed` has every such line, and `disputes` the first few in full. `layout` is in plain words.

    Only a window has a twin. An approximate run has no rule to dispute a row by, and has an `approximation` instead.
    """

    verdict: Literal["ok", "review", "unsure", "approximate"]
    reason: str
    hypothesis: str = "window"
    layout: list[str]
    rows: int
    disputed: list[int] = pydantic.Field(default_factory=list)
    disputes: list[Dispute] = pydantic.Field(default_factory=list)
    skipped: list[int]
    conflict: float | None = None
    cover: float | None = None
    held_out: float | None = None
    twin_agreement: float | None = None
    approximation: Approximated | None = None

    @property
    def splits(self) -> dict[str, dict[str, Any]]:
        if self.approximation is not None:
            return {TRAINING_SPLIT: self.approximation.training, HELD_OUT_SPLIT: self.approximation.held_out}
        return {TRAINING_SPLIT: {"exact_match": 1 - len(self.disputed) / self.rows, "count": self.rows}}


def doubt_of_verdict(verdict: str) -> str | None:
    return None if verdict == "ok" else f"the verdict on this run is {verdict}"
