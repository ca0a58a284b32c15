"""Cursors as a prior of the transformer: its pattern follows the input."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from rulebound.nn.cursors import PAD, Cursors, safe_log
from rulebound.nn.prior import Prior
from rulebound.settings import Settings
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.format import EQUALS
from rulebound.structure.pattern import Pattern
from rulebound.structure.relation import Other

KIND = "cursors"
"""The value of `training.rule` that gives a model this prior."""


class CursorSettings(Settings):
    """Up to `attempts` models with `candidates` cursors each train for `steps`, and the best cursors are kept."""

    states: int = Field(default=3, ge=1, le=8)
    candidates: int = Field(default=8, ge=1, le=16)
    attempts: int = Field(default=12, ge=1, le=100)
    steps: int = Field(default=400, ge=10, le=10**6)
    batch_size: int = Field(default=24, ge=1, le=1024)
    rows: int = Field(default=20_000, ge=100, le=10**6)


class CursorPrior(Prior):
    """For one layer with a null key, over rows of `$`, an input, `=` and an answer.

    A cursor has a head for each of its states, which sees the position under it while it is in that state, and one
    more head for its position one step before. If `backwards`, the model writes its answers from their end.
    """

    backwards: Tensor

    def __init__(self, vocabulary: int, heads: int, states: int, separators: Sequence[int] = ()) -> None:
        super().__init__([Other(name="cursor")], heads)
        self.cursors = Cursors(vocabulary, heads // (states + 1), states, separators=separators)
        self.register_buffer("backwards", torch.tensor(False))

    def pattern(self, coordinates: Coordinates, queries: Tensor, causal: bool) -> Pattern:
        tokens, positions = coordinates.tokens, coordinates.positions()
        is_equals = tokens == EQUALS
        turn = (is_equals.cumsum(1) == 0).sum(1, keepdim=True)  # the position of the first `=`
        prompt = tokens.masked_fill(positions > turn, PAD)[:, : int(turn.max()) + 1]
        following = turn + 1 + positions[: max(0, coordinates.length - 1 - int(turn.min()))]
        at = self.cursors.distributions(prompt, tokens.gather(1, following.clamp(max=coordinates.length - 1)))
        before = functional.pad(at[:, :-1].sum(3, keepdim=True), (0, 0, 0, 0, 0, 0, 1, 0))
        steps = queries - turn
        rows = torch.arange(len(tokens), device=tokens.device)[:, None]
        mass = by_heads(at, before)[rows, steps.clamp(min=0)] * (steps >= 0)[..., None, None]
        mass = functional.pad(mass.permute(0, 3, 1, 2), (0, coordinates.length - prompt.shape[1]))
        return Pattern(tokens.new_zeros(len(tokens), len(queries), coordinates.length), mass=mass)

    def bias(self, pattern: Pattern, layer: int) -> Float[Tensor, "batch heads queries keys"]:
        assert pattern.mass is not None
        return safe_log(pattern.mass) + self.table(layer)[:, :1, None]


def by_heads(now: Tensor, before: Tensor) -> Tensor:
    """From last axes of (states, cursors) and of (1, cursors), to one of heads."""
    return torch.cat([now, before], -2).mT.flatten(-2)
