"""Randomised positions (Ruoss et al. 2023, arXiv 2305.16843): tokens take a sorted random subset of many IDs."""

from dataclasses import replace

import torch
from jaxtyping import Int
from pydantic import Field
from torch import Tensor
from torch.compiler import is_compiling

from rulebound.errors import RuleboundError
from rulebound.nn.positions.schemes import PositionScheme, PositionSettings
from rulebound.structure.coordinates import Coordinates

_PRIME = 2**31 - 1  # the hash's modulus, small enough that its products fit in int64
# Arbitrary, but stored runs' position IDs depend on them.
_ROUNDS = ((1_103_515_245, 12_345), (1_664_525, 1_013_904_223), (22_695_477, 747_796_405))


class RandomisedSettings(PositionSettings):
    span: int = Field(default=2048, ge=2, le=1_000_000)
    answer_ratio: float = Field(default=2.0, ge=0, le=1000)


class RandomisedScheme(PositionScheme):
    """Gives a row a sorted subset of the IDs below `positions.span`. A subclass turns them into a signal.

    The paper's models are told the answer's length. Here the subset's size follows from the prompt alone: an ID for
    each of its tokens, and for the answer `positions.answer_ratio` times as many, and one more. So no ID moves as the
    answer grows. An answer that outgrows its IDs goes on beyond the span, in steps of the subset's mean gap.

    Training draws once for each batch. Otherwise the prompt's tokens are the seed, so that each input has a draw of its
    own, which is the same in every call and in any batch.
    """

    settings_type = RandomisedSettings
    settings: RandomisedSettings

    def number(self, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
        places = super().number(coordinates)[..., 0]
        seeds = (_scrambled(_scrambled(places) + coordinates.tokens) * coordinates.in_prompt()).sum(1, keepdim=True)
        return self._subset(coordinates, seeds)

    def augment(self, coordinates: Coordinates, generator: torch.Generator) -> Coordinates:
        seed = torch.randint(_PRIME, (1, 1), generator=generator, device=generator.device)
        return replace(coordinates, position_ids=self._subset(coordinates, seed))

    def _subset(self, coordinates: Coordinates, seeds: Int[Tensor, "#batch 1"]) -> Int[Tensor, "batch length levels"]:
        span, counts = self.settings.span, self._counts(coordinates)
        ids = torch.arange(span, device=seeds.device)
        lots = _scrambled(_scrambled(seeds) + _scrambled(ids)) * span + ids  # no two are equal
        chosen = lots <= lots.sort(1)[0].expand(counts.shape[0], -1).gather(1, counts - 1)
        # The chosen IDs move to the front in their order, and all others to a spare place at the end.
        slots = torch.where(chosen, chosen.cumsum(1) - 1, span)
        subset = ids.new_zeros(counts.shape[0], span + 1).scatter(1, slots, ids.expand_as(slots))
        places = super().number(coordinates)[..., 0]
        beyond = span + (places - counts) * (torch.full_like(counts, span) // counts)
        return torch.where(places < counts, subset.gather(1, places.clamp(max=span)), beyond)[..., None]

    def _counts(self, coordinates: Coordinates) -> Int[Tensor, "batch 1"]:
        """How many IDs each row draws. Refuses a prompt that needs more than there are."""
        prompts = coordinates.in_prompt().sum(1, keepdim=True)
        counts = prompts + (prompts * self.settings.answer_ratio).ceil().long() + 1
        if not is_compiling() and int(counts.max()) > self.settings.span:
            raise RuleboundError(
                f"a prompt of {int(prompts.max()):,} tokens and room for its answer need {int(counts.max()):,} "
                f"position IDs, but the model draws from {self.settings.span:,}. Use shorter inputs, or train with a "
                f"larger positions.span or a smaller positions.answer_ratio."
            )
        return counts.clamp(max=self.settings.span)


def _scrambled(values: Tensor) -> Tensor:
    """A hash of each integer. Unlike a generator it is the same on every device, and can be compiled and exported."""
    values = values % _PRIME
    for shift, offset in _ROUNDS:
        values = (values * (values + shift) + offset) % _PRIME
    return values
