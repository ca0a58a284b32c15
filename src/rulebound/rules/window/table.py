"""The rule of a window as data: for each context that some rows showed, the symbol that they wrote there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from rulebound.errors import RuleboundError
from rulebound.rules.transducer.transducer import Pass
from rulebound.structure.format import Format, Symbols

ANSWER = -1
"""The `field` of a tap on the answer itself."""

Cell = tuple[int, int]
"""A field or `ANSWER`, and an index into its padded symbols."""

Reading = tuple[str | None, ...]
"""A context: the symbol that each tap reads, or None where it points beyond its field."""


class Tap(NamedTuple):
    """One symbol that an answer symbol may depend on: an `end` of a field, or the one `offset` columns to the right."""

    field: int
    offset: int = 0
    align: Literal["left", "right"] = "left"
    mirrored: bool = False
    pad: str = ""
    end: Literal["", "first", "last"] = ""

    def place(self, column: int, length: int, width: int) -> int | None:
        """Which of the `length` symbols of its padded field the tap reads, for a `column` counted from the left."""
        if self.end:
            return 0 if self.end == "first" else length - 1
        from_flush = column + self.offset if self.align == "left" else width - 1 - column - self.offset
        if not 0 <= from_flush < length:
            return None
        return from_flush if (self.align == "left") != self.mirrored else length - 1 - from_flush

    def in_words(self, format: Format) -> str:
        """Such as "1 to the right in a" or "first in b"."""
        where = f"{abs(self.offset)} to the {'right' if self.offset > 0 else 'left'}" if self.offset else "here"
        return f"{self.end or where} in {'the answer' if self.field == ANSWER else format.fields[self.field].name}"


class Entry(NamedTuple):
    """The symbol that is written in a context, and how many rows write it there."""

    writes: str
    rows: int


@dataclass(frozen=True)
class WindowTable:
    """A rule that is defined on the inputs, of any length, all of whose contexts are among the `entries`.

    If the rows showed only some contexts, they may have settled a `machine` that covers more inputs. It reads the
    columns of the padded fields in the order of writing, writes one symbol for each, and the rest at the end.
    """

    format: Format
    taps: tuple[Tap, ...]
    entries: Mapping[Reading, Entry]
    machine: Pass | None = None

    @classmethod
    def of_tokens(
        cls, format: Format, taps: Sequence[Tap], tokens: np.ndarray, counts: np.ndarray, machine: Pass | None = None
    ) -> Self:
        """`tokens` has a row for each context: what each tap reads, or 0 for nothing, and then what is written."""
        symbols = (None, *format.vocabulary[1:])
        entries = {
            tuple(symbols[token] for token in read): Entry(format.vocabulary[written], count)
            for (*read, written), count in zip(tokens.tolist(), counts.tolist(), strict=True)
        }
        return cls(format, tuple(taps), entries, machine)

    def tokens(self) -> np.ndarray:
        ids: dict[str | None, int] = {None: 0, **self.format.symbol_ids}  # type: ignore[dict-item]
        return np.array([[ids[symbol] for symbol in (*read, entry.writes)] for read, entry in self.entries.items()])

    @property
    def tap_names(self) -> list[str]:
        return [tap.in_words(self.format) for tap in self.taps]

    def answer(self, text: str) -> str | None:
        """The rule's answer, or None if the input is not valid or meets a context that the table lacks."""
        try:
            written = self.written(self.format.split(text))
        except RuleboundError:
            return None
        return None if written is None else self.format.answer_text(written)

    def written(self, fields: Sequence[Symbols]) -> list[str] | None:
        """The answer's symbols for these padded fields, in the order of writing and with their padding."""
        width = self.format.width(list(map(len, fields)))
        answer = [""] * width
        parts = [*fields, answer]
        columns = self.columns(width)
        for column in columns:
            places = ((parts[tap.field], tap.place(column, len(parts[tap.field]), width)) for tap in self.taps)
            entry = self.entries.get(tuple(None if index is None else part[index] for part, index in places))
            if entry is None:
                return None
            answer[column] = entry.writes
        return [answer[column] for column in columns]

    def cells(self, lengths: Sequence[int], column: int) -> list[Cell | None]:
        """What each tap points at for a column, if the padded fields have these lengths."""
        sizes = [*lengths, self.format.width(lengths)]
        places = ((tap.field, tap.place(column, sizes[tap.field], sizes[ANSWER])) for tap in self.taps)
        return [None if index is None else (part, index) for part, index in places]

    def columns(self, width: int) -> range:
        """An answer's columns, counted from the left, in the order of writing."""
        return range(width)[:: 1 if self.format.answer.direction == "left-to-right" else -1]
