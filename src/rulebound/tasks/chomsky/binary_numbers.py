"""Binary numbers, which three tasks share."""

from abc import abstractmethod
from random import Random

from rulebound.tasks.bases.defined import DefinedTask


def draw_positive(random: Random, width: int) -> str:
    """A uniform number from 1 to 2**width - 1, in `width` bits with the highest first."""
    return f"{random.randrange(1, 2**width):0{width}b}"


class BinaryOperation(DefinedTask):
    """Two numbers with an operator between them, which is the last of `symbols`. Each has its lowest bit first."""

    form = "[01]+[^01][01]+"
    shortest = 3

    @abstractmethod
    def combine(self, first: int, second: int) -> int: ...

    def draw_input(self, random: Random, length: int) -> str:
        width = random.randint(1, length - 2)
        return self.symbols[-1].join(draw_positive(random, bits)[::-1] for bits in (width, length - 1 - width))

    def solve(self, text: str) -> str:
        first, second = (int(bits[::-1], 2) for bits in text.split(self.symbols[-1]))
        return f"{self.combine(first, second):b}"[::-1]
