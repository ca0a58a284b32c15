"""Duplicate string, a context-sensitive task."""

from random import Random

from rulebound.tasks.bases.defined import DefinedTask, draw_word


class DuplicateString(DefinedTask):
    """Bits twice: 011 gives 011011."""

    symbols = "01"

    def limit(self, length: int) -> int:
        return 2 * length

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, self.symbols, length)

    def solve(self, text: str) -> str:
        return text * 2
