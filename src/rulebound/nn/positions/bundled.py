"""The position schemes that come with the package. They are registered as a user's are."""

from typing import ClassVar

import torch
from jaxtyping import Float, Int
from pydantic import Field
from torch import Tensor, nn
from torch.compiler import is_exporting

from rulebound.nn.positions.distances import Alibi, BucketBias, Fire, rotation_angles
from rulebound.nn.positions.randomised import RandomisedScheme
from rulebound.nn.positions.schemes import PositionScheme, PositionSettings
from rulebound.nn.positions.table import TableScheme
from rulebound.plugins import register
from rulebound.structure.coordinates import Coordinates

_ROPE_FACTORS = 5  # stretches go up to this, so that training meets the angles of longer inputs


@register("none")
class NoPositions(PositionScheme):
    """No signal. A recipe's model then has no scheme at all."""

    stepwise = True


@register("absolute")
class Absolute(TableScheme):
    """A learned row for each place in the sequence."""

    stepwise = True


@register("random-start")
class RandomStart(TableScheme):
    """Consecutive IDs, which start at random in training. The closing token has no place."""

    stepwise = random_start = True

    def number(self, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
        ids = super().number(coordinates)
        if "closing" not in coordinates.segment_names:
            return ids
        return ids * (coordinates.segments != coordinates.segment_names.index("closing"))[..., None]


@register("hints")
class Hinted(PositionScheme):
    """Index hints, and no other signal."""

    stepwise = hinted = True
    format = (("padding", "answer"),)


@register("hints-random-start")
class HintedRandomStart(RandomStart):
    stepwise = hinted = True
    format = Hinted.format


@register("rope")
class Rope(PositionScheme):
    stepwise = True

    def rotation(self, ids: Int[Tensor, "batch length levels"], head_width: int) -> Float[Tensor, "batch length pairs"]:
        return rotation_angles(ids, head_width)


@register("rope-coupled")
class CoupledRope(Rope):
    """RoPE over the layout's levels. Training stretches each row's IDs by a random factor."""

    stepwise = reads_levels = True

    def draw(
        self, ids: Int[Tensor, "batch length levels"], generator: torch.Generator
    ) -> Int[Tensor, "batch length levels"]:
        return ids * torch.randint(1, _ROPE_FACTORS + 1, (len(ids), 1, 1), generator=generator, device=ids.device)


class _DistanceScheme(PositionScheme):
    """Each layer has a module that turns pairs of IDs into a bias."""

    module: ClassVar[type[nn.Module]]  # made from the number of heads

    def setup(self) -> None:
        self.distances = nn.ModuleList(self.module(self.heads) for _ in range(self.layers))

    def score_bias(
        self, queries: Int[Tensor, "#batch queries 1"], keys: Int[Tensor, "#batch #queries keys"], layer: int
    ) -> Float[Tensor, "#batch heads queries keys"]:
        return self.distances[layer](queries, keys)


@register("alibi")
class AlibiScheme(_DistanceScheme):
    stepwise = True
    module = Alibi


@register("fire")
class FireScheme(_DistanceScheme):
    stepwise = True
    module = Fire


@register("abacus")
class Abacus(TableScheme):
    """Each run of symbols is numbered from 1."""

    stepwise = random_start = True
    format = (("padding", "none"), ("reversal", "all"))

    def number(self, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
        position, symbol = coordinates.positions(), coordinates.is_symbol()
        goes_on = symbol & (coordinates.segments == coordinates.segments.roll(1, 1))
        starts = position * ~goes_on
        # ONNX has no running maximum.
        latest = (starts[:, None] * (position <= position[:, None])).amax(2) if is_exporting() else starts.cummax(1)[0]
        return ((position - latest + 1) * symbol)[..., None]


@register("coupled")
class Coupled(TableScheme):
    """Position coupling: a learned row for each of the layout's levels, which start at random in training."""

    stepwise = reads_levels = random_start = True


@register("sinusoidal")
class Sinusoidal(PositionScheme):
    """Adds the sines and cosines of RoPE's angles (Vaswani et al. 2017)."""

    stepwise = True

    def embedding(self, ids: Int[Tensor, "batch length levels"]) -> Float[Tensor, "batch length width"]:
        angles = rotation_angles(ids, self.width + self.width % 2)
        return torch.cat([angles.sin(), angles.cos()], -1)[..., : self.width]


@register("relative")
class Relative(_DistanceScheme):
    stepwise = True
    module = BucketBias


class ClippedSettings(PositionSettings):
    farthest: int = Field(default=4, ge=1, le=128)


@register("clipped")
class Clipped(Relative):
    """Keys beyond `farthest` all count as that far (Shaw et al. 2018), so a longer input brings no new distance."""

    settings_type = ClippedSettings
    settings: ClippedSettings
    stepwise = True

    def score_bias(
        self, queries: Int[Tensor, "#batch queries 1"], keys: Int[Tensor, "#batch #queries keys"], layer: int
    ) -> Float[Tensor, "#batch heads queries keys"]:
        farthest = self.settings.farthest
        return super().score_bias(queries, queries + (keys - queries).clamp(-farthest, farthest), layer)


@register("randomised")
class RandomisedRope(RandomisedScheme, Rope):
    stepwise = True


@register("randomised-sinusoidal")
class RandomisedSinusoidal(RandomisedScheme, Sinusoidal):
    stepwise = True
