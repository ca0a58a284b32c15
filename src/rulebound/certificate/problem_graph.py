"""Every valid problem of a format and a machine, of any length, as the paths of one finite graph."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum
from itertools import product
from typing import NamedTuple

from rulebound.certificate.proof import TooManyError, UnsupportedError
from rulebound.certificate.receptive_field import Anchor
from rulebound.errors import RuleboundError, quote
from rulebound.progress import track
from rulebound.structure.format import Format
from rulebound.tasks.machine import Column, Machine


class Zone(IntEnum):
    """Where a column lies. The two before the answer's first hold the opening token, and the separators and `=`."""

    BEFORE = 0
    OPENING = 1
    EQUALS = 2
    ANSWER = 3
    AFTER = 4


class Tile(NamedTuple):
    """One column of a problem. `anchors` repeats, in every column, what is seen from everywhere."""

    zone: Zone
    cells: Column
    answer: str | None
    anchors: tuple[str | int | None, ...]


class _Progress(NamedTuple):
    """How far one field has been read.

    `gap` is the answer's width less the field's length so far, clipped. `used` is how much of its `size` is taken.
    """

    started: bool = False
    ended: bool = False
    gap: int = 0
    length: int = 0
    head: tuple[str, ...] = ()
    tail: tuple[str, ...] = ()
    used: int = 0


class _State(NamedTuple):
    zone: Zone
    fields: tuple[_Progress, ...]
    machine: Hashable
    anchors: tuple[str | int | None, ...]


