"""An approximate model's training rows, located once, and batches of them."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np
import torch

from rulebound.rules.approximate.layout import UNKNOWN, ActionLayout
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.format import BOUNDARY
from rulebound.structure.layouts.pointer import TURN
from rulebound.tasks.bases.padding import padded

_LENGTH_GROUPS = 5  # a batch comes from one; more would spare more padding, and make batches less random
_FAR_LONGER = 3  # than nine rows in ten; padded to such a row, a batch would cost up to nine times as much
_LOCATED_AT_ONCE = 500  # rows; bounds the memory of their padding


class LocatedRows:
    """Whole rows of prompts and actions, end to end. Each token has its id, segment, pointer and step."""

    def __init__(self, layout: ActionLayout, rows: Sequence[Sequence[int]]) -> None:
        self._layout, rows = layout, sorted(rows, key=len)
        self._lengths = np.array([len(row) for row in rows])
        self._starts = self._lengths.cumsum() - self._lengths
        self._usual = int((self._lengths <= _FAR_LONGER * self._lengths[9 * len(rows) // 10]).sum())
        self._input_ends = [row.index(TURN) - 1 for row in rows]
        parts = []
        for start in range(0, len(rows), _LOCATED_AT_ONCE):
            self._like = own = layout.pointed(padded(rows[start : start + _LOCATED_AT_ONCE]))
            entries = torch.cat([own.tokens[..., None], own.segments[..., None], own.levels], 2)
            parts.append(entries[own.segments != PADDING].int().numpy())
        self._entries = np.concatenate([*parts, np.array([[BOUNDARY, PADDING, 0, 0]], np.int32)])

    def _choose(self, random: Random, count: int) -> list[int]:
        """A row far longer than the others weighs as much as any, but comes in a batch of only such rows."""
        usual, outliers = self._usual, range(self._usual, len(self._lengths))
        if outliers and random.randrange(len(self._lengths)) >= usual:
            return random.sample(outliers, min(count, len(outliers)))
        parts = max(1, min(_LENGTH_GROUPS, usual // (4 * count)))
        part = random.randrange(parts)
        group = range(usual * part // parts, usual * (part + 1) // parts)
        return random.sample(group, count) if count <= len(group) else random.choices(group, k=count)

    def draw(self, random: Random, count: int, unknown_share: float) -> Coordinates:
        """Rows of similar length, which spares padding. A few symbols are hidden, so the model meets unknown ones."""
        chosen = self._choose(random, count)
        lengths = self._lengths[chosen, None]
        places = np.arange(lengths.max())
        entries = self._entries[np.where(places < lengths, self._starts[chosen, None] + places, -1)].astype(np.int64)
        first = 1 + self._layout.lead
        for row, index in enumerate(chosen):
            for place in range(first, self._input_ends[index]):
                if random.random() < unknown_share:
                    entries[row, place, 0] = UNKNOWN
        drawn = torch.from_numpy(entries)
        pointed = replace(self._like, tokens=drawn[..., 0], segments=drawn[..., 1], levels=drawn[..., 2:])
        return self._layout.surrounded(pointed)
