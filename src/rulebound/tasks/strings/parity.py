"""The parity of a string of bits, with the running XOR as a scratchpad: `$110=100$`."""

from collections.abc import Sequence
from itertools import accumulate
from operator import xor
from random import Random

import torch
from torch import Tensor

from rulebound.nn.transformer import Transformer
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.tasks.arithmetic.digit_tensors import DigitTask, integers
from rulebound.tasks.machine import Column, Machine

_BITS = ("0", "1")


def _flip(parity: int, column: Column) -> tuple[int, str]:
    parity ^= column[0] == "1"
    return parity, _BITS[parity]


class Parity(DigitTask):
    """Say whether a string of bits has an odd number of ones: 110 gives 0."""

    family = "coupling"
    layout = ColumnLayout(
        format=Format(fields=(Field(name="input", symbols=_BITS),), answer=Answer(symbols=_BITS, scratchpad=True))
    )
    machine = Machine(0, _flip)

    def draw(self, random: Random, length: int) -> Example:
        bits = "".join(random.choices(_BITS, k=length))
        return Example(bits, _BITS[bits.count("1") % 2])

    def draw_digits(self, generator: torch.Generator, count: int, length: int) -> Sequence[Tensor]:
        bits = integers(generator, 0, 2, count, length)
        return bits, bits.cumsum(1) % 2

    def target(self, example: Example, shape: tuple[int, ...]) -> list[int]:
        format = self.layout.format
        parities = accumulate(map(int, format.read(example.input)[0]), xor)
        return [*(format.symbol_ids[_BITS[parity]] for parity in parities), BOUNDARY]

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        return self.score_with_scratchpad(model, examples)
