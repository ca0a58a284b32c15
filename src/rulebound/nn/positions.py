"""Learned position tables, and the random starts and decoys that train all of their rows."""

from dataclasses import replace
from typing import Literal

import torch
from jaxtyping import Float, Int
from pydantic import Field, model_validator
from torch import Tensor, nn

from rulebound.errors import RuleboundError
from rulebound.settings import Settings
from rulebound.structure.coordinates import PADDING, Coordinates


class PositionSettings(Settings):
    scheme: Literal["none", "absolute", "coupled"] = "none"
    size: int = Field(default=202, ge=1, le=1_000_000)
    scale: float = Field(default=1.0, ge=0)
    random_start: bool = False
    start_margin: int = Field(default=0, ge=0, le=1_000_000)
    cyclic: bool = False
    decoys: int = Field(default=0, ge=0, le=4096)

    @model_validator(mode="after")
    def _check(self) -> "PositionSettings":
        if self.scheme != "none" and self.cyclic and not self.random_start:
            raise ValueError("cyclic IDs need random_start")
        return self


class PositionTable(nn.Module):
    """One learned row per position ID and level, summed over levels. ID 0 belongs to tokens that have no place."""

    def __init__(self, settings: PositionSettings, levels: int, width: int) -> None:
        super().__init__()
        self.settings = settings
        count = levels if settings.scheme == "coupled" else 1
        self.tables = nn.ModuleList(nn.Embedding(settings.size + 1, width) for _ in range(count))
        for rows in self.parameters():
            rows.data *= settings.scale

    def ids(self, coordinates: Coordinates) -> Int[Tensor, "batch length tables"]:
        """The rows that the tokens read. Refuses tokens that the table has no row for."""
        if coordinates.position_ids is not None:
            return coordinates.position_ids
        ids = coordinates.levels
        if self.settings.scheme == "absolute":
            present = coordinates.segments != PADDING
            ids = ((present.cumsum(1) - 1) * present)[..., None]
        lowest, highest = (int(bound) for bound in ids.aminmax())
        if lowest < 0 or highest > self.settings.size:
            raise RuleboundError(
                f"this length needs position ID {lowest if lowest < 0 else highest:,}, but the model's table ends at "
                f"{self.settings.size:,}. Use shorter inputs, or train with a larger positions.size."
            )
        return ids

    def forward(self, ids: Int[Tensor, "batch length tables"]) -> Float[Tensor, "batch length width"]:
        embedded = self.tables[0](ids[..., 0])
        for level in range(1, len(self.tables)):
            embedded = embedded + self.tables[level](ids[..., level])
        return embedded

    def augment(self, coordinates: Coordinates, generator: torch.Generator) -> Coordinates:
        """Move a training batch to random starts, and put decoys in front of it."""
        size = self.settings.size
        ids = self.ids(coordinates)
        highest = ids.amax(1, keepdim=True)
        shift = torch.zeros_like(highest)
        if self.settings.cyclic:
            shift = torch.randint(size, highest.shape, generator=generator)
        elif self.settings.random_start:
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
        # ID 1 is the separators', so this copies only symbols.
        symbols = (ids > 1).any(-1).flatten().nonzero()[:, 0]
        chosen = symbols[torch.randint(len(symbols), shape, generator=generator)]
        extended = replace(
            coordinates,
            tokens=torch.cat([coordinates.tokens.flatten()[chosen], coordinates.tokens], 1),
            segments=torch.cat([coordinates.segments.flatten()[chosen], coordinates.segments], 1),
            levels=torch.cat([decoy_ids.expand(*shape, coordinates.levels.shape[2]), coordinates.levels], 1),
        )
        return extended, torch.cat([decoy_ids, ids], 1)


def _below(limits: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randint(2**40, shape, generator=generator) % limits
