"""Position schemes: the IDs that each gives a token, what it does with them, and how training varies them."""

from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from jaxtyping import Float, Int
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.compiler import is_exporting

from rulebound.errors import RuleboundError
from rulebound.nn.positions.distances import Alibi, Fire, rotation_angles
from rulebound.nn.positions.hints import Hints
from rulebound.settings import Settings
from rulebound.structure.coordinates import PADDING, Coordinates

_ROPE_FACTORS = 5


class Scheme(NamedTuple):
    """`format` holds the data settings that the scheme was published with."""

    ids: Literal["index", "consecutive", "levels", "runs"]
    use: Literal["nothing", "table", "rotation", "alibi", "fire"]
    random_start: bool = False
    hints: bool = False
    format: tuple[tuple[str, str], ...] = ()


SCHEMES = {
    "none": Scheme("index", "nothing"),
    "absolute": Scheme("index", "table"),
    "random-start": Scheme("consecutive", "table", random_start=True),
    "hints": Scheme("index", "nothing", hints=True, format=(("padding", "answer"),)),
    "hints-random-start": Scheme("consecutive", "table", True, hints=True, format=(("padding", "answer"),)),
    "rope": Scheme("index", "rotation"),
    "rope-coupled": Scheme("levels", "rotation"),
    "alibi": Scheme("index", "alibi"),
    "fire": Scheme("index", "fire"),
    "abacus": Scheme("runs", "table", random_start=True, format=(("padding", "none"), ("reversal", "all"))),
    "coupled": Scheme("levels", "table", random_start=True),
}


class PositionSettings(Settings):
    scheme: Literal[tuple(SCHEMES)] = "none"  # type: ignore[valid-type]
    size: int = Field(default=202, ge=1, le=1_000_000)
    hints: int = Field(default=1, ge=1, le=1_000_000)
    grow: bool = False
    shared: bool = False
    scale: float = Field(default=1.0, ge=0)
    random_start: bool | None = None
    start_margin: int = Field(default=0, ge=0, le=1_000_000)
    cyclic: bool = False
    decoys: int = Field(default=0, ge=0, le=4096)

    @property
    def kind(self) -> Scheme:
        return SCHEMES[self.scheme]

    @property
    def starts_at_random(self) -> bool:
        return self.kind.random_start if self.random_start is None else self.random_start

    @model_validator(mode="after")
    def _check(self) -> "PositionSettings":
        if self.kind.use == "table" and self.cyclic and not self.starts_at_random:
            raise ValueError("cyclic IDs need random_start")
        return self


