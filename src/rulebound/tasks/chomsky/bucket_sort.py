"""Bucket sort, a context-sensitive task."""

from random import Random

from rulebound.tasks.bases.defined import DefinedTask, draw_word


class BucketSort(DefinedTask):
    """The symbols 0 to 4 in ascending order: 42140 gives 01244."""

    symbols = "01234"

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, self.symbols, length)

    def solve(self, text: str) -> str:
        return "".join(sorted(text))
