"""A rule with hidden state, as data: passes of finite machines over a tape of the input's symbols."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Self

import pydantic

from rulebound.errors import RuleboundError, quote
from rulebound.settings import Settings
from rulebound.structure.format import Form, Symbols, symbols_of, text_of

Column = tuple[str, ...]
"""What a machine reads at one step: a symbol of each field."""

BLANK = ""
"""What a field has in a column that it does not reach."""

END: Column = ()
"""What a machine reads after the last column."""

OTHER = None
"""As what an edge reads: any symbol that has no edge of its own in that state."""

COPY = None
"""Among what an edge writes: the symbol that it reads."""

MAX_STATES = 128
MAX_PASSES = 64


class Tape(Form):
    """How an input becomes columns. With one field, each symbol is a column.

    Several fields are laid under each other, flush with their `align` end or with their `anchor` symbols in one column,
    and filled up with `pad`. If `unordered`, a symbol's field does not matter, and each column is sorted.
    """

    align: Literal["left", "right"] = "right"
    anchor: str | None = None
    pad: str = BLANK
    unordered: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(chr(ord("a") + index) for index in range(len(self.separators) + 1))

    @property
    def form(self) -> str:
        """An input with the fields' names in their places."""
        return self.join([(name,) for name in self.names])

    def fields(self, text: str) -> list[Symbols]:
        parts = self.cut(text)
        if not self.separators:
            return [symbols_of(parts[0], self.spaced)]
        if len(parts) < len(self.names):
            missing = self.separators[len(parts) - 1]
            raise RuleboundError(f"{quote(text)} lacks {quote(missing)}. Inputs have the form {self.form}.")
        for name, part in zip(self.names, parts, strict=True):
            if not part.strip():
                raise RuleboundError(f"{quote(text)} has nothing for {name}. Inputs have the form {self.form}.")
        return [symbols_of(part.strip(), self.spaced) for part in parts]

    def columns(self, text: str) -> list[Column]:
        fields = self.fields(text)
        if len(fields) == 1:
            return list(zip(fields[0]))
        if self.anchor is None:
            columns = self._flush(fields, self.align)
        else:
            cuts = [(part, part.index(self.anchor) if self.anchor in part else len(part)) for part in fields]
            columns = self._flush([part[:at] for part, at in cuts], "right")
            columns.append(tuple(self.anchor if at < len(part) else BLANK for part, at in cuts))
            columns += self._flush([part[at + 1 :] for part, at in cuts], "left")
        return [tuple(sorted(column)) for column in columns] if self.unordered else columns

    def _flush(self, fields: Sequence[Symbols], side: str) -> list[Column]:
        width = max(map(len, fields))
        pads = [(self.pad,) * (width - len(part)) for part in fields]
        rows = [(*pad, *part) if side == "right" else (*part, *pad) for pad, part in zip(pads, fields, strict=True)]
        return list(zip(*rows, strict=True))


class Edge(NamedTuple):
    """In `state`, reading a column, `OTHER` or `END`: write these symbols and go to `target`, which `END` ignores.

    So many `rows` of the file take it. It is `sure` if they also rule out every other target. An edge that no row takes
    is a guess, made from edges like it.
    """

    state: int
    reads: Column | None
    writes: tuple[str | None, ...]
    target: int
    rows: int = 0
    sure: bool = False


class Step(NamedTuple):
    """An edge that was taken, with the column that it read."""

    edge: Edge
    column: Column

    @property
    def written(self) -> list[str]:
        return [self.column[0] if symbol is COPY else symbol for symbol in self.edge.writes]


class Pass(Settings):
    """One machine, which starts in state 0 and reads the whole tape, and then `END`. A constant reads only `END`.

    If `turned`, what it wrote is put back to front. A pass that only picks symbols out says which in `picks`.
    """

    direction: Literal["forwards", "backwards", "constant"]
    turned: bool = False
    edges: tuple[Edge, ...] = pydantic.Field(min_length=1)
    picks: str = ""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.table) < len(self.edges):
            raise ValueError("a state has two edges that read the same")
        if any(not 0 <= state < MAX_STATES for edge in self.edges for state in (edge.state, edge.target)):
            raise ValueError(f"states are numbers from 0 to {MAX_STATES - 1}")
        if any(COPY in edge.writes and edge.reads == END for edge in self.edges):
            raise ValueError("at the end there is no symbol to copy")
        return self

    @cached_property
    def table(self) -> dict[tuple[int, Column | None], Edge]:
        return {(edge.state, edge.reads): edge for edge in self.edges}

    @property
    def states(self) -> int:
        return 1 + max(max(edge.state, edge.target) for edge in self.edges)

    def edge(self, state: int, column: Column) -> Edge | None:
        return self.table.get((state, column)) or (self.table.get((state, OTHER)) if column != END else None)

    def order(self, columns: Sequence[Column]) -> list[Column]:
        """What the pass reads of a tape, in its order."""
        if self.direction == "constant":
            return [END]
        return [*(columns if self.direction == "forwards" else reversed(columns)), END]

    def steps(self, columns: Sequence[Column]) -> list[Step] | None:
        """The pass's run on a tape, or None if an edge is missing."""
        state, steps = 0, []
        for column in self.order(columns):
            if (edge := self.edge(state, column)) is None:
                return None
            steps.append(Step(edge, column))
            state = edge.target
        return steps


class Transducer(Settings):
    """The answer is what the passes write, one after the other. If `spaced`, its symbols are words."""

    tape: Tape
    passes: tuple[Pass, ...] = pydantic.Field(min_length=1, max_length=MAX_PASSES)
    spaced: bool = False

    def answer(self, text: str) -> str | None:
        """The rule's answer, or None if it has no edge for this input. A model's answers never come from here."""
        columns = self.tape.columns(text)
        symbols: list[str] = []
        for one in self.passes:
            if (steps := one.steps(columns)) is None:
                return None
            symbols += [symbol for step in steps for symbol in step.written][:: -1 if one.turned else 1]
        return text_of(symbols, self.spaced)
