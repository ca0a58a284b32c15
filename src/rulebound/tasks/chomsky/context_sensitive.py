"""The context-sensitive tasks: each needs a tape as long as its input."""

from abc import abstractmethod
from math import isqrt
from random import Random

from rulebound.errors import RuleboundError, quote
from rulebound.tasks.bases.defined import DefinedTask, OneSymbolTask, draw_word


class DuplicateString(DefinedTask):
    """Bits twice: 011 gives 011011."""

    symbols = "01"

    def limit(self, length: int) -> int:
        return 2 * length

    def solve(self, text: str) -> str:
        return text * 2


class MissingDuplicateString(OneSymbolTask):
    """The bit that _ hides in a word that is written twice: 0110_1 gives 1. A dot fills an odd length."""

    symbols = "01_."
    form = r"[01]*_[01]*\.?"
    form_in_words = "bits of which one is replaced by _, and perhaps a last dot, such as 0110_1"
    shortest = 2

    def check_input(self, text: str) -> None:
        super().check_input(text)
        both = text.removesuffix(".")
        half = len(both) // 2
        if len(both) % 2:
            raise RuleboundError(f"the input {quote(text)} must be a word twice, but has {len(both):,} bits.")
        for place in range(half):
            if {both[place], both[half + place]} == {"0", "1"}:
                raise RuleboundError(
                    f"the input {quote(text)} must be a word twice, but its symbols {place + 1} and "
                    f"{half + place + 1} differ."
                )

    def draw_input(self, random: Random, length: int) -> str:
        both = draw_word(random, "01", length // 2) * 2
        place = random.randrange(len(both))
        return f"{both[:place]}_{both[place + 1 :]}".ljust(length, ".")

    def solve(self, text: str) -> str:
        half = len(text) // 2
        return text[(text.index("_") + half) % (2 * half)]


class OddsFirst(DefinedTask):
    """The 2nd, 4th, ... bit, and then the 1st, 3rd, ...: 01011 gives 11001."""

    symbols = "01"

    def solve(self, text: str) -> str:
        return text[1::2] + text[::2]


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


class BinaryAddition(BinaryOperation):
    """The sum of two binary numbers, all with the lowest bit first: 011+1 gives 111."""

    symbols = "01+"
    form_in_words = "two binary numbers with + between them, such as 011+1"

    def combine(self, first: int, second: int) -> int:
        return first + second


class BinaryMultiplication(BinaryOperation):
    """The product of two binary numbers, all with the lowest bit first: 011*11 gives 01001."""

    symbols = "01*"
    form_in_words = "two binary numbers with * between them, such as 011*11"

    def combine(self, first: int, second: int) -> int:
        return first * second


class ComputeSqrt(DefinedTask):
    """The floor of a binary number's square root, in half as many bits, highest first: 11010 gives 101."""

    symbols = "01"

    def limit(self, length: int) -> int:
        return (length + 1) // 2

    def draw_input(self, random: Random, length: int) -> str:
        return draw_positive(random, length)

    def solve(self, text: str) -> str:
        return f"{isqrt(int(text, 2)):0{self.limit(len(text))}b}"


class BucketSort(DefinedTask):
    """The symbols 0 to 4 in ascending order: 42140 gives 01244."""

    symbols = "01234"

    def solve(self, text: str) -> str:
        return "".join(sorted(text))
