"""Inferring one transducer from rows, edge by edge.

This is evidence-driven state merging (Lang, Pearlmutter and Price 1998) for the transducers of OSTIA (Oncina, García
and Vidal 1993). Each state remembers what rows still had to write from there. A missing edge leads to the state whose
memory its rows agree with most, or to a new state if they contradict every one.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from rulebound.rules.transducer.search.coding import Pair, Table, common_prefix
from rulebound.rules.transducer.search.stores import NO_STORE, Store
from rulebound.rules.transducer.transducer import MAX_STATES

MAX_WRITTEN = 32  # symbols of one edge; each is a context to train on, and more would let an edge hold a whole row
_COMPARED_EDGES = 30  # of the busiest missing edges; more would choose a little better, at that many times the work
_CLEAR_LEAD = 60  # symbols foretold beyond the next best target; such an edge is settled without comparing others
_PENALTY = 4  # a contradicting row cancels the most that one remembered row adds to the evidence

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
        pairs: Iterable[Pair],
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
        self.work = 0
        self.size = 0
        self.failed = False
        self.edges: Table = [{column: edge for column, edge in own.items() if column} for own in edges or [{}]]
        self._memory: list[dict[str, str]] = [{} for _ in self.edges]
        self._votes: Counter[tuple[int, str]] = Counter()
        self._waiting: dict[tuple[int, str], list[Pair]] = defaultdict(list)
        self._popular: list[Counter[tuple[int, int]]] = [Counter() for _ in self.edges]
        self.add(pairs)

    @property
    def done(self) -> bool:
        return not self._waiting and not self.failed

    def add(self, pairs: Iterable[Pair]) -> None:
        for rest, output in pairs:
            self._push(0, rest, output)

    def table(self) -> Table:
        ends = [{end: (memory[end], 0) for end in ("", *self.store.ends) if end in memory} for memory in self._memory]
        return [edges | end for edges, end in zip(self.edges, ends, strict=True)]

    def run(self, max_states: int = MAX_STATES, max_work: float = math.inf) -> None:
        """Advance until it is done or has failed, has more than `max_states`, or its `work` reaches `max_work`."""
        while self._waiting and not self.failed and len(self.edges) <= max_states and self.work < max_work:
            self.advance()

    def advance(self) -> None:
        """Of the busiest missing edges, settle the clearest. One that fits no state goes first, and gets a new one."""
        self.work += len(self._waiting) // 4
        choices = []
        for key in heapq.nlargest(_COMPARED_EDGES, self._waiting, key=lambda key: len(self._waiting[key])):
            lead, written, target = self._best(*key)
            choices.append((lead, key, written, target))
            if lead >= _CLEAR_LEAD:
                break
        _, (state, column), written, target = max(choices, key=lambda choice: choice[0])
        if target == MAX_STATES:
            self.failed = True
            return
        if target == len(self.edges):
            self.edges.append({})
            self._memory.append({})
            self._popular.append(Counter())
        self.edges[state][column] = (written, target)
        self._popular[state][len(written), target] += 1
        self.size += 1
        for rest, output in self._waiting.pop((state, column)):
            if output.startswith(written):
                self._push(target, rest, output[len(written) :])

    def _best(self, state: int, column: str) -> tuple[float, str, int]:
        """The lead of the best way to settle an edge over the next best, and that way."""
        pairs = self._waiting[state, column]
        pairs.sort(key=lambda pair: len(pair[0]))
        common = "" if self.labels else self._common([output for _, output in pairs])[:MAX_WRITTEN]
        self.work += len(pairs) // 4
        popular = self._popular[state]  # among equals, an edge does as the state's others do
        if self.pace:
            common = common[: self.pace(column, common)]
        ranked = sorted(
            (self._evidence(state, column, common[:size], target, pairs), popular[size, target], size, -target)
            for size in range(len(common) if self.pace else 0, len(common) + 1)
            for target in range(1 if column in self.store.restarts else len(self.edges))
        )
        evidence, _, size, target = ranked[-1]
        if column in self.store.restarts:
            return math.inf, common[:size] if evidence >= 0 else "", 0
        if evidence < 0:
            return math.inf, common, len(self.edges)
        return evidence - (max(0, ranked[-2][0]) if len(ranked) > 1 else 0), common[:size], -target

    def _common(self, outputs: Sequence[str]) -> str:
        """What the outputs begin with, but for as many as the tolerance allows."""
        if not self.tolerance or len(outputs) < 4:
            return common_prefix(outputs)
        common, needed = "", len(outputs) - 1 - self.tolerance * len(outputs)
        while len(common) < MAX_WRITTEN:
            ((symbol, count),) = Counter(output[len(common) : len(common) + 1] for output in outputs).most_common(1)
            if not symbol or count < needed:
                break
            common += symbol
            outputs = [output for output in outputs if output.startswith(common)]
        return common

    def _evidence(self, state: int, column: str, written: str, target: int, pairs: Sequence[Pair]) -> int:
        """How much of the rows' outputs the transducer would foretell with this edge, or -1 if they contradict it."""
        edges, memory, tolerance = self.edges, self._memory, self.tolerance
        opens = self.store.opens
        edges[state][column] = (written, target)
        new: dict[tuple[int, str], str] = {}
        evidence = right = wrong = work = 0
        for rest, output in pairs:
            at, gain, fits = target, 0, output.startswith(written)
            output = output[len(written) :]
            while fits:
                work += 1
                known = memory[at].get(rest)
                if known is not None or (known := new.get((at, rest))) is not None:
                    fits = known == output
                    gain += 1 + min(len(output), 3)
                    break
                new[at, rest] = output
                if (edge := edges[at].get(rest[:1])) is None:
                    break
                if opens and rest[0] in opens:
                    rest = self.store.opened(at, rest)
                fits = output.startswith(edge[0])
                gain += len(edge[0])
                at, rest, output = edge[1], rest[1:], output[len(edge[0]) :]
            if fits:
                evidence += gain
                right += gain > 0
                continue
            wrong += 1
            if not tolerance or wrong > 3 + 2 * tolerance * right:
                break
        del edges[state][column]
        self.work += work + 2
        if wrong and (not tolerance or wrong > 1 + tolerance * right + (tolerance * right) ** 0.5):
            return -1
        return max(0, evidence - _PENALTY * wrong)

    def _push(self, state: int, rest: str, output: str) -> None:
        """Run a row on from a state, until it ends or has to wait for an edge."""
        while True:
            self.work += 1
            memory = self._memory[state]
            if self.tolerance:
                self._vote(state, rest, output)
            elif rest in memory:
                self.failed |= memory[rest] != output
                return
            else:
                memory[rest] = output
            if rest in self.store.ends:
                return
            if rest[0] in self.store.opens:
                rest = self.store.opened(state, rest)
            if (edge := self.edges[state].get(rest[0])) is None:
                self._waiting[state, rest[0]].append((rest[1:], output))
                return
            if not output.startswith(edge[0]):
                self.failed |= not self.tolerance
                return
            state, rest, output = edge[1], rest[1:], output[len(edge[0]) :]

    def _vote(self, state: int, rest: str, output: str) -> None:
        """Remember the output that most rows have (Boyer and Moore's majority vote)."""
        if not self._votes[state, rest]:
            self._memory[state][rest] = output
        self._votes[state, rest] += 1 if self._memory[state][rest] == output else -1


def run_table(table: Table, state: int, rest: str, store: Store = NO_STORE) -> str | None:
    """What a transducer writes from a state on, or None if an edge is missing."""
    written = []
    for column in store.columns(table, state, rest):
        if (edge := table[state].get(column)) is None:
            return None
        written.append(edge[0])
        state = edge[1]
    return "".join(written)
