"""Which relation joins each query to each key: for all pairs, or through an index for the few that can match."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rulebound.structure.coordinates import PADDING, TOKEN, Coordinates, Points
from rulebound.structure.relation import Probe, QueryIn, Relation

SPARSE_GAIN = 16
"""Gathering a key costs far more than one entry of a matrix product, so the sparse path must skip most keys."""

_MANY_PAIRS = 2**13  # from here on, arithmetic on bytes repays its extra steps


class Pattern(NamedTuple):
    """For each query and key, the index of the first relation that holds, or the number of relations if masked.

    `keys` gives the keys' positions. It is None in a dense pattern, whose last axis is the sequence itself.
    Only cursors give a `mass`: how much of each head's distribution lies on each key.
    """

    relations: Int[Tensor, "batch queries keys"]
    keys: Int[Tensor, "batch queries keys"] | None = None
    mass: Float[Tensor, "batch heads queries keys"] | None = None


def dense_pattern(
    relations: Sequence[Relation], coordinates: Coordinates, queries: Int[Tensor, " queries"], causal: bool
) -> Pattern:
    keys = Points(coordinates, coordinates.positions()[None, None])
    return Pattern(first_match(relations, Points(coordinates, queries[None, :, None]), keys, causal))


def first_match(relations: Sequence[Relation], query: Points, key: Points, causal: bool) -> Tensor:
    masked = len(relations)
    visible = key.segments != PADDING
    if causal:
        visible = visible & (key.positions <= query.positions)
    shape = (visible.shape[0], query.positions.shape[1], visible.shape[2])
    if not torch.compiler.is_compiling() and math.prod(shape) >= _MANY_PAIRS and masked < 2**8:
        # Arithmetic on bytes runs on a CPU's vectors, which filling by a mask does not.
        rank = visible.new_zeros(shape, dtype=torch.uint8)
        for index, relation in enumerate(relations):
            rank = torch.maximum(rank, relation.holds(query, key).to(torch.uint8) * (masked - index))
        return (masked - rank * visible).long()
    first = visible.new_full(shape, masked, dtype=torch.long)
    for index in reversed(range(masked)):
        first.masked_fill_(relations[index].holds(query, key), index)
    return first.masked_fill_(~visible, masked)


class KeyIndex:
    """Finds the keys of the `wanted` relations without looking at all pairs.

    It is built by sorting the keys once; a query then costs `width` slots. A relation that is not wanted still
    hides its keys from later ones, exactly as in the dense pattern. Symbols are read at look-up time, so the
    coordinates' tokens may be filled in while decoding, unless they are declared `complete`.
    """

    def __init__(
        self,
        relations: Sequence[Relation],
        wanted: Sequence[bool],
        coordinates: Coordinates,
        causal: bool,
        complete: bool = False,
    ) -> None:
        self.relations = relations
        self.coordinates = coordinates
        self.causal = causal
        self._wanted = torch.tensor([*wanted, False], device=coordinates.tokens.device)
        probes = [
            probe for relation, want in zip(relations, wanted, strict=True) if want for probe in relation.probes()
        ]
        if not complete:
            probes = [_without_symbols(probe) for probe in probes]
        tables: dict[object, _Buckets] = {}
        self._lookups = []
        for probe in dict.fromkeys(probes):
            # Probes that differ only in their offsets share one sorted table.
            identity = (tuple(key_level for _, key_level, _ in probe.joins), probe.filters)
            if identity not in tables:
                tables[identity] = _Buckets(probe, coordinates)
            self._lookups.append((probe, tables[identity]))
        self.width = max(1, sum(buckets.width for _, buckets in self._lookups))

    def pattern(self, queries: Int[Tensor, "#batch queries"]) -> Pattern:
        """The sparse pattern. A query's keys come in sequence order, each once; unused slots are masked."""
        length = self.coordinates.length
        query = Points(self.coordinates, queries[..., None])
        found = [buckets.find(probe, query) for probe, buckets in self._lookups if buckets.width]
        keys = torch.cat(found, dim=-1) if found else torch.full_like(query.segments, length)
        return sparse_pattern(self.relations, self._wanted, query, keys, self.causal)


def sparse_pattern(
    relations: Sequence[Relation], wanted: Tensor, query: Points, keys: Int[Tensor, "batch queries slots"], causal: bool
) -> Pattern:
    """The pattern on candidate `keys`, which may repeat and are filled up with the sequence's length.

    `wanted` has a flag for each relation, and a last one that is false.
    """
    keys = keys.sort().values
    unused = keys == query.coordinates.length
    unused[..., 1:] |= keys[..., 1:] == keys[..., :-1]
    keys = keys.masked_fill(unused, 0)
    found = first_match(relations, query, Points(query.coordinates, keys), causal)
    return Pattern(found.masked_fill_(unused | ~wanted[found], len(relations)), keys)


def _without_symbols(probe: Probe) -> Probe:
    """A wider probe, whose keys can be sorted before the symbols are written."""
    joins = tuple(join for join in probe.joins if TOKEN not in join)
    return Probe(joins, tuple(condition for condition in probe.filters if condition.reads_layout_only))


class _Buckets:
    """The keys that pass a probe's filters, sorted by row and by the levels that the probe joins on."""

    def __init__(self, probe: Probe, coordinates: Coordinates) -> None:
        self.length = coordinates.length
        key = Points(coordinates, coordinates.positions()[None, None])
        passing = key.segments != PADDING
        for condition in probe.filters:
            if not isinstance(condition, QueryIn):
                passing = passing & condition.holds(key, key)
        levels = [key.level(name) for _, name, _ in probe.joins]
        self.ranges = [(int(level.min()), int(level.max())) for level in levels]
        self.rows = torch.arange(len(passing), device=passing.device)[:, None, None]
        self.codes, order = self._encode(levels).expand_as(passing)[passing].sort(stable=True)
        self.positions = key.positions.expand_as(passing)[passing][order]
        self.width = int(self.codes.unique_consecutive(return_counts=True)[1].max()) if len(order) else 0

    def _encode(self, levels: list[Tensor]) -> Tensor:
        """One number for a row and its levels. Should it overflow, buckets merge, which only adds candidates."""
        code = self.rows
        for level, (lowest, highest) in zip(levels, self.ranges, strict=True):
            # The two spare digits stand for every value below and above those that keys have.
            code = code * (highest - lowest + 3) + (level - lowest).clamp(-1, highest - lowest + 1)
        return code

    def find(self, probe: Probe, query: Points) -> Int[Tensor, "batch queries width"]:
        """Candidate positions for each query, filled up with the sequence's length."""
        code = self._encode([query.level(name) + offset for name, _, offset in probe.joins])
        slots = torch.searchsorted(self.codes, code.contiguous()) + torch.arange(self.width, device=code.device)
        inside = slots < len(self.codes)
        slots.clamp_(max=len(self.codes) - 1)
        found = self.positions[slots].masked_fill_(~inside | (self.codes[slots] != code), self.length)
        return found.expand(-1, query.positions.shape[1], -1)
