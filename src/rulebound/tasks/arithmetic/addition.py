"""Adding two decimal numbers, in the format of Cho et al. (2024): `$653+049=2070$`."""

from collections.abc import Sequence
from random import Random
from string import digits

import pydantic
import torch
from torch import Tensor

from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.relation import KeyIn, Offset
from rulebound.tasks.arithmetic.constructions import construct_addition
from rulebound.tasks.arithmetic.digit_tensors import DigitTask, carried, integers, numbers, uniform
from rulebound.tasks.arithmetic.numbers import DIGITS, add, random_digits, random_number
from rulebound.tasks.bases.columns import formatted
from rulebound.tasks.bases.lengths import Draw
from rulebound.tasks.bases.shaped import FormatSettings
from rulebound.tasks.machine import Column, Machine
from rulebound.tasks.task import Split

_TO_NINE = str.maketrans(digits, digits[::-1])


class AdditionSettings(FormatSettings):
    chain_share: float = pydantic.Field(default=0.2, ge=0, le=1)
    leading_zeros: bool = True


def add_column(carry: int, column: Column) -> tuple[int, str]:
    carry, digit = divmod(carry + sum(int(cell or 0) for cell in column), 10)
    return carry, str(digit)


class Addition(DigitTask):
    """Add two non-negative integers: 653+49 gives 702."""

    settings_type = AdditionSettings
    settings: AdditionSettings
    ignored_lead = "0"
    machine: Machine | None = Machine(start=0, step=add_column)
    relations = (
        KeyIn("opening", name="opening"),
        Offset(high=-2, name="far behind"),
        Offset(-1, name="previous column"),
        Offset(0, name="same column"),
        Offset(1, name="next column"),
        Offset(low=2, name="far ahead"),
    )
    layout = ColumnLayout(
        format=Format(
            fields=tuple(Field(name=name, symbols=DIGITS, align="right", pad="0") for name in ("a", "b")),
            separators=("+",),
            answer=Answer(symbols=DIGITS, direction="right-to-left", extra=1, pad="0"),
        )
    )

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self.layout = ColumnLayout(format=formatted(self.layout.format, self.settings.reversal, self.settings.padding))
        if self.settings.reversal == "none":
            self.machine = None

    def construct(self, model: Transformer) -> None:
        construct_addition(model, self.vocabulary, self.layout == Addition.layout)

    def draw(self, random: Random, length: int) -> Example:
        longer = random_digits(random, length) if self.settings.leading_zeros else random_number(random, length)
        # Of the 2n - 1 pairs of lengths whose maximum is n, one is equal.
        shorter = random_number(random, random.randrange(2 * length - 1) // 2 + 1)
        if random.random() < self.settings.chain_share:
            rate = random.random()
            pairs = zip(longer.translate(_TO_NINE), shorter.zfill(length), strict=True)
            shorter = "".join(forced if random.random() < rate else digit for forced, digit in pairs)
        return _in_either_order(random, longer, shorter)

    @property
    def longest_on_device(self) -> int | None:
        return None if self.settings.padding == "none" else super().longest_on_device

    def draw_digits(self, generator: torch.Generator, count: int, length: int) -> Sequence[Tensor]:
        if self.settings.leading_zeros:
            longer = integers(generator, 0, 10, count, length)
        else:
            longer = numbers(generator, count, length, length)
        shorter = numbers(generator, count, length, integers(generator, 2, 2 * length + 1, count) // 2)
        if self.settings.chain_share:
            rate = uniform(generator, count) * (uniform(generator, count) < self.settings.chain_share)
            shorter = torch.where(uniform(generator, count, length) < rate, 9 - longer, shorter)
        first, sums = longer.where(uniform(generator, count) < 0.5, shorter), longer + shorter
        return first, sums - first, carried(torch.nn.functional.pad(sums, (1, 0)), most=18)

    def families(self) -> dict[str, Draw]:
        return {"length": _equal_lengths, "carry-chain": _carry_chain, "nines": _nines, "uneven": _uneven}

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        return [*super().splits(lengths), Split("zero", lambda random, count: [_problem("0", "0")])]


def _equal_lengths(random: Random, length: int) -> Example:
    return _problem(random_number(random, length), random_number(random, length))


def _carry_chain(random: Random, length: int) -> Example:
    """The units carry, and every other column sums to 9."""
    head = random_digits(random, length - 1)
    unit = random.randint(1, 9)
    return _problem(f"{head}{unit}", f"{head.translate(_TO_NINE)}{random.randint(10 - unit, 9)}")


def _nines(random: Random, length: int) -> Example:
    return _in_either_order(random, "9" * length, random.choice([*digits, "9" * length]))


def _uneven(random: Random, length: int) -> Example:
    longer, shorter = random_number(random, length), random_number(random, random.randint(1, max(1, length - 1)))
    return _in_either_order(random, longer, shorter)


def _in_either_order(random: Random, first: str, second: str) -> Example:
    return _problem(first, second) if random.random() < 0.5 else _problem(second, first)


def _problem(first: str, second: str) -> Example:
    return Example(f"{first}+{second}", add(first, second))
