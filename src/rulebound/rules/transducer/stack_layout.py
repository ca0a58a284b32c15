"""The layout of a trace in which the model also pushes and pops, so that it can count or nest without bound.

A move's token says whether it pushes a name or pops. The level `top` is the step of the latest push that has not been
popped, so one relation finds the top of the stack among all that was written. The bottom is the answer's `=`. The
layout only counts what the model wrote: when to push, and what, comes from the weights.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.plugins import register
from rulebound.rules.transducer.trace_layout import Cell, Context, TraceLayout
from rulebound.rules.transducer.transducer import EMPTY, Transducer
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.layouts.pointer import TURN, PointerLayout, PointerState
from rulebound.structure.relation import KeyIn, Offset, Relation


class Pushed(NamedTuple):
    """A stack that is never changed in place: the step of its top push, and what lies `under` that."""

    step: int = 1
    under: "Pushed | None" = None


@register("stack-trace")
class StackLayout(TraceLayout):
    """A `TraceLayout` for a rule with a counter or a stack. A cell ends in the token on top of the stack."""

    __hash__ = PointerLayout.__hash__

    @property
    def level_names(self) -> tuple[str, ...]:
        return (*super().level_names, "top")

    @cached_property
    def _pushes(self) -> dict[int, str]:
        """The tokens that can be on top, with their names."""
        return {TURN: EMPTY} | {token: state.push for token, state in self.states.items() if state.push}

    @cached_property
    def _pops(self) -> frozenset[int]:
        return frozenset(token for token, state in self.states.items() if state.pop)

    def relations(self) -> list[Relation]:
        """A key takes one relation only, so a move that has just pushed needs one of its own."""
        *under, latest = super().relations()
        on_top = Offset(0, level="top", key_level="step")
        both = KeyIn("move") & Offset(0, level="step") & on_top
        return [*under, both.named("latest state, on top"), latest, (KeyIn("move") & on_top).named("top of the stack")]

    def aims(self) -> list[list[str]]:
        """A head for each field, one for the state and one for the top."""
        *fields, end, both, state, top = (relation.label for relation in self.relations())
        return [*([field, end] for field in fields), [both, state], [both, top]]

    def _after(self, stack: Pushed, token: int, step: int) -> Pushed:
        if token in self._pushes:
            return Pushed(step, stack) if token != TURN else Pushed(step)
        return stack.under or stack if token in self._pops else stack

    def _segments_and_levels(self, tokens: Int[Tensor, "batch length"]) -> tuple[Tensor, Tensor]:
        segments, levels = super()._segments_and_levels(tokens)
        tops = []
        for row, steps in zip(tokens.tolist(), levels[..., -1].tolist(), strict=True):
            stack = Pushed()
            for token, step in zip(row, steps, strict=True):
                stack = self._after(stack, token, step) if step else stack
                tops.append(step and stack.step)
        return segments, torch.cat([levels, tokens.new_tensor(tops).view(*tokens.shape, 1)], -1)

    def prompt_state(self, prompt: Sequence[int]) -> Any:
        turn = prompt.index(TURN) + 1 if TURN in prompt else len(prompt)
        state = (PointerLayout.prompt_state(self, prompt[:turn]), Pushed())
        for token in prompt[turn:]:
            state = self.locate_next(state, token)[0]
        return state

    def locate_next(self, state: Any, token: int) -> tuple[Any, int, tuple[int, ...]]:
        before: tuple[PointerState, Pushed] = state
        pointer, segment, levels = self._advance(before[0], token)
        if segment == PADDING:
            return state, segment, (*levels, 0)
        stack = self._after(before[1], token, pointer.step)
        return (pointer, stack), segment, (*levels, stack.step)

    def in_sight(self, move: int, cells: Iterable[Cell], top: str | None = None) -> list[Cell]:
        """With a `top`, only where the stack has that."""
        tokens = [move] if move in self._pushes else self._pushes
        return [(*cell, token) for cell in cells for token in tokens if top in (None, self._pushes[token])]

    def _sight(self) -> Callable[[int, Cell], Cell]:
        stack, pushes, pops = [TURN], self._pushes, self._pops

        def sight(move: int, cell: Cell) -> Cell:
            if move == TURN:
                del stack[1:]
            elif move in pushes:
                stack.append(move)
            elif move in pops and len(stack) > 1:
                stack.pop()
            return (*cell, stack[-1])

        return sight

    def cut_out(self, contexts: Sequence[Context]) -> Coordinates:
        """The top comes first, as step 1, and all else is step 0. A move that is itself the top stands once."""
        rest = super().cut_out([Context(move, cell[:-1], written) for move, cell, written in contexts])
        tops, apart = torch.tensor([(cell[-1], cell[-1] != move) for move, cell, _ in contexts]).unbind(-1)
        tokens = torch.cat([tops[:, None], rest.tokens], 1)
        segments = torch.cat(
            [torch.where(apart > 0, self.segment_names.index("move"), PADDING)[:, None], rest.segments], 1
        )
        levels = tokens.new_zeros(*tokens.shape, len(self.level_names))
        levels[:, 0, self.level_names.index("step")] = 1
        levels[:, :, self.level_names.index("top")] = apart[:, None]
        return Coordinates(tokens, segments, levels, self.segment_names, self.level_names)


def layout_of(rule: Transducer) -> TraceLayout:
    return (StackLayout if rule.store else TraceLayout).of(rule)
