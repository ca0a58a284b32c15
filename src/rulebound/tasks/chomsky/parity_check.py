"""Parity check, a regular task."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask, draw_word


class ParityCheck(OneSymbolTask):
    """The sum of bits modulo 2, without a scratchpad: 1101 gives 1."""

    symbols = "01"

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, self.symbols, length)

    def solve(self, text: str) -> str:
        return str(text.count("1") % 2)
