"""Threshold relative attention (Opper et al., arXiv 2503.23174). The recency term and the head start are our own."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from rulebound.nn.attention import Attention

_HEAD_START = 2.0  # on every score. A masked key gets no gradient, and at 0 half of them start so and few models fit.


class ThresholdRelative(Attention):
    """Keys with no positive score are masked, and the others decay with their distance among those that remain."""

    refuses: ClassVar[Mapping[str, str]] = {"both directions": "it counts back from the query"}

    def setup(self) -> None:
        self.gate = nn.Linear(self.width, self.heads)

    def attend(self, inputs: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        remains = (query @ key.mT + _HEAD_START > 0) & bias.isfinite()
        distances = remains.flip(-1).cumsum(-1).flip(-1)
        recency = distances * logsigmoid(self.gate(inputs)).mT[..., None]
        return self.mix(query, key, value, (bias + recency).masked_fill(~remains, -torch.inf))
