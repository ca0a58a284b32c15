"""The layout of problems that are written as words with spaces between them, and whose answers have any length."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal, Self

import pydantic
import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.plugins import register
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.format import ANSWER_SEGMENT
from rulebound.structure.layout import Layout

BLANK = 0
"""The token that fills a row, on either side."""

TURN = 1
"""The token between a prompt and its answer."""

MARK, FIRST_WORD, LATER_WORD = range(3)
"""The values of the level `role`."""


@register("words")
class WordLayout(Layout):
    """A prompt, the token `<answer>`, and an answer that ends with `stop`.

    Each of the `headings` opens a part of the prompt. Its segment is `last HEADING` from the final occurrence of the
    first heading on, and `earlier HEADING` before. What precedes all headings is the `preamble`.

    A field is a run of `words` or any other single token. The level `field` counts fields from 1 within each part and
    within the answer. The level `role` tells a field's first word from its later ones, and both from other tokens.
    """

    kind: Literal["words"] = "words"
    headings: tuple[str, ...] = pydantic.Field(min_length=1)
    stop: str
    marks: tuple[str, ...] = ()
    words: tuple[str, ...]
    level_names: ClassVar[tuple[str, ...]] = ("field", "role")

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.ids) < len(self.vocabulary) or any(token.split() != [token] for token in self.vocabulary):
            raise ValueError("headings, stop, marks and words must be distinct, and have no spaces in them")
        return self

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        return ("<blank>", "<answer>", *self.headings, self.stop, *self.marks, *self.words)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.vocabulary)}

    @property
    def segment_names(self) -> tuple[str, ...]:
        parts = (f"{time} {heading}" for time in ("earlier", "last") for heading in self.headings)
        return ("preamble", *parts, ANSWER_SEGMENT)

    def encode(self, text: str) -> list[int]:
        tokens = [self.ids.get(word, BLANK) for word in text.split()]
        if not tokens:
            raise RuleboundError("the text is empty.")
        for place, token in enumerate(tokens):
            if token <= TURN:
                raise RuleboundError(
                    f"{quote(text)} has {quote(text.split()[place])} as word {place + 1}, which is not in the model's "
                    f"vocabulary. Words are separated by spaces; the run's config.json lists those it knows."
                )
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.vocabulary[token] for token in tokens)

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        count = len(self.headings)
        position = torch.arange(tokens.shape[1], device=tokens.device)
        turns = (tokens == TURN).cumsum(1)
        in_answer = turns > 0
        # Headings and turns that a model writes open nothing, so they cannot change the prompt's coordinates.
        is_heading = (tokens > TURN) & (tokens <= TURN + count) & ~in_answer
        opens = is_heading | ((tokens == TURN) & (turns == 1))
        opened_at = (position * opens).cummax(1).values

        cycles = (is_heading & (tokens == TURN + 1)).cumsum(1)
        segments = tokens.gather(1, opened_at) - TURN + count * (cycles == cycles[:, -1:])
        segments.masked_fill_(opens.cumsum(1) == 0, 0).masked_fill_(in_answer, len(self.segment_names) - 1)
        stops = in_answer & (tokens == self.ids[self.stop])
        padding = (tokens == BLANK) | (stops.cumsum(1) > stops)

        is_word = tokens >= len(self.vocabulary) - len(self.words)
        continues = is_word & torch.nn.functional.pad(is_word[:, :-1], (1, 0))
        starts = ~continues & ~padding
        fields = starts.cumsum(1)
        fields = fields - (fields - starts.long()).gather(1, opened_at)
        levels = torch.stack([fields, is_word.long() + continues], dim=-1).masked_fill_(padding[..., None], 0)
        return Coordinates(
            tokens, segments.masked_fill_(padding, PADDING), levels, self.segment_names, self.level_names
        )
