"""Passes that only pick symbols out of the input, and peeling them off the ends of the outputs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, combinations, pairwise, product
from operator import itemgetter
from typing import NamedTuple

from rulebound.errors import quote
from rulebound.rules.transducer.search.coding import BACKWARDS, FORWARDS, REVERSING, Coded, Pair, Way
from rulebound.rules.transducer.transducer import COPY, END, MAX_PASSES, OTHER, Column, Edge, Pass, Tape

_MOST_PLACES = 40  # ranges of places are tried this far from either end; their number grows with its square
_MOST_FIELDS = 7  # ranges of fields likewise; a date with a time has six
_SAMPLE = 1000  # rows on which picks are compared; the winner is then held against all
_LEAST_ROWS = 3  # that a pick explains something in; one or two could fit by chance
_ORDINALS = ("first", "second", "third", "fourth")


class Pick(NamedTuple):
    """A pass that only picks symbols, or writes a constant."""

    take: Callable[[str], str]  # as a quick function on coded tapes
    build: Callable[[], Pass]
    reach: int = 0  # it tells no places apart beyond this one
    constant: str | None = None


class Peeled(NamedTuple):
    """The passes before and after what is left of the outputs, and that remainder."""

    front: list[Pick]
    back: list[Pick]
    pairs: list[Pair]

    def ways(self, tape: Tape) -> list[Way]:
        """Those that are worth a trial for the remainder."""
        if tape.separators:
            return [FORWARDS] if tape.align == "left" else [BACKWARDS, FORWARDS]
        if any(len(output) > 1 for _, output in self.pairs):
            return [FORWARDS, BACKWARDS, REVERSING]
        return [FORWARDS, BACKWARDS]


def peel(coded: Coded, tolerance: float, constants_only: bool = False, among: str | None = None) -> Peeled:
    """Take the longest piece that all outputs begin with, again and again, and then those that they end with.

    With a `tolerance`, that share of the rows may lack a piece; they are left out of the remainder. A constant's
    symbols must be `among` these codes, if any are given.
    """
    picks = [] if constants_only else list(_picks(coded))
    pairs = coded.pairs
    ends: tuple[list[Pick], list[Pick]] = ([], [])
    for found, has, without in zip(
        ends, (str.startswith, str.endswith), (str.removeprefix, str.removesuffix), strict=True
    ):
        while any(output for _, output in pairs) and sum(map(len, ends)) < MAX_PASSES - 1:
            end = itemgetter(slice(1) if has is str.startswith else slice(-1, None))
            outer = Counter(map(end, map(itemgetter(1), pairs)))
            symbol = outer.most_common(1)[0][0]
            constant = [_constant(symbol, coded.names)] if symbol and (among is None or symbol in among) else []
            # Punctuation is rather written than copied, and digits and letters rather copied than written.
            written = bool(symbol) and not coded.names[ord(symbol)][0].isalnum()
            sizes = [
                (_size(pick, pairs, has, tolerance), pick)
                for pick in (constant + picks if written else picks + constant)
            ]
            size, pick = max(sizes, key=lambda entry: entry[0], default=(0, None))
            if not size or pick is None:
                break
            pieces = ((tape, output, pick.take(tape)) for tape, output in pairs)
            pairs = [(tape, without(output, piece)) for tape, output, piece in pieces if has(output, piece)]
            if pick.constant and found and (earlier := found[-1].constant):
                joined = earlier + pick.constant if has is str.startswith else pick.constant + earlier
                found[-1] = _constant(joined, coded.names)
            else:
                found.append(pick)
        if tolerance and sum(bool(output) for _, output in pairs) <= tolerance * len(pairs):
            pairs = [pair for pair in pairs if not pair[1]]
    return Peeled(ends[0], ends[1][::-1], pairs)


def _size(pick: Pick, pairs: Sequence[Pair], has: Callable[[str, str], bool], tolerance: float) -> int:
    """How many symbols of the first rows' outputs a pick explains, or 0 if too many rows contradict it."""
    size = right = wrong = 0
    for index, (tape, output) in enumerate(pairs):
        piece = pick.take(tape)
        if not has(output, piece):
            wrong += 1
            if not tolerance or wrong > 3 + 2 * tolerance * right:
                return 0
        elif piece:
            right += 1
            size += len(piece) if index < _SAMPLE else 0
        if index >= _SAMPLE and right >= _SAMPLE // 4:
            break
    return size if right >= _LEAST_ROWS and wrong <= (tolerance and 1 + tolerance * right) else 0


def in_open_order(picks: Sequence[Pick], pairs: Sequence[Pair]) -> int:
    """How many neighbouring passes could change places without a row to show it."""
    return sum(
        all(first.take(tape) + second.take(tape) == second.take(tape) + first.take(tape) for tape, _ in pairs)
        for first, second in pairwise(picks)
        if first.build() != second.build()
    )


