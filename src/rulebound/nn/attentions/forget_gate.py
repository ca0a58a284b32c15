"""The forgetting transformer's attention (Lin et al., arXiv 2503.02130)."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from rulebound.nn.attention import Attention


class ForgetGate(Attention):
    """Each token has a gate for each head, which scales down the weight of every key before it."""

    refuses: ClassVar[Mapping[str, str]] = {"both directions": "only the past can be forgotten"}

    def setup(self) -> None:
        self.gate = nn.Linear(self.width, self.heads)
        self.gate.bias.data = torch.linspace(0, 4, self.heads)  # heads begin with memories of 2 to 50 tokens

    def attend(self, inputs: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        kept = logsigmoid(self.gate(inputs)).cumsum(1).mT  # (batch, heads, length)
        return self.mix(query, key, value, bias + kept[..., :, None] - kept[..., None, :])
