"""Position signals that depend on how far apart two tokens are: RoPE, ALiBi, T5's bias and FIRE."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

_ROPE_BASE = 10_000.0  # as in Su et al. (2021)
_EXACT_DISTANCES, _BUCKETS, _FARTHEST = 16, 32, 128  # T5's sizes; `BucketBias` explains them
_FIRE_WIDTH = 32  # hidden units, as in Li et al. (2023)
_FIRE_THRESHOLD = 32.0  # L at first, in tokens; a factor on it is learned, and so moves it fast enough


def rotation_angles(ids: Int[Tensor, "batch length levels"], head_width: int) -> Float[Tensor, "batch length pairs"]:
    """Pair i turns by its ID times 10000^(-2i / head_width). Several levels take the pairs in turn."""
    pairs = torch.arange(head_width // 2, device=ids.device)
    return ids[..., pairs % ids.shape[2]] * _ROPE_BASE ** (-2 * pairs / head_width)


def rotate(
    vectors: Float[Tensor, "batch heads length head_width"], angles: Float[Tensor, "#batch length pairs"]
) -> Float[Tensor, "batch heads length head_width"]:
    pairs = angles.shape[2]
    first, second, rest = vectors.tensor_split([pairs, 2 * pairs], dim=-1)
    cosine, sine = (part[:, None].to(vectors.dtype) for part in (angles.cos(), angles.sin()))
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine, rest], -1)


class Alibi(nn.Module):
    """Head h of H loses 2^(-8h / H) for each token of distance (Press et al. 2021)."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(
        self, queries: Int[Tensor, "#batch queries 1"], keys: Int[Tensor, "#batch #queries keys"]
    ) -> Float[Tensor, "#batch heads queries keys"]:
        slopes = 2.0 ** (-8 * torch.arange(1, self.heads + 1, device=keys.device) / self.heads)
        return -slopes[:, None, None] * (queries - keys).abs()[:, None]


class BucketBias(nn.Module):
    """A learned score for each head and bucket of distances (Raffel et al. 2020).

    The distances below 16 have a bucket each, and 16 more buckets widen up to 128. Keys that follow the query, which
    only a model that is not causal sees, have buckets of their own.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.scores = nn.Embedding(2 * _BUCKETS, heads)

    def forward(
        self, queries: Int[Tensor, "#batch queries 1"], keys: Int[Tensor, "#batch #queries keys"]
    ) -> Float[Tensor, "#batch heads queries keys"]:
        distances = (queries - keys).abs()
        multiples = distances.clamp(min=_EXACT_DISTANCES) / _EXACT_DISTANCES
        share = multiples.log() / math.log(_FARTHEST / _EXACT_DISTANCES)
        far = (_EXACT_DISTANCES + (share * (_BUCKETS - _EXACT_DISTANCES)).long()).clamp(max=_BUCKETS - 1)
        return self.scores(distances.minimum(far) + _BUCKETS * (keys > queries)).permute(0, 3, 1, 2)


class Fire(nn.Module):
    """Adds MLP(psi(i - j) / psi(max(L, i))) with psi(x) = log(|cx| + 1), and learns c and L (Li et al. 2023)."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.1))
        self.threshold = nn.Parameter(torch.tensor(1.0))
        self.network = nn.Sequential(nn.Linear(1, _FIRE_WIDTH), nn.ReLU(), nn.Linear(_FIRE_WIDTH, heads))

    def forward(
        self, queries: Int[Tensor, "#batch queries 1"], keys: Int[Tensor, "#batch #queries keys"]
    ) -> Float[Tensor, "#batch heads queries keys"]:
        reach = torch.maximum(queries, (self.threshold * _FIRE_THRESHOLD).abs())
        share = (self.scale * (queries - keys)).abs().log1p() / ((self.scale * reach).abs().log1p() + 1e-6)
        return self.network(share[..., None].to(self.scale.dtype)).permute(0, 3, 1, 2)
