"""The product of hardened cursors with a machine over columns: every context that any input of any length can give.

Equivalence of automata with several heads is undecidable, so this errs on one side. It forgets how long a long stretch
is, and symbols far from the machine's column. It may then list a context that no input gives, but misses none.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from operator import call
from typing import NamedTuple

from rulebound.certificate.proof import TooManyError
from rulebound.memory import collector_paused
from rulebound.nn.cursors import REACH
from rulebound.rules.cursors.abstract_tape import ANY, LONG, MARK, Cell, Tape, first_tapes, moved, place_of, tagged
from rulebound.rules.cursors.walker import Cursor
from rulebound.structure.format import BOUNDARY, EQUALS, Format
from rulebound.tasks.machine import Column, Machine

_APART = -1  # the tags of a cell just forgotten. It is one cell, and must not be taken for part of a long run.


class Reference(NamedTuple):
    """A machine, and how its inputs stand in the model's prompt."""

    format: Format
    machine: Machine
    marks: Sequence[Sequence[int]]  # the tokens before each field, and after the last
    symbol_ids: Mapping[str, int]
    lead: str | None = None  # no field of several symbols begins with this


class Node(NamedTuple):
    """Before a column. Once the model has closed its answer, the machine goes on alone and there are no `states`."""

    tape: Tape
    states: tuple[int, ...] | None
    machine: Hashable
    beyond: int = 0  # columns since the field that sets the answer's width has ended
    written: int = 0  # symbols, up to one more than the answer's least
    ends_in_pad: bool = False


class Edge(NamedTuple):
    source: Node
    target: Node
    column: Column | None  # the fields' own symbols, without padding; None where the model closes its answer
    under: tuple[int, ...] = ()  # the symbol under each cursor, or ANY if no head reads it
    token: int | None = None  # what the model must write


class _JumpError(Exception):
    """A cursor jumps, and its landing place has no tag yet."""


