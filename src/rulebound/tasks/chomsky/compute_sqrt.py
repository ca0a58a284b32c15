"""Compute square root, a context-sensitive task."""

from math import isqrt
from random import Random

from rulebound.tasks.bases.defined import DefinedTask
from rulebound.tasks.chomsky.binary_numbers import draw_positive


class ComputeSqrt(DefinedTask):
    """The floor of a binary number's square root, in half as many bits, highest first: 11010 gives 101."""

    symbols = "01"

    def limit(self, length: int) -> int:
        return (length + 1) // 2

    def draw_input(self, random: Random, length: int) -> str:
        return draw_positive(random, length)

    def solve(self, text: str) -> str:
        return f"{isqrt(int(text, 2)):0{self.limit(len(text))}b}"
