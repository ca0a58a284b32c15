"""Copying a string of digits, `$565=565$`, and reversing one, `$93=39$`."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.tasks.arithmetic.digit_tensors import DigitTask, integers
from rulebound.tasks.arithmetic.numbers import DIGITS, random_digits
from rulebound.tasks.machine import Machine


class Copy(DigitTask):
    """Copy a string of digits: 565 gives 565."""

    family = "coupling"
    layout = ColumnLayout(format=Format(fields=(Field(name="input", symbols=DIGITS),), answer=Answer(symbols=DIGITS)))
    machine = Machine(None, lambda state, column: (None, str(column[0])))
    window = (0,)

    def draw(self, random: Random, length: int) -> Example:
        text = random_digits(random, length)
        return Example(text, text[::-1] if self.layout.format.fields[0].mirrored else text)

    def draw_digits(self, generator: torch.Generator, count: int, length: int) -> Sequence[Tensor]:
        digits = integers(generator, 0, 10, count, length)
        return digits, digits.flip(1) if self.layout.format.fields[0].mirrored else digits


class Reverse(Copy):
    """Reverse a string of digits: 93 gives 39."""

    layout = ColumnLayout(
        format=Format(fields=(Field(name="input", symbols=DIGITS, mirrored=True),), answer=Answer(symbols=DIGITS)),
        levels=("descending",),
    )
