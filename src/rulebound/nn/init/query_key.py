"""The rivals of a mask: query and key weights that are initialised with a structure."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rulebound.nn.attention import Attention
from rulebound.nn.positions.untied import Untied


@torch.no_grad()
def initialise_mimetic(attention: Attention) -> None:
    """Trockman and Kolter (2023): query-key products near the identity, and value-output products near its negative."""
    width = attention.query.in_features
    _set_heads(attention, [0.7 * _noise(width) + 0.7 * torch.eye(width) for _ in range(attention.heads)])
    value, output = _factors(0.4 * _noise(width) - 0.4 * torch.eye(width), attention.value.out_features)
    attention.value.weight.copy_(value)
    attention.output.weight.copy_(output.T)


@torch.no_grad()
def initialise_impulse(attention: Attention, positions: Tensor, wanted: Tensor) -> None:
    """Zheng et al. (2025): each head's scores between normalised `positions` imitate its `wanted` pattern."""
    initialise_mimetic(attention)
    size = attention.query.out_features // attention.heads
    left, values, right = torch.linalg.svd(positions, full_matrices=False)
    inverse = right[:size].T / values[:size].clamp(min=1e-4) @ left[:, :size].T
    targets = torch.where(wanted, 1000.0, 1.8 * torch.randn(wanted.shape))
    _set_heads(attention, list(inverse @ targets @ inverse.T))
    for layer in (attention.query, attention.key):
        heads = layer.weight.view(attention.heads, -1)
        heads *= 7 / heads.norm(dim=1, keepdim=True)


@torch.no_grad()
def initialise_gap_matched(
    attention: Attention | Untied, positions: Tensor, contents: Tensor, wanted: Tensor, gap: float
) -> None:
    """Scores that are `gap` higher on the wanted pairs, and ignore the `contents` that are added to the `positions`."""
    inverse = torch.linalg.pinv(torch.cat([positions, contents]), rtol=1e-5)[:, : len(positions)]
    size = attention.query.out_features // attention.heads
    pairs = [_factors(gap * math.sqrt(size) * pattern.float(), size) for pattern in wanted]
    for layer, factors in zip((attention.query, attention.key), zip(*pairs, strict=True), strict=True):
        layer.weight.copy_(torch.cat(factors) @ inverse.T)


def _set_heads(attention: Attention, products: list[Tensor]) -> None:
    pairs = [_factors(product, attention.query.out_features // attention.heads) for product in products]
    attention.query.weight.copy_(torch.cat([query for query, _ in pairs]))
    attention.key.weight.copy_(torch.cat([key for _, key in pairs]))


def _factors(product: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Two matrices of `rank` rows whose product first.T @ second is as near as can be."""
    left, values, right = torch.linalg.svd(product)
    roots = values[:rank, None].sqrt()
    missing = (0, 0, 0, rank - len(roots))
    return functional.pad(roots * left.T[:rank], missing), functional.pad(roots * right[:rank], missing)


def _noise(width: int) -> Tensor:
    return torch.randn(width, width) / math.sqrt(width)
