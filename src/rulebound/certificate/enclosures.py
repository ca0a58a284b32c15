"""Arithmetic on enclosures: ranges, in float64, that hold a value however a lower precision may round it.

With u for half that precision's epsilon, the assumptions are:

- each sum, product and quotient is within u of its exact result, as IEEE 754 demands, so a sum of n products in any
  order, fused or not, is within n u / (1 - n u) of the sum of their magnitudes (Higham 2002, section 3.1);
- `exp` and `logsigmoid` are within 48 u, and `rsqrt` within 4 u, of their results, and `erf` is off by at most 16 u.

TF32 breaks the first, and torch leaves it off for matrix products by default.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

EXP, _RSQRT, _ERF = 48, 4, 16  # in units of u
_OWN_ROUNDING = 2.0**-50  # added to u, for the rounding of the enclosures themselves
_GELU_CURVATURE = 0.8  # the largest second derivative, which is at 0


@dataclass(frozen=True)
class Enclosure:
    """The `middle`, plus or minus the `radius`, plus each row of `noise` times an unknown number from -1 to 1.

    Errors that are kept as noise can cancel in later sums, as they really do (affine arithmetic, Comba and Stolfi
    1993). That is far tighter, and costs a forward pass for each row of it.
    """

    middle: Tensor
    radius: Tensor
    noise: Tensor | None = None

    @cached_property
    def reach(self) -> Tensor:
        """How far the value can be from the middle."""
        return self.radius if self.noise is None else self.radius + self.noise.abs().sum(0)

    @cached_property
    def magnitude(self) -> Tensor:
        return self.middle.abs() + self.reach

    def shaped(self, change: Callable[[Tensor], Tensor]) -> "Enclosure":
        """After a linear map without negative weights. With noise, it must count its axes from the end."""
        return Enclosure(change(self.middle), change(self.radius), None if self.noise is None else change(self.noise))

    def mapped(self, middle: Tensor, slope: Tensor, remainder: Tensor) -> "Enclosure":
        """After a function that is within `remainder` of its tangent."""
        return Enclosure(
            middle, slope.abs() * self.radius + remainder, None if self.noise is None else slope * self.noise
        )

    def as_noise(self) -> "Enclosure":
        """Of (rows, width), with the error of each column as a row of noise."""
        return Enclosure(
            self.middle, torch.zeros_like(self.radius), torch.diag_embed(self.reach).transpose(0, 1).contiguous()
        )


def exact(value: Tensor) -> Enclosure:
    return Enclosure(value, torch.zeros_like(value))


def _summed(one: Tensor | None, other: Tensor | None) -> Tensor | None:
    return other if one is None else one if other is None else one + other


class Arithmetic:
    """Operations as they may come out in one precision."""

    def __init__(self, dtype: torch.dtype) -> None:
        info = torch.finfo(dtype)
        self.unit, self.largest, self.underflow = info.eps / 2 + _OWN_ROUNDING, info.max, info.tiny

    def rounded(self, value: Enclosure, operations: float = 1, of: Tensor | None = None) -> Enclosure:
        """After so many roundings, each relative to the value's magnitude, or to that of the terms it is made `of`."""
        of = value.magnitude if of is None else of
        share = operations * self.unit
        added = of * (share / (1 - share) if share < 1 else math.inf) + operations * self.underflow
        added.masked_fill_(of > self.largest / 2, math.inf)  # the lower precision may overflow
        return Enclosure(value.middle, value.radius + added, value.noise)

    def add(self, one: Enclosure, other: Enclosure) -> Enclosure:
        summed = Enclosure(one.middle + other.middle, one.radius + other.radius, _summed(one.noise, other.noise))
        return self.rounded(summed, 1, one.magnitude + other.magnitude)

    def multiply(self, one: Enclosure, other: Enclosure, operations: float = 1) -> Enclosure:
        first = one.mapped(one.middle * other.middle, other.middle, one.reach * other.reach)
        second = other.mapped(first.middle, one.middle, first.radius)
        product = Enclosure(first.middle, second.radius, _summed(first.noise, second.noise))
        return self.rounded(product, operations, one.magnitude * other.magnitude)

    def dot(self, one: Enclosure, other: Enclosure, axis: int, terms: int) -> Enclosure:
        """Of enclosures without noise, of which at most so many `terms` are not exactly 0."""
        magnitudes = one.magnitude * other.magnitude
        radius = one.radius * other.magnitude + one.middle.abs() * other.radius
        return self.rounded(
            Enclosure((one.middle * other.middle).sum(axis), radius.sum(axis)), terms, magnitudes.sum(axis)
        )

    def linear(self, value: Enclosure, layer: nn.Linear) -> Enclosure:
        product = self.product(value, layer.weight)
        return product if layer.bias is None else self.add(product, exact(layer.bias))

    def product(self, value: Enclosure, weight: Tensor, roundings: int = 0) -> Enclosure:
        """The weights may have been through `roundings` of their own."""
        sizes, noise = weight.abs().T, None if value.noise is None else value.noise @ weight.T
        product = Enclosure(value.middle @ weight.T, value.radius @ sizes, noise)
        return self.rounded(product, len(sizes) + 1 + roundings, value.magnitude @ sizes)

    def norm(self, value: Enclosure, layer: nn.Module) -> Enclosure:
        if isinstance(layer, nn.Identity):
            return value
        assert isinstance(layer, nn.LayerNorm | nn.RMSNorm) and layer.eps is not None
        width, sizes = value.middle.shape[-1], value.magnitude
        roundings = width + 3
        if isinstance(layer, nn.LayerNorm):
            mean = value.shaped(lambda part: part.mean(-1, True))
            noise = None if value.noise is None or mean.noise is None else value.noise - mean.noise
            centred = Enclosure(value.middle - mean.middle, value.radius + mean.radius, noise)
            value = self.rounded(centred, 3 * width, sizes + sizes.mean(-1, True))
            roundings = 8 * width  # each of Welford's updates takes several
        squares = value.mapped(value.middle.square(), 2 * value.middle, value.reach.square())
        squares = squares.shaped(lambda part: part.mean(-1, True))
        terms = sizes.square().sum(-1, True)
        squares = Enclosure(
            squares.middle + layer.eps, squares.radius.where(terms < self.largest / 2, math.inf), squares.noise
        )
        squares = self.rounded(squares, roundings, terms / width + layer.eps)
        scale, lowest = squares.middle.rsqrt(), (squares.middle - squares.reach).clamp(min=0)
        slope = -(scale**3) / 2
        scaling = squares.mapped(scale, slope, (lowest.rsqrt() - scale + slope * squares.reach).abs())
        normed = self.multiply(self.multiply(value, self.rounded(scaling, _RSQRT)), exact(layer.weight))
        return self.add(normed, exact(layer.bias)) if isinstance(layer, nn.LayerNorm) else normed

    def gelu(self, value: Enclosure) -> Enclosure:
        middle = value.middle
        slope = torch.special.ndtr(middle) + middle * (-middle.square() / 2).exp() / math.sqrt(2 * math.pi)
        moved = value.mapped(functional.gelu(middle), slope, _GELU_CURVATURE / 2 * value.reach.square())
        return self.rounded(moved, _ERF + 4, value.magnitude)

    @staticmethod
    def relu(value: Enclosure) -> Enclosure:
        beyond_zero = (value.reach - value.middle.abs()).clamp(min=0)
        return value.mapped(value.middle.relu(), (value.middle > 0).to(value.middle.dtype), beyond_zero)
