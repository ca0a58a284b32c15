"""Binary multiplication, a context-sensitive task."""

from rulebound.tasks.chomsky.binary_numbers import BinaryOperation


class BinaryMultiplication(BinaryOperation):
    """The product of two binary numbers, all with the lowest bit first: 011*11 gives 01001."""

    symbols = "01*"
    form_in_words = "two binary numbers with * between them, such as 011*11"

    def combine(self, first: int, second: int) -> int:
        return first * second
