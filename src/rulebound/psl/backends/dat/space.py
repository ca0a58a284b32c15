"""The DAT's one-hot vocabulary for a batch of prompts, and block-sparse weights written out for it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rulebound.psl.backends.dat.weights import BlockSparse
from rulebound.psl.backends.execution import top_numeral
from rulebound.psl.ir import numeral

MIN_BLOCK_WIDTH = 96
"""As in the reference implementation, so that dense matrices have its shapes."""


class Projection(NamedTuple):
    """Some `BlockSparse` maps side by side, ready for one vocabulary. `apply` is their only arithmetic."""

    places: Int[Tensor, " outputs"]
    allowed: Float[Tensor, "batch 1 slots width"]
    scale: Float[Tensor, "batch 1 outputs"]
    fill: Float[Tensor, "slots 1"] | None
    bias: Float[Tensor, " outputs"]

    def apply(self, residual: Float[Tensor, "batch cells registers width"]) -> Float[Tensor, "batch cells outputs"]:
        read = residual.flatten(2).index_select(2, self.places)
        output = torch.addcmul(self.bias, read, self.scale)
        if self.fill is None:
            return output
        blocks = read.unflatten(2, self.allowed.shape[2:])
        filled = (blocks * self.allowed).sum(-1, keepdim=True) * self.fill
        return output + filled.expand_as(blocks).flatten(2)


class Space:
    """The numerals from 0, then the program's other symbols, then each prompt's own words.

    Only the numerals and the program's symbols have weights of their own, so a word may take any free place, and the
    same place may be another word in another row.
    """

    def __init__(self, symbols: Sequence[str], prompts: Sequence[Sequence[str]], max_new_tokens: int) -> None:
        self.tops = [top_numeral(prompt, max_new_tokens) for prompt in prompts]
        shared = dict.fromkeys([*map(str, range(max(self.tops) + 1)), *symbols])
        self.vocabularies = [list({**shared, **dict.fromkeys(prompt)}) for prompt in prompts]
        self.width = max(MIN_BLOCK_WIDTH, *map(len, self.vocabularies))
        columns = {symbol: column for column, symbol in enumerate(symbols)}
        padded = [*shared, *[None] * (self.width - len(shared))]
        self._bias_columns = torch.tensor([columns.get(symbol or "", len(symbols)) for symbol in padded])
        # For the shifts -1, 0 and +1: the place that each place reads, and whether it may.
        places = torch.arange(self.width)
        tops = torch.tensor(self.tops)[:, None]
        self._reads = torch.stack([places + 1, places, places - 1]).clamp(0, self.width - 1)
        anywhere = torch.ones(len(prompts), self.width, dtype=torch.bool)
        self._allowed = torch.stack([places < tops, anywhere, (places > 0) & (places <= tops)], dim=1)

    def project(self, maps: Sequence[BlockSparse]) -> Projection:
        source, shift, scale, fill, bias = (
            torch.cat([getattr(one, name) for one in maps]) for name in ("source", "shift", "scale", "fill", "bias")
        )
        allowed = self._allowed[:, None, shift + 1].to(scale.dtype)
        return Projection(
            places=(source[:, None] * self.width + self._reads[shift + 1]).flatten(),
            allowed=allowed,
            scale=(allowed * scale[:, None]).flatten(2),
            fill=fill[:, None] if fill.any() else None,
            bias=bias[:, self._bias_columns].flatten(),
        )

    def dense(self, weights: BlockSparse, blocks: Sequence[int], total: int) -> tuple[Tensor, Tensor]:
        """The square matrix and the bias for the first prompt, with slot i in block `blocks[i]` of `total`."""
        width = self.width
        matrix = weights.scale.new_zeros(total, width, total, width)
        bias = weights.scale.new_zeros(total, width)
        for slot, block in enumerate(blocks):
            step = int(weights.shift[slot])
            move = torch.eye(width, dtype=matrix.dtype)
            if step:
                move.zero_()
                for place, symbol in enumerate(self.vocabularies[0]):
                    number = numeral(symbol)
                    if number is not None and number <= self.tops[0] and 0 <= number + step <= self.tops[0]:
                        move[place + step, place] = 1
            matrix[block, :, int(weights.source[slot])] = weights.scale[slot] * move + weights.fill[slot] * move.sum(0)
            bias[block] = weights.bias[slot, self._bias_columns]
        return matrix.view(total * width, -1), bias.flatten()
