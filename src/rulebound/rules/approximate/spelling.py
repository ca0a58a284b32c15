"""How one side of a file of real text is cut into symbols, and which of those are vowels."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Self
from unicodedata import combining, normalize

import numpy as np
import pydantic

from rulebound.settings import Settings
from rulebound.structure.format import Symbols, symbols_of, text_of

_MOST_WORDS = 1500  # more different ones are a language's words, and no set of phonemes
_NEW_WORDS = 0.06  # the share that stand only once; about as many of a new input's would be unknown
_LONGEST_WORDS = 4  # characters on average; a phoneme with its marks has fewer
_COMPARED_SYMBOLS = 200  # the commonest are split into vowels and others; rare ones have too few neighbours


class Spelling(Settings):
    """Symbols are words if `spaced`. Otherwise they are characters, with accents and the parts of syllables apart."""

    spaced: bool
    symbols: tuple[str, ...]
    vowels: tuple[str, ...] = ()

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.symbols)) < len(self.symbols) or "" in self.symbols or set(self.vowels) - set(self.symbols):
            raise ValueError("the symbols must be distinct and not empty, and the vowels must be among them")
        return self

    @classmethod
    def of(cls, texts: Sequence[str], spaced: bool | None = None) -> Self:
        """Unless told, words are the symbols if most texts have several, and they are short, few and seldom new."""
        if spaced is None:
            words = Counter(chain.from_iterable(text.split() for text in texts))
            spaced = (
                2 * sum(" " in text for text in texts) > len(texts)
                and len(words) <= _MOST_WORDS
                and sum(count == 1 for count in words.values()) <= _NEW_WORDS * words.total()
                and sum(len(word) * count for word, count in words.items()) <= _LONGEST_WORDS * words.total()
            )
        rows = list(map(cls(spaced=spaced, symbols=()).cut, texts))
        return cls(spaced=spaced, symbols=tuple(sorted(set(chain.from_iterable(rows)))), vowels=find_vowels(rows))

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(self.symbols)

    def cut(self, text: str) -> Symbols:
        return symbols_of(normalize("NFC" if self.spaced else "NFD", text), self.spaced)

    def join(self, symbols: Sequence[str]) -> str:
        return normalize("NFC", text_of(tuple(symbols), self.spaced))


def find_vowels(rows: Sequence[Symbols]) -> tuple[str, ...]:
    """The smaller of the two classes of symbols that alternate most. In an alphabet those are the vowels.

    The classes are the signs of the last eigenvector of the graph of neighbours, which approximates its largest cut.
    """
    letters = [[symbol for symbol in row if not combining(symbol[0])] for row in rows[:20_000]]
    common = [symbol for symbol, _ in Counter(chain.from_iterable(letters)).most_common(_COMPARED_SYMBOLS)]
    places = {symbol: place for place, symbol in enumerate(common)}
    counts = np.zeros((len(common), len(common)))
    for (first, second), count in Counter(chain.from_iterable(map(pairwise, letters))).items():
        if first != second and first in places and second in places:
            counts[places[first], places[second]] += count
    if not counts.any():
        return ()
    counts += counts.T
    # Adding to each degree keeps a few rare symbols that only meet each other from deciding the cut.
    scale = (counts.sum(1) + counts.sum() / len(common) / 4) ** -0.5
    vector = np.linalg.eigh(counts * scale * scale[:, None])[1][:, 0]
    sides = [[symbol for symbol, value in zip(common, vector, strict=True) if sign * value > 1e-9] for sign in (1, -1)]
    return tuple(min((sorted(side) for side in sides), key=lambda side: (len(side), side)))
