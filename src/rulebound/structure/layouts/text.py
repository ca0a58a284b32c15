"""The layout of plain text in and plain text out."""

from typing import Literal

import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.plugins import register
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.format import ANSWER_SEGMENT, BOUNDARY, EQUALS
from rulebound.structure.layout import Layout

_SEGMENTS = ("opening", "input", "equals", ANSWER_SEGMENT, "closing")
_OPENING, _INPUT, _EQUALS, _ANSWER, _CLOSING = range(len(_SEGMENTS))


@register("text")
class TextLayout(Layout):
    """The layout of a `TextTask`, whose rows are `$`, an input, `=`, an answer and `$`, padded on the right with `$`.

    Those are the segments `opening`, `input`, `equals`, `answer` and `closing`. It has no levels: a subclass says which
    tokens belong together by giving `level_names` and `levels`.
    """

    kind: Literal["text"] = "text"

    @property
    def segment_names(self) -> tuple[str, ...]:
        return _SEGMENTS

    @property
    def level_names(self) -> tuple[str, ...]:
        return ()

    def levels(
        self, tokens: Int[Tensor, "batch length"], segments: Int[Tensor, "batch length"]
    ) -> Int[Tensor, "batch length levels"]:
        """Each token's levels. They may depend on the whole input, and on the answer up to that token.

        `segments` index `segment_names`. Padding gets the level 0, and so does a token whose level is below 0, as
        when a model writes on where it should have stopped.
        """
        return tokens.new_zeros(*tokens.shape, 0)

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        is_equals = tokens == EQUALS
        turns = is_equals.cumsum(1)
        # Only the first `=` ends the input. One that a model writes is a symbol of its answer.
        segments = torch.where(turns == 0, _INPUT, torch.where(is_equals & (turns == 1), _EQUALS, _ANSWER))
        closed = (tokens == BOUNDARY).cumsum(1) > 1
        padding = closed.cumsum(1) > 1
        segments = segments.masked_fill(closed, _CLOSING).masked_fill(padding, PADDING)
        segments[:, 0] = _OPENING
        levels = self.levels(tokens, segments)
        expected = (*tokens.shape, len(self.level_names))
        if levels.shape != expected or levels.dtype != torch.long:
            raise RuleboundError(
                f"{type(self).__name__}.levels must give torch.int64 of the shape (batch, length, levels) = "
                f"{expected}, not {levels.dtype} of {tuple(levels.shape)}."
            )
        levels = levels.clamp(min=0).masked_fill(padding[..., None], 0)
        return Coordinates(tokens, segments, levels, self.segment_names, self.level_names, id_levels=self.id_levels)
