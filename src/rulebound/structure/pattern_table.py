"""Which relation joins each query to each key, from a table that is made once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.structure.coordinates import PADDING, POSITION, Coordinates, Points
from rulebound.structure.pattern import Pattern, first_match
from rulebound.structure.relation import AllOf, AnyOf, KeyIn, Not, Offset, Other, QueryIn, Relation

_LARGEST_TABLE = 2**16  # entries; more would take long to make, and not stay in the processor's cache


class PatternTable:
    """A dense pattern by one look-up for each pair, for relations that read only segments and offsets.

    Make one with `of`. The table has an axis for each token's segment, and for each level's offset. Offsets beyond
    every relation's bounds share an entry.
    """

    def __init__(self, relations: Sequence[Relation], ranges: dict[str, range], row: Coordinates, causal: bool) -> None:
        self._ranges, self._segments = ranges, _segment_range(row)
        axes = (torch.tensor(values) for values in (self._segments, self._segments, *ranges.values()))
        asking, asked, *offsets = torch.cartesian_prod(*axes).T[..., None, None]
        query = _Listed(row, asking, dict.fromkeys(ranges, torch.zeros_like(asking)))
        key = _Listed(row, asked, dict(zip(ranges, offsets, strict=True)))
        self._entries = first_match(relations, query, key, causal).flatten()

    @classmethod
    def of(cls, relations: Sequence[Relation], row: Coordinates, causal: bool) -> Self | None:
        """None if any relation is of another kind, or the table would be large."""
        bounds = defaultdict(list, {POSITION: [0]})
        waiting = list(relations)
        while waiting:
            relation = waiting.pop()
            if type(relation) is AllOf or type(relation) is AnyOf:
                waiting += relation.parts
            elif type(relation) is Not:
                waiting.append(relation.part)
            elif type(relation) is Offset and relation.key_level is None:
                bounds[relation.level] += [bound for bound in (relation.low, relation.high) if bound is not None]
            elif type(relation) not in (KeyIn, QueryIn, Other):
                return None
        ranges = {level: range(min(own) - 1, max(own) + 2) for level, own in bounds.items()}
        size = len(_segment_range(row)) ** 2 * math.prod(map(len, ranges.values()))
        return cls(relations, ranges, row, causal) if size <= _LARGEST_TABLE else None

    def pattern(self, coordinates: Coordinates, queries: Int[Tensor, " queries"]) -> Pattern:
        tokens, known = Points(coordinates, coordinates.positions()[None, None]), self._segments
        segments = coordinates.segments.clamp(known[0], known[-1]) - known[0]
        index = segments[:, queries, None] * len(known) + segments[:, None]
        for level, offsets in self._ranges.items():
            values = tokens.level(level)
            apart = (values - offsets[0]) - values.mT[:, queries]
            index = apart.clamp_(0, len(offsets) - 1).add(index, alpha=len(offsets))
        return Pattern(self._entries.index_select(0, index.flatten()).view(index.shape))


def _segment_range(row: Coordinates) -> range:
    """Padding and the named segments, and at each end one entry for any other number."""
    return range(PADDING - 1, len(row.segment_names) + 1)


class _Listed(Points):
    """Made-up tokens, which have only these segments and levels."""

    def __init__(self, row: Coordinates, segments: Tensor, levels: dict[str, Tensor]) -> None:
        super().__init__(row, levels[POSITION])
        self._segments, self._levels = segments, levels

    @property
    def segments(self) -> Tensor:
        return self._segments

    def level(self, name: str) -> Tensor:
        return self._levels[name]
