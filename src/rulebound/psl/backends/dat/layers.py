"""The DAT's attention layers, and the stack of them that a program compiles to."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from rulebound.psl.backends.dat.space import Projection
from rulebound.psl.backends.dat.weights import FLAGS, BlockSparse, bilinear, slots, values
from rulebound.psl.backends.execution import StaleError
from rulebound.psl.ir import END_OF_PROMPT, Mask, Production, Program

Residual = Float[Tensor, "batch cells registers width"]


def datmax(scores: Float[Tensor, "batch queries keys"], full: int, rightmost: bool) -> Tensor:
    """Weight 1 on the leftmost or rightmost key that has the full score, and 0 on all others."""
    matches = scores >= full
    count = matches.cumsum(-1)
    return (matches & (count == (count[..., -1:] if rightmost else 1))).to(scores.dtype)


def datnorm(blocks: Float[Tensor, "*batch width"]) -> Tensor:
    """Each block becomes the one-hot of its largest entry, or zero if that is below 0.55."""
    return (blocks >= blocks.amax(-1, keepdim=True).clamp_(min=0.55)).to(blocks.dtype)


def hidden_keys(mask: Mask | None, queries: int, keys: int) -> Bool[Tensor, "queries keys"] | None:
    """Which keys the last `queries` cells may not look at, or None if they may look at all."""
    if mask not in ("true", "reverse") or (mask == "true" and queries == 1):
        return None
    offset = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
    return offset > 0 if mask == "true" else offset < 0


class Layer(nn.Module):
    """One head and no feed-forward part. Each slot adds 1 to the score if its term holds.

    A local production's mask lets a cell see itself alone.
    """

    def __init__(self, production: Production, registers: Sequence[str], symbols: Sequence[str]) -> None:
        super().__init__()
        named = slots(production)
        self.slots = list(named)
        self.targets = [assignment.target for assignment in production.assignments]
        self.is_local = production.is_local
        self.mask = production.mask
        self.rightmost = production.rightmost
        self.query = BlockSparse([query for query, _ in named.values()], registers, symbols)
        self.key = BlockSparse([key for _, key in named.values()], registers, symbols)
        self.value = BlockSparse(values(production), registers, symbols)
        self._written = torch.tensor([registers.index(target) for target in self.targets], dtype=torch.long)

    def forward(
        self, residual: Residual, projection: Projection, present: Tensor | None, memory: dict[str, Any] | None
    ) -> Residual:
        attended = self.attend(residual, projection, present, memory)[1]
        old = residual.index_select(2, self._written)
        # The output matrix is twice the identity, so that a written symbol beats the old one.
        return residual.index_copy(2, self._written, datnorm(old.add_(attended.view_as(old), alpha=2)))

    def attend(
        self, residual: Residual, projection: Projection, present: Tensor | None, memory: dict[str, Any] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The attention weights and the attended values. `present` is 0 for padding, which must stay empty."""
        full, width = len(self.slots), residual.shape[-1]
        sizes = [full * width, full * width, len(self.targets) * width]
        query, key, value = projection.apply(residual).split_with_sizes(sizes, -1)
        if self.is_local:
            weights = ((query * key).sum(-1, keepdim=True) >= full).to(value.dtype)
            weights = weights if present is None else weights * present
            return weights, weights * value
        query = query if present is None else query * present
        if memory:
            if memory["open"] is not None and float(torch.bmm(memory["open"], key.mT).max()) >= full:
                raise StaleError
            key, value = torch.cat([memory["key"], key], 1), torch.cat([memory["value"], value], 1)
        scores = torch.bmm(query, key.mT)
        if (hidden := hidden_keys(self.mask, *scores.shape[1:])) is not None:
            scores.masked_fill_(hidden, -torch.inf)
        weights = datmax(scores, full, self.rightmost)
        if memory is not None:
            # The open queries are those that would take a later cell, were it to match.
            waiting = None
            if self.mask != "true":
                waiting = query if self.rightmost else query * (weights.sum(-1, keepdim=True) == 0)
                waiting = torch.cat([memory["open"], waiting], 1) if memory else waiting
            memory.update(key=key, value=value, open=waiting)
        return weights, torch.bmm(weights, value)


class LayerStack(nn.Module):
    """The weights of a program: `layers[i]` for production i, and `stops[i]` for the test that ends loop i."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        stages = [bilinear(production) for production in program.productions]
        written = {one.target for group in stages for stage in group for one in stage.assignments}
        self.registers = [*program.registers, *(flag for flag in FLAGS.values() if flag in written)]
        self.symbols = list(dict.fromkeys([*program.symbols(), "0", "1", END_OF_PROMPT]))
        self.layers = nn.ModuleList(
            nn.ModuleList(Layer(stage, self.registers, self.symbols) for stage in group) for group in stages
        )
        self.stops = nn.ModuleList(
            Layer(Production(loop.until or (), ()), self.registers, self.symbols) for loop in program.loops
        )
