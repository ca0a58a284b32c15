"""A batch of tokens, each with its segment and its levels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.settings import suggest

PADDING = -1
"""The segment of batch padding. No query ever attends to it."""

NO_TARGET = -100
"""The target of a position that has no loss."""

MARK_SEGMENTS = ("opening", "separator", "equals", "closing")
"""The segments of tokens that only stand between symbols. So does any whose name ends in " mark"."""

POSITION = "position"
"""The level that every token has without a layout: its index in the sequence."""

TOKEN = "token"
"""Another such level: the token itself."""


@dataclass(frozen=True)
class Coordinates:
    """A batch of tokens, with where each one stands. A layout returns this, and a model or a prior reads it.

    Attributes:
        tokens: The token ids, as (batch, length).
        segments: The part of the row that each token is in, as an index into `segment_names`, or -1 for padding.
        levels: Each token's number on each level, such as its column, as (batch, length, levels).
        segment_names: The segments' names, which relations such as `KeyIn` use.
        level_names: The levels' names, which relations such as `Offset` use.
        position_ids: Stand in for the levels in a position table only, so that random starts never disturb a relation.
        features: For an embedder that reads more than tokens, such as the pixels of patches.
        id_levels: If given, only so many levels are position IDs, and the rest serve relations alone.
    """

    tokens: Int[Tensor, "batch length"]
    segments: Int[Tensor, "batch length"]
    levels: Int[Tensor, "batch length levels"]
    segment_names: tuple[str, ...]
    level_names: tuple[str, ...] = ("column",)
    position_ids: Int[Tensor, "batch length levels"] | None = None
    features: Float[Tensor, "batch length features"] | None = None
    id_levels: int | None = None

    def __post_init__(self) -> None:
        shape = tuple(self.tokens.shape)
        expected = (shape, (*shape, len(self.level_names)))
        actual = (tuple(self.segments.shape), tuple(self.levels.shape))
        if len(shape) != 2 or actual != expected:
            raise RuleboundError(
                f"Coordinates need tokens of shape (batch, length), segments of the same shape and levels of shape "
                f"(batch, length, {len(self.level_names)}); got {shape}, {actual[0]} and {actual[1]}."
            )

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def __getitem__(self, index: tuple[slice | Tensor, slice]) -> Self:
        """Select rows and positions, as in `coordinates[:, :10]`."""
        return self.mapped(lambda part: part[index])

    def to(self, device: torch.device | str) -> Self:
        return self.mapped(lambda part: part.to(device))

    def tensors(self) -> dict[str, Any]:
        """The fields that hold a tensor, by name."""
        names = ("tokens", "segments", "levels", "position_ids", "features")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def mapped(self, change: Callable[[Tensor], Any]) -> Self:
        return replace(self, **{name: change(part) for name, part in self.tensors().items()})

    def padded(self, length: int, side: str) -> Self:
        """The rows filled up to `length` with padding, on the `left` or the `right`."""
        zeros = self.mapped(lambda part: pad_rows(part, length, 0, side))
        return replace(zeros, segments=pad_rows(self.segments, length, PADDING, side))

    def rows_share_layout(self) -> bool:
        return rows_alike(self.segments) and rows_alike(self.levels)

    def is_symbol(self) -> Bool[Tensor, "batch length"]:
        """Whether a token is neither a mark nor padding."""
        symbolic = [name not in MARK_SEGMENTS and not name.endswith(" mark") for name in self.segment_names]
        return torch.tensor([*symbolic, False], device=self.tokens.device)[self.segments]

    def in_prompt(self) -> Bool[Tensor, "batch length"]:
        """Whether a token is part of the prompt. That ends with the first `equals` or `move`, or before `answer`."""
        if last := next((name for name in ("equals", "move") if name in self.segment_names), None):
            ending = self.segments == self.segment_names.index(last)
            written = ending.cumsum(1) > ending.long()
        elif "answer" in self.segment_names:
            written = (self.segments == self.segment_names.index("answer")).cumsum(1) > 0
        else:
            raise RuleboundError(
                "the position scheme must know where the prompt ends, but the task's layout has no segment named "
                "equals, move or answer. Choose another positions.scheme."
            )
        return ~written & (self.segments != PADDING)

    def positions(self, start: int = 0, stop: int | None = None) -> Int[Tensor, " count"]:
        return torch.arange(start, self.length if stop is None else stop, device=self.tokens.device)


class Points:
    """The queries or the keys that a relation's `holds` is asked about.

    `tokens`, `segments`, `positions` and `level(name)` are tensors that broadcast to (batch, queries, keys), so one
    comparison of a query's values with a key's covers all pairs. Values are gathered when first read.
    """

    def __init__(self, coordinates: Coordinates, positions: Int[Tensor, "#batch #queries #keys"]) -> None:
        self.coordinates = coordinates
        self.positions = positions
        self._gathered: dict[tuple[str, str], Tensor] = {}

    @property
    def tokens(self) -> Tensor:
        return self._gather(("tokens", ""), self.coordinates.tokens)

    @property
    def segments(self) -> Tensor:
        return self._gather(("segments", ""), self.coordinates.segments)

    def level(self, name: str) -> Tensor:
        """Each token's number on the level of this name. `position` and `token` are levels of every layout."""
        if name == POSITION:
            return self.positions
        if name == TOKEN:
            return self.tokens
        index = find_name("level", name, self.coordinates.level_names)
        return self._gather(("level", name), self.coordinates.levels[..., index])

    def in_segments(self, names: tuple[str, ...]) -> Tensor:
        """Whether each token is in one of the segments of these names."""
        inside = torch.zeros_like(self.segments, dtype=torch.bool)
        for name in names:
            inside |= self.segments == find_name("segment", name, self.coordinates.segment_names)
        return inside

    def _gather(self, key: tuple[str, str], values: Tensor) -> Tensor:
        if key not in self._gathered:
            positions = self.positions.expand(values.shape[0], -1, -1)
            self._gathered[key] = values.gather(1, positions.flatten(1)).view(positions.shape)
        return self._gathered[key]


def pad_rows(values: Tensor, length: int, filling: int, side: str) -> Tensor:
    missing = length - values.shape[1]
    margins = (missing, 0) if side == "left" else (0, missing)
    return torch.nn.functional.pad(values, (*(0, 0) * (values.ndim - 2), *margins), value=filling)


def rows_alike(values: Tensor) -> bool:
    return torch.equal(values, values[:1].expand_as(values))


def find_name(what: str, name: str, names: tuple[str, ...]) -> int:
    if name not in names:
        raise RuleboundError(
            f"A relation names the {what} {quote(name)}, which the layout lacks.{suggest(name, names)}"
        )
    return names.index(name)
