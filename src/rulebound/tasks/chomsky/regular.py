"""The regular tasks: a finite automaton can solve each."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask, draw_word


class EvenPairs(OneSymbolTask):
    """1 if the first and the last bit differ: 0111 gives 1."""

    symbols = "01"

    def solve(self, text: str) -> str:
        return str(int(text[0] != text[-1]))


class ParityCheck(OneSymbolTask):
    """The sum of bits modulo 2, without a scratchpad: 1101 gives 1."""

    symbols = "01"

    def solve(self, text: str) -> str:
        return str(text.count("1") % 2)


class CycleNavigation(OneSymbolTask):
    """The place on a ring of 5 after moves back (0), nowhere (1) and on (2): 0010 gives 2."""

    symbols = "01234"
    form = "[012]+"
    form_in_words = "moves, each 0 (back), 1 (stay) or 2 (on)"

    def draw_input(self, random: Random, length: int) -> str:
        return draw_word(random, "012", length)

    def solve(self, text: str) -> str:
        return str((text.count("2") - text.count("0")) % 5)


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
