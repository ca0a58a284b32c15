"""A key index that takes tokens in as they are written."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from rulebound.structure.coordinates import PADDING, POSITION, TOKEN, Coordinates, Points, find_name
from rulebound.structure.pattern import SPARSE_GAIN, Pattern, dense_pattern, sparse_pattern
from rulebound.structure.relation import KeyAt, KeyIn, Probe, QueryIn, Relation

_FEW_KEYS = 64  # so many are always gathered, however short the row still is

_Tests = tuple[tuple[int, frozenset[int]], ...]
"""Conditions on a token's record: a place in the record, and the values that it may have there."""

_Buckets = dict[tuple[int, ...], list[int]]


class _Table(NamedTuple):
    """Keys that pass the `tests` are filed under the values that their records have at `places`."""

    places: tuple[int, ...]
    tests: _Tests


class _Lookup(NamedTuple):
    """A query that passes the `tests` finds its keys in a `table`, under its own values plus offsets."""

    table: int
    offsets: tuple[tuple[int, int], ...]
    tests: _Tests


class GrowingIndex:
    """Does what `KeyIndex` does, for a causal model whose tokens' coordinates are not known in advance.

    Each row files its keys in hash tables, so adding a token and looking up a query take a time that does not depend
    on the length. A token is handled as a record of integers: its segment, its position, itself and its levels.
    """

    def __init__(self, relations: Sequence[Relation], wanted: Sequence[bool], coordinates: Coordinates) -> None:
        """The index starts empty. The `coordinates` give the number of rows, and the names of segments and levels."""
        self.relations = relations
        self.length = 0
        self._wanted = torch.tensor([*wanted, False], device=coordinates.tokens.device)
        self._tables: list[_Table] = []
        probes = (
            probe for relation, want in zip(relations, wanted, strict=True) if want for probe in relation.probes()
        )
        self._lookups = [self._lookup(probe, coordinates) for probe in dict.fromkeys(probes)]
        self._rows: list[list[_Buckets]] = [[{} for _ in self._tables] for _ in range(len(coordinates.tokens))]

    def _lookup(self, probe: Probe, coordinates: Coordinates) -> _Lookup:
        def place(level: str) -> int:
            return 1 + find_name("level", level, (POSITION, TOKEN, *coordinates.level_names))

        of_key: list[tuple[int, frozenset[int]]] = []
        of_query: list[tuple[int, frozenset[int]]] = []
        # A condition of any other class is left out, which only adds candidates.
        for condition in probe.filters:
            if type(condition) is KeyAt:
                of_key.append((place(condition.level), frozenset([condition.value])))
            elif type(condition) is KeyIn or type(condition) is QueryIn:
                segments = (find_name("segment", name, coordinates.segment_names) for name in condition.segments)
                (of_key if type(condition) is KeyIn else of_query).append((0, frozenset(segments)))
        table = _Table(tuple(place(level) for _, level, _ in probe.joins), tuple(of_key))
        if table not in self._tables:
            self._tables.append(table)
        offsets = tuple((place(level), offset) for level, _, offset in probe.joins)
        return _Lookup(self._tables.index(table), offsets, tuple(of_query))

    def extend(self, coordinates: Coordinates, first: int) -> Pattern:
        """Take in the tokens that are new in these rows, and give the pattern of the new ones from position `first` on.

        The pattern is dense if some query has so many candidates that gathering them would not pay.
        """
        start, self.length = self.length, coordinates.length
        segments, tokens, levels = coordinates.segments, coordinates.tokens, coordinates.levels
        new = zip(*(part[:, start:].tolist() for part in (segments, tokens, levels)), strict=True)
        found = []
        for tables, row in zip(self._rows, new, strict=True):
            for position, (segment, token, values) in enumerate(zip(*row, strict=True), start):
                record = (segment, position, token, *values)
                self._file(tables, record)
                if position >= first:
                    found.append(self._find(tables, record))
        width = max(1, *(sum(map(len, buckets)) for buckets in found))
        queries = coordinates.positions(first)
        if width > max(_FEW_KEYS, self.length // SPARSE_GAIN):
            return dense_pattern(self.relations, coordinates, queries, causal=True)
        candidates = [[key for bucket in buckets for key in bucket] for buckets in found]
        keys = queries.new_tensor([own + [self.length] * (width - len(own)) for own in candidates])
        asking = Points(coordinates, queries[None, :, None])
        return sparse_pattern(self.relations, self._wanted, asking, keys.view(len(tokens), -1, width), causal=True)

    def _file(self, tables: list[_Buckets], record: tuple[int, ...]) -> None:
        for buckets, (places, tests) in zip(tables, self._tables, strict=True):
            if record[0] != PADDING and _passes(record, tests):
                buckets.setdefault(tuple(record[place] for place in places), []).append(record[1])

    def _find(self, tables: list[_Buckets], record: tuple[int, ...]) -> list[Sequence[int]]:
        return [
            tables[table].get(tuple(record[place] + offset for place, offset in offsets), ())
            for table, offsets, tests in self._lookups
            if _passes(record, tests)
        ]

    def reorder(self, rows: Sequence[int]) -> None:
        """Keep these rows, in this order. A row that is named again is copied."""
        taken: set[int] = set()
        kept = []
        for row in rows:
            tables = self._rows[row]
            if row in taken:
                tables = [{values: list(keys) for values, keys in buckets.items()} for buckets in tables]
            kept.append(tables)
            taken.add(row)
        self._rows = kept


def _passes(record: tuple[int, ...], tests: _Tests) -> bool:
    return all(record[place] in allowed for place, allowed in tests)
