"""Modular arithmetic with brackets, a deterministic context-free task."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask
from rulebound.tasks.chomsky.expressions import check_expression, draw_expression, value_of


class ModularArithmeticBrackets(OneSymbolTask):
    """The value modulo 5 of an expression with brackets: ((1+2)*-3) gives 1."""

    symbols = "01234+-*()"

    def check_input(self, text: str) -> None:
        super().check_input(text)
        check_expression(text, len(text))

    def draw_input(self, random: Random, length: int) -> str:
        return draw_expression(random, length, "+-*")

    def solve(self, text: str) -> str:
        return str(value_of(text))
