"""A task's rule as a finite state machine over columns: what a certificate checks a model against."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.structure.format import Format, Symbols

Column = tuple[str | None, ...]
"""The symbol that each field has in one column, or None where the field does not reach."""


@dataclass(frozen=True)
class Machine:
    """Reads columns in the order in which the answer is written, and writes one answer symbol for each.

    `step(state, column)` returns the next state and the symbol, or None if no valid input goes on this way.
    `accepts(state)` says whether a valid input may end in that state. States must be hashable and finitely many.
    Where a field sticks out beyond the answer, the machine reads those columns too and its symbols are dropped.
    """

    start: Hashable
    step: Callable[[Any, Column], tuple[Hashable, str] | None]
    accepts: Callable[[Any], bool] = lambda state: True

    def answer(self, format: Format, text: str) -> str | None:
        """The rule's answer to an input, or None if the input is not valid."""
        written = self.trace(format, text)
        return None if written is None else format.answer_text(written)

    def trace(self, format: Format, text: str) -> list[str] | None:
        """The symbols written for an input, padding and scratchpad included, or None if the input is not valid."""
        fields = format.split(text)
        width = format.width([len(part) for part in fields])
        state = self.start
        written = []
        for place, column in lay_out(format, fields, width):
            result = self.step(state, column)
            if result is None:
                return None
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], str)):
                raise RuleboundError(f"A machine's step must return a state and a string, not {quote(repr(result))}.")
            state, symbol = result
            if 0 <= place < width:
                written.append(symbol)
        return written if self.accepts(state) else None


def lay_out(format: Format, fields: Sequence[Symbols], width: int) -> list[tuple[int, Column]]:
    """Each column with its place in the answer, counted from 0."""
    placed = []
    for field, part in zip(format.fields, fields, strict=True):
        first = 0 if format.starts_with_answer(field) else width - len(part)
        placed.append(dict(enumerate(part if format.runs_with_answer(field) else part[::-1], first)))
    places = sorted(set(range(width)).union(*placed))
    return [(place, tuple(cells.get(place) for cells in placed)) for place in places]
