"""Batches of column problems that are drawn on the training device, in a few fixed shapes."""

import math
from dataclasses import replace
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import pad

from rulebound.decoding.parts import has_foreign_part
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import NO_TARGET, PADDING, Coordinates
from rulebound.tasks.task import Batch, Task
from rulebound.training.recipe import Recipe

SHAPES = 4


class DeviceBatches:
    """The host picks a batch's length, and the device draws its problems. Nothing is ever read back.

    Rows of one length have the same coordinates, so the layout locates one of them, once. Each batch is padded on the
    left to the next of a few lengths, since a card's kernels are chosen, compiled and captured for each shape.
    """

    def __init__(self, recipe: Recipe, task: Task, model: Transformer, device: torch.device) -> None:
        source = task.as_tensor_source()
        reasons = {
            "only addition with padded operands, multiplication-nx2, copy, reverse and parity can": source is None,
            "it needs training.pool = 0": recipe.training.pool > 0,
            "it cannot add decoys or index hints": recipe.positions.decoys > 0 or model.hints.count > 0,
            "it does not cover dropout": recipe.model.dropout > 0,
            "it does not cover a part of your own": has_foreign_part(model),
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise RuleboundError(
                f"training.draw: this run cannot draw on the device: {reason}. Set it to host, and to draw in other "
                f"processes set training.workers."
            )
        assert source is not None
        self._source, self._task, self._positions = source, task, model.positions
        self._count, self._generator = recipe.training.batch_size, torch.Generator(device)
        # A length is about as likely as it is long, so each shape then serves an equal share of the batches.
        self._padded_lengths = [math.ceil(source.longest * math.sqrt(end / SHAPES)) for end in range(1, SHAPES + 1)]
        self._located: dict[int, tuple[Coordinates, int, int]] = {}

    def draw(self, random: Random) -> Batch:
        length = self._source.draw_length(random)
        self._generator.manual_seed(random.getrandbits(63))
        if length not in self._located:
            self._located[length] = self._locate(length)
        one, written, room = self._located[length]
        rows = self._source.draw_rows(self._generator, self._count, length)
        shared = {
            name: value.expand(self._count, *value.shape[1:])
            for name, value in vars(one).items()
            if isinstance(value, Tensor)
        }
        coordinates = replace(one, **shared | {"tokens": _filled(rows[:, :-1], one.length, 0)})  # type: ignore[arg-type]
        if self._positions is not None:
            coordinates = self._positions.augment(coordinates, self._generator)
        return Batch(coordinates, _filled(rows[:, -written:], room, NO_TARGET))

    def _locate(self, length: int) -> tuple[Coordinates, int, int]:
        """One padded row's coordinates, how many targets it has, and how many it has with the padding."""
        padded = min(size for size in self._padded_lengths if size >= length)
        own, like = (self._task.batch([self._source.draw(Random(0), size)]) for size in (length, padded))
        located, size = own.coordinates, like.coordinates.length
        one = replace(
            located,
            tokens=_filled(located.tokens, size, 0),
            segments=_filled(located.segments, size, PADDING),
            levels=_filled(located.levels, size, 0),
            position_ids=None if self._positions is None else _filled(self._positions.ids(located), size, 0),
        )
        return one.to(self._generator.device), own.targets.shape[1], like.targets.shape[1]


def _filled(values: Tensor, length: int, filling: int) -> Tensor:
    return pad(values, (*(0, 0) * (values.ndim - 2), length - values.shape[1], 0), value=filling)
