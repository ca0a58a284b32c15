"""`Walks` for many rows: the same results and the same count of work, from arrays and the loops of `walk_loops.py`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from rulebound.rules.transducer.search import walk_loops as loops
from rulebound.rules.transducer.search.coding import Pair, Table
from rulebound.rules.transducer.search.stores import MARK, StackStore, Store
from rulebound.rules.transducer.search.walks import Missing

_ROWS_AT_ONCE = 1000  # room is made for all their steps, of which few are taken at first


class _Sorted(NamedTuple):
    rows: np.ndarray  # those that wait at an edge, the shortest first
    steps: int  # that they can take at most
    common: int  # where the text has what their outputs begin with


class PackedWalks:
    """A waiting row is its number. All tapes and outputs are one text, which `_symbols` has as numbers."""

    def __init__(self, edges: Table, tolerance: float, store: Store) -> None:
        self._edges, self._tolerance = edges, float(tolerance)
        self.work = 0
        self.failed = False
        self.waiting: dict[Missing, list[int]] = defaultdict(list)
        self._sorted: dict[Missing, _Sorted] = {}
        self._text, self._symbols, self._rows = "", np.zeros(0, np.int32), np.zeros((0, loops.ROW_FIELDS), np.int64)
        self._entries, self._slots = np.zeros((1, loops.ENTRY_FIELDS), np.int64), np.zeros(0, np.int32)
        self._brackets = np.zeros(MARK + 1, np.int64)
        if isinstance(store, StackStore):
            self._brackets[list(map(ord, store.closes))] = -1
            self._brackets[list(map(ord, store.order))] = range(1, len(store.order) + 1)
            self._brackets[MARK] = len(store.order)
        self._ends = np.array(list(map(ord, store.ends)), np.int32)
        self._make_room(1)
        given = [(state, column) for state, own in enumerate(edges) for column in own]
        self._append([("", edges[state][column][0]) for state, column in given])
        for (state, column), start in zip(given, self._rows[:, loops.OUTPUT].tolist(), strict=True):
            self._add_edge(state, column, start)

    def _append(self, pairs: Sequence[Pair]) -> None:
        texts = list(chain.from_iterable(pairs))
        bounds = np.fromiter(chain([len(self._text)], map(len, texts)), np.int64).cumsum()
        rows = np.zeros((len(pairs), loops.ROW_FIELDS), np.int64)
        rows[:, loops.TAPE], rows[:, loops.OUTPUT_END] = bounds[:-1:2], bounds[2::2]
        rows[:, loops.TAPE_END] = rows[:, loops.OUTPUT] = bounds[1::2]
        text = "".join(texts)
        longest = (rows[:, loops.TAPE_END] - rows[:, loops.TAPE]).max(initial=len(self._symbols) - len(self._text))
        self._symbols = np.concatenate([self._symbols[: len(self._text)], _numbers(text), np.zeros(longest, np.int32)])
        self._text += text
        loops.hash_tapes(self._symbols, rows)
        self._rows = np.concatenate([self._rows, rows])

    def _make_room(self, more: int) -> None:
        """For so many further entries, and not far more, since a small index stays in the processor's cache."""
        earlier, known = self._entries, self._entries.item(0) + 1
        if known + more > len(earlier):
            self._entries = np.empty((1 << (known + more).bit_length(), loops.ENTRY_FIELDS), np.int64)
            self._entries[:known] = earlier[:known]
            self._slots = np.zeros(2 * len(self._entries), np.int32)
            loops.index(self._entries, self._slots)

    def _add_edge(self, state: int, column: str, start: int) -> None:
        written, target = self._edges[state][column]
        self._make_room(1)
        loops.add_edge(self._entries, self._slots, state, ord(column), start, start + len(written), target)

    def add(self, pairs: Sequence[Pair]) -> None:
        known = len(self._rows)
        self._append(pairs)
        for start in range(known, len(self._rows), _ROWS_AT_ONCE):
            self._push(np.arange(start, min(start + _ROWS_AT_ONCE, len(self._rows))), 0, 0, 0)

    def release(self, state: int, column: str) -> None:
        written, target = self._edges[state][column]
        start = self._sorted.pop((state, column)).common
        self._add_edge(state, column, start)
        self._push(np.array(self.waiting.pop((state, column))), target, start, start + len(written))

    def _push(self, chosen: np.ndarray, state: int, start: int, end: int) -> None:
        self._make_room(loops.most_steps(self._rows, chosen))
        stops = np.full((2, len(chosen)), -1)
        parts = self._symbols, self._rows, self._entries, self._slots, self._brackets, self._ends
        work, failed = loops.push(*parts, chosen, state, start, end, self._tolerance > 0, stops)
        self.work += work
        self.failed |= failed
        waits = stops[0] >= 0
        states, columns = stops[:, waits].tolist()
        for row, missing in zip(chosen[waits].tolist(), zip(states, map(chr, columns), strict=True), strict=True):
            self.waiting[missing].append(row)

    def remembered(self, state: int, rest: str) -> str | None:
        start, end = loops.remembered(self._entries, self._slots, state, _numbers(rest).copy())
        return None if start < 0 else self._text[start:end]

    def common(self, missing: Missing, limit: int) -> str:
        chosen = np.array(self.waiting[missing])
        chosen = chosen[np.argsort(self._rows[chosen, loops.TAPE_END] - self._rows[chosen, loops.TAPE], kind="stable")]
        self.waiting[missing] = chosen.tolist()
        start, end = loops.common(self._symbols, self._rows, chosen.copy(), self._tolerance, limit)
        self._sorted[missing] = _Sorted(chosen, loops.most_steps(self._rows, chosen), start)
        return self._text[start:end]

    def evidence(self, missing: Missing, common: str, least: int, targets: int) -> list[int]:
        chosen, steps, start = self._sorted[missing]
        self._make_room(1 + steps)
        scores = np.empty((len(common) + 1 - least, targets), np.int64)
        parts = self._symbols, self._rows, self._entries, self._slots, self._brackets
        self.work += loops.weigh(*parts, chosen, missing[0], ord(missing[1]), start, least, self._tolerance, scores)
        return scores.ravel().tolist()


def _numbers(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")
