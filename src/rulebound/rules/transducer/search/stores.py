"""A counter or a stack beside a transducer's state, in a form that state merging takes unchanged.

The input says when a store is pushed and popped. So what the transducer would find on top can be marked on the tape: a
marked column is just another column, whose character is that of the plain one plus a multiple of `MARK`.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from rulebound.rules.transducer.search.coding import Table
from rulebound.rules.transducer.transducer import EMPTY, Column, Edge

MARK = 256  # codes below it are plain symbols, so it is also the limit on their number
MAX_COLUMNS = MARK - 1  # the last code stands for the tape's end

# The name of each count, by that count as an index.
_TOPS = (EMPTY, "> 0", "< 0")
_TOPS_WITH_ONE = (EMPTY, "1", "> 1", "< -1", "-1")


class Store:
    """No store at all. `ends` are the marked forms of the tape's end, and reading one of the `opens` marks the rest.

    A column among the `restarts` always leads to the first state.
    """

    kind: Literal["counter", "stack"] | None = None
    ends = ""
    opens: frozenset[str] = frozenset()
    restarts: frozenset[str] = frozenset()

    def marked(self, tape: str) -> str:
        """A tape with the marks that do not depend on the transducer."""
        return tape

    def opened(self, state: int, rest: str) -> str:
        """The rest of a tape, with the mark that comes of reading its first column in this state."""
        return rest

    def columns(self, table: Table, state: int, rest: str) -> Sequence[str]:
        """What a transducer reads of a marked tape from a state on, with the end."""
        return (*rest, "")

    def plain(self, column: str) -> str:
        return column

    def completed(self, edge: Edge, column: str, states: Sequence[int]) -> Edge:
        """The edge for a marked column, with what it asks of the store and does to it. `states` are the kept ones."""
        return edge

    def depth(self, tape: str) -> int:
        """The most that the store holds and gives back again while a plain tape is read.

        What is never popped does not show that it was kept.
        """
        return 0


NO_STORE = Store()


class CounterStore(Store):
    """Each symbol adds its number among the `steps`. Unless it is `signed`, the count never falls below zero.

    At every step the transducer sees the sign of the count so far, and if it `sees_one` also whether that is 1 or -1.
    """

    kind = "counter"

    def __init__(self, steps: Mapping[str, int], signed: bool, sees_one: bool = False) -> None:
        self.steps, self.signed = steps, signed
        self._reach = 2 if sees_one else 1
        self._tops = _TOPS_WITH_ONE if sees_one else _TOPS
        self.ends = "".join(chr(MAX_COLUMNS + MARK * mark) for mark in range(1, len(self._tops)))

    def _counts(self, tape: str) -> list[int]:
        counts = [count := 0]
        for column in tape:
            count += self.steps.get(column, 0)
            counts.append(count := count if count > 0 or self.signed else 0)
        return counts

    def marked(self, tape: str) -> str:
        reach, size = self._reach, len(self._tops)
        marks = (max(-reach, min(reach, count)) % size for count in self._counts(tape))
        codes = (code + MARK * mark for code, mark in zip((*map(ord, tape), MAX_COLUMNS), marks, strict=True))
        return "".join(map(chr, codes)).removesuffix(chr(MAX_COLUMNS))

    def columns(self, table: Table, state: int, rest: str) -> Sequence[str]:
        return rest if rest and rest[-1] in self.ends else (*rest, "")

    def plain(self, column: str) -> str:
        return "" if column in self.ends else chr(ord(column) % MARK)

    def completed(self, edge: Edge, column: str, states: Sequence[int]) -> Edge:
        mark = ord(column) // MARK if column else 0
        count = mark if mark <= self._reach else mark - len(self._tops)
        step = self.steps.get(self.plain(column), 0)
        edge = edge._replace(top=self._tops[count])
        if not step or (count + step < 0 and not self.signed):
            return edge
        if count * step < 0:
            return edge._replace(pop=True)
        return edge._replace(push=self._tops[max(-self._reach, min(self._reach, count + step))])

    def depth(self, tape: str) -> int:
        return _greatest_fall(list(map(abs, self._counts(tape))))


class StackStore(Store):
    """An opening symbol pushes itself with the state that read it, and a closing one sees that and pops it.

    What stands between them may be read `afresh`, as if it were a whole input. This is the visibly
    pushdown transducer of Alur and Madhusudan (2004).
    """

    kind = "stack"

    def __init__(self, opens: str, closes: str, names: Sequence[Column], afresh: bool) -> None:
        self.opens, self.closes = frozenset(opens), frozenset(closes)
        self.restarts = self.opens if afresh else frozenset()
        self.order, self._names = opens, names
        self._match = lru_cache(maxsize=2**16)(self._find_match)

    def _find_match(self, rest: str) -> int:
        """The place of the symbol that closes the first one, or 0."""
        depth = 0
        for place, column in enumerate(rest):
            depth += (column in self.opens) - (column in self.closes)
            if not depth:
                return place
        return 0

    def _mark(self, state: int, opening: str, closing: str) -> str:
        return chr(ord(closing) % MARK + MARK * (1 + state * len(self.order) + self.order.index(opening)))

    def opened(self, state: int, rest: str) -> str:
        at = self._match(rest)
        return rest[:at] + self._mark(state, rest[0], rest[at]) + rest[at + 1 :] if at else rest

    def columns(self, table: Table, state: int, rest: str) -> Sequence[str]:
        """A closing symbol keeps the mark that it has, unless its opening one is among the rest."""
        columns: list[str] = []
        stack: list[tuple[int, str]] = []
        for column in rest:
            if column in self.opens:
                stack.append((state, column))
            elif stack and (column in self.closes or ord(column) >= MARK):
                column = self._mark(*stack.pop(), column)
            columns.append(column)
            if (edge := table[state].get(column)) is None:
                break
            state = edge[1]
        return (*columns, "")

    def plain(self, column: str) -> str:
        return column and chr(ord(column) % MARK)

    def _name(self, state: int, opening: str) -> str:
        return f"{state} {self._names[ord(opening)][0]}"

    def completed(self, edge: Edge, column: str, states: Sequence[int]) -> Edge:
        if column in self.opens:
            return edge._replace(push=self._name(edge.state, column))
        if self.plain(column) not in self.closes:
            return edge
        if column in self.closes:
            return edge._replace(top=EMPTY)
        state, opening = divmod(ord(column) // MARK - 1, len(self.order))
        return edge._replace(top=self._name(states.index(state), self.order[opening]), pop=True)

    def depth(self, tape: str) -> int:
        steps = ((column in self.opens) - (column in self.closes) for column in tape)
        return _greatest_fall(list(accumulate(steps, lambda depth, step: max(0, depth + step), initial=0)))


def _greatest_fall(depths: Sequence[int]) -> int:
    return max(deepest - depth for deepest, depth in zip(accumulate(depths, max), depths, strict=True))
