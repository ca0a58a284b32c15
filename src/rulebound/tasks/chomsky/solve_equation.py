"""Solve equation, a deterministic context-free task."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask
from rulebound.tasks.chomsky.expressions import DIGITS, check_expression, draw_expression, value_of


class SolveEquation(OneSymbolTask):
    """The digit x that makes an equation true modulo 5: (x+2)=4 gives 2."""

    symbols = "01234+-()x="
    form = "[^x=]*x[^x=]*=[0-4]"
    form_in_words = "an expression with one x, then = and a digit, such as (x+2)=4"
    shortest = 3

    def check_input(self, text: str) -> None:
        super().check_input(text)
        check_expression(text, len(text) - 2)

    def draw_input(self, random: Random, length: int) -> str:
        expression = draw_expression(random, length - 2, "+-")
        place = random.choice([place for place, symbol in enumerate(expression) if symbol in DIGITS])
        return f"{expression[:place]}x{expression[place + 1 :]}={value_of(expression)}"

    def solve(self, text: str) -> str:
        # Without products the left side is x or -x plus a constant, so exactly one digit fits.
        return next(digit for digit in DIGITS if value_of(text[:-2].replace("x", digit)) == int(text[-1]))
