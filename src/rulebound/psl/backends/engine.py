"""The symbolic back end: each production is a hash join between the cells that ask and the cells that offer."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter, ne
from typing import Any

from rulebound.errors import InputError
from rulebound.psl.backends.execution import (
    MAX_ROUNDS,
    Backend,
    RegisterValues,
    Runner,
    Session,
    StaleError,
    first_table,
    top_numeral,
)
from rulebound.psl.ir import Production, Program, Ref, Term, numeral

MAX_CELLS = 2_000_000  # each is a tuple of all registers, held in memory
_REMEMBERED_CELLS = 30_000_000  # cached over all layers; beyond it each token runs a whole pass

Row = tuple[str | None, ...]
"""One cell's registers. Rows are never changed, so layers and memories can share them."""

Choices = list[dict[tuple[int, int | None], int]]
"""For each cell, the cell that it chose in each layer and round of the first pass that it took part in."""

Filter = Callable[[list[Row], Sequence[int]], list[int]]


class Engine(Backend):
    """Runs a program on symbols, in time linear in the number of cells for each layer. It does not import torch."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def choices(self, prompts: list[list[str]], limit: int) -> Iterator[tuple[list[str], Choices]]:
        """For each prompt, up to `limit` tokens and what led to them. An empty prompt or a failure gives neither."""
        for indices, session in self._sessions(prompts, limit):
            assert isinstance(session, _Session)
            if not session.inputs:
                yield [], []
                continue
            try:
                (written,) = Runner(self.program, session, indices, MAX_ROUNDS).generate(limit, True, session.note)
            except InputError:
                yield [], []
            else:
                yield written, session.choices

    def _sessions(self, prompts: list[list[str]], limit: int) -> Iterator[tuple[list[int], Session[Any]]]:
        for index, prompt in enumerate(prompts):
            if len(prompt) + limit > MAX_CELLS:
                raise InputError(index, f"the prompt and --max-new-tokens exceed the limit of {MAX_CELLS:,} cells.")
        reader = _Reader(self.program)
        layers = [_Layer(production, reader) for production in self.program.productions]
        stops = [[reader.filter(term) for term in loop.until or ()] for loop in self.program.loops]
        for index, prompt in enumerate(prompts):
            reader.set_top(top_numeral(prompt, limit))
            yield [index], _Session(self.program, layers, stops, prompt)


class _Shift(dict[str | None, str | None]):
    """Each symbol's neighbour among the numerals, worked out when first asked for."""

    def __init__(self, step: int) -> None:
        self.step = step
        self.top = 0

    def __missing__(self, symbol: str | None) -> str | None:
        number = None if symbol is None else numeral(symbol)
        inside = number is not None and number <= self.top and 0 <= number + self.step <= self.top
        self[symbol] = str(number + self.step) if number is not None and inside else None
        return self[symbol]


class _Reader:
    """Turns references and single-cell terms into functions of rows."""

    def __init__(self, program: Program) -> None:
        self.numbers = {register: number for number, register in enumerate(program.registers)}
        self._shifts = {step: _Shift(step) for step in (-1, 1)}

    def set_top(self, top: int) -> None:
        for shift in self._shifts.values():
            shift.clear()
            shift.top = top

    def value(self, ref: Ref | str) -> Callable[[Row], str | None]:
        if isinstance(ref, str):
            return lambda row: ref
        number = self.numbers[ref.register]
        if not ref.shift:
            return itemgetter(number)
        shift = self._shifts[ref.shift]
        return lambda row: shift[row[number]]

    def values(self, refs: Sequence[Ref]) -> Callable[[Row], Row]:
        reads = [self.value(ref) for ref in refs]
        if len(refs) == 1:
            return lambda row: (reads[0](row),)
        if refs and not any(ref.shift for ref in refs):
            return itemgetter(*(self.numbers[ref.register] for ref in refs))
        return lambda row: tuple([read(row) for read in reads])

    def filter(self, term: Term) -> Filter:
        left = self.value(term.left)
        if isinstance(term.right, Ref):
            right, negated = self.value(term.right), term.negated
            return lambda rows, cells: [
                cell
                for cell in cells
                if None not in (pair := (left(rows[cell]), right(rows[cell]))) and (pair[0] == pair[1]) != negated
            ]
        if term.negated:
            refused = {*term.right, None}
            return lambda rows, cells: [cell for cell in cells if left(rows[cell]) not in refused]
        wanted = set(term.right)
        return lambda rows, cells: [cell for cell in cells if left(rows[cell]) in wanted]


def _select(filters: list[Filter], rows: list[Row]) -> Sequence[int]:
    cells: Sequence[int] = range(len(rows))
    for keep in filters:
        cells = keep(rows, cells)
        if not cells:
            break
    return cells


class _Bucket:
    """The offering cells that agree on the equalities, in order.

    `runs` are the places where the values under `!=` change. A search skips a whole run at once, so with one
    inequality it takes at most two steps.
    """

    __slots__ = ("cells", "rows", "run_values", "runs")

    def __init__(self) -> None:
        self.cells: list[int] = []
        self.rows: list[Row] = []
        self.runs: list[int] = []
        self.run_values: list[Row] = []

    def find(self, first: int, stop: int, rightmost: bool, avoid: Row) -> int | None:
        """The first or last entry from `first` to before `stop` that differs from `avoid` in every place."""
        entry = stop - 1 if rightmost else first
        while first <= entry < stop:
            if not avoid:
                return entry
            run = bisect_right(self.runs, entry) - 1
            if all(map(ne, self.run_values[run], avoid)):
                return entry
            entry = self.runs[run] - 1 if rightmost else self.runs[run + 1] if run + 1 < len(self.runs) else stop
        return None


