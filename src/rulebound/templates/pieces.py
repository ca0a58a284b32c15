"""The cheapest ways to write some rows' answers from constants and pieces of their inputs."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from rulebound.templates.spellings import AS_IT_IS, SPELLINGS
from rulebound.templates.template import FIELD_KINDS, Cells, Nth, Part, Piece, Span, outline_of, spans_of

MAX_COUNT = 8  # fields are counted so far from either end
SLACK = 0.42
"""A template that costs at most so much more than the best is a rival. That takes in another end to count from, another
kind of field and the usual spellings, but no slices that happen to fit."""

_KIND_COSTS = {
    "": -0.05,
    "word": 0.0,
    "digits": 0.0,
    "number": 0.0,
    "letters": 0.02,
    "alphanumeric": 0.03,
    "capitalised": 0.3,
}
_EDGE_KINDS = ("", "word", "digits", "letters")  # and marks; more kinds would only give a stretch more names
_COUNT_COST, _END_COST, _STRETCH_COST, _MISSING_COST = 0.04, 0.01, 0.1, 0.4
_LETTER_COST, _MARK_COST = (
    1.2,
    0.3,
)  # of a constant's characters. A piece costs about 1, so it is preferred to a letter.
_MOST_WAYS, _MOST_PIECES = 6, 24  # that are kept as rivals
_MOST_STATES = 2000  # of a search; an answer of few different characters can be cut up in very many ways

Edge = tuple[str, int, int]  # a kind, a count and a side
Name = tuple[int, Edge, Edge, str, tuple[int | str, ...]]
"""A `Piece` as a plain tuple, which is faster to make and to hash."""


class Row(NamedTuple):
    cells: tuple[str, ...]
    answer: str


class Fit(NamedTuple):
    cost: float
    ways: tuple[tuple[Part, ...], ...]


def fields_of(outline: str, kinds: Sequence[str]) -> Iterator[tuple[str, int, Span]]:
    """Each field of these kinds and each mark, under each of its counts."""
    for kind in (*kinds, *sorted(set(outline) - set("Aa9 "))):
        spans = spans_of(outline, kind)
        for count in range(1, min(len(spans), MAX_COUNT) + 1):
            yield kind, count, spans[count - 1]
            if kind:
                yield kind, -count, spans[-count]


def field_cost(kind: str, count: int) -> float:
    return _KIND_COSTS.get(kind, 0.0) + _COUNT_COST * (abs(count) - 1) + _END_COST * (count < 0)


def pieces_of(row: Row) -> dict[Name, str]:
    """Every piece of the input that stands somewhere in the answer."""
    found: dict[Name, str] = {}

    @cache
    def spellings(text: str, kind: str) -> list[tuple[str, tuple[int | str, ...], str]]:
        tried = (
            (name, one, own.write(text, *one))
            for name, own in SPELLINGS.items()
            if kind in own.takes
            for one in own.arguments
        )
        return [(name, arguments, spelled) for name, arguments, spelled in tried if spelled and spelled in row.answer]

    letters = {*row.answer.lower(), *row.answer.upper()}
    for column, (cell, outline) in enumerate(zip(row.cells, outline_of(row.cells), strict=True)):
        for kind, count, (low, high) in fields_of(outline, list(FIELD_KINDS)):
            for name, arguments, text in spellings(cell[low:high], kind if kind in FIELD_KINDS else "stretch"):
                if kind in FIELD_KINDS or name == AS_IT_IS:
                    found[column, (kind, count, 0), (kind, count, 1), name, arguments] = text
        edges: dict[int, list[Edge]] = defaultdict(list)
        for kind, count, span in fields_of(outline, _EDGE_KINDS):
            for side in (0, 1):
                edges[span[side]].append((kind, count, side))
        places = sorted(edges)
        for number, low in enumerate(places):
            for high in places[number + 1 :]:
                stretch = cell[low:high].strip()
                is_whole = (low, high) == (0, len(cell))
                if not is_whole and not letters.issuperset(one for one in stretch if one.isalnum()):
                    break
                for name, arguments, text in spellings(stretch, "stretch") if stretch else ():
                    # Spellings that drop characters fit too much by chance, unless they take a whole cell.
                    if is_whole or SPELLINGS[name].cost < SLACK:
                        pairs = ((a, b) for a in edges[low] for b in edges[high] if a[:2] != b[:2] or not a[0])
                        found.update(((column, a, b, name, arguments), text) for a, b in pairs)
    return found


def as_piece(name: Name) -> Piece:
    column, start, end, *spelled = name
    return Piece(column, (Nth(*start[:2]), start[2]), (Nth(*end[:2]), end[2]), *spelled)  # type: ignore[arg-type]


_Path = tuple[tuple[bool, tuple[str, ...]], ...]


class Fitter:
    """`others` are inputs without answers. A piece that they lack is less likely to be the one that was meant."""

    def __init__(self, others: Sequence[Cells] = ()) -> None:
        self._outlines = list(map(outline_of, others))
        self.pieces, self.fit = cache(pieces_of), cache(self._fit)
        self._cost, self._missing = cache(self._price), cache(self._lacking)

    def _lacking(self, column: int, kind: str, count: int) -> float:
        lacking = sum(abs(count) > len(spans_of(outline[column], kind)) for outline in self._outlines)
        return _MISSING_COST * lacking / max(1, len(self._outlines))

    def _price(self, name: Name) -> float:
        column, start, end, spelling, arguments = name
        own = SPELLINGS[spelling]
        cost = 1 + own.cost + 0.001 * own.arguments.index(arguments)
        cost += max(self._missing(column, *start[:2]), self._missing(column, *end[:2]))
        if start[:2] == end[:2]:
            return cost + field_cost(*start[:2])
        return (
            cost + _STRETCH_COST + field_cost(*start[:2]) + field_cost(*end[:2]) + _END_COST * (start[0] in FIELD_KINDS)
        )

    def _fit(self, rows: frozenset[Row]) -> Fit | None:
        """A search for the cheapest paths through the answers, all at once."""
        ordered = sorted(rows)
        answers, known = [row.answer for row in ordered], list(map(self.pieces, ordered))
        groups: dict[tuple[str, ...], list[Name]] = defaultdict(list)
        fewest = min(known, key=len)
        for name in [name for name in fewest if all(name in own for own in known)]:
            groups[tuple([own[name] for own in known])].append(name)
        by_initial = defaultdict(list)
        for texts, names in groups.items():
            by_initial[texts[0][0]].append((texts, min(map(self._cost, names))))
        end, visits = tuple(map(len, answers)), defaultdict[tuple[int, ...], int](int)
        found: list[tuple[float, _Path]] = []
        frontier: list[tuple[float, tuple[int, ...], _Path]] = [(0.0, (0,) * len(rows), ())]
        while frontier and len(found) < _MOST_WAYS and len(visits) < _MOST_STATES:
            cost, places, path = heapq.heappop(frontier)
            visits[places] += 1
            if found and cost > found[0][0] + SLACK:
                break
            if places == end:
                found.append((cost, path))
            elif visits[places] <= _MOST_WAYS and (symbol := answers[0][places[0] : places[0] + 1]):
                constant = (symbol,) * len(rows), _LETTER_COST if symbol.isalnum() else _MARK_COST
                for number, (texts, price) in enumerate([constant, *by_initial[symbol]]):
                    if all(map(str.startswith, answers, texts, places)):
                        after = tuple([place + len(text) for place, text in zip(places, texts, strict=True)])
                        heapq.heappush(frontier, (cost + price, after, (*path, (number > 0, texts))))
        if not found:
            return None
        return Fit(found[0][0], tuple(self._way(path, groups, found[0][0] + SLACK - cost) for cost, path in found))

    def _way(
        self, path: Sequence[tuple[bool, tuple[str, ...]]], groups: dict[tuple[str, ...], list[Name]], slack: float
    ) -> tuple[Part, ...]:
        parts: list[Part] = []
        for is_piece, steps in groupby(path, lambda step: step[0]):
            if not is_piece:
                parts.append("".join(texts[0] for _, texts in steps))
                continue
            for _, texts in steps:
                names = sorted(groups[texts], key=lambda name: (self._cost(name), repr(name)))
                near = [name for name in names if self._cost(name) <= self._cost(names[0]) + slack]
                # Each spelling keeps its likeliest piece, or the many names of one stretch would crowd the others out.
                firsts = {name[3:]: name for name in reversed(near)}.values()
                parts.append(
                    tuple(as_piece(name) for at, name in enumerate(near) if at < _MOST_PIECES or name in firsts)
                )
        return tuple(parts)