class Exploration:
    """`edges` has those that lie on the path of some valid input, by their source."""

    def __init__(self, reference: Reference, cursors: Sequence[Cursor], limit: int) -> None:
        self.reference, self.cursors, self.format = reference, cursors, reference.format
        fields = self.format.fields
        self._names = {token: symbol for symbol, token in reference.symbol_ids.items()}
        self._symbols = [[reference.symbol_ids[symbol] for symbol in field.symbols] for field in fields]
        self._directions = [1 if self.format.runs_with_answer(field) else -1 for field in fields]
        self._pointers = [1 << (2 * len(cursors) + field) for field in range(len(fields))]
        self._step, self._moved = cache(reference.machine.step), cache(lambda tape, moves: moved(tape, dict(moves)))
        self._options = cache(self._decisions)
        self._jumpers: set[int] = set()
        while True:
            try:
                with collector_paused():
                    self._explore(limit)
                return
            except _JumpError as jump:
                self._jumpers.add(jump.args[0])

    def _explore(self, limit: int) -> None:
        self.starts = list(dict.fromkeys(self._starts()))
        self._arrival: dict[Node, Edge | None] = dict.fromkeys(self.starts)
        entering, nodes, explored = defaultdict(list), list(self.starts), 0
        for node in nodes:  # the list grows while it is read: a breadth-first search
            for edge in self._edges(node):
                entering[edge.target].append(edge)
                if edge.target not in self._arrival:
                    self._arrival[edge.target] = edge
                    nodes.append(edge.target)
                if (explored := explored + 1) > limit:
                    raise TooManyError
        self._departure: dict[Node, Edge | None] = dict.fromkeys(filter(self._is_end, nodes))
        self.edges: dict[Node, list[Edge]] = defaultdict(list)
        queue = deque(self._departure)
        while queue:
            for edge in entering[queue.popleft()]:
                self.edges[edge.source].append(edge)
                if edge.source not in self._departure:
                    self._departure[edge.source] = edge
                    queue.append(edge.source)

    def spell(self, edges: Sequence[Edge]) -> str:
        """A short valid input whose columns include those of these consecutive edges."""
        path = deque(edges)
        while earlier := self._arrival[path[0].source]:
            path.appendleft(earlier)
        while later := self._departure[path[-1].target]:
            path.append(later)
        parts = zip(*(edge.column for edge in path if edge.column is not None), strict=True)
        fields = [[symbol for symbol in part if symbol is not None] for part in parts]
        return self.format.join([part[::step] for part, step in zip(fields, self._directions, strict=True)])

    def _starts(self) -> Iterator[Node]:
        wanted = [(number, 0) for number in range(len(self.cursors))] + [(number, 1) for number in self._jumpers]
        tags = [1 << (2 * number + end) for number, end in wanted]
        for tape, middles in first_tapes(self.reference.marks):
            pointers = {}
            for field, (tag, step) in enumerate(zip(self._pointers, self._directions, strict=True)):
                pointers[tag] = [place for place, cell in enumerate(tape) if cell.field == field][::step][0]
            for places in product(*(self._best_places(tape, middles, *one) for one in wanted)):
                start = tagged(tape, pointers | dict(zip(tags, places, strict=True)))
                yield Node(start, (0,) * len(self.cursors), self.reference.machine.start)

    def _best_places(self, tape: Tape, middles: set[int], number: int, end: int) -> list[int]:
        """Those that can have the first highest score, for some symbols in the fields."""
        lows, highs = [], []
        for place in range(len(tape)):
            slots = zip(self.cursors[number].places, self._window(tape, place), strict=True)
            scores = [[slot[token][end] for token in self._tokens(cell)] for slot, cell in slots if cell is not None]
            lows.append(sum(map(min, scores)))
            highs.append(sum(map(max, scores)))
        places = [
            place
            for place, high in enumerate(highs)
            if all(high > low for low in lows[:place]) and all(high >= low for low in lows[place:])
        ]
        if middles.intersection(places):
            verb = "land" if end else "start"
            raise TooManyError(f"Cursor {number + 1} may {verb} anywhere inside a field, which no proof here follows.")
        return places

    def _tokens(self, cell: tuple[int, ...]) -> Sequence[int]:
        return self._symbols[cell[1]] if cell[0] == ANY else cell[:1]

    @staticmethod
    def _window(tape: Sequence[Cell], place: int) -> tuple[tuple[int, ...] | None, ...]:
        return tuple(tape[at][:2] if 0 <= at < len(tape) else None for at in range(place - REACH, place + REACH + 1))

    def _decisions(
        self, number: int, window: tuple[tuple[int, ...] | None, ...], state: int, written: int
    ) -> set[tuple[int, int | None]]:
        cursor = self.cursors[number]
        slots = [
            {-1} if cell is None else {slot.index(slot[token]) for token in self._tokens(cell)}
            for slot, cell in zip(cursor.around, window, strict=True)
        ]
        return {cursor.decide(tokens, state, written) for tokens in product(*slots)}

    def _choices(self, tape: Tape, place: int) -> Sequence[int]:
        """The tokens that a cell can hold."""
        cell = tape[place]
        leads = cell.field != MARK and tape[place - 1].field == MARK and tape[place + 1].field != MARK
        return [token for token in self._tokens(cell) if not leads or self._names[token] != self.reference.lead]

    def _filled(self, tape: Tape, places: Sequence[int]) -> Iterator[list[Cell]]:
        """The tape with each choice of symbols at these places."""
        unknown = [place for place in dict.fromkeys(places) if tape[place].token == ANY]
        choices = [[tape[place]._replace(token=token) for token in self._choices(tape, place)] for place in unknown]
        for chosen in product(*choices):
            cells = list(tape)
            for place, cell in zip(unknown, chosen, strict=True):
                cells[place] = cell
            yield cells

    def _in_answer(self, node: Node) -> tuple[bool, bool]:
        """Whether the field that sets the answer's width has ended, and whether the next column is the answer's."""
        ended = [place_of(node.tape, tag) is None for tag in self._pointers]
        has_ended = self.format.width([int(not one) for one in ended]) == self.format.answer.extra
        return has_ended, not has_ended or node.beyond < self.format.answer.extra

    def _is_end(self, node: Node) -> bool:
        is_read = all(place_of(node.tape, tag) is None for tag in self._pointers)
        is_over = node.states is None and is_read and not self._in_answer(node)[1]
        return is_over and self.reference.machine.accepts(node.machine)

    def _may_close(self, node: Node, in_answer: bool) -> bool:
        """Whether the answer may be what has been written, if only padding follows."""
        answer = self.format.answer
        if answer.pad is None or node.written < answer.least:
            return not in_answer
        return node.written == answer.least or not node.ends_in_pad

    def _edges(self, node: Node) -> Iterator[Edge]:
        tape, answer = node.tape, self.format.answer
        has_ended, in_answer = self._in_answer(node)
        pointers = [place_of(tape, tag) for tag in self._pointers]
        reading = {tag: place for tag, place in zip(self._pointers, pointers, strict=True) if place is not None}
        places, read = [], []
        for number, (cursor, state) in enumerate(zip(self.cursors, node.states or (), strict=False)):
            places.append(place_of(tape, 1 << 2 * number) or 0)
            read.append(places[-1] if cursor.heads[state] or cursor.heads[-1] else None)
        seen = [place for place in read if place is not None]
        if node.states is not None and self._may_close(node, in_answer):
            for cells in self._filled(tape, seen):
                closed = Node(tagged(tuple(cells), reading), None, node.machine, node.beyond)
                yield Edge(node, closed, None, _under(cells, read), BOUNDARY)
        if not in_answer and (node.states is not None or not reading):
            return
        pads = [field.pad if reading else None for field in self.format.fields]
        beyond = min(node.beyond + has_ended, answer.extra)
        onward = tuple(
            (tag, (place, step))
            for tag, place, step in zip(self._pointers, pointers, self._directions, strict=True)
            if place is not None and tape[place + step].field != MARK
        )
        for cells in self._filled(tape, [*reading.values(), *seen]):
            column = tuple(None if place is None else self._names[cells[place].token] for place in pointers)
            result = self._step(
                node.machine, tuple(pad if one is None else one for one, pad in zip(column, pads, strict=True))
            )
            if result is None:
                continue
            machine, symbol = result
            if node.states is None:
                if not in_answer or symbol == answer.pad:
                    for later in self._advance(cells, onward, ()):
                        yield Edge(node, Node(later, None, machine, beyond), column)
                continue
            token = self.reference.symbol_ids[symbol]
            tail = beyond, min(node.written + 1, answer.least + 1), symbol == answer.pad
            for states, moves in self._cursor_moves(cells, places, node.states, token):
                for later in self._advance(cells, onward, moves):
                    yield Edge(node, Node(later, states, machine, *tail), column, _under(cells, read), token)

    def _cursor_moves(
        self, cells: Sequence[Cell], places: Sequence[int], states: Sequence[int], token: int
    ) -> Iterator[tuple[tuple[int, ...], tuple[tuple[int, tuple[int, int]], ...]]]:
        """The cursors' next states, and for each cursor's tag and each landing place's a place and a step."""
        options = [
            self._options(number, self._window(cells, place), state, cursor.written_classes[token])
            for number, (cursor, place, state) in enumerate(zip(self.cursors, places, states, strict=True))
        ]
        landings = {number: place_of(tuple(cells), 2 << 2 * number) or 0 for number in sorted(self._jumpers)}
        for chosen in product(*options):
            moves = [(2 << 2 * number, (place, 0)) for number, place in landings.items()]
            for number, (_, step) in enumerate(chosen):
                if step is None and number not in landings:
                    raise _JumpError(number)
                moves.append((1 << 2 * number, (landings[number], 0) if step is None else (places[number], step)))
            yield tuple(state for state, _ in chosen), tuple(moves)

    def _advance(
        self,
        cells: Sequence[Cell],
        onward: tuple[tuple[int, tuple[int, int]], ...],
        moves: tuple[tuple[int, tuple[int, int]], ...],
    ) -> set[Tape]:
        """Forgetting a symbol is always safe. Those from a column to a cursor close by will be needed again."""
        columns, cursors = ([place + step for _, (place, step) in own] for own in (onward, moves))
        kept = {*columns, *cursors}
        for column, cursor in product(columns, cursors):
            if abs(column - cursor) <= LONG:
                kept.update(range(min(column, cursor), max(column, cursor)))
        tape = tuple(
            cell if cell.token == ANY or cell.field == MARK or place in kept else Cell(ANY, cell.field, _APART)
            for place, cell in enumerate(cells)
        )
        return self._moved(tape, onward + moves)


