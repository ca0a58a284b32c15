"""Index hints (Zhou et al. 2023): a token before each symbol that names its column. The model writes them too."""

from dataclasses import replace

import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.structure.coordinates import NO_TARGET, PADDING, Coordinates
from rulebound.structure.format import EQUALS


class Hints:
    """The `count` tokens after the task's own `vocabulary`. They ascend as the symbols' first level descends.

    With a count of 0 the format has no hints, and each method returns what it was given.
    """

    def __init__(self, vocabulary: int, count: int) -> None:
        self.vocabulary = vocabulary
        self.count = count

    def insert(
        self, coordinates: Coordinates, generator: torch.Generator | None = None
    ) -> tuple[Coordinates, Int[Tensor, "batch length"]]:
        """The hinted rows, and where each token went. With a `generator` a row's first hint is random."""
        if not self.count:
            return coordinates, coordinates.positions().expand_as(coordinates.tokens)
        hints, hinted = hint_numbers(coordinates)
        highest = hints.amax(1, keepdim=True)
        if int(highest.max()) >= self.count:
            raise RuleboundError(
                f"this length needs {int(highest.max()) + 1:,} index hints, but the model has {self.count:,}. "
                f"Use shorter inputs, or train with more positions.hints."
            )
        if generator is not None:
            hints = hints + torch.randint(2**40, highest.shape, generator=generator) % (self.count - highest)
        places = coordinates.positions() + hinted.cumsum(1)

        def spread(own: Tensor, before: Tensor, fill: int) -> Tensor:
            wide = own.new_full((len(own), int(places.max()) + 1, *own.shape[2:]), fill)
            rows = torch.arange(len(own), device=own.device)[:, None]
            wide[rows, places - hinted.long()] = before
            wide[rows, places] = own
            return wide

        extended = replace(
            coordinates,
            tokens=spread(coordinates.tokens, hints + self.vocabulary, 0),
            segments=spread(coordinates.segments, coordinates.segments, PADDING),
            levels=spread(coordinates.levels, coordinates.levels, 0),
        )
        return extended, places

    def insert_with_targets(
        self, coordinates: Coordinates, targets: Int[Tensor, "batch queries"], generator: torch.Generator | None = None
    ) -> tuple[Coordinates, Int[Tensor, "batch hinted"]]:
        """A symbol that was a target stays one, and its hint becomes one."""
        if not self.count:
            return coordinates, targets
        extended, places = self.insert(coordinates, generator)
        asking = places[:, -targets.shape[1] :]
        answering = torch.cat([asking[:, 1:] - 1, asking[:, -1:]], 1)
        following = extended.tokens.roll(-1, 1).gather(1, asking).masked_fill(targets == NO_TARGET, NO_TARGET)
        wide = torch.full_like(extended.tokens, NO_TARGET).scatter_(1, asking, following)
        return extended, wide.scatter_(1, answering, targets)[:, int(asking.min()) :]

    def remove(self, written: list[int], places: list[int]) -> list[int]:
        """The tokens at these places of an answer. A hint among them becomes a mark, which makes it malformed."""
        if not self.count:
            return written
        tokens = [written[place] for place in places if place < len(written)]
        return [token if token < self.vocabulary else EQUALS for token in tokens]


NO_HINTS = Hints(0, 0)


def hint_numbers(coordinates: Coordinates) -> tuple[Tensor, Tensor]:
    """Each token's hint, counted from 0, and whether it has one."""
    level = coordinates.levels[..., 0]
    hinted = coordinates.is_symbol() & (level > 0)
    return ((level * hinted).amax(1, keepdim=True) - level) * hinted, hinted
