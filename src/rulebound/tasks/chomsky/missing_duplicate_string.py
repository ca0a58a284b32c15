"""Missing duplicate, a context-sensitive task."""

from random import Random

from rulebound.errors import RuleboundError, quote
from rulebound.tasks.bases.defined import OneSymbolTask, draw_word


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
        return f"{both[:place]}_{both[place + 1 :]}" + "." * (length % 2)

    def solve(self, text: str) -> str:
        half = len(text) // 2
        return text[(text.index("_") + half) % (2 * half)]
