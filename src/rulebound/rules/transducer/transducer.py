"""A rule with hidden state, as data: passes of finite-state transducers over a tape of the input's symbols."""

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, NamedTuple, Self

import pydantic

from rulebound.errors import RuleboundError, quote
from rulebound.settings import Settings
from rulebound.structure.format import Form, Symbols, symbols_of, text_of

Column = tuple[str, ...]
"""What a pass reads at one step: a symbol of each field."""

BLANK = ""
"""What a field has in a column that it does not reach."""

END: Column = ()
"""What a pass reads after the last column."""

OTHER = None
"""As what an edge reads: any symbol that has no edge of its own in that state."""

COPY = None
"""Among what an edge writes: the symbol that it reads."""

EMPTY = ""
"""What is on top of an empty stack. A counter is a stack of names for its value, such as `> 0` or `-1`."""

MAX_STATES = 128  # bounds the search and the model's vocabulary, and holds a sum modulo 11 with a period of 11
MAX_PASSES = 64  # sorting takes one for each symbol, so this holds both cases of the letters and the digits
MAX_PARTS = 3  # as in the best of three copies; the search tries no more


class Tape(Form):
    """How an input becomes columns. With one field, each symbol is a column.

    Several fields are laid under each other, flush with their `align` end or with their `anchor` symbols in one column,
    and filled up with `pad`. If `unordered`, a symbol's field does not matter, and each column is sorted.

    One field may be cut into equally long `parts`, which are laid under each other. What is left over stands at its
    end, or between two parts if in the `middle`, and is added to the first part. If `folded`, the second part lies
    back to front.
    """

    align: Literal["left", "right"] = "right"
    anchor: str | None = None
    pad: str = BLANK
    unordered: bool = False
    parts: int = pydantic.Field(default=1, ge=1, le=MAX_PARTS)
    middle: bool = False
    folded: bool = False

    @pydantic.model_validator(mode="after")
    def _check_parts(self) -> Self:
        if (self.parts > 1 and self.separators) or (self.parts != 2 and (self.middle or self.folded)):
            raise ValueError("only a single field has parts, and only two parts have a middle or are folded")
        return self

    @property
    def tracks(self) -> tuple[str, ...]:
        """The names of what lies under each other: the fields, or the parts of the only one."""
        return self.names if self.parts == 1 else tuple(f"part {number + 1}" for number in range(self.parts))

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
        if self.parts > 1:
            columns = self._flush(self._parts(fields[0]), "left")
        elif len(fields) == 1:
            return list(zip(fields[0]))
        elif self.anchor is None:
            columns = self._flush(fields, self.align)
        else:
            cuts = [(part, part.index(self.anchor) if self.anchor in part else len(part)) for part in fields]
            columns = self._flush([part[:at] for part, at in cuts], "right")
            columns.append(tuple(self.anchor if at < len(part) else BLANK for part, at in cuts))
            columns += self._flush([part[at + 1 :] for part, at in cuts], "left")
        return [tuple(sorted(column)) for column in columns] if self.unordered else columns

    def _parts(self, field: Symbols) -> list[Symbols]:
        size, spare = divmod(len(field), self.parts)
        if self.middle:
            parts = [field[: size + spare], field[size + spare :]]
        else:
            parts = [field[number * size : (number + 1) * size] for number in range(self.parts)]
            parts[0] = (*parts[0], *field[len(field) - spare :])
        return [parts[0], parts[1][::-1]] if self.folded else parts

    def _flush(self, fields: Sequence[Symbols], side: str) -> list[Column]:
        if side == "left":
            return list(zip_longest(*fields, fillvalue=self.pad))
        return list(zip_longest(*map(reversed, fields), fillvalue=self.pad))[::-1]


class Edge(NamedTuple):
    """In `state`, reading a column, `OTHER` or `END`: write these symbols and go to `target`."""

    state: int
    reads: Column | None
    writes: tuple[str | None, ...]
    target: int  # `END` ignores it
    rows: int = 0  # of the file that take it; with none it is a guess, made from edges like it
    sure: bool = False  # those rows rule out every other target
    top: str | None = None  # with a store: what it asks to be on top
    push: str | None = None
    pop: bool = False


Transition = tuple[int, Edge]  # with the number of its pass