def _constant(codes: str, names: Sequence[Column]) -> Pick:
    edge = Edge(0, END, tuple(names[ord(code)][0] for code in codes), 0)
    return Pick(lambda tape: codes, lambda: Pass(direction="constant", edges=(edge,)), constant=codes)


def _picks(coded: Coded) -> Iterator[Pick]:
    """Every pick, those with the fewest assumptions first."""
    tapes = [tape for tape, _ in coded.pairs]
    rows_with = Counter(chain.from_iterable(map(set, tapes)))
    marks = [code for code in sorted(rows_with) if 2 * rows_with[code] >= len(tapes)]
    marks = [code for code in marks if coded.tape.spaced or not coded.names[ord(code)][0].isalnum()]
    yield from _ways(str, lambda: _counting([True], loop=True), "every symbol", 0, counted=False)
    most_marks = {code: max(tape.count(code) for tape in tapes) for code in marks}
    for code, first, last in product(marks, range(_MOST_FIELDS), [*range(_MOST_FIELDS), None]):
        if first <= most_marks[code] and (first > 0 if last is None else first <= last):
            mark = coded.names[ord(code)]
            span = _span("field", first, None if last is None else last + 1)
            fields, edges = partial(_fields, code, first, last), partial(_between_marks, mark, first, last)
            yield from _ways(fields, edges, span, 0, aside=f" (fields are split at {quote(mark[0])})")
    for code in sorted(rows_with):
        edges = partial(_one_symbol, coded.names[ord(code)])
        words = f"every {quote(coded.names[ord(code)][0])}"
        yield next(_ways(partial(_only, code), edges, words, 0, counted=False))
    for period in (2, 3, 4):
        for place in range(period):
            keeps = [one == place for one in range(period)]
            words = f"the {_ORDINALS[place]} of every {period} symbols"
            take = itemgetter(slice(place, None, period))
            yield from _ways(take, partial(_counting, keeps, loop=True), words, period + 1)
    most = min(_MOST_PLACES, max(map(len, tapes)))
    spans = [*((start, None) for start in range(1, most)), *combinations(range(most + 1), 2)]
    for start, stop in sorted(spans, key=lambda span: span[1] or span[0]):
        keeps = [False] * start + ([True] if stop is None else [True] * (stop - start) + [False])
        edges = partial(_counting, keeps, loop=False)
        yield from _ways(itemgetter(slice(start, stop)), edges, _span("symbol", start, stop), len(keeps))


def _ways(
    take: Callable[[str], str],
    edges: Callable[[], list[Edge]],
    words: str,
    reach: int,
    counted: bool = True,
    aside: str = "",
) -> Iterator[Pick]:
    """A pick that is counted from either end of the input, and written in either order."""
    for way in (FORWARDS, BACKWARDS, REVERSING, Way(turned=True)) if counted else (FORWARDS, REVERSING):
        said = f"{words} from the end{aside}" if way.backwards and counted else words + aside
        if way.backwards != way.turned:
            said += ", back to front"
        yield Pick(partial(_taken, take, way), partial(_built, edges, way, said), reach)


def _taken(take: Callable[[str], str], way: Way, tape: str) -> str:
    return take(tape[:: -1 if way.backwards else 1])[:: -1 if way.turned else 1]


def _built(edges: Callable[[], list[Edge]], way: Way, words: str) -> Pass:
    return Pass(direction=way.direction, turned=way.turned, picks=words, edges=tuple(edges()))


def _span(noun: str, start: int, stop: int | None) -> str:
    if stop is None:
        return f"{noun} {start + 1} and all further ones"
    return f"{noun} {stop}" if stop == start + 1 else f"{noun}s {start + 1} to {stop}"


def _only(code: str, tape: str) -> str:
    return code * tape.count(code)


def _fields(code: str, first: int, last: int | None, tape: str) -> str:
    return code.join(tape.split(code)[first : None if last is None else last + 1])


def _counting(keeps: Sequence[bool], loop: bool) -> list[Edge]:
    """State n has read n symbols. The last state starts again if it may `loop`, and otherwise stays."""
    after = [*range(1, len(keeps)), 0 if loop else len(keeps) - 1]
    edges = [Edge(state, OTHER, (COPY,) if keep else (), after[state]) for state, keep in enumerate(keeps)]
    return edges + [Edge(state, END, (), 0) for state in range(len(keeps))]


def _one_symbol(column: Column) -> list[Edge]:
    return [Edge(0, column, (COPY,), 0), Edge(0, OTHER, (), 0), Edge(0, END, (), 0)]


def _between_marks(mark: Column, first: int, last: int | None) -> list[Edge]:
    """State n has read n marks."""
    final = first if last is None else last + 1
    edges = []
    for state in range(final + 1):
        inside = first <= state and (last is None or state <= last)
        edges.append(Edge(state, OTHER, (COPY,) if inside else (), state))
        edges.append(Edge(state, mark, (COPY,) if inside and state != last else (), min(state + 1, final)))
        edges.append(Edge(state, END, (), 0))
    return edges
