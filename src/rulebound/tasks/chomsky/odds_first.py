"""Odds first, a context-sensitive task."""

from random import Random

from rulebound.tasks.bases.defined import DefinedTask, draw_word


class OddsFirst(DefinedTask):
    """The 2nd, 4th, ... bit, and then the 1st, 3rd, ...: 01011 gives 11001."""

    symbols = "01"

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, self.symbols, length)

    def solve(self, text: str) -> str:
        return text[1::2] + text[::2]
