"""The layout in which a model writes down a transducer's run, and the way between text and its tokens.

At each step the model writes that step's symbols, and then a token for the next state, which moves the pointer on. Each
pass has a token of its own that sends the pointer to its start; for the first pass that is `=`. So the next token
depends only on the latest such token, the column under the pointer, and the place within the step.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import pydantic
import torch

from rulebound.plugins import register
from rulebound.rules.transducer.transducer import COPY, END, OTHER, Column, Edge, Transducer
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.format import BOUNDARY, text_of
from rulebound.structure.layouts.pointer import FIELD_END, TURN, Move, PointerLayout
from rulebound.structure.relation import KeyIn, Offset, Relation

UNKNOWN, COPYING = 3, 4
"""The tokens for a symbol that the rule does not know, and for writing the symbol under the pointer."""

_MARKS = ("$", "|", "=", "<unknown>", "<copy>")
_STARTS: dict[str, Move] = {"forwards": "first", "backwards": "last"}
_ONWARDS: dict[str, Move] = {"forwards": "right", "backwards": "left"}

Cell = tuple[int, ...]
"""The tokens under the pointer: one of each field, or the mark at one end of the tape. A stack adds its top."""

Written = tuple[int, ...]
"""The tokens of one step. The last is the next move, or the closing `$`."""


class Context(NamedTuple):
    """All that the model sees: the latest move, the cell under the pointer, and what it wrote since that move."""

    move: int
    cell: Cell
    written: Written = ()


class Walk(NamedTuple):
    """What a trace says: its answer, whether it came to a proper end, and where each move first met each cell."""

    answer: str
    whole: bool
    visits: dict[tuple[int, Cell], int]


class State(NamedTuple):
    """What a move token stands for: a state or, with None, the start of a pass; and what it does to a stack."""

    pass_number: int
    state: int | None
    push: str | None = None
    pop: bool = False

    @property
    def name(self) -> str:
        parts = [f"pass {self.pass_number + 1}"]
        if self.state is not None:
            parts.append(f"state {self.state}")
        if self.push or self.pop:
            parts.append(f"push {self.push}" if self.push else "pop")
        return f"<{', '.join(parts)}>"


@register("trace")
class TraceLayout(PointerLayout):
    """A pointer over the tape of a `rule`. Make one with `of`.

    Prompts and the reading of answers use the rule's tape, its symbols, and which passes are turned or drop zeros.
    Only training targets, doubts and the certificate use its edges.
    """

    rule: Transducer

    prompt_state = PointerLayout.prompt_state
    locate_next = PointerLayout.locate_next
    __hash__ = PointerLayout.__hash__

    @classmethod
    def of(cls, rule: Transducer) -> Self:
        return cls(rule=rule, **_pointer(rule))

    @pydantic.model_validator(mode="after")
    def _check_rule(self) -> Self:
        if any(getattr(self, name) != value for name, value in _pointer(self.rule).items()):
            raise ValueError("the fields, vocabulary, moves or places are not those of the rule")
        if (self.rule.store is not None) != ("top" in self.level_names):
            raise ValueError("a rule has the layout with a stack exactly if it has a store")
        return self

    @cached_property
    def symbol_ids(self) -> dict[str, int]:
        return {symbol: token for token, symbol in enumerate(_symbols(self.rule), len(_MARKS))}

    @cached_property
    def states(self) -> dict[int, State]:
        return {token: state for token, state, _ in _move_tokens(self.rule)}

    @cached_property
    def _tokens(self) -> dict[State, int]:
        return {state: token for token, state in self.states.items()}

    def relations(self) -> list[Relation]:
        here = Offset(0, level="pointer")
        return [
            *((KeyIn(name) & here).named(f"{name} under the pointer") for name in self.fields),
            (KeyIn("opening", "end mark") & here).named("end under the pointer"),
            (KeyIn("move") & Offset(0, level="step")).named("latest state"),
        ]

    def aims(self) -> list[list[str]]:
        """A head for each field, and one for the state."""
        *fields, end, state = (relation.label for relation in self.relations())
        return [*([field, end] for field in fields), [state]]

    def cells(self, columns: Sequence[Column]) -> list[Cell]:
        """What lies under the pointer at each of its values."""
        known = {column: tuple(self.symbol_ids.get(symbol, UNKNOWN) for symbol in column) for column in set(columns)}
        return [(BOUNDARY,), *map(known.__getitem__, columns), (FIELD_END,)]

    def in_sight(self, move: int, cells: Iterable[Cell], top: str | None = None) -> list[Cell]:
        """All that the model can see after a move when the pointer is at one of these cells."""
        return list(cells)

    def _sight(self) -> Callable[[int, Cell], Cell] | None:
        """What gives the model's sight after each move of one trace, unless that is just the cell."""
        return None

    def prompt(self, columns: Sequence[Column]) -> list[int]:
        cells = self.cells(columns)[1:-1]
        fields = ([*(cell[index] for cell in cells), FIELD_END] for index in range(len(self.fields)))
        return [BOUNDARY, *(token for field in fields for token in field), TURN]

    def most_steps(self, length: int) -> int:
        return len(self.rule.passes) * (length + 1)

    def trace(self, columns: Sequence[Column]) -> list[int] | None:
        """The tokens of the rule's run, or None if it lacks an edge."""
        tokens: list[int] = []
        for number, one in enumerate(self.rule.passes):
            if (steps := one.steps(columns)) is None:
                return None
            tokens += [token for step in steps for token in self._written(number, step.edge)]
        return tokens

    @cached_property
    def edges(self) -> dict[tuple[int, Cell], Edge]:
        """The rule's edge for each move token and cell that it has one for."""
        lone = [(token,) for token in self.symbol_ids.values()] if len(self.fields) == 1 else []
        found: dict[tuple[int, Cell], Edge] = {}
        for token, (number, state, *_) in self.states.items():
            end = (FIELD_END if self.moves[token] in ("first", "right") else BOUNDARY,)
            for edge in (edge for edge in self.rule.passes[number].edges if edge.state == (state or 0)):
                if edge.reads is OTHER:
                    for cell in self.in_sight(token, (*lone, (UNKNOWN,))):
                        found.setdefault((token, cell), edge)
                else:
                    under = end if edge.reads == END else self.cells([edge.reads])[1]
                    found.update(((token, cell), edge) for cell in self.in_sight(token, [under], edge.top))
        return found

    def training_contexts(self) -> Iterator[tuple[Context, int]]:
        """Every context of every edge, with the token that must follow."""
        for (move, cell), edge in self.edges.items():
            written = self._written(self.states[move].pass_number, edge)
            yield from ((Context(move, cell, written[:place]), token) for place, token in enumerate(written))

    def _written(self, number: int, edge: Edge) -> Written:
        symbols = (COPYING if symbol is COPY else self.symbol_ids[symbol] for symbol in edge.writes)
        if edge.reads == END:
            return (*symbols, self._tokens.get(State(number + 1, None), BOUNDARY))
        return (*symbols, self._tokens[State(number, edge.target, edge.push, edge.pop)])

    def cut_out(self, contexts: Sequence[Context]) -> Coordinates:
        """Rows of just the tokens that a context's query is related to, with the query last.

        A model of one layer with these relations gives there what it gives in the whole trace.
        """
        segment = {name: index for index, name in enumerate(self.segment_names)}
        marks = {(BOUNDARY,): segment["opening"], (FIELD_END,): segment["end mark"]}
        size = len(self.fields) + 2
        rows = []
        for move, cell, written in contexts:
            row = [(cell[0], marks[cell])] if cell in marks else list(zip(cell, range(1, size), strict=False))
            row.append((move, segment["move"]))
            row += [(token, segment["move"] + min(len(written), self.places)) for token in written[-1:]]
            rows.append([(BOUNDARY, PADDING)] * (size - len(row)) + row)
        tokens, segments = torch.tensor(rows).unbind(-1)
        levels = tokens.new_zeros(*tokens.shape, len(self.level_names))
        return Coordinates(tokens, segments, levels, self.segment_names, self.level_names)

    def walk(self, columns: Sequence[Column], step: Callable[[int, Cell], Written]) -> Walk:
        """Follow the steps that a model writes after each move and cell, and keep their symbols.

        It stops short at a step that ends in no move or holds more than symbols, or after as many steps as a run has.
        """
        cells, last, moves = self.cells(columns), len(columns) + 1, self.moves
        names = {token: symbol for symbol, token in self.symbol_ids.items()}
        starts = {token: self.rule.passes[one.pass_number] for token, one in self.states.items() if one.state is None}
        answer: list[str] = []
        piece: list[str] = []
        visits: dict[tuple[int, Cell], int] = {}
        move, pointer, current, sight = TURN, 0, starts[TURN], self._sight()
        for _ in range(self.most_steps(len(columns))):
            if move in starts:
                answer += current.finished(piece)
                piece, current = [], starts[move]
            way = moves[move]
            if way == "right":
                pointer += pointer < last
            elif way == "left":
                pointer -= pointer > 0
            else:
                pointer = 1 if way == "first" else last - 1
            seen = cells[pointer] if sight is None else sight(move, cells[pointer])
            visits.setdefault((move, seen), pointer)
            *symbols, move = step(move, seen)
            for token in symbols:
                if token in names or (token == COPYING and 0 < pointer < last):
                    piece.append(columns[pointer - 1][0] if token == COPYING else names[token])
                else:
                    move = UNKNOWN
            if move not in moves:
                break
        return Walk(text_of(answer + current.finished(piece), self.rule.spaced), move == BOUNDARY, visits)


