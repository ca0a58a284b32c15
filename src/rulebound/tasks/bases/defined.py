"""The base of text tasks that are defined by a function from input to answer."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from random import Random
from typing import ClassVar

from pydantic import Field

from rulebound.errors import RuleboundError, quote
from rulebound.structure.example import Example
from rulebound.structure.format import text_of
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.bases.text import TextTask


class DefinedSettings(LengthSettings):
    max_length: int = Field(default=40, ge=1, le=2000)


class DefinedTask(TextTask):
    """A subclass gives its `symbols` and `solve`; and `form` and `draw_input`, unless any word is an input.

    Training lengths are uniform, as in the benchmark of Delétang et al. `solve` labels examples. A model's answers
    never pass through it.
    """

    settings_type = DefinedSettings
    family = "chomsky"

    form: ClassVar[str] = ".+"
    """A regular expression that every input matches."""

    form_in_words: ClassVar[str] = "at least one symbol"
    """What an error says that an input must be."""

    shortest: ClassVar[int] = 1
    """The length of the shortest input. It is drawn in place of shorter ones."""

    def draw_input(self, random: Random, length: int) -> str:
        """An input of `length` symbols, or of one less if the form allows none of that length."""
        return text_of(random.choices(self.symbols, k=length), self.spaced)

    @abstractmethod
    def solve(self, text: str) -> str:
        """The answer to an input that is known to be well formed."""

    def answer(self, text: str) -> str:
        """The right answer to any input. A malformed one raises `RuleboundError`."""
        self.encode(text)
        return self.solve(text)

    def check_input(self, text: str) -> None:
        """Refuse an input whose symbols are the task's own, but do not make a problem."""
        if not re.fullmatch(self.form, text.strip(), re.DOTALL):
            raise RuleboundError(f"the input {quote(text)} must be {self.form_in_words}.")

    def encode(self, text: str) -> tuple[list[int], int]:
        encoded = super().encode(text)
        self.check_input(text)
        return encoded

    def limit(self, length: int) -> int:
        return length

    def training_length(self, random: Random) -> int:
        return random.randint(1, self.settings.max_length)

    def draw(self, random: Random, length: int) -> Example:
        text = self.draw_input(random, max(length, self.shortest))
        return Example(text, self.solve(text))


class OneSymbolTask(DefinedTask):
    """A task whose answer is always one symbol."""

    def limit(self, length: int) -> int:
        return 1


def draw_word(random: Random, symbols: Sequence[str], length: int) -> str:
    """`length` symbols, each uniform and independent of the others."""
    return "".join(random.choices(symbols, k=length))
