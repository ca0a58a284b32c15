"""Decimal numbers of any length, as text."""

import decimal
from random import Random
from string import digits

from rulebound.errors import RuleboundError, quote

DIGITS = tuple(digits)

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)
"""Unlike int, Decimal converts from and to text in linear time and has no limit on digits."""


def add(first: str, second: str) -> str:
    return str(EXACT.add(decimal.Decimal(first), decimal.Decimal(second)))


def multiply(first: str, second: str) -> str:
    return str(EXACT.multiply(decimal.Decimal(first), decimal.Decimal(second)))


def random_digits(random: Random, length: int) -> str:
    return "".join(random.choices(digits, k=length))


def random_number(random: Random, length: int) -> str:
    return random.choice(digits[length > 1 :]) + random_digits(random, length - 1)


def trimmed(number: str) -> str:
    return number.lstrip("0") or number[:1]


def read_operands(text: str, operator: str, count: int | None = None) -> list[str]:
    """Two or more numbers, or exactly `count`, without leading zeros. Spaces and a final `=` are ignored."""
    parts = [part.strip() for part in text.strip().removesuffix("=").split(operator)]
    if len(parts) < 2 or len(parts) != (count or len(parts)):
        form = f"a{operator}b" + ("" if count else f"{operator}...")
        raise RuleboundError(f"{quote(text)} has {len(parts) - 1} of {quote(operator)}. Inputs have the form {form}.")
    for place, part in enumerate(parts, 1):
        if not part:
            raise RuleboundError(f"{quote(text)} has nothing for operand {place}.")
        if wrong := part.strip(digits):
            raise RuleboundError(
                f"{quote(text)} has {quote(wrong[0])} in operand {place}, where only digits may stand."
            )
    return [trimmed(part) for part in parts]
