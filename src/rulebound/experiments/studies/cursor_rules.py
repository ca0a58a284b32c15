"""The rules on which cursors are measured. Each draws a problem whose longest field has the given length."""

from collections.abc import Callable
from itertools import accumulate
from random import Random

from rulebound.structure.example import Example
from rulebound.tasks.arithmetic.numbers import add, multiply, random_digits, random_number
from rulebound.tasks.bases.lengths import Draw, LengthSettings
from rulebound.tasks.bases.text import TextTask


def _of_digits(solve: Callable[[str], str]) -> Draw:
    return lambda random, length: Example(text := random_digits(random, length), solve(text))


def _of_number(solve: Callable[[str], str]) -> Draw:
    return lambda random, length: Example(text := random_number(random, length), solve(text))


def _of_equal_fields(solve: Callable[[str, str], str]) -> Draw:
    """`solve` gives the answer's symbols for one symbol of each field."""

    def draw(random: Random, length: int) -> Example:
        first, second = random_digits(random, length), random_digits(random, length)
        return Example(f"{first}+{second}", "".join(map(solve, first, second)))

    return draw


def _uneven(random: Random, length: int, field: Callable[[Random, int], str]) -> list[str]:
    return random.sample([field(random, length), field(random, random.randint(1, length))], 2)


def _addition(random: Random, length: int) -> Example:
    first, second = _uneven(random, length, random_number)
    return Example(f"{first}+{second}", add(first, second))


def _swap(random: Random, length: int) -> Example:
    first, second = _uneven(random, length, random_digits)
    return Example(f"{first}+{second}", f"{second}+{first}")


def _running_sums(text: str, base: int) -> str:
    return "".join(str(total % base) for total in accumulate(map(int, text)))


def _running_parity(random: Random, length: int) -> Example:
    return Example(bits := "".join(random.choices("01", k=length)), _running_sums(bits, 2))


TUNED_ON: dict[str, Draw] = {
    "addition": _addition,
    "copy": _of_digits(str),
    "reverse": _of_digits(lambda text: text[::-1]),
    "times 7": _of_number(lambda text: multiply(text, "7")),
    "running parity": _running_parity,
    "interleave two fields": _of_equal_fields(str.__add__),
    "swap two fields": _swap,
    "each symbol twice": _of_digits(lambda text: "".join(symbol * 2 for symbol in text)),
    "the string twice": _of_digits(lambda text: text * 2),
    "odd places first": _of_digits(lambda text: text[::2] + text[1::2]),
}

HELD_OUT: dict[str, Draw] = {
    "add one": _of_number(lambda text: add(text, "1")),
    "larger digit of two fields": _of_equal_fields(max),
    "first symbol last": _of_digits(lambda text: text[1:] + text[0]),
    "swap neighbours": _of_digits(lambda text: "".join(text[at : at + 2][::-1] for at in range(0, len(text), 2))),
    "the string and its mirror": _of_digits(lambda text: text + text[::-1]),
    "running sum modulo 10": _of_digits(lambda text: _running_sums(text, 10)),
}
"""These were written down before the recipe was tuned, and not run until it was fixed."""

RULES = TUNED_ON | HELD_OUT


class RuleSettings(LengthSettings):
    rule: str = "addition"


class RuleTask(TextTask):
    """One of these rules, as plain text with no layout."""

    settings_type = RuleSettings
    settings: RuleSettings
    symbols = "+0123456789"

    def draw(self, random: Random, length: int) -> Example:
        return RULES[self.settings.rule](random, length)
