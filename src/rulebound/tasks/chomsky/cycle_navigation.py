"""Cycle navigation, a regular task."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask, draw_word


class CycleNavigation(OneSymbolTask):
    """The place on a ring of 5 after moves back (0), nowhere (1) and on (2): 0010 gives 2."""

    symbols = "01234"
    form = "[012]+"
    form_in_words = "moves, each 0 (back), 1 (stay) or 2 (on)"

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, "012", length)

    def solve(self, text: str) -> str:
        return str((text.count("2") - text.count("0")) % 5)
