"""Inferring one transducer from rows, edge by edge.

This is evidence-driven state merging (Lang, Pearlmutter and Price 1998) for the transducers of OSTIA (Oncina, García
and Vidal 1993). Each state remembers what rows still had to write from there. A missing edge leads to the state whose
memory its rows agree with most, or to a new state if they contradict every one.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING

from rulebound.rules.transducer.search.coding import Pair, Table
from rulebound.rules.transducer.search.stores import NO_STORE, Store
from rulebound.rules.transducer.search.walks import FEWEST_VOTERS, Missing, Walks
from rulebound.rules.transducer.transducer import MAX_STATES

if TYPE_CHECKING:
    from rulebound.rules.transducer.search.packed_walks import PackedWalks

MAX_WRITTEN = 32  # symbols of one edge; each is a context to train on, and more would let an edge hold a whole row
_COMPARED_EDGES = 30  # of the busiest missing edges; more would choose a little better, at that many times the work
_CLEAR_LEAD = 60  # symbols foretold beyond the next best target; such an edge is settled without comparing others
_MANY_ROWS = 200  # from here on, compiled loops repay the second that it takes to load them

Pace = Callable[[str, str], int]
"""For a column, and what all rows that read it have yet to write, how much of that its edge writes.

Without short rows, nothing contradicts an edge that puts off writing. A pace rules that out.
"""


def in_lockstep(column: str, common: str) -> int:
    return 1


def as_early_as_it_can(column: str, common: str) -> int:
    return len(common)


def up_to_the_copy(column: str, common: str) -> int:
    return common.find(column) + 1


class StateMerger:
    """Call `advance` until it is `done` or has `failed`. `work` counts the steps that rows have taken.

    With a `tolerance`, about that share of the rows may contradict an edge, and is then left behind as wrong. The
    tapes must be marked by the `store`. For `labels`, nothing is written before the end. It goes on from any
    `edges` that are given. A `pace` fixes how much each edge writes.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        tolerance: float = 0.0,
        store: Store = NO_STORE,
        labels: bool = False,
        edges: Table | None = None,
        pace: Pace | None = None,
    ) -> None:
        self.labels = labels
        self.pace = pace
        self.tolerance = tolerance
        self.store = store
        self.size = 0
        self.edges: Table = [{column: edge for column, edge in own.items() if column} for own in edges or [{}]]
        self._walks = _walks_for(pairs, tolerance)(self.edges, tolerance, store)
        self._waiting = self._walks.waiting
        self._own_work, self._is_full = 0, False
        self._commons: dict[Missing, tuple[int, str]] = {}  # each with the number of rows that it holds for
        self._popular: list[Counter[tuple[int, int]]] = [Counter() for _ in self.edges]
        self.add(pairs)

    @property
    def work(self) -> int:
        return self._own_work + self._walks.work

    @property
    def failed(self) -> bool:
        return self._is_full or self._walks.failed

    @property
    def done(self) -> bool:
        return not self._waiting and not self.failed

    def add(self, pairs: Sequence[Pair]) -> None:
        self._walks.add(pairs)

    def table(self) -> Table:
        table = [dict(own) for own in self.edges]
        for (state, own), end in product(enumerate(table), ("", *self.store.ends)):
            if (written := self._walks.remembered(state, end)) is not None:
                own[end] = (written, 0)
        return table

    def run(self, max_states: int = MAX_STATES, max_work: float = math.inf) -> None:
        """Advance until it is done or has failed, has more than `max_states`, or its `work` reaches `max_work`."""
        while self._waiting and not self.failed and len(self.edges) <= max_states and self.work < max_work:
            self.advance()

    def advance(self) -> None:
        """Of the busiest missing edges, settle the clearest. One that fits no state goes first, and gets a new one."""
        self._own_work += len(self._waiting) // 4
        choices = []
        counts = dict(zip(self._waiting, map(len, self._waiting.values()), strict=True))
        for key in sorted(counts, key=counts.__getitem__, reverse=True)[:_COMPARED_EDGES]:
            lead, written, target = self._best(*key)
            choices.append((lead, key, written, target))
            if lead >= _CLEAR_LEAD:
                break
        _, (state, column), written, target = max(choices, key=lambda choice: choice[0])
        if target == MAX_STATES:
            self._is_full = True
            return
        if target == len(self.edges):
            self.edges.append({})
            self._popular.append(Counter())
        self.edges[state][column] = (written, target)
        self._popular[state][len(written), target] += 1
        self.size += 1
        self._walks.release(state, column)

    def _best(self, state: int, column: str) -> tuple[float, str, int]:
        """The lead of the best way to settle an edge over the next best, and that way."""
        missing, count = (state, column), len(self._waiting[state, column])
        known, common = self._commons.get(missing, (0, ""))
        if known != count:
            common = self._walks.common(missing, 0 if self.labels else MAX_WRITTEN)
            common = common[: self.pace(column, common)] if self.pace else common
            self._commons[missing] = (count, common)
        self._own_work += count // 4
        least, targets = len(common) if self.pace else 0, 1 if column in self.store.restarts else len(self.edges)
        scores = self._walks.evidence(missing, common, least, targets)
        *others, evidence = sorted(scores)[-2:]
        if evidence < 0:
            return (math.inf, "", 0) if column in self.store.restarts else (math.inf, common, len(self.edges))
        popular = self._popular[state]  # among equals, an edge does as the state's others do
        best = ((least + at // targets, at % targets) for at, score in enumerate(scores) if score == evidence)
        size, target = max(best, key=lambda way: (popular.get(way, 0), way[0], -way[1]))
        return math.inf if column in self.store.restarts else evidence - max([0, *others]), common[:size], target


def _walks_for(pairs: Sequence[Pair], tolerance: float) -> "type[Walks | PackedWalks]":
    if len(pairs) < _MANY_ROWS or tolerance >= 1 / FEWEST_VOTERS:  # see `walk_loops.common`
        return Walks
    from rulebound.rules.transducer.search.packed_walks import PackedWalks

    return PackedWalks


def run_table(table: Table, state: int, rest: str, store: Store = NO_STORE) -> str | None:
    """What a transducer writes from a state on, or None if an edge is missing."""
    written = []
    for column in store.columns(table, state, rest):
        if (edge := table[state].get(column)) is None:
            return None
        written.append(edge[0])
        state = edge[1]
    return "".join(written)
