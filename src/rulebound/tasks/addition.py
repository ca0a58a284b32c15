"""Adding two decimal numbers, in the format of Cho et al. (2024): `$653+049=2070$`."""

import decimal
from collections.abc import Sequence
from random import Random
from string import digits

import pydantic

from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layout import ColumnLayout
from rulebound.structure.relation import KeyIn, Offset
from rulebound.tasks.columns import ColumnSettings, ColumnTask, Draw
from rulebound.tasks.machine import Column, Machine
from rulebound.tasks.task import Example, Split

_DIGITS = tuple(digits)
_TO_NINE = str.maketrans(digits, digits[::-1])
# Unlike int, Decimal converts from and to text in linear time and has no limit on digits.
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)


class AdditionSettings(ColumnSettings):
    chain_share: float = pydantic.Field(default=0.2, ge=0, le=1)
    leading_zeros: bool = True


def add_column(carry: int, column: Column) -> tuple[int, str]:
    carry, digit = divmod(carry + sum(int(cell or 0) for cell in column), 10)
    return carry, str(digit)


class Addition(ColumnTask):
    """Add two non-negative integers: 653+49 gives 702."""

    settings_type = AdditionSettings
    settings: AdditionSettings
    machine = Machine(start=0, step=add_column)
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
            fields=tuple(Field(name=name, symbols=_DIGITS, align="right", pad="0") for name in ("a", "b")),
            separators=("+",),
            answer=Answer(symbols=_DIGITS, direction="right-to-left", extra=1, pad="0"),
        )
    )

    def draw(self, random: Random, length: int) -> Example:
        longer = _digits(random, length) if self.settings.leading_zeros else _number(random, length)
        # Of the 2n - 1 pairs of lengths whose maximum is n, one is equal.
        shorter = _number(random, random.randrange(2 * length - 1) // 2 + 1)
        if random.random() < self.settings.chain_share:
            rate = random.random()
            pairs = zip(longer.translate(_TO_NINE), shorter.zfill(length), strict=True)
            shorter = "".join(forced if random.random() < rate else digit for forced, digit in pairs)
        return _in_either_order(random, longer, shorter)

    def families(self) -> dict[str, Draw]:
        return {"length": _equal_lengths, "carry-chain": _carry_chain, "nines": _nines, "uneven": _uneven}

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        return [*super().splits(lengths), Split("zero", lambda random, count: [_problem("0", "0")])]


def _equal_lengths(random: Random, length: int) -> Example:
    return _problem(_number(random, length), _number(random, length))


def _carry_chain(random: Random, length: int) -> Example:
    """The units carry, and every other column sums to 9."""
    head = _digits(random, length - 1)
    unit = random.randint(1, 9)
    return _problem(f"{head}{unit}", f"{head.translate(_TO_NINE)}{random.randint(10 - unit, 9)}")


def _nines(random: Random, length: int) -> Example:
    return _in_either_order(random, "9" * length, random.choice([*digits, "9" * length]))


def _uneven(random: Random, length: int) -> Example:
    return _in_either_order(random, _number(random, length), _number(random, random.randint(1, max(1, length - 1))))


def _in_either_order(random: Random, first: str, second: str) -> Example:
    return _problem(first, second) if random.random() < 0.5 else _problem(second, first)


def _problem(first: str, second: str) -> Example:
    return Example(f"{first}+{second}", str(_EXACT.add(decimal.Decimal(first), decimal.Decimal(second))))


def _digits(random: Random, length: int) -> str:
    return "".join(random.choices(digits, k=length))


def _number(random: Random, length: int) -> str:
    return random.choice(digits[length > 1 :]) + _digits(random, length - 1)
