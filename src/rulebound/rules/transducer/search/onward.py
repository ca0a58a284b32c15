"""Inferring a transducer that writes as it reads, from long rows.

No two long rows have the same rest, so states are compared on what they promise: what all rows write next when they go
on with the same few symbols. Each edge writes as early as it can, as in OSTIA's onward form. What that writes too early
for the end of a row is held back afterwards.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from rulebound.rules.transducer.search.coding import Pair, Table, common_prefix
from rulebound.rules.transducer.search.merging import MAX_WRITTEN
from rulebound.rules.transducer.transducer import MAX_STATES


class Caution(NamedTuple):
    """How far a promise is trusted."""

    witnesses: int  # rows that must agree on an output for it to be no chance
    margin: int  # symbols at the end of a row that are left out, since its end may break a promise


# Tried in order, since no one setting suits both few rows and outputs that lag far behind.
CAUTIONS = (Caution(witnesses=8, margin=4), Caution(witnesses=20, margin=12), Caution(witnesses=5, margin=9))
_STATES = 32  # a wrong reading keeps making states, so this ends it early
_DEPTHS = tuple(map(slice, range(5)))  # a promise is about up to four symbols ahead
_RUN = 12  # symbols that a row is run on with an edge that is tried
_TAILS = 1500  # of one state that its promises rest on
_WORK = 250_000  # steps for one reading and caution, of which up to 24 are tried

Promises = dict[str, tuple[int, str]]
"""For the next few symbols, how many rows go on with them, and what all of those write next."""


class _Inference:
    def __init__(self, caution: Caution) -> None:
        self.witnesses, self.margin = caution
        self.work = 0
        self.edges: Table = [{}]
        self.promises: list[Promises] = [{}]
        self.waiting: dict[tuple[int, str], list[Pair]] = defaultdict(list)

    def push(self, state: int, rest: str, output: str) -> bool:
        """Run a row on until it has to wait for an edge. False if it contradicts one. Its last steps are left out."""
        while len(rest) > self.margin:
            self.work += 1
            if self.promises[state].get("", (0, ""))[0] < _TAILS:
                _note(self.promises[state], rest, output)
            if (edge := self.edges[state].get(rest[0])) is None:
                self.waiting[state, rest[0]].append((rest[1:], output))
                break
            if not output.startswith(edge[0]):
                return False
            state, rest, output = edge[1], rest[1:], output[len(edge[0]) :]
        return True

    def advance(self) -> bool:
        """Settle the busiest missing edge. False if the rows then contradict the transducer."""
        state, column = max(self.waiting, key=lambda key: len(self.waiting[key]))
        pairs = self.waiting.pop((state, column))
        own = _promises_of(pairs)
        common, choices = own[""][1], []
        for size in range(len(common) * (len(pairs) >= self.witnesses), len(common) + 1):
            for target in range(len(self.edges)):
                self.edges[state][column] = (common[:size], target)
                if (kept := self._kept(own, size, target)) >= 0 and (run := self._run(pairs, size, target)) >= 0:
                    choices.append((kept + run, size, -target))
        _, size, target = max(choices, default=(0, len(common), -len(self.edges)))
        self.edges[state][column] = (common[:size], -target)
        if not choices:
            self.edges.append({})
            self.promises.append({})
        return all(self.push(-target, rest, output[size:]) for rest, output in pairs)

    def _kept(self, own: Promises, size: int, target: int) -> int:
        """How much of a state's promises the rows keep after `size` symbols, or -1 if either breaks the other's."""
        kept = 0
        for ahead, (count, output) in own.items():
            self.work += 1
            if (known := self.promises[target].get(ahead)) is None:
                continue
            theirs, mine = known[1][: MAX_WRITTEN - size], output[size:]
            if theirs == mine:
                kept += min(count, known[0]) * len(mine)
                continue
            if known[0] >= self.witnesses and not mine.startswith(theirs):
                return -1
            if count >= self.witnesses and not theirs.startswith(mine):
                return -1
            if mine[:1] == theirs[:1]:
                kept += min(count, known[0]) * len(common_prefix((mine, theirs)))
        return kept

    def _run(self, pairs: Sequence[Pair], size: int, target: int) -> int:
        """How many symbols the known edges foretell from a state on, or -1 if they write a wrong one."""
        foretold = 0
        for rest, output in pairs:
            state, place = target, size
            for column in rest[: -self.margin][:_RUN]:
                self.work += 1
                if (edge := self.edges[state].get(column)) is None:
                    break
                if not output.startswith(edge[0], place):
                    return -1
                state, place = edge[1], place + len(edge[0])
            foretold += place - size
        return foretold


def infer_onward(pairs: Sequence[Pair], caution: Caution) -> Table | None:
    """A transducer for these rows, which may lack edges that only their last steps take. It has yet to be checked."""
    inference = _Inference(caution)
    for pair in pairs:
        inference.push(0, *pair)
    while inference.waiting:
        if not inference.advance() or len(inference.edges) > _STATES or inference.work > _WORK:
            return None
    return _held_back(inference.edges, _too_early(inference.edges, pairs))


def _note(promises: Promises, rest: str, output: str) -> None:
    for size in _DEPTHS:
        if (promise := promises.get(rest[size])) is None:
            promises[rest[size]] = (1, output[:MAX_WRITTEN])
            continue
        count, known = promise
        while known and not output.startswith(known):
            known = known[:-1]
        promises[rest[size]] = (count + 1, known)


def _promises_of(pairs: Sequence[Pair]) -> Promises:
    """What noting each pair gives. All outputs of a group begin with what its least and its greatest do."""
    rests, outputs = zip(*sorted(pairs, key=itemgetter(1)), strict=True)
    promises = {}
    for size in _DEPTHS:
        aheads = list(map(itemgetter(size), rests))
        least, greatest = dict(zip(aheads[::-1], outputs[::-1], strict=True)), dict(zip(aheads, outputs, strict=True))
        for ahead, count in Counter(aheads).items():
            low, high = least[ahead], greatest[ahead]
            common = low if count == 1 else common_prefix((low, high)) if low[:1] == high[:1] else ""
            promises[ahead] = (count, common[:MAX_WRITTEN])
    return promises


def _too_early(edges: Table, pairs: Sequence[Pair]) -> list[int]:
    """For each state, how many of the symbols written so far a row that ends there may lack."""
    early = [0] * len(edges)
    for tape, output in pairs:
        state, written = 0, ""
        for column in tape:
            if (edge := edges[state].get(column)) is None:
                break
            state, written = edge[1], written + edge[0]
        else:
            early[state] = max(early[state], len(written) - len(common_prefix((written, output))))
    # What a state holds back, the edges into it must have left unwritten.
    for _ in edges:
        for state, own in enumerate(edges):
            early[state] = max([early[state], *(early[target] - len(written) for written, target in own.values())])
    return early


def _held_back(edges: Table, early: Sequence[int]) -> Table | None:
    """The transducer whose states also hold the symbols that they may not write yet."""
    states = [(0, "")]
    table: Table = []
    for state, held in states:
        table.append({})
        for column, (written, target) in edges[state].items():
            text = held + written
            cut = max(0, len(text) - early[target])
            if (target, text[cut:]) not in states:
                states.append((target, text[cut:]))
            table[-1][column] = (text[:cut], states.index((target, text[cut:])))
        if len(states) > MAX_STATES:
            return None
    return table
