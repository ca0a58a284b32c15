"""Even pairs, a regular task."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask, draw_word


class EvenPairs(OneSymbolTask):
    """1 if the first and the last bit differ: 0111 gives 1."""

    symbols = "01"

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, self.symbols, length)

    def solve(self, text: str) -> str:
        return str(int(text[0] != text[-1]))
