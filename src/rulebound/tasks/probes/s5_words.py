"""The word problem of S5, the smallest symmetric group that is not solvable."""

from itertools import permutations
from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask

_IDENTITY = "12345"


class S5Words(OneSymbolTask):
    """The order of 12345 after some shuffles, each one token: 21345 13245 gives 23145."""

    symbols = tuple(map("".join, permutations(_IDENTITY)))
    spaced = True

    def draw_input(self, random: Random, length: int) -> str:
        return " ".join(random.choices(self.symbols, k=length))

    def solve(self, text: str) -> str:
        order = _IDENTITY
        for shuffle in text.split():  # a shuffle lists, for each place, the place from which it takes its item
            order = "".join(order[int(source) - 1] for source in shuffle)
        return order
