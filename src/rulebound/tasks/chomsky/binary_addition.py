"""Binary addition, a context-sensitive task."""

from rulebound.tasks.chomsky.binary_numbers import BinaryOperation


class BinaryAddition(BinaryOperation):
    """The sum of two binary numbers, all with the lowest bit first: 011+1 gives 111."""

    symbols = "01+"
    form_in_words = "two binary numbers with + between them, such as 011+1"

    def combine(self, first: int, second: int) -> int:
        return first + second
