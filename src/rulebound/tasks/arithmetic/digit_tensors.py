"""Decimal numbers as rows of digits, the highest first, made on a generator's device with no read of it."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from rulebound.structure.format import BOUNDARY, EQUALS
from rulebound.tasks.bases.columns import ColumnTask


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


class DigitTask(ColumnTask):
    """A task whose training problems can also be drawn as whole rows of tokens, on a generator's device."""

    @abstractmethod
    def draw_digits(self, generator: torch.Generator, count: int, length: int) -> Sequence[Tensor]:
        """What `draw` gives, for many rows at once: each field and then the answer, as people write them."""

    @property
    def longest_on_device(self) -> int | None:
        """None for a user's subclass, whose `draw` or format `draw_digits` knows nothing of."""
        return self.settings.max_length if type(self).__module__.startswith("rulebound.tasks.") else None

    def draw_rows(self, generator: torch.Generator, count: int, length: int) -> Int[Tensor, "count tokens"]:
        format = self.layout.format
        *fields, answer = self.draw_digits(generator, count, length)
        fields = [pad(one, (format.spare, 0)) for one in fields]
        backwards = [*(field.backwards for field in format.fields), format.answer.direction == "right-to-left"]
        ends = [*map(format.marks.index, format.separators), EQUALS, BOUNDARY]
        parts = [
            pad((digits.flip(1) if flipped else digits) + format.symbol_ids["0"], (0, 1), value=end)
            for digits, flipped, end in zip([*fields, answer], backwards, ends, strict=True)
        ]
        return pad(torch.cat(parts, 1), (1, 0), value=BOUNDARY)