class ProblemGraph:
    """A path from a start to an end spells one problem with its answer, between any number of empty columns.

    `edges[state]` lists (tile, next state), `prefix[state]` is a shortest path to it and `suffix[state]` a shortest
    one from it to an end. States from which no problem can be completed are left out.
    """

    def __init__(self, format: Format, machine: Machine | None, anchors: Sequence[Anchor], limit: int) -> None:
        """Without a machine, the paths are the problems' shapes alone: each field holds only its first symbol."""
        self.format = format
        self.machine = machine or Machine(None, lambda state, column: (None, format.answer.symbols[0]))
        self.anchors = anchors
        # A machine is shown only columns that occur in some problem, so it need not cope with any others.
        self._possible = None if machine is None else ProblemGraph(format, None, (), limit).shapes
        fresh = (_Progress(),) * len(format.fields)
        # An anchored symbol may come later than the columns that see it, so it is guessed now and checked at the end.
        guesses = product(*map(self._guesses, anchors))
        states = [_State(Zone.BEFORE, fresh, self.machine.start, guess) for guess in guesses]
        numbers = {state: number for number, state in enumerate(states)}
        prefixes: list[tuple[Tile, ...]] = [()] * len(states)
        edges: list[list[tuple[Tile, int]]] = []
        explored = 0
        with track("Certifying: exploring problems, up to the limit", limit) as advance:
            for number, state in enumerate(states):  # the list grows while it is read: a breadth-first search
                edges.append([])
                before = explored
                for tile, following in self._moves(state):
                    if following not in numbers:
                        numbers[following] = len(states)
                        states.append(following)
                        prefixes.append((*prefixes[number], tile))
                        # Each path is kept whole, so a machine that counts without bound must reach the limit early.
                        explored += len(prefixes[-1])
                    edges[number].append((tile, numbers[following]))
                    explored += 1
                    if explored > limit:
                        raise TooManyError
                advance(explored - before)
        self.suffix = _suffixes(edges, [number for number, state in enumerate(states) if self._is_end(state)])
        self.shapes: set[Hashable] = {_shape(states[number].zone, states[number].fields) for number in self.suffix}
        self.prefix = {number: path for number, path in enumerate(prefixes) if number in self.suffix}
        self.edges = {number: [edge for edge in edges[number] if edge[1] in self.suffix] for number in self.prefix}

    def spell(self, tiles: Sequence[Tile]) -> tuple[str, str]:
        """The input and the output of a complete path, as natural text."""
        fields = []
        for index, field in enumerate(self.format.fields):
            part = [cell for tile in tiles if (cell := tile.cells[index]) is not None]
            fields.append(part if self.format.runs_with_answer(field) else part[::-1])
        text = self.format.join(fields)
        # The model is run on the text. Were that read as another problem, this path would go unchecked.
        try:
            is_faithful = list(map(list, self.format.split(text))) == fields
        except RuleboundError:
            is_faithful = False
        if not is_faithful:
            raise UnsupportedError(f"its format does not read {quote(text)} as the symbols that it was written from")
        return text, self.format.answer_text([tile.answer for tile in tiles if tile.answer is not None])

    def _guesses(self, anchor: Anchor) -> Sequence[str | int | None]:
        if anchor.kind == "length":
            return range(1, anchor.place + 1)
        return (*self.format.fields[anchor.field].symbols, None)

    def _moves(self, state: _State) -> Iterator[tuple[Tile, _State]]:
        stays = state.zone not in (Zone.OPENING, Zone.EQUALS)
        for zone in map(Zone, range(state.zone + (not stays), min(state.zone + 1, Zone.AFTER) + 1)):
            options = [list(self._field_moves(index, state, zone)) for index in range(len(state.fields))]
            for choice in product(*options):
                cells, fields = zip(*choice, strict=True)
                if self._possible is not None and _shape(zone, fields) not in self._possible:
                    continue
                if self._contradicts(state.anchors, fields):
                    continue
                machine, answer = state.machine, None
                if zone == Zone.ANSWER or any(cell is not None for cell in cells):
                    result = self.machine.step(machine, cells)
                    if result is None:
                        continue
                    machine = result[0]
                    answer = self._checked(result[1], cells) if zone == Zone.ANSWER else None
                yield Tile(zone, cells, answer, state.anchors), _State(zone, fields, machine, state.anchors)

    def _contradicts(self, guesses: tuple[str | int | None, ...], fields: Sequence[_Progress]) -> bool:
        """Whether a symbol near a field's first column has been read, and is not the guessed one."""
        return any(
            anchor.kind == "first" and _anchored(anchor, fields[anchor.field]) not in (None, guess)
            for anchor, guess in zip(self.anchors, guesses, strict=True)
        )

    def _checked(self, symbol: str, cells: Column) -> str:
        if symbol not in self.format.answer.symbols:
            raise RuleboundError(f"The machine writes {symbol!r} for the column {cells}, and that is no answer symbol.")
        return symbol

    def _field_moves(self, index: int, state: _State, zone: Zone) -> Iterator[tuple[str | None, _Progress]]:
        """What one field may hold in the next column. It is one unbroken run, flush with one end of the answer."""
        field = self.format.fields[index]
        progress = state.fields[index]
        inside = zone == Zone.ANSWER
        if self.format.starts_with_answer(field):
            may_hold = zone >= Zone.ANSWER and not progress.ended
            may_lack = zone < Zone.ANSWER or progress.started
        else:
            may_hold = zone <= Zone.ANSWER
            may_lack = progress.started == (zone == Zone.AFTER)
        if field.size is not None:
            may_hold &= progress.used < field.size
            may_lack &= progress.used in (0, field.size)
        # The gap only ever moves one way, so once it is past `extra` its exact value does not matter.
        bound = abs(self.format.answer.extra) + 1
        if may_lack:
            yield None, progress._replace(ended=progress.started, gap=min(progress.gap + inside, bound))
        if not may_hold:
            return
        heads, tails, longest = (
            max((anchor.place for anchor in self.anchors if (anchor.field, anchor.kind) == (index, kind)), default=0)
            for kind in ("first", "last", "length")
        )
        length = min(progress.length + 1, longest)
        gap = max(progress.gap - (not inside), -bound)
        used = progress.used + (field.size is not None)
        for symbol in field.symbols[:1] if self._possible is None else field.symbols:
            head = (*progress.head, symbol)[:heads]
            yield symbol, _Progress(True, False, gap, length, head, (symbol, *progress.tail)[:tails], used)

    def _is_end(self, state: _State) -> bool:
        if state.zone != Zone.AFTER or not all(progress.ended for progress in state.fields):
            return False
        # Measured from the answer's width, the fields have these lengths and the answer has none.
        lengths = [-progress.gap for progress in state.fields]
        padded = [length for length, field in zip(lengths, self.format.fields, strict=True) if field.pad is not None]
        if self.format.width(lengths) != 0 or any(length != max(lengths) for length in padded):
            return False
        guessed_right = state.anchors == tuple(_anchored(anchor, state.fields[anchor.field]) for anchor in self.anchors)
        return guessed_right and self.machine.accepts(state.machine)


def _anchored(anchor: Anchor, progress: _Progress) -> str | int | None:
    if anchor.kind == "length":
        return min(progress.length, anchor.place)
    symbols = progress.head if anchor.kind == "first" else progress.tail
    return symbols[anchor.place - 1] if anchor.place <= len(symbols) else None


def _shape(zone: Zone, fields: Sequence[_Progress]) -> Hashable:
    return zone, tuple((progress.started, progress.ended, progress.gap, progress.used) for progress in fields)


def _suffixes(edges: list[list[tuple[Tile, int]]], ends: list[int]) -> dict[int, tuple[Tile, ...]]:
    arrivals = defaultdict(list)
    for source, leaving in enumerate(edges):
        for tile, target in leaving:
            arrivals[target].append((tile, source))
    suffixes: dict[int, tuple[Tile, ...]] = dict.fromkeys(ends, ())
    queue = deque(ends)
    while queue:
        target = queue.popleft()
        for tile, source in arrivals[target]:
            if source not in suffixes:
                suffixes[source] = (tile, *suffixes[target])
                queue.append(source)
    return suffixes
