"""Sorting distinct numbers. Unlike in bucket sort, counting a few symbols does not do it."""

from random import Random

from rulebound.errors import RuleboundError
from rulebound.tasks.bases.defined import DefinedTask


class Sorting(DefinedTask):
    """Distinct numbers below 1000, each one token, in ascending order: 31 7 402 gives 7 31 402."""

    symbols = tuple(map(str, range(1000)))
    spaced = True

    def draw_input(self, random: Random, length: int) -> str:
        if length > len(self.symbols):
            raise RuleboundError(
                f"sorting has {len(self.symbols):,} distinct numbers, so it cannot draw an input of {length:,}."
            )
        return " ".join(random.sample(self.symbols, length))

    def solve(self, text: str) -> str:
        return " ".join(sorted(text.split(), key=int))
