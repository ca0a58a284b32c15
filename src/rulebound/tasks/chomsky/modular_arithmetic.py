"""Modular arithmetic, a regular task."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask


class ModularArithmetic(OneSymbolTask):
    """The value modulo 5 of digits between +, - and *, with products first: 1+2*3 gives 2."""

    symbols = "01234+-*"
    form = "[0-4](?:[-+*][0-4])*"
    form_in_words = "digits from 0 to 4 with one of + - * between them, such as 1+2*3"

    def draw_input(self, random: Random, length: int) -> str:
        odd_length = length - 1 + length % 2
        return "".join(random.choice("+-*" if place % 2 else "01234") for place in range(odd_length))

    def solve(self, text: str) -> str:
        total, product = 0, int(text[0])
        for operator, digit in zip(text[1::2], map(int, text[2::2]), strict=True):
            if operator == "*":
                product = product * digit % 5
            else:
                total += product
                product = digit if operator == "+" else -digit
        return str((total + product) % 5)
