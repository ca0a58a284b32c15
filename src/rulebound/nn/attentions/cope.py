"""Contextual position encoding (Golovneva et al., arXiv 2405.18719)."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from rulebound.nn.attention import Attention
from rulebound.nn.settings import ModelSettings


class CopeSettings(ModelSettings):
    cope_positions: int = Field(default=16, ge=2, le=4096)


class Cope(Attention):
    """A key's position is a count of the keys up to the query, each counted by the sigmoid of its score."""

    settings_type = CopeSettings
    settings: CopeSettings
    refuses: ClassVar[Mapping[str, str]] = {
        "both directions": "it counts back from the query",
        "identity": "its table is as wide as a plain query",
    }

    def setup(self) -> None:
        self.table = nn.Parameter(torch.zeros(self.head_width, self.settings.cope_positions))

    def mix(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        gates = (query @ key.mT + bias).sigmoid()
        positions = gates.flip(-1).cumsum(-1).flip(-1).clamp(max=self.settings.cope_positions - 1)
        scores = query @ self.table
        below, above = (scores.gather(-1, whole.long()) for whole in (positions.floor(), positions.ceil()))
        return super().mix(query, key, value, bias + below + (above - below) * positions.frac())
