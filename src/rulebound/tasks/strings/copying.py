"""Copying a string of digits, `$565=565$`, and reversing one, `$93=39$`."""

from random import Random

from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.tasks.arithmetic.numbers import DIGITS, random_digits
from rulebound.tasks.bases.columns import ColumnTask
from rulebound.tasks.machine import Machine


class Copy(ColumnTask):
    """Copy a string of digits: 565 gives 565."""

    family = "coupling"
    layout = ColumnLayout(format=Format(fields=(Field(name="input", symbols=DIGITS),), answer=Answer(symbols=DIGITS)))
    machine = Machine(None, lambda state, column: (None, str(column[0])))
    window = (0,)

    def draw(self, random: Random, length: int) -> Example:
        text = random_digits(random, length)
        return Example(text, text)


class Reverse(Copy):
    """Reverse a string of digits: 93 gives 39."""

    layout = ColumnLayout(
        format=Format(fields=(Field(name="input", symbols=DIGITS, mirrored=True),), answer=Answer(symbols=DIGITS)),
        levels=("descending",),
    )

    def draw(self, random: Random, length: int) -> Example:
        text = random_digits(random, length)
        return Example(text, text[::-1])
