"""What can be said of a model that was trained on a user's file."""

from typing import Any, Literal

from rulebound.settings import Settings
from rulebound.tasks.task import TRAINING_SPLIT


class Dispute(Settings):
    """A row whose output is not the model's answer."""

    line: int
    input: str
    output: str
    predicted: str


class Verdict(Settings):
    """`disputed` has every such line, and `disputes` the first few in full. `layout` is in plain words.

    Only a window has a twin, and so the last two figures.
    """

    verdict: Literal["ok", "review", "unsure"]
    reason: str
    hypothesis: Literal["window", "machine"] = "window"
    layout: list[str]
    rows: int
    disputed: list[int]
    disputes: list[Dispute]
    skipped: list[int]
    conflict: float
    cover: float
    held_out: float | None = None
    twin_agreement: float | None = None

    @property
    def splits(self) -> dict[str, dict[str, Any]]:
        return {TRAINING_SPLIT: {"exact_match": 1 - len(self.disputed) / self.rows, "count": self.rows}}
