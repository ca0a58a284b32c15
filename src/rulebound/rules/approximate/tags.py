"""Columns of tags beside the text that is rewritten, as in `sagen` and `V;PST;3;SG`."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import Self

from rulebound.errors import RuleboundError
from rulebound.example_files.columns import cells_of
from rulebound.rules.approximate.alignment import Pair
from rulebound.settings import Settings

_BETWEEN = re.compile(r"[;,|+\s]+")
_MOST_FEATURES, _MOST_SLOTS = 500, 32  # a column with more is text; each slot adds a token to every row
_LEAST_COPIED = 2  # a single shared letter is more often chance than a copy


class Tags(Settings):
    """An input has so many `columns`, of which one is its `text`. Features of one slot never stood in one row."""

    columns: int = 1
    text: int = 0
    slots: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, inputs: Sequence[str], columns: int, place: object) -> Self:
        """The text is the column with the most different cells."""
        if columns == 1:
            return cls()
        distinct = [len(set(cells)) for cells in zip(*(cells_of(text, columns) for text in inputs), strict=True)]
        plain = cls(columns=columns, text=distinct.index(max(distinct)))
        sets = Counter(frozenset(plain.split(text)[1]) for text in inputs)
        beside: dict[str, set[str]] = defaultdict(set)
        for features in sets:
            for feature in features:
                beside[feature] |= features
        slots: list[list[str]] = []
        for feature in sorted(beside, key=lambda one: (-len(beside[one]), one))[: _MOST_FEATURES + 1]:
            if (slot := next((own for own in slots if beside[feature].isdisjoint(own)), None)) is None:
                slots.append(slot := [])
            slot.append(feature)
        if len(beside) > _MOST_FEATURES or len(slots) > _MOST_SLOTS:
            raise RuleboundError(
                f"{place}: an approximate run takes one column of text, and others of tags, with up to "
                f"{_MOST_FEATURES} different ones and about {_MOST_SLOTS} in a row. Join columns of text in the file."
            )
        return cls(columns=columns, text=plain.text, slots=tuple(map(tuple, slots)))

    @cached_property
    def slot_of(self) -> dict[str, int]:
        """In the order of the features' tokens."""
        return {feature: number for number, slot in enumerate(self.slots) for feature in slot}

    def split(self, text: str) -> tuple[str, list[str]]:
        """An input's text, and its features, each named with its column."""
        cells = cells_of(text, self.columns)
        tagged = ((column, cell) for column, cell in enumerate(cells, 1) if column != self.text + 1)
        return cells[self.text], [f"{column}:{tag}" for column, cell in tagged for tag in _BETWEEN.split(cell) if tag]

    def why_strange(self, text: str) -> str | None:
        features = set(self.split(text)[1])
        if unknown := features.difference(self.slot_of):
            return f"no row has the tag {min(unknown).partition(':')[2]!r}"
        return "no row has these tags together" if len(set(map(self.slot_of.get, features))) < len(features) else None


def around_the_stem(pair: Pair) -> list[int]:
    """The size of each symbol's chunk, and of the end's, if shared stretches are copied and the rest is added whole.

    Tags decide long affixes, which no input symbol accounts for, so counting chunks by symbol would scatter them.
    """
    symbols, output = pair
    sizes, written = [0] * (len(symbols) + 1), 0
    blocks = SequenceMatcher(None, symbols, output, autojunk=False).get_matching_blocks()
    for start, place, size in blocks:
        if size >= _LEAST_COPIED or (size and start == place == 0) or (size and place == written + 1):
            sizes[start : start + size] = [1] * size
            sizes[start] += place - written
            written = place + size
    sizes[-1] = len(output) - written
    return sizes
