"""The contexts that a file's rows showed a window, and the pairs of symbols in them."""

import sys
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from rulebound.errors import quote
from rulebound.rules.window.table import ANSWER, Tap
from rulebound.rules.window.taps import AnswerSymbols
from rulebound.structure.example import Example
from rulebound.structure.format import Format, text_of

_TARGET = Tap(ANSWER)
_PLACES = ("inside the answer", "at the answer's left end", "at the answer's right end", "in an answer of one symbol")


class Contexts:
    """What the taps read at each symbol of some answers, as 64-bit hashes.

    A *whole* context is all that the taps read. A *pair* is what two of them read, or one and the symbol written, and
    counts apart at each end of the answer: a carry that is usual inside may never have met the edge.
    """

    def __init__(self, format: Format, taps: Sequence[Tap], rows: Sequence[Example]) -> None:
        self._symbols = symbols = AnswerSymbols(format, rows, sys.maxsize)
        self._format = format
        self._taps = [*taps, _TARGET]
        self._place = (symbols.column == 0) + 2 * (symbols.column == symbols.widths - 1)
        self._read = np.stack([*map(symbols.read, taps), symbols.targets])
        self.whole = _hashed(*self._read[:-1])
        # Long inputs repeat their contexts, so pairs are worked out for one of each.
        _, self._firsts = np.unique(_hashed(self.whole, self._place, symbols.targets), return_index=True)

    def pairs(self) -> np.ndarray:
        return np.unique(np.concatenate([codes for _, codes in self._pairs(self._firsts)]))

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """For each whole context, the tokens read and then the one that most rows write; and how many rows do."""
        _, firsts, kinds = np.unique(_hashed(self.whole, self._read[-1]), return_index=True, return_inverse=True)
        counts = np.bincount(np.unique(self._symbols.row * len(firsts) + kinds) % len(firsts))
        order = np.lexsort((-counts, *self._read[-2::-1, firsts]))
        chosen = order[np.sort(np.unique(self.whole[firsts[order]], return_index=True)[1])]
        return self._read[:, firsts[chosen]].T, counts[chosen]

    def unseen_pairs(self, seen: np.ndarray) -> dict[Example, str]:
        """For each row with a pair that is not among those `seen`, one such pair in words."""
        if all(_among(codes, seen).all() for _, codes in self._pairs(self._firsts)):
            return {}
        found: dict[Example, str] = {}
        for taps, codes in self._pairs(slice(None)):
            for row, entry in self._first_in_each_row(~_among(codes, seen)):
                if row not in found:
                    found[row] = f"{self._in_words(taps, entry)} {_PLACES[self._place[entry]]}"
        return found

    def unseen_wholes(self, seen: np.ndarray) -> dict[Example, str]:
        taps = range(len(self._taps) - 1)
        return {row: self._in_words(taps, entry) for row, entry in self._first_in_each_row(~_among(self.whole, seen))}

    def _pairs(self, entries: np.ndarray | slice) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
        read, place = self._read[:, entries], self._place[entries]
        for number, (one, other) in enumerate(combinations(range(len(read)), 2)):
            yield (one, other), _hashed(place + len(_PLACES) * number, read[one], read[other])

    def _first_in_each_row(self, flagged: np.ndarray) -> Iterator[tuple[Example, int]]:
        entries = np.flatnonzero(flagged)
        rows, firsts = np.unique(self._symbols.row[entries], return_index=True)
        return ((self._symbols.rows[row], entry) for row, entry in zip(rows, entries[firsts], strict=True))

    def _in_words(self, taps: Sequence[int], entry: int) -> str:
        readings = []
        for index in taps:
            tap, token = self._taps[index], self._read[index, entry]
            symbol = quote(text_of([self._format.vocabulary[token]], False)) if token else "nothing"
            readings.append(f"{symbol} {tap.in_words(self._format)}")
        return f"no row has {' with '.join(readings)}, as column {self._symbols.column[entry] + 1:,} does"


def wholes_of(table: np.ndarray) -> np.ndarray:
    """The sorted hashes of the contexts in a `Contexts.table`."""
    return np.sort(_hashed(*table.T[:-1]))


def _hashed(*columns: np.ndarray) -> np.ndarray:
    """Runs store these numbers, so the function is part of their format."""
    codes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        codes = (codes + column.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        codes ^= codes >> np.uint64(29)
    return codes.view(np.int64)


def _among(codes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return ordered[np.searchsorted(ordered, codes).clip(max=len(ordered) - 1)] == codes
