"""The layout of inputs that always have the same parts: bits and registers, patches, or a window of bytes."""

from typing import ClassVar, Literal

import pydantic
import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.plugins import register
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layout import Layout


@register("fixed")
class FixedLayout(Layout):
    """`parts` are segments with their sizes, in order. The level `place` counts all tokens from 1."""

    kind: Literal["fixed"] = "fixed"
    parts: tuple[tuple[str, pydantic.NonNegativeInt], ...]
    level_names: ClassVar[tuple[str, ...]] = ("place",)

    @property
    def segment_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.parts)

    def require(self, part: str, size: int, keys: str) -> None:
        """Refuse the settings `keys` if they give a part another size than a trained model's."""
        if (own := dict(self.parts).get(part, 0)) != size:
            raise RuleboundError(f"{keys} cannot change after training: the model reads {own} {part}, not {size}.")

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        segments = torch.repeat_interleave(tokens.new_tensor([size for _, size in self.parts]))[: tokens.shape[1]]
        if len(segments) < tokens.shape[1]:
            raise RuleboundError(f"the model reads {len(segments)} tokens at most, not {tokens.shape[1]}.")
        places = torch.ones_like(tokens).cumsum(1)
        return Coordinates(tokens, segments.expand_as(tokens), places[..., None], self.segment_names, self.level_names)