class Path(NamedTuple):
    """The edges that an input takes."""

    transitions: set[Transition]
    is_whole: bool  # otherwise some pass lacks an edge, and is left out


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

    The symbol that it `drops` is stripped from the end of what it wrote, but for what is needed to have `least`
    symbols. With a `store` it has a stack beside its state. Popping an empty one does nothing.
    """

    direction: Literal["forwards", "backwards", "constant"]
    turned: bool = False
    edges: tuple[Edge, ...] = pydantic.Field(min_length=1)
    picks: str = ""
    drops: str | None = None
    least: int = pydantic.Field(default=1, ge=0, le=1)
    store: Literal["counter", "stack"] | None = None

    @pydantic.field_serializer("edges")
    def _stored_edges(self, edges: tuple[Edge, ...]) -> tuple[tuple[Any, ...], ...]:
        """Without a store, an edge is stored without what it would do to one."""
        return tuple(tuple(edge) if self.store else edge[: Edge._fields.index("top")] for edge in edges)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.table) < len(self.edges):
            raise ValueError("a state has two edges that read the same")
        if any(not 0 <= state < MAX_STATES for edge in self.edges for state in (edge.state, edge.target)):
            raise ValueError(f"states are numbers from 0 to {MAX_STATES - 1}")
        if any(COPY in edge.writes and edge.reads == END for edge in self.edges):
            raise ValueError("at the end there is no symbol to copy")
        if self.store is None and any((edge.top, edge.push, edge.pop) != (None, None, False) for edge in self.edges):
            raise ValueError("only a pass with a store has edges that use a stack")
        if any(edge.push == EMPTY or (edge.push and edge.pop) for edge in self.edges):
            raise ValueError("an edge pushes a name or pops, and not both")
        return self

    @cached_property
    def table(self) -> dict[tuple[int, Column | None, str | None], Edge]:
        return {(edge.state, edge.reads, edge.top): edge for edge in self.edges}

    @property
    def states(self) -> int:
        return 1 + max(max(edge.state, edge.target) for edge in self.edges)

    def edge(self, state: int, column: Column, top: str = EMPTY) -> Edge | None:
        table = self.table
        own = table.get((state, column, None)) or table.get((state, column, top))
        return own or (table.get((state, OTHER, None)) if column != END else None)

    def order(self, columns: Sequence[Column]) -> list[Column]:
        """What the pass reads of a tape, in its order."""
        if self.direction == "constant":
            return [END]
        return [*(columns if self.direction == "forwards" else reversed(columns)), END]

    def steps(self, columns: Sequence[Column]) -> list[Step] | None:
        """The pass's run on a tape, or None if an edge is missing."""
        state, steps, stack = 0, [], [EMPTY]
        for column in self.order(columns):
            if (edge := self.edge(state, column, stack[-1])) is None:
                return None
            steps.append(Step(edge, column))
            state = edge.target
            if edge.push:
                stack.append(edge.push)
            elif edge.pop and len(stack) > 1:
                stack.pop()
        return steps

    def finished(self, written: list[str]) -> list[str]:
        """The pass's part of the answer, given the symbols in the order in which they were written."""
        end = len(written)
        while end > self.least and written[end - 1] == self.drops:
            end -= 1
        return written[:end][:: -1 if self.turned else 1]


class Transducer(Settings):
    """The answer is what the passes write, one after the other. If `spaced`, its symbols are words."""

    tape: Tape
    passes: tuple[Pass, ...] = pydantic.Field(min_length=1, max_length=MAX_PASSES)
    spaced: bool = False

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if sum(one.store is not None for one in self.passes) > 1:
            raise ValueError("at most one pass has a store")
        return self

    @property
    def store(self) -> Literal["counter", "stack"] | None:
        return next((one.store for one in self.passes if one.store), None)

    @property
    def only_picks(self) -> bool:
        """Whether the answer is pieces of the input and constants, whatever those pieces hold."""
        return all(one.picks or one.direction == "constant" for one in self.passes)

    @property
    def needs(self) -> str | None:
        """What the rule needs that no finite machine has, in a few words."""
        return f"a {self.store}" if self.store else "its input cut into equal parts" if self.tape.parts > 1 else None

    def path(self, text: str) -> Path:
        runs = [one.steps(self.tape.columns(text)) for one in self.passes]
        return Path({(number, step.edge) for number, run in enumerate(runs) for step in run or ()}, None not in runs)

    def answer(self, text: str) -> str | None:
        """The rule's answer, or None if it has no edge for this input. A model's answers never come from here."""
        columns = self.tape.columns(text)
        symbols: list[str] = []
        for one in self.passes:
            if (steps := one.steps(columns)) is None:
                return None
            symbols += one.finished([symbol for step in steps for symbol in step.written])
        return text_of(symbols, self.spaced)
