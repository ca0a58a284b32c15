"""Scalable softmax (Nakanishi, arXiv 2501.19399)."""

import torch
from torch import Tensor, nn

from rulebound.nn.attention import Attention


class ScalableSoftmax(Attention):
    """Scores grow with the logarithm of the number of visible keys, so that attention stays as sharp among many."""

    usual_scheme = "rope"

    def setup(self) -> None:
        self.scale = nn.Parameter(torch.ones(self.heads))

    def mix(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        visible = bias.isfinite().sum(-1, keepdim=True).to(query.dtype)
        return super().mix(query * self.scale[:, None, None] * visible.log(), key, value, bias)