class _Layer:
    def __init__(self, production: Production, reader: _Reader) -> None:
        self.is_local = production.is_local
        self.mask = production.mask
        self.rightmost = production.rightmost
        self.asks = [reader.filter(term) for term in production.tests_on("N")]
        self.offers = [reader.filter(term) for term in production.tests_on("n")]
        equal, unequal = production.comparisons(False), production.comparisons(True)
        self.wanted, self.offered = (reader.values([pair[side] for pair in equal]) for side in (0, 1))
        self.avoided, self.held = (reader.values([pair[side] for pair in unequal]) for side in (0, 1))
        self.has_inequality = bool(unequal)
        self.writes = [(reader.numbers[one.target], reader.value(one.value)) for one in production.assignments]

    def match(self, rows: list[Row], start: int, memory: dict[str, Any] | None) -> list[tuple[int, int, Row]]:
        """For each cell that finds a partner: its index in `rows`, and the partner's number and registers."""
        asking = _select(self.asks, rows)
        if self.is_local:
            return [(index, start + index, rows[index]) for index in asking]
        if memory is None:
            if not asking:
                return []
            memory = {}
        if not memory:
            # `open` holds the keys under which an earlier cell would take a later one, were it offered.
            memory.update(buckets={}, open=set())
        buckets: dict[Row, _Bucket] = memory["buckets"]
        open_keys: set[Row] = memory["open"]
        for index in _select(self.offers, rows):
            self._offer(buckets, open_keys, start + index, rows[index])
        matches = []
        for index in asking:
            key = self.wanted(rows[index])
            avoid = self.avoided(rows[index]) if self.has_inequality else ()
            if None in key or None in avoid:
                continue
            entry = None
            if (bucket := buckets.get(key)) is not None:
                first = bisect_left(bucket.cells, start + index) if self.mask == "reverse" else 0
                stop = bisect_right(bucket.cells, start + index) if self.mask == "true" else len(bucket.cells)
                if (entry := bucket.find(first, stop, self.rightmost, avoid)) is not None:
                    matches.append((index, bucket.cells[entry], bucket.rows[entry]))
            if self.mask != "true" and (entry is None or self.rightmost):
                open_keys.add(key)
        return matches

    def _offer(self, buckets: dict[Row, _Bucket], open_keys: set[Row], cell: int, row: Row) -> None:
        key = self.offered(row)
        held = self.held(row) if self.has_inequality else ()
        if None in key or None in held:
            return
        if key in open_keys:
            raise StaleError
        bucket = buckets.get(key)
        if bucket is None:
            bucket = buckets[key] = _Bucket()
        if held and (not bucket.runs or bucket.run_values[-1] != held):
            bucket.runs.append(len(bucket.cells))
            bucket.run_values.append(held)
        bucket.cells.append(cell)
        bucket.rows.append(row)


class _Session(Session[list[Row]]):
    def __init__(self, program: Program, layers: list[_Layer], stops: list[list[Filter]], prompt: list[str]) -> None:
        self.registers = list(program.registers)
        self.roles = {role: self.registers.index(register) for role, register in program.roles.items()}
        self.layers = layers
        self.stops = stops
        self.inputs = list(zip(*first_table(program, prompt).values(), strict=True))
        self._matches: list[tuple[int, int, Row]] = []
        self._first_new = 0
        self.choices: Choices = []

    def note(self, layer: int, round: int | None, cells: list[Row]) -> None:
        """Add the latest layer to the new cells' `choices`. A pass that went stale begins again, and so do they."""
        if layer == 0 and round in (None, 1):
            self.choices[self._first_new :] = [{} for _ in range(self._first_new, len(self.inputs))]
        start = len(self.inputs) - len(cells)
        for index, chosen, _ in self._matches:
            if start + index >= self._first_new:
                self.choices[start + index][layer, round] = chosen

    def apply(self, layer: int, cells: list[Row], memory: dict[str, Any] | None) -> list[Row]:
        production = self.layers[layer]
        self._matches = production.match(cells, len(self.inputs) - len(cells), memory)
        if not self._matches:
            return cells
        updated = cells.copy()
        for index, _, partner in self._matches:
            row = list(cells[index])
            for target, read in production.writes:
                if (value := read(partner)) is not None:
                    row[target] = value
            updated[index] = tuple(row)
        return updated

    def changed(self, before: list[Row], after: list[Row]) -> int:
        return before != after

    def passing(self, loop: int, cells: list[Row]) -> int:
        return bool(_select(self.stops[loop], cells))

    def outputs(self, cells: list[Row]) -> list[str | None]:
        return [cells[-1][self.roles["output"]]]

    def append(self, cells: list[Row], rows: int) -> list[Row]:
        row = list(cells[-1])
        if "position" in self.roles:
            row[self.roles["position"]] = str(len(self.inputs) + 1)
        self._first_new = len(self.inputs)
        self.inputs.append(tuple(row))
        return self.inputs[-1:]

    def table(self, cells: list[Row]) -> RegisterValues:
        return dict(zip(self.registers, map(list, zip(*cells, strict=True)), strict=True))

    def attended(self) -> list[int | None]:
        chosen = {index: cell for index, cell, _ in self._matches}
        return [chosen.get(index) for index in range(len(self.inputs))]

    def memory_limit(self) -> int:
        return _REMEMBERED_CELLS // max(len(self.inputs), 300)
