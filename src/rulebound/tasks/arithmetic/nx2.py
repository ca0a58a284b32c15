"""Multiplying by a number of two digits, in the format of Cho et al. (2024): `$312*24=88470$`."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout, column_relation
from rulebound.structure.relation import KeyAt, KeyIn
from rulebound.tasks.arithmetic.constructions import construct_nx2
from rulebound.tasks.arithmetic.digit_tensors import DigitTask, carried, integers, numbers
from rulebound.tasks.arithmetic.numbers import DIGITS, multiply, random_digits, random_number
from rulebound.tasks.bases.columns import formatted
from rulebound.tasks.bases.lengths import Draw
from rulebound.tasks.bases.shaped import ReversalSettings
from rulebound.tasks.machine import Column, Machine

_FORMAT = Format(
    fields=(Field(name="a", symbols=DIGITS, align="right"), Field(name="b", symbols=DIGITS, align="right", size=2)),
    separators=("*",),
    answer=Answer(symbols=DIGITS, direction="right-to-left", width_of="a", extra=2, pad="0"),
)


def _multiply_column(state: tuple[int, int, int, int], column: Column) -> tuple[tuple[int, int, int, int], str] | None:
    """The state has the number of B's digits read, their value, the units of A until B is whole, and the carry."""
    read, factor, units, carry = state
    if (column[1] is None) != (read == 2):
        return None
    digit, new = int(column[0] or 0), int(column[1] or 0)
    factor += new * 10**read
    carry, written = divmod(carry + digit * factor + units * new, 10)
    return (min(2, read + 1), factor, digit * (read == 0), carry), str(written)


class Nx2(DigitTask):
    """Multiply a non-negative integer by one below 100: 312*24 gives 7488."""

    settings_type = ReversalSettings
    settings: ReversalSettings
    family = "coupling"
    defers_certificate = True
    machine: Machine | None = Machine((0, 0, 0, 0), _multiply_column)
    # The carry can reach 98. Three lower digits of A fix it to within 1, and the last digit written settles the rest.
    relations = (
        *(column_relation("a", place, descending=True).named(f"a {place:+}") for place in (0, -1, -2, -3)),
        column_relation("answer", -1, descending=True).named("answer -1"),
        (KeyIn("b") & KeyAt(level="from_end", value=1)).named("units of b"),
        (KeyIn("b") & KeyAt(level="from_end", value=2)).named("tens of b"),
    )

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self.layout = ColumnLayout(
            format=formatted(_FORMAT, self.settings.reversal), levels=("descending",), relation_levels=("from_end",)
        )
        if self.settings.reversal == "none":
            self.machine = None

    def draw(self, random: Random, length: int) -> Example:
        return _problem(random_number(random, length), random_digits(random, 2))

    def draw_digits(self, generator: torch.Generator, count: int, length: int) -> Sequence[Tensor]:
        first, second = numbers(generator, count, length, length), integers(generator, 0, 10, count, 2)
        products = first * (10 * second[:, :1] + second[:, 1:])
        return first, second, carried(torch.nn.functional.pad(products, (2, 0)), most=9 * 99)

    def families(self) -> dict[str, Draw]:
        return {"length": self.draw, "nines": lambda random, length: _problem("9" * length, random_digits(random, 2))}

    def construct(self, model: Transformer) -> None:
        construct_nx2(model, self.vocabulary, self.layout.format == _FORMAT)


def _problem(first: str, second: str) -> Example:
    return Example(f"{first}*{second}", multiply(first, second))
