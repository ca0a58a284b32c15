"""Rows on their way through a transducer that is being built, and what its states remember of them.

This is the plain reference for `packed_walks.py`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rulebound.rules.transducer.search.coding import Pair, Table, common_prefix
from rulebound.rules.transducer.search.stores import Store

PENALTY = 4  # a contradicting row cancels the most that one remembered row adds to the evidence
FEWEST_VOTERS = 4  # among fewer rows, none is taken for wrong

Missing = tuple[int, str]
"""A state, and a column for which it has no edge."""


class Walks:
    """Each row is `waiting` at a missing edge, or has ended. `work` counts the steps that rows have taken.

    The `edges` are the caller's, who calls `release` after adding one that writes some of what is `common`.
    """

    def __init__(self, edges: Table, tolerance: float, store: Store) -> None:
        self._edges, self._tolerance, self._store = edges, tolerance, store
        self.work = 0
        self.failed = False
        self.waiting: dict[Missing, list[Pair]] = defaultdict(list)
        self._memory: dict[int, dict[str, str]] = defaultdict(dict)
        self._votes: Counter[tuple[int, str]] = Counter()

    def add(self, pairs: Iterable[Pair]) -> None:
        for rest, output in pairs:
            self._push(0, rest, output)

    def release(self, state: int, column: str) -> None:
        written, target = self._edges[state][column]
        for rest, output in self.waiting.pop((state, column)):
            if output.startswith(written):
                self._push(target, rest, output[len(written) :])

    def remembered(self, state: int, rest: str) -> str | None:
        return self._memory[state].get(rest)

    def common(self, missing: Missing, limit: int) -> str:
        """What the waiting rows' outputs begin with, but for as many as the tolerance allows, up to `limit` symbols.

        Call it before `evidence` whenever rows have arrived, since it also puts the shortest first.
        """
        self.waiting[missing].sort(key=lambda pair: len(pair[0]))
        outputs = [output for _, output in self.waiting[missing]]
        if not self._tolerance or len(outputs) < FEWEST_VOTERS:
            return common_prefix(outputs)[:limit]
        common, needed = "", len(outputs) - 1 - self._tolerance * len(outputs)
        while len(common) < limit:
            ((symbol, count),) = Counter(output[len(common) : len(common) + 1] for output in outputs).most_common(1)
            if not symbol or count < needed:
                break
            common += symbol
            outputs = [output for output in outputs if output.startswith(common)]
        return common

    def evidence(self, missing: Missing, common: str, least: int, targets: int) -> list[int]:
        """For each length of `common` from `least` on that the edge may write, the evidence for each target."""
        return [
            self._evidence(*missing, common[:size], target, self.waiting[missing])
            for size in range(least, len(common) + 1)
            for target in range(targets)
        ]

    def _evidence(self, state: int, column: str, written: str, target: int, pairs: Sequence[Pair]) -> int:
        """How much of the rows' outputs the transducer would foretell with this edge, or -1 if they contradict it."""
        edges, memory, tolerance = self._edges, self._memory, self._tolerance
        opens = self._store.opens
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
                    rest = self._store.opened(at, rest)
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
        return max(0, evidence - PENALTY * wrong)

    def _push(self, state: int, rest: str, output: str) -> None:
        """Run a row on from a state, until it ends or has to wait for an edge."""
        while True:
            self.work += 1
            memory = self._memory[state]
            if self._tolerance:
                self._vote(state, rest, output)
            elif rest in memory:
                self.failed |= memory[rest] != output
                return
            else:
                memory[rest] = output
            if rest in self._store.ends:
                return
            if rest[0] in self._store.opens:
                rest = self._store.opened(state, rest)
            if (edge := self._edges[state].get(rest[0])) is None:
                self.waiting[state, rest[0]].append((rest[1:], output))
                return
            if not output.startswith(edge[0]):
                self.failed |= not self._tolerance
                return
            state, rest, output = edge[1], rest[1:], output[len(edge[0]) :]

    def _vote(self, state: int, rest: str, output: str) -> None:
        """Remember the output that most rows have (Boyer and Moore's majority vote)."""
        if not self._votes[state, rest]:
            self._memory[state][rest] = output
        self._votes[state, rest] += 1 if self._memory[state][rest] == output else -1
