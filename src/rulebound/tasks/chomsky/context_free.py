"""The deterministic context-free tasks: each needs a stack."""

from random import Random

from rulebound.tasks.bases.defined import DefinedTask, OneSymbolTask, draw_word
from rulebound.tasks.chomsky.expressions import DIGITS, check_expression, draw_expression, value_of

_POP = "-"
_PUSHED = {"0": "0", "1": "1", "a": "0", "b": "1"}


class StackManipulation(DefinedTask):
    """A stack, bottom first, after pops (-) and pushes of 0 (a) and 1 (b), top first: 011-a gives 010."""

    symbols = "01-ab"
    form = "[01]+[-ab]*"
    form_in_words = "bits, and then actions: - pops, a pushes 0 and b pushes 1, such as 011-a"
    allows_empty_outputs = True

    def draw_input(self, random: Random, length: int) -> str:
        height = random.randint(1, max(1, length - 1))
        return draw_word(random, "01", height) + draw_word(random, "-ab", length - height)

    def solve(self, text: str) -> str:
        stack: list[str] = []
        for symbol in text:
            if symbol != _POP:
                stack.append(_PUSHED[symbol])
            elif stack:
                stack.pop()
        return "".join(reversed(stack))


class ReverseString(DefinedTask):
    """Bits from last to first: 0111 gives 1110."""

    symbols = "01"

    def solve(self, text: str) -> str:
        return text[::-1]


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
