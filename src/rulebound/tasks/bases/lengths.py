"""Training batches and test splits of tasks that can draw a problem of any length."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import ClassVar

from pydantic import Field

from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.tasks.task import TRAINING_SPLIT, Split, Task

Draw = Callable[[Random, int], Example]
"""Draws one problem of a given length."""


class LengthSettings(Settings):
    max_length: int = Field(default=10, ge=1, le=2000)


class DrawnByLength(Task):
    """Trains on lengths up to `data.max_length`, and tests each of its `families` at every length asked for."""

    settings_type: ClassVar[type[LengthSettings]] = LengthSettings
    settings: LengthSettings

    @abstractmethod
    def draw(self, random: Random, length: int) -> Example:
        """One training example of this length. In columns, that is the number of symbols in the longest field."""

    def families(self) -> dict[str, Draw]:
        """The kinds of problem to test at each length."""
        return {"length": self.draw}

    def training_length(self, random: Random) -> int:
        """The length of one training batch."""
        return training_length(random, self.settings.max_length)

    def sample(self, random: Random, count: int) -> list[Example]:
        length = self.training_length(random)  # one length a batch needs no padding
        return [self.draw(random, length) for _ in range(count)]

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        splits = [Split(TRAINING_SPLIT, self._sample_singly)]
        for family, draw in self.families().items():
            splits += [
                Split(f"{family}-{length}", partial(_repeat, draw, length), family, length) for length in lengths
            ]
        return splits


def training_length(random: Random, longest: int) -> int:
    """The longer of two uniformly drawn lengths."""
    lengths = range(1, longest + 1)
    return random.choices(lengths, [2 * length - 1 for length in lengths])[0]


def _repeat(draw: Draw, length: int, random: Random, count: int) -> list[Example]:
    return [draw(random, length) for _ in range(count)]
