"""The layout of a model that reads its input through a pointer, and moves the pointer by what it writes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import pydantic
import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn import functional

from rulebound.errors import RuleboundError
from rulebound.plugins import register
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.format import BOUNDARY
from rulebound.structure.layout import Layout

FIELD_END = 1
"""The token `|`, which ends every field."""

TURN = 2
"""The token `=`, which begins the answer."""

Move = Literal["right", "left", "first", "last"]

_MARKS = ("$", "|", "=")
_STAY, _RIGHT, _LEFT, _FIRST, _LAST = range(5)
_CODES = {"right": _RIGHT, "left": _LEFT, "first": _FIRST, "last": _LAST}
_SEPARATOR, _END_MARK, _MOVE = range(1, 4)
"""Segments, counted on from the last field's."""


class PointerState(NamedTuple):
    """A row so far: the longest field, the two levels, the tokens since the latest move, and whether it has ended."""

    longest: int
    pointer: int = 0
    step: int = 0
    place: int = 0
    closed: bool = False


@register("pointer")
class PointerLayout(Layout):
    """A layout in which the model moves a read pointer over the input, by writing tokens.

    Rows have the form `$ field | field | = answer $`, padded on the right with `$`.

    `fields` names the fields' segments. `vocabulary` names all tokens, beginning with `$`, `|` and `=`. `moves` says
    which tokens move the pointer when the answer holds them; `=` always does, to the first symbol unless it is listed.
    Any other token of the answer has the segment `answer k` if it is the k-th since the latest move, up to `places`.

    The level `pointer` is 0 at the opening, counts each field's symbols from 1, and is -1 at a separator. If the
    longest field has n symbols, the last `|` is the `end mark` and has n + 1. In the answer the level is the pointer's
    value after the token, which stays within 0 and n + 1. The level `step` counts the answer's moves so far.

    So `KeyIn(field) & Offset(0, level="pointer")` is the symbol under the pointer, and
    `KeyIn("move") & Offset(0, level="step")` is the latest move.
    """

    fields: tuple[str, ...] = pydantic.Field(min_length=1)
    vocabulary: tuple[str, ...]
    moves: dict[int, Move] = pydantic.Field(default_factory=dict)
    places: int = pydantic.Field(default=1, ge=1, le=4096)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.vocabulary[: len(_MARKS)] != _MARKS:
            raise ValueError(f"the vocabulary must begin with {', '.join(_MARKS)}")
        if len(set(self.segment_names)) < len(self.segment_names):
            raise ValueError(f"the fields need names that no other segment has; got {', '.join(self.segment_names)}")
        for token in self.moves:
            if not TURN <= token < len(self.vocabulary):
                raise ValueError(f"a move must be a token from {TURN} to {len(self.vocabulary) - 1}, not {token}")
        return self

    def __hash__(self) -> int:
        return hash((self.fields, self.vocabulary, frozenset(self.moves.items()), self.places))

    @property
    def segment_names(self) -> tuple[str, ...]:
        answers = (f"answer {place}" for place in range(1, self.places + 1))
        return ("opening", *self.fields, "separator", "end mark", "move", *answers, "closing")

    @property
    def level_names(self) -> tuple[str, ...]:
        return ("pointer", "step")

    @cached_property
    def _codes(self) -> list[int]:
        """How each token moves the pointer, and last how any beyond the vocabulary does."""
        moves = {TURN: "first", **self.moves}
        return [_CODES[moves[token]] if token in moves else _STAY for token in range(len(self.vocabulary) + 1)]

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        return Coordinates(tokens, *self._segments_and_levels(tokens), self.segment_names, self.level_names)

    def _segments_and_levels(self, tokens: Int[Tensor, "batch length"]) -> tuple[Tensor, Tensor]:
        fields = len(self.fields)
        position = torch.arange(tokens.shape[1], device=tokens.device)
        ends = (tokens == BOUNDARY) & (position > 0)
        ended = ends.cumsum(1)
        padding = ended > ends
        in_answer = ((tokens == TURN).cumsum(1) > 0) | (ended > 0)

        bars = (tokens == FIELD_END) & ~in_answer
        finished = bars.cumsum(1)
        wrong = (tokens[:, :1] != BOUNDARY) | torch.where(
            in_answer, finished != fields, finished - bars.long() >= fields
        )
        if wrong.any():
            row = int(wrong.any(1).nonzero()[0]) + 1
            raise RuleboundError(f"row {row} must begin `$ {' | '.join(self.fields)} | =`.")
        counts = position - (position * bars).cummax(1).values
        longest = (counts * ~in_answer).amax(1, keepdim=True)
        end_mark = bars & (finished == fields)
        in_prompt = torch.where(end_mark, longest + 1, counts.masked_fill(bars, -1))
        of_prompt = torch.where(bars, fields + _SEPARATOR + end_mark.long(), (finished + 1) * (position > 0))

        known = tokens.new_tensor(self._codes)
        codes = known[tokens.clamp(max=len(known) - 1)].masked_fill_(~in_answer | padding, _STAY)
        moving = codes != _STAY
        places = (position - (position * moving).cummax(1).values).clamp(max=self.places)
        of_answer = (fields + _MOVE + places).masked_fill_(ends, fields + _MOVE + self.places + 1)

        segments = torch.where(in_answer, of_answer, of_prompt).masked_fill_(padding, PADDING)
        pointer = torch.where(in_answer, _walk(codes, longest), in_prompt)
        return segments, torch.stack([pointer, moving.cumsum(1)], -1).masked_fill_(padding[..., None], 0)

    def prompt_state(self, prompt: Sequence[int]) -> PointerState:
        """The prompt must hold its `=`, and may go on into the answer."""
        if TURN not in prompt:
            raise RuleboundError("a prompt must end in =.")
        turn = prompt.index(TURN)
        bars = [position for position in range(turn) if prompt[position] == FIELD_END]
        state = PointerState(max((end - start - 1 for start, end in pairwise([0, *bars])), default=0))
        for token in prompt[turn:]:
            state = self._advance(state, token)[0]
        return state

    def locate_next(self, state: PointerState, token: int) -> tuple[PointerState, int, tuple[int, ...]]:
        return self._advance(state, token)

    def _advance(self, state: PointerState, token: int) -> tuple[PointerState, int, tuple[int, ...]]:
        longest, pointer, step, place, closed = state
        if closed:
            return state, PADDING, (0, 0)
        move = self.moves.get(token, "first" if token == TURN else None)
        if move is not None:
            pointer = {"right": pointer + 1, "left": pointer - 1, "first": 1, "last": longest}[move]
            pointer, step, place = min(max(pointer, 0), longest + 1), step + 1, 0
        else:
            place = self.places + 1 if token == BOUNDARY else min(place + 1, self.places)
        following = PointerState(longest, pointer, step, place, closed=token == BOUNDARY)
        return following, len(self.fields) + _MOVE + place, (pointer, step)


def _walk(codes: Int[Tensor, "batch length"], longest: Int[Tensor, "batch 1"]) -> Int[Tensor, "batch length"]:
    """The pointer after each token, from 0, without a loop over tokens.

    Each token maps a pointer p to clamp(p + shift, low, high). Two such maps compose into a third, so a row's prefixes
    are composed by doubling their reach.
    """
    shift = (codes == _RIGHT).long() - (codes == _LEFT).long()
    low = torch.where(codes == _LAST, longest, (codes == _FIRST).long())
    high = torch.where(codes >= _FIRST, low, longest + 1)
    bounds = torch.stack([low, high])
    reach = 1
    while reach < codes.shape[1]:
        later = bounds[..., reach:]
        later.copy_((bounds[..., :-reach] + shift[:, reach:]).clamp_(later[0], later[1]))
        shift = shift + functional.pad(shift[:, :-reach], (reach, 0))
        reach *= 2
    return shift.clamp(bounds[0], bounds[1])