def _under(cells: Sequence[Cell], places: Sequence[int | None]) -> tuple[int, ...]:
    return tuple(ANY if place is None else cells[place].token for place in places)


@collector_paused()
def contexts_of(exploration: Exploration, limit: int) -> dict[tuple[int, ...], tuple[Edge, ...]]:
    """Each context followed by its target, with the one or two edges that give it."""
    cursors, readers = exploration.cursors, [cursor.reads for cursor in exploration.cursors]
    entering: dict[Node, dict[tuple[int, ...], tuple[Edge, ...]]] = defaultdict(dict)
    for start in exploration.starts:
        entering[start][(*[ANY] * len(cursors), EQUALS)] = ()
    for edge in (edge for edges in exploration.edges.values() for edge in edges if edge.target.states is not None):
        kept = (symbol if cursor.heads[-1] else ANY for cursor, symbol in zip(cursors, edge.under, strict=True))
        entering[edge.target].setdefault((*kept, edge.token or 0), (edge,))
    contexts: dict[tuple[int, ...], tuple[Edge, ...]] = {}
    done: dict[Hashable, set[tuple[int, ...]]] = defaultdict(set)
    for node, edges in exploration.edges.items():
        for edge in edges if node.states is not None else ():
            known = done[node.states, edge.under, edge.token]
            for before in entering[node].keys() - known:
                known.add(before)
                reads = map(call, readers, edge.under, node.states or (), before)
                case = (*(symbol for own in reads for symbol in own), before[-1], edge.token or 0)
                contexts.setdefault(case, (*entering[node][before], edge))
        if len(contexts) > limit:
            raise TooManyError
    return contexts
