"""Scoring a set of taps by counting: how often do equal surroundings have different answers?"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rulebound.errors import RuleboundError
from rulebound.structure.format import Format
from rulebound.tasks.task import Example

ANSWER = -1
"""The `field` of a tap on the answer itself."""

_TARGET_BITS = np.uint64(12)


class Tap(NamedTuple):
    """One symbol that an answer symbol may depend on: an `end` of a field, or the one `offset` columns to the right."""

    field: int
    offset: int = 0
    align: Literal["left", "right"] = "left"
    mirrored: bool = False
    pad: str = ""
    end: Literal["", "first", "last"] = ""


class Score(NamedTuple):
    """`cover` is the share of answer symbols whose surroundings occur again, and `conflict` how often those differ."""

    conflict: float
    cover: float


class Table:
    """Rows as arrays, with an entry for each of the first `limit` answer symbols.

    `misfits` is the share of rows whose output the format cannot hold. Those are left out, as are bad inputs.
    """

    def __init__(self, format: Format, rows: Sequence[Example], limit: int) -> None:
        self.format = format
        self.rows: list[Example] = []
        parts: list[list[int]] = [[] for _ in range(len(format.fields) + 1)]
        lengths = []
        misfits = 0
        for row in rows:
            if len(parts[ANSWER]) >= limit:
                break
            try:
                fields = format.read(row.input)
            except RuleboundError:
                continue
            answer = fitted_answer(format, row, format.width(list(map(len, fields))))
            if answer is None:
                misfits += 1
                continue
            encoded = [*([format.symbol_ids[symbol] for symbol in field] for field in fields), answer]
            for part, tokens in zip(parts, encoded, strict=True):
                part += tokens
            lengths.append(list(map(len, encoded)))
            self.rows.append(row)
        self.misfits = misfits / max(1, misfits + len(lengths))
        sizes = np.array(lengths, dtype=np.int64).reshape(-1, len(parts))
        self._parts = [np.array(part, dtype=np.int64) for part in parts]
        self._row = np.repeat(np.arange(len(sizes)), sizes[:, ANSWER])
        self._lengths = sizes[self._row]
        self._starts = (sizes.cumsum(0) - sizes)[self._row]
        self._column = np.arange(len(self._row)) - self._starts[:, ANSWER]
        self._targets = self._parts[ANSWER].astype(np.uint64)
        self._hashes: dict[tuple[Tap, bool], np.ndarray] = {}
        self._random = np.random.default_rng(0)

    def read(self, tap: Tap) -> np.ndarray:
        """The token that the tap reads for each answer symbol, or 0 for none."""
        length, width = self._lengths[:, tap.field], self._lengths[:, ANSWER]
        if tap.end:
            return self._parts[tap.field][self._starts[:, tap.field] + (length - 1) * (tap.end == "last")]
        column = self._column + tap.offset
        from_flush = column if tap.align == "left" else width - 1 - column
        index = from_flush if (tap.align == "left") != tap.mirrored else length - 1 - from_flush
        tokens = self._parts[tap.field][self._starts[:, tap.field] + index.clip(0, length - 1)]
        tokens = np.where((from_flush >= 0) & (from_flush < length), tokens, 0)
        if tap.pad:
            tokens[(from_flush >= length) & (from_flush < self._lengths[:, :-1].max(1))] = self.format.symbol_ids[
                tap.pad
            ]
        return tokens

    def score(self, taps: Iterable[Tap], shared: bool = False) -> Score:
        """If `shared`, the symbols in one column count as a set, whichever field each belongs to."""
        if not len(self._targets):
            return Score(1.0, 0.0)
        codes = np.sort(self._codes(taps, shared))
        starts = np.flatnonzero(np.concatenate(([True], codes[1:] != codes[:-1], [True])))
        alike = np.diff(starts)
        surroundings = codes[starts[:-1]] >> _TARGET_BITS
        groups = np.flatnonzero(np.concatenate(([True], surroundings[1:] != surroundings[:-1], [True])))
        sizes = np.diff(starts[groups])
        agreeing = np.add.reduceat(alike * (alike - 1), groups[:-1])
        covered = len(codes) - np.count_nonzero(sizes == 1)
        if not covered:
            return Score(1.0, 0.0)
        return Score(round(1 - float((agreeing / np.maximum(sizes - 1, 1)).sum()) / covered, 12), covered / len(codes))

    def clash(self, taps: Iterable[Tap]) -> list[Example]:
        """The shortest two rows in which equal surroundings have different answers, if there are any."""
        codes = self._codes(taps)
        order = np.argsort(codes, kind="stable")
        codes, rows = codes[order], self._row[order]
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


def fitted_answer(format: Format, row: Example, width: int) -> list[int] | None:
    """The tokens of a row's output from left to right, or None if no model of this format could write it."""
    try:
        tokens = format.encode_answer(row.output, width)
    except RuleboundError:
        return None
    if format.trim(row.output).split() != row.output.split():
        return None
    return tokens if format.answer.direction == "left-to-right" else tokens[::-1]