def _symbols(rule: Transducer) -> list[str]:
    edges = [edge for one in rule.passes for edge in one.edges]
    named = {symbol for edge in edges for symbol in (*(edge.reads or ()), *edge.writes)}
    return sorted(symbol for symbol in named if symbol is not COPY)


def _move_tokens(rule: Transducer) -> Iterator[tuple[int, State, Move]]:
    """Each move's token, what it stands for, and which way it moves the pointer."""
    token = len(_MARKS) + len(_symbols(rule))
    onwards: Move = "left"
    for number, one in enumerate(rule.passes):
        # A constant pushes the pointer against the end where it already is, and so sees no symbol.
        onwards = _ONWARDS.get(one.direction, onwards)
        targets = {State(number, edge.target, edge.push, edge.pop) for edge in one.edges if edge.reads != END}
        for state in (State(number, None), *sorted(targets, key=lambda to: (to.state, to.push or "", to.pop))):
            move = onwards if state.state is not None else _STARTS.get(one.direction, onwards)
            first = not number and state.state is None
            yield TURN if first else token, state, move
            token += not first


def _pointer(rule: Transducer) -> dict[str, Any]:
    """The settings of the pointer layout that a rule needs."""
    moves = list(_move_tokens(rule))
    names = [state.name for _, state, _ in moves[1:]]
    return {
        "fields": rule.tape.tracks,
        "vocabulary": (*_MARKS, *(symbol or "<blank>" for symbol in _symbols(rule)), *names),
        "moves": {token: move for token, _, move in moves},
        "places": max(1, *(len(edge.writes) for one in rule.passes for edge in one.edges)),
    }
