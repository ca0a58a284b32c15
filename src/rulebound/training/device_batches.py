"""Batches of column problems that are drawn on the training device, in a few fixed shapes."""

import math
from dataclasses import replace
from random import Random

import torch

from rulebound.decoding.parts import has_foreign_part
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import NO_TARGET, Coordinates, pad_rows
from rulebound.tasks.abilities import DrawsRows
from rulebound.tasks.task import Batch, Task
from rulebound.training.recipe import Recipe

SHAPES = 4  # more waste less on padding, but each is compiled and captured


class DeviceBatches:
    """The host picks a batch's length, and the device draws its problems. Nothing is ever read back.

    Rows of one length have the same coordinates, so the layout locates one of them, once. Each batch is padded on the
    left to the next of a few lengths, since a GPU's kernels are chosen, compiled and captured for each shape.
    """

    def __init__(self, recipe: Recipe, task: Task, model: Transformer, device: torch.device) -> None:
        longest = task.longest_on_device if isinstance(task, DrawsRows) else None
        reasons = {
            "only addition with padded operands, multiplication-nx2, copy, reverse and parity can": longest is None,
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
        assert isinstance(task, DrawsRows) and longest is not None
        self._task, self._positions = task, model.positions
        self._count, self._generator = recipe.training.batch_size, torch.Generator(device)
        # A length is about as likely as it is long, so each shape then serves an equal share of the batches.
        self._padded_lengths = [math.ceil(longest * math.sqrt(end / SHAPES)) for end in range(1, SHAPES + 1)]
        self._located: dict[int, tuple[Coordinates, int, int]] = {}

    def draw(self, random: Random) -> Batch:
        length = self._task.training_length(random)
        self._generator.manual_seed(random.getrandbits(63))
        if length not in self._located:
            self._located[length] = self._locate(length)
        one, written, room = self._located[length]
        rows = self._task.draw_rows(self._generator, self._count, length)
        shared = one.mapped(lambda part: part.expand(self._count, *part.shape[1:]))
        coordinates = replace(shared, tokens=pad_rows(rows[:, :-1], one.length, 0, "left"))
        if self._positions is not None:
            coordinates = self._positions.augment(coordinates, self._generator)
        return Batch(coordinates, pad_rows(rows[:, -written:], room, NO_TARGET, "left"))

    def _locate(self, length: int) -> tuple[Coordinates, int, int]:
        """One padded row's coordinates, how many targets it has, and how many it has with the padding."""
        padded = min(size for size in self._padded_lengths if size >= length)
        own, like = (self._task.batch([self._task.draw(Random(0), size)]) for size in (length, padded))
        ids = None if self._positions is None else self._positions.ids(own.coordinates)
        one = replace(own.coordinates, position_ids=ids).padded(like.coordinates.length, "left")
        return one.to(self._generator.device), own.targets.shape[1], like.targets.shape[1]
