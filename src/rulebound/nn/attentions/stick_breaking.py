"""Stick-breaking attention (Tan et al., arXiv 2410.17980)."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rulebound.nn.attention import Attention


class StickBreaking(Attention):
    """From the nearest earlier key backwards, each takes the share sigmoid(score) of the weight that is left."""

    refuses: ClassVar[Mapping[str, str]] = {
        "both directions": "it walks back from the query",
        "null key": "what no key takes is left over anyway",
    }

    def mix(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        earlier = torch.ones(bias.shape[-2:], dtype=torch.bool, device=bias.device).tril(-1)
        scores = (query @ key.mT + bias).masked_fill(~earlier, -torch.inf)
        passed = logsigmoid(-scores)
        left = passed.flip(-1).cumsum(-1).flip(-1) - passed
        return (logsigmoid(scores) + left).exp() @ value
