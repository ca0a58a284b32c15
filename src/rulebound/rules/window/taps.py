"""Taps: the symbols that an answer symbol depends on, read for many rows at once."""

from collections.abc import Sequence

import numpy as np

from rulebound.errors import RuleboundError
from rulebound.rules.window.table import ANSWER, Tap
from rulebound.structure.example import Example
from rulebound.structure.format import Format


class AnswerSymbols:
    """Rows as arrays, with an entry for each of the first `limit` answer symbols.

    An entry has the index of its `row` in `rows`, its `column` from the left, its answer's width, and its token in
    `targets`. `misfits` is the share of rows whose output the format cannot hold. They are left out, like bad inputs.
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
        self._parts = [np.array([*part, 0], dtype=np.int64) for part in parts]  # an empty field may lie at the end
        self.row = np.repeat(np.arange(len(sizes)), sizes[:, ANSWER])
        self._lengths = sizes[self.row]
        self._starts = (sizes.cumsum(0) - sizes)[self.row]
        self.column = np.arange(len(self.row)) - self._starts[:, ANSWER]
        self.widths = self._lengths[:, ANSWER]
        self.targets = self._parts[ANSWER][:-1]

    def read(self, tap: Tap) -> np.ndarray:
        """The token that the tap reads for each answer symbol, or 0 for none."""
        length, width = self._lengths[:, tap.field], self.widths
        if tap.end:
            field = self.format.fields[tap.field]
            tokens = self._parts[tap.field][self._starts[:, tap.field] + (length - 1) * (tap.end == "last")]
            if field.pad is not None and (field.pad_side == "left") == (tap.end == "first"):
                tokens[length < self._lengths[:, :-1].max(1)] = self.format.symbol_ids[field.pad]
            return np.where(length > 0, tokens, 0)
        column = self.column + tap.offset
        from_flush = column if tap.align == "left" else width - 1 - column
        index = from_flush if (tap.align == "left") != tap.mirrored else length - 1 - from_flush
        tokens = self._parts[tap.field][self._starts[:, tap.field] + index.clip(0, length - 1)]
        tokens = np.where((from_flush >= 0) & (from_flush < length), tokens, 0)
        if tap.pad:
            padded = (from_flush >= length) & (from_flush < self._lengths[:, :-1].max(1))
            tokens[padded] = self.format.symbol_ids[tap.pad]
        return tokens


def fitted_answer(format: Format, row: Example, width: int) -> list[int] | None:
    """The tokens of a row's output from left to right, or None if no model of this format could write it."""
    if width < 1 and (width or row.input):
        return None
    try:
        tokens = format.encode_answer(row.output, width)
    except RuleboundError:
        return None
    if format.trim(row.output).split() != row.output.split():
        return None
    return tokens if format.answer.direction == "left-to-right" else tokens[::-1]
