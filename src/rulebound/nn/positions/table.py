"""Position schemes that add a learned row for each ID, and how training varies those IDs."""

from dataclasses import replace

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from rulebound.errors import RuleboundError
from rulebound.nn.positions.schemes import PositionScheme
from rulebound.structure.coordinates import PADDING, Coordinates


class TableScheme(PositionScheme):
    """A table has one learned row per ID and level, and the levels' rows are summed.

    ID 0 belongs to tokens that have no place, and a random start leaves it as it is.
    """

    has_table = True

    def setup(self) -> None:
        count = self.levels if self.reads_levels and not self.settings.shared else 1
        self.tables = nn.ModuleList(nn.Embedding(self.settings.size + 1, self.width) for _ in range(count))
        for rows in self.parameters():
            rows.data *= self.settings.scale

    def number(self, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
        if self.reads_levels:
            return super().number(coordinates)
        present = coordinates.segments != PADDING
        return ((present.cumsum(1) - 1) * present)[..., None]

    def embedding(self, ids: Int[Tensor, "batch length levels"]) -> Float[Tensor, "batch length width"]:
        rows = [self.tables[level % len(self.tables)](own) for level, own in enumerate(ids.unbind(2))]
        return sum(rows[1:], rows[0])

    def augment(self, coordinates: Coordinates, generator: torch.Generator) -> Coordinates:
        """Move a training batch to random starts and put decoys in front of it."""
        size = self.settings.size
        ids = self.ids(coordinates)
        highest = ids.amax(1, keepdim=True)
        shift = torch.zeros_like(highest)
        if self.settings.cyclic:
            shift = torch.randint(size, highest.shape, generator=generator, device=generator.device)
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
    return torch.randint(2**40, shape, generator=generator, device=generator.device) % limits
