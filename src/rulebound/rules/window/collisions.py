"""Scoring a set of taps by counting: how often do equal surroundings have different answers?"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rulebound.rules.window.table import ANSWER, Tap
from rulebound.rules.window.taps import AnswerSymbols
from rulebound.structure.example import Example
from rulebound.structure.format import Format

_TARGET_BITS = np.uint64(12)  # hold any token of a vocabulary within MAX_SYMBOLS


class Score(NamedTuple):
    """How well some taps determine the answer symbols."""

    conflict: float  # how often two symbols with equal surroundings differ
    cover: float  # the share of symbols whose surroundings occur again


class Collisions(AnswerSymbols):
    """Groups answer symbols by what a set of taps reads."""

    def __init__(self, format: Format, rows: Sequence[Example], limit: int) -> None:
        super().__init__(format, rows, limit)
        self._targets = self.targets.astype(np.uint64)
        self._hashes: dict[tuple[Tap, bool], np.ndarray] = {}
        self._random = np.random.default_rng(0)

    def score(self, taps: Iterable[Tap], shared: bool = False) -> Score:
        """If `shared`, the symbols in one column count as a set, whichever field each belongs to."""
        if not len(self._targets):
            return Score(1.0, 0.0)
        codes = self._codes(taps, shared)
        codes.sort()
        starts = _run_bounds(codes)
        alike, groups = starts[1:] - starts[:-1], _run_bounds(codes[starts[:-1]] >> _TARGET_BITS)
        sizes = np.diff(starts[groups])
        agreeing = np.diff((alike * (alike - 1)).cumsum()[groups[1:] - 1], prepend=0)
        covered = len(codes) - np.count_nonzero(sizes == 1)
        if not covered:
            return Score(1.0, 0.0)
        return Score(round(1 - float((agreeing / np.maximum(sizes - 1, 1)).sum()) / covered, 12), covered / len(codes))

    def clash(self, taps: Iterable[Tap]) -> list[Example]:
        """The shortest two rows in which equal surroundings have different answers, if there are any."""
        codes = self._codes(taps)
        order = np.argsort(codes, kind="stable")
        codes, rows = codes[order], self.row[order]
        same = codes[1:] >> _TARGET_BITS == codes[:-1] >> _TARGET_BITS
        places = np.flatnonzero(same & (codes[1:] != codes[:-1]) & (rows[1:] != rows[:-1]))
        pairs = [[self.rows[rows[place]], self.rows[rows[place + 1]]] for place in places[:1000]]
        return min(pairs, key=lambda pair: len(pair[0].input + pair[1].input), default=[])

    def _codes(self, taps: Iterable[Tap], shared: bool = False) -> np.ndarray:
        """A hash of the surroundings in the high bits and the answer in the low ones, so one sort groups both."""
        codes = self._targets.copy()
        for tap in taps:
            if (tap, shared) not in self._hashes:
                random = self._random
                if shared and tap.field != ANSWER and not tap.end:
                    random = np.random.default_rng([1, abs(tap.offset), tap.offset > 0])
                values = random.integers(2**52, size=len(self.format.vocabulary), dtype=np.uint64)
                self._hashes[tap, shared] = (values << _TARGET_BITS)[self.read(tap)]
            codes += self._hashes[tap, shared]
        return codes


def _run_bounds(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins, and where the last one ends."""
    differs = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:-1])
    return differs.nonzero()[0]
