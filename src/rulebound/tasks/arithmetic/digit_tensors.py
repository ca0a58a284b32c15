"""Decimal numbers as rows of digits, the highest first, made on a generator's device with no read of it."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS
from rulebound.tasks.bases.columns import ColumnTask
from rulebound.tasks.bases.lengths import training_length


def uniform(generator: torch.Generator, rows: int, columns: int = 1) -> Float[Tensor, "rows columns"]:
    return torch.rand(rows, columns, generator=generator, device=generator.device)


def integers(
    generator: torch.Generator, low: int, end: int, rows: int, columns: int = 1
) -> Int[Tensor, "rows columns"]:
    return torch.randint(low, end, (rows, columns), generator=generator, device=generator.device)


def numbers(generator: torch.Generator, rows: int, width: int, lengths: Tensor | int) -> Int[Tensor, "rows width"]:
    """What `random_number` draws for each row's length, with zeros in front."""
    place = torch.arange(width, 0, -1, device=generator.device)
    highest = (place == lengths) & (place > 1)
    drawn = integers(generator, 1, 10, rows).where(highest, integers(generator, 0, 10, rows, width))
    return drawn * (place <= lengths)


def carried(sums: Int[Tensor, "rows width"], most: int) -> Int[Tensor, "rows width"]:
    """The digits of numbers that are given by sums for each column, of at most `most`. They must fit the width."""
    sums = sums.flip(1)
    while most > 18:
        sums, most = sums % 10 + pad(sums // 10, (1, -1)), 9 + most // 10
    # A column carries if the nearest one that is not 9, here or below, is over 9. That bit rides on its place.
    marks = 2 * torch.arange(sums.shape[1], device=sums.device) + (sums > 9)
    carries = (marks * (sums != 9)).cummax(1).values % 2
    return ((sums + pad(carries, (1, -1))) % 10).flip(1)


class DigitRows(NamedTuple):
    """A column task's `TensorSource`. `digits` gives each field and then the answer, as people write them."""

    task: ColumnTask
    digits: Callable[[torch.Generator, int, int], Sequence[Tensor]]

    @classmethod
    def of(cls, task: ColumnTask, digits: Callable[[torch.Generator, int, int], Sequence[Tensor]]) -> Self | None:
        """None for a user's subclass, whose `draw` or format `digits` knows nothing of."""
        return cls(task, digits) if type(task).__module__.startswith("rulebound.tasks.") else None

    @property
    def longest(self) -> int:
        return self.task.settings.max_length

    def draw_length(self, random: Random) -> int:
        return training_length(random, self.longest)

    def draw(self, random: Random, length: int) -> Example:
        return self.task.draw(random, length)

    def draw_rows(self, generator: torch.Generator, count: int, length: int) -> Int[Tensor, "count tokens"]:
        format = self.task.layout.format
        *fields, answer = self.digits(generator, count, length)
        fields = [pad(one, (format.spare, 0)) for one in fields]
        backwards = [*(field.backwards for field in format.fields), format.answer.direction == "right-to-left"]
        ends = [*map(format.marks.index, format.separators), EQUALS, BOUNDARY]
        parts = [
            pad((digits.flip(1) if flipped else digits) + format.symbol_ids["0"], (0, 1), value=end)
            for digits, flipped, end in zip([*fields, answer], backwards, ends, strict=True)
        ]
        return pad(torch.cat(parts, 1), (1, 0), value=BOUNDARY)
