"""Faster forms for a CPU. They agree with the plain ones, but hand-written gradients have no second derivatives."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

BLOCK = 64  # queries at a time; fewer skip more masked keys, and more make faster products
_LANES = 16  # float32 values in a CPU's widest vector (AVX-512)


def softmax_axis(scores: Tensor) -> int:
    """Where to put the last axis for a softmax. Along rows shorter than a CPU's vector it is eight times slower."""
    return 0 if scores.is_cpu and not torch.compiler.is_compiling() and scores.shape[-1] < _LANES else -1


def without_cudnn(query: Tensor) -> AbstractContextManager[Any]:
    """Keep torch's fused attention from choosing cuDNN's kernel, which it may do in half precision on CUDA.

    With a mask that kernel can give NaN (pytorch issue 196678), and it plans anew for every shape.
    """
    may_choose = query.is_cuda and (torch.compiler.is_compiling() or torch.backends.cuda.cudnn_sdp_enabled())
    return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]) if may_choose else nullcontext()


def dropout_by_bits(hidden: Tensor, rate: float) -> Tensor:
    """Dropout that cuts each random number into four. Torch's own draws one for every value, at ten times the cost."""
    count = hidden.numel()
    draws = torch.randint(-(2**63), 2**63 - 1, (-(-count // 4),)).view(torch.int16)[:count].view(hidden.shape)
    kept = draws >= min(round(rate * 2**16), 2**16 - 1) - 2**15
    return hidden * kept.to(hidden.dtype).div_(1 - rate)


class RMSNorm(nn.RMSNorm):
    """Torch's own takes about fifteen passes over its input on a CPU, so a trainer may set `fused`."""

    fused = False

    def forward(self, hidden: Tensor) -> Tensor:
        if self.fused and hidden.requires_grad and hidden.is_cpu and hidden.dtype == self.weight.dtype:
            return _FusedNorm.apply(hidden, self.weight, self.eps)
        return super().forward(hidden)


class _FusedNorm(torch.autograd.Function):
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


class BlockAttention(torch.autograd.Function):
    """Attention with a gradient for its bias, for a few queries at a time, without the keys after their last open one.

    Query, key and value are (batch, heads, tokens, width). The bias may be shared by rows or by heads.
    """

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        sizes = query.shape[:2]
        query, key, value = (part.contiguous().flatten(0, 1) for part in (query, key, value))
        weights, mixed = [], []
        for asking, own in zip(query.split(BLOCK, 1), bias.split(BLOCK, 2), strict=True):
            seen = (own.amax(2).amax((0, 1)) != -torch.inf).nonzero()
            end = int(seen[-1]) + 1 if len(seen) else 1
            scores = torch.bmm(asking, key[:, :end].mT)
            scores.unflatten(0, sizes).add_(own[..., :end])
            weights.append(scores.softmax(-1))
            if weights[-1][..., 0].isnan().any():  # a query with no key reads zero
                weights[-1].masked_fill_(scores.amax(-1, keepdim=True) == -torch.inf, 0)
            mixed.append(torch.bmm(weights[-1], value[:, :end]).unflatten(0, sizes).transpose(1, 2))
        context.save_for_backward(query, key, value, *weights)
        context.bias_shape = bias.shape
        return torch.cat(mixed, 1).transpose(1, 2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        query, key, value, *weights = context.saved_tensors
        sizes = gradient.shape[:2]
        of_queries, of_key, of_value = [], torch.zeros_like(key), torch.zeros_like(value)
        of_bias = gradient.new_zeros(context.bias_shape)
        parts = (query.split(BLOCK, 1), gradient.flatten(0, 1).split(BLOCK, 1), of_bias.split(BLOCK, 2), weights)
        for asking, incoming, own, weight in zip(*parts, strict=True):
            end = weight.shape[2]
            of_weight = torch.bmm(incoming, value[:, :end].mT)
            of_scores = torch.ops.aten._softmax_backward_data.default(of_weight, weight, -1, weight.dtype)
            of_value[:, :end].add_(torch.bmm(weight.mT, incoming))
            of_key[:, :end].add_(torch.bmm(of_scores.mT, asking))
            of_queries.append(torch.bmm(of_scores, key[:, :end]).unflatten(0, sizes).transpose(1, 2))
            own[..., :end] = of_scores.unflatten(0, sizes).sum_to_size(*own.shape[:3], end)
        of_query = torch.cat(of_queries, 1).transpose(1, 2)
        return of_query, of_key.unflatten(0, sizes), of_value.unflatten(0, sizes), of_bias
