"""Untied positions (Ke et al. 2020, arXiv 2006.15595): a table that only queries and keys of its own read."""

import math

import torch
from jaxtyping import Float, Int
from pydantic import Field
from torch import Tensor, nn

from rulebound.nn.positions.schemes import PositionScheme, PositionSettings
from rulebound.plugins import register


class UntiedSettings(PositionSettings):
    rank: int = Field(default=32, ge=1, le=4096)


@register("untied")
class Untied(PositionScheme):
    """Positions decide who attends to whom, and never enter what is read. All layers share the scores.

    So queries and keys can hold a pattern, as a mask does, while every token goes through the same function.
    """

    settings_type = UntiedSettings
    settings: UntiedSettings
    has_table = stepwise = True

    def setup(self) -> None:
        self.table = nn.Embedding(self.settings.size + 1, self.width)
        self.table.weight.data *= self.settings.scale
        self.query = nn.Linear(self.width, self.heads * self.settings.rank, bias=False)
        self.key = nn.Linear(self.width, self.heads * self.settings.rank, bias=False)

    def score_bias(
        self, queries: Int[Tensor, "#batch queries 1"], keys: Int[Tensor, "#batch #queries keys"], layer: int
    ) -> Float[Tensor, "#batch #heads queries keys"]:
        query = self.query(self.table(queries[..., 0])).unflatten(-1, (self.heads, -1))
        key = self.key(self.table(keys)).unflatten(-1, (self.heads, -1))
        return torch.einsum("bqhr,bqkhr->bhqk", query, key) / math.sqrt(self.settings.rank)
