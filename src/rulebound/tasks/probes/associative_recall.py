"""Associative recall: looking a key up in the input."""

from random import Random
from string import ascii_lowercase, digits

from rulebound.errors import RuleboundError, quote
from rulebound.tasks.bases.defined import OneSymbolTask


class AssociativeRecall(OneSymbolTask):
    """The digit that follows the last letter where it stood before: a3b7c1b gives 7."""

    symbols = digits + ascii_lowercase
    form = "(?:[a-z][0-9])+[a-z]"
    form_in_words = "pairs of a letter and a digit, and then one of those letters, such as a3b7c1b"
    shortest = 3

    def check_input(self, text: str) -> None:
        super().check_input(text)
        values: dict[str, str] = {}
        for place in range(0, len(text) - 1, 2):
            key, value = text[place], text[place + 1]
            if values.setdefault(key, value) != value:
                raise RuleboundError(f"the input {quote(text)} gives {key} a second value as symbol {place + 2}.")
        if text[-1] not in values:
            raise RuleboundError(f"the input {quote(text)} asks for {text[-1]}, which is in none of its pairs.")

    def draw_input(self, random: Random, length: int) -> str:
        """Each input has its own table of values. A key may come again, so that any length can be drawn."""
        values = dict(zip(ascii_lowercase, random.choices(digits, k=len(ascii_lowercase)), strict=True))
        keys = random.choices(ascii_lowercase, k=(length - 1) // 2)
        return "".join(key + values[key] for key in keys) + random.choice(keys)

    def solve(self, text: str) -> str:
        return text[text.index(text[-1]) + 1]
