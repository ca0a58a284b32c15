"""Reverse string, a deterministic context-free task."""

from random import Random

from rulebound.tasks.bases.defined import DefinedTask, draw_word


class ReverseString(DefinedTask):
    """Bits from last to first: 0111 gives 1110."""

    symbols = "01"

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, self.symbols, length)

    def solve(self, text: str) -> str:
        return text[::-1]