def scheme_ids(scheme: Scheme, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
    """The IDs at a start of 1. ID 0 belongs to tokens that have no place."""
    if scheme.ids == "levels":
        return coordinates.levels[..., : coordinates.id_levels]
    position = coordinates.positions()
    if scheme.ids == "runs":
        symbol = coordinates.is_symbol()
        goes_on = symbol & (coordinates.segments == coordinates.segments.roll(1, 1))
        starts = position * ~goes_on
        # ONNX has no running maximum.
        latest = (starts[:, None] * (position <= position[:, None])).amax(2) if is_exporting() else starts.cummax(1)[0]
        return ((position - latest + 1) * symbol)[..., None]
    present = coordinates.segments != PADDING
    if scheme.use != "table":
        # Counting on through the padding at the end lets rows of different lengths share one bias.
        return (position - (present.cumsum(1) == 0).sum(1, keepdim=True)).clamp(min=0)[..., None]
    ids = (present.cumsum(1) - 1) * present
    if scheme.ids == "consecutive" and "closing" in coordinates.segment_names:
        ids = ids * (coordinates.segments != coordinates.segment_names.index("closing"))
    return ids[..., None]


class Positions(nn.Module):
    """A model's position scheme. A table has one learned row per ID and level, and the levels' rows are summed."""

    def __init__(
        self, settings: PositionSettings, levels: int, width: int, *, heads: int = 1, layers: int = 1, tokens: int = 0
    ) -> None:
        """`tokens` is the size of the task's vocabulary, after which the index hints are numbered."""
        super().__init__()
        self.settings = settings
        self.kind = kind = settings.kind
        count = 0 if kind.use != "table" else levels if kind.ids == "levels" and not settings.shared else 1
        self.tables = nn.ModuleList(nn.Embedding(settings.size + 1, width) for _ in range(count))
        for rows in self.parameters():
            rows.data *= settings.scale
        distance = {"alibi": Alibi, "fire": Fire}.get(kind.use)
        self.distances = nn.ModuleList([] if distance is None else [distance(heads) for _ in range(layers)])
        self.hints = Hints(tokens, settings.hints) if kind.hints else None

    def ids(self, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
        """The IDs that the tokens read. Refuses tokens that a table has no row for."""
        if coordinates.position_ids is not None:
            return coordinates.position_ids
        ids = scheme_ids(self.kind, coordinates)
        if not self.tables or is_exporting():
            return ids
        lowest, highest = (int(bound) for bound in ids.aminmax())
        if lowest < 0 or highest > self.settings.size:
            raise RuleboundError(
                f"this length needs position ID {lowest if lowest < 0 else highest:,}, but the model's table ends at "
                f"{self.settings.size:,}. Use shorter inputs, or train with a larger positions.size."
            )
        return ids

    def forward(
        self, hidden: Float[Tensor, "batch length width"], coordinates: Coordinates
    ) -> Float[Tensor, "batch length width"]:
        if not self.tables:
            return hidden
        rows = [self.tables[level % len(self.tables)](ids) for level, ids in enumerate(self.ids(coordinates).unbind(2))]
        return hidden + sum(rows[1:], rows[0])

    def angles(self, coordinates: Coordinates, head_width: int) -> Float[Tensor, "batch length pairs"] | None:
        return rotation_angles(self.ids(coordinates), head_width) if self.kind.use == "rotation" else None

    def bias(
        self, coordinates: Coordinates, first: int, keys: Int[Tensor, "batch queries slots"] | None, layer: int
    ) -> Float[Tensor, "#batch heads queries slots"] | None:
        """What distance adds to the scores of the queries from position `first` on."""
        if not self.distances:
            return None
        ids = self.ids(coordinates)[..., 0]
        if keys is not None:
            return self.distances[layer](ids[:, first:, None], ids.gather(1, keys.flatten(1)).view_as(keys))
        ids = ids[:1] if not is_exporting() and (ids == ids[:1]).all() else ids
        return self.distances[layer](ids[:, first:, None], ids[:, None])

    def augment(self, coordinates: Coordinates, generator: torch.Generator) -> Coordinates:
        """Move a training batch to random starts and put decoys in front of it, or stretch its coupled rotations."""
        size = self.settings.size
        ids = self.ids(coordinates)
        if self.kind.use == "rotation" and self.kind.ids == "levels":
            factors = torch.randint(1, _ROPE_FACTORS + 1, (len(ids), 1, 1), generator=generator)
            return replace(coordinates, position_ids=ids * factors)
        if not self.tables:
            return coordinates
        highest = ids.amax(1, keepdim=True)
        shift = torch.zeros_like(highest)
        if self.settings.cyclic:
            shift = torch.randint(size, highest.shape, generator=generator)
        elif self.settings.starts_at_random:
            # Drawing from a wider range and clamping trains the first and last rows, which few starts would reach.
            margin = self.settings.start_margin
            shift = _below(size - highest + 1 + 2 * margin, highest.shape, generator) - margin
            shift = shift.clamp(min=0).minimum(size - highest)
        if self.settings.decoys:
            coordinates, ids = self._add_decoys(coordinates, ids, highest, generator)
        return replace(coordinates, position_ids=torch.where(ids > 0, (ids + shift - 1) % size + 1, 0))

    def _add_decoys(
        self, coordinates: Coordinates, ids: Tensor, highest: Tensor, generator: torch.Generator
    ) -> tuple[Coordinates, Tensor]:
        """Prepend symbols whose IDs the problem does not use, so that far-apart IDs learn not to match each other."""
        shape = (len(ids), self.settings.decoys)
        unused = self.settings.size - highest - 1
        if int(unused.min()) < 1:
            raise RuleboundError(f"decoys need unused position IDs: set positions.size above {int(highest.max()) + 1}.")
        decoy_ids = highest + 2 + _below(unused, (*shape, ids.shape[2]), generator)
        symbols = coordinates.is_symbol().flatten().nonzero()[:, 0]
        chosen = symbols[torch.randint(len(symbols), shape, generator=generator)]
        extended = replace(
            coordinates,
            tokens=torch.cat([coordinates.tokens.flatten()[chosen], coordinates.tokens], 1),
            segments=torch.cat([coordinates.segments.flatten()[chosen], coordinates.segments], 1),
            levels=torch.cat([decoy_ids[..., :1].expand(*shape, coordinates.levels.shape[2]), coordinates.levels], 1),
        )
        return extended, torch.cat([decoy_ids, ids], 1)


def _below(limits: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randint(2**40, shape, generator=generator) % limits
