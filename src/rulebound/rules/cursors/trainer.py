"""Training the run's transformer to read hardened cursors."""

from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.rules.cursors.closing import Contexts, selected
from rulebound.rules.cursors.packed import Packed, Row
from rulebound.rules.cursors.reading import logits_in_training, mass_of, prior_of
from rulebound.rules.cursors.search import Outcome
from rulebound.rules.cursors.task import CursorTask
from rulebound.structure.example import Example
from rulebound.tasks.task import token_loss
from rulebound.training.hardware import seeded
from rulebound.training.loop import Trainer
from rulebound.training.recipe import Recipe

_MANY_CONTEXTS = 6000  # so many get all of `training.steps`, and fewer get their share
_LEAST_SHARE = 0.15
_TOLERANCE = 0.1  # lets a wrong label that no trusted row contradicted be given up on
_TOLERANT_FROM = 0.3  # until then every target counts, or those that start unlikely would be given up on too

Lesson = Callable[[], tuple[Outcome, Sequence[Row], int, float]]
"""Gives the cursors, the rows that they believe, and the examples and CPU seconds that it took to learn them."""


class CursorTrainer(Trainer):
    """Trains on each distinct context equally often, so that rare ones are learned as well as frequent ones."""

    task: CursorTask

    def __init__(self, lesson: Lesson, *arguments: Any) -> None:
        super().__init__(*arguments)
        check_recipe(self.recipe)
        if self.device.type != "cpu" or self.ranks.size > 1:
            raise RuleboundError("Cursors train in one process on the CPU. Leave out --device and torchrun.")
        self._lesson = lesson

    def train(self, tensorboard_folder: Path | None = None) -> None:
        """A resumed run learns its cursors again, and gets the same ones."""
        self.begin()
        self.count_time()
        outcome, rows, self.earlier_examples, seconds = self._lesson()
        if not self.progress.step:
            self.progress.cpu_seconds += seconds
        self.begin()
        self._take(outcome)
        packed = Packed.of(rows, outcome.backwards)
        contexts = Contexts(prior_of(self.model).cursors, packed)
        chosen = contexts.majority(outcome.choice.heads, packed.answers >= 0)
        self._contexts, self._targets = (
            torch.from_numpy(contexts.seen[chosen]),
            torch.from_numpy(packed.answers[chosen]),
        )
        self._is_noisy = not outcome.is_exact
        share = min(1.0, max(_LEAST_SHARE, len(chosen) / _MANY_CONTEXTS))
        training = self.recipe.training.model_copy(update={"steps": round(share * self.recipe.training.steps)})
        self.recipe = self.recipe.model_copy(update={"training": training})
        super().train(tensorboard_folder)

    def _take(self, outcome: Outcome) -> None:
        prior, cursors = prior_of(self.model), outcome.choice.cursors
        numbers = [min(number, cursors.count - 1) for number in range(prior.cursors.count)]
        prior.cursors.load_state_dict(selected(cursors, numbers).state_dict())
        prior.open.fill_(False)
        prior.open[0, list(outcome.choice.heads)] = True
        prior.hardened.fill_(True)
        prior.backwards.fill_(outcome.backwards)
        self.task = self.task.for_model(self.model)

    def backward(self, pool: Sequence[Example]) -> Tensor:
        training, step = self.recipe.training, self.progress.step
        tolerance = _TOLERANCE if self._is_noisy and step >= _TOLERANT_FROM * training.steps else 0.0
        with seeded(self.device, Random(f"contexts/{self.seed}/{step}").getrandbits(63)):
            drawn = torch.randint(len(self._targets), (training.batch_size,))
            logits = logits_in_training(self.model, *mass_of(self.model, self._contexts[drawn]))
        loss = token_loss(logits[None], self._targets[drawn][None], tolerance)
        loss.backward()
        return loss


def check_recipe(recipe: Recipe) -> None:
    model, training, each = recipe.model, recipe.training, recipe.cursors.states + 1
    needs = {
        "model.layers = 1 and model.null_key = true": model.layers == 1 and model.null_key,
        'model.attention = "softmax" and model.readout = "token"': (model.attention, model.readout)
        == ("softmax", "token"),
        'positions.scheme = "none" and model.embed_segments = false': (
            recipe.positions.scheme == "none" and not model.embed_segments
        ),
        f"model.heads to be a multiple of {each}, one more than cursors.states": not model.heads % each,
        "prior.enabled = false, since they are the prior": not recipe.prior.enabled,
        "feedback.rounds = 0": not recipe.feedback.rounds,
        'training.precision = "float32" and training.compile = false': (
            training.precision == "float32" and not training.compile
        ),
    }
    if missing := [need for need, holds in needs.items() if not holds]:
        raise RuleboundError(f"Cursors need {'; and '.join(missing)}.")
