"""RMS norm for training on a CPU, where torch's own takes about fifteen passes over its input."""

from typing import Any

import torch
from torch import Tensor, nn


class RMSNorm(nn.RMSNorm):
    """A trainer may set `fused`. That gives the same gradients within rounding, but no second derivatives."""

    fused = False

    def forward(self, hidden: Tensor) -> Tensor:
        if self.fused and hidden.requires_grad and hidden.is_cpu and hidden.dtype == self.weight.dtype:
            return _Fused.apply(hidden, self.weight, self.eps)
        return super().forward(hidden)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
        scale = length.square_().div_(len(weight)).add_(epsilon).rsqrt_()
        context.save_for_backward(hidden, weight, scale)
        return (hidden * scale).mul_(weight)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """Layer norm's kernel with a mean of 0 gives this gradient, less one term for the mean that is added back."""
        hidden, weight, scale = context.saved_tensors
        inner, outer, _ = torch.ops.aten.native_layer_norm_backward.default(
            gradient, hidden, weight.shape, torch.zeros_like(scale), scale, weight, None, (True, True, False)
        )
        return inner.addcmul_((gradient @ weight)[..., None], scale, value=1 / len(weight)), outer, None
