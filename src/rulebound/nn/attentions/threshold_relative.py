"""Threshold relative attention (Opper et al., arXiv 2503.23174). The form of the recency term is our own reading."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from rulebound.nn.attention import Attention


class ThresholdRelative(Attention):
    """Keys with no positive score are masked, and the others decay with their distance among those that remain."""

    refuses: ClassVar[Mapping[str, str]] = {"both directions": "it counts back from the query"}

    def setup(self) -> None:
        self.gate = nn.Linear(self.width, self.heads)

    def attend(self, inputs: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        remains = (query @ key.mT > 0) & bias.isfinite()
        distances = remains.flip(-1).cumsum(-1).flip(-1)
        recency = distances * logsigmoid(self.gate(inputs)).mT[..., None]
        return self.mix(query, key, value, (bias + recency).masked_fill(~remains, -torch.inf))
