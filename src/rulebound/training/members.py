"""Training an ensemble: its members one after another, each stopped by rows that it does not train on."""

import copy
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rulebound.nn.ensemble import joined
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.nn.weights import load_weights
from rulebound.progress import track
from rulebound.structure.coordinates import NO_TARGET
from rulebound.tasks.abilities import EnsembleTask
from rulebound.tasks.task import Batch
from rulebound.training.batches import BatchSource
from rulebound.training.build_model import build_model
from rulebound.training.hardware import moved, plain_copy
from rulebound.training.loop import Stop, Trainer
from rulebound.training.optimiser import Optimiser, schedule

_CHECKS = 10  # of the held-out rows in a member's schedule; more stop it sooner, but each takes time


class MemberTrainer(Trainer):
    """Each member starts from weights of its own, and has the recipe's whole schedule.

    What is scored and kept is a moving average of its weights, over about the share `training.average` of the steps.
    Its held-out rows are scored ten times. After `training.patience` checks in a row that are worse than the best, the
    member stops and goes back to that best. Otherwise it keeps its last average.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._finished: list[Transformer] = []
        self._best, self._average = copy.deepcopy(self.model), copy.deepcopy(self.model)
        self._averaged: list[Tensor] = list(self._average.parameters())
        self._buffers = list(zip(self._average.buffers(), self.model.buffers(), strict=True))

    def train(self, tensorboard_folder: Path | None = None) -> None:
        super().train(tensorboard_folder)
        self.model = joined(self._finished)

    def _train_stage(self) -> None:
        training, progress, ensemble = self.recipe.training, self.progress, self.task
        assert isinstance(ensemble, EnsembleTask)
        with track("Training", training.members * training.steps) as advance:
            advance(len(progress.stops) * training.steps)
            while (number := len(progress.stops)) < training.members:
                task, start = ensemble.member(number), progress.stops[-1].step if number else 0
                if number and progress.step == start:
                    seed = Random(f"member/{self.seed}/{number}").getrandbits(62)
                    self.model.load_state_dict(build_model(self.recipe, task, seed).state_dict())
                    self.optimiser = Optimiser(self.model, training)
                self.batches = BatchSource(self.recipe, task, self.model, self.seed, self.device)
                held_out = ensemble.held_out_batches(number) if training.patience else []
                advance(progress.step - start)
                while (done := progress.step - start) < training.steps and not self._ends_early(start):
                    self.reshape(start)
                    self.step(schedule(done, training.steps, training))
                    self._follow(done)
                    if held_out and (done + 1) * _CHECKS // training.steps > done * _CHECKS // training.steps:
                        self._score(held_out)
                    advance(1)
                    self._call_back()
                    self.save_if_due()
                advance(training.steps - done)
                self.reshape(start)
                self._keep(start)

    def _ends_early(self, start: int) -> bool:
        return self._stalled() or self._is_stopped(start)

    def _copy_members(self) -> list[Transformer]:
        return [plain_copy(member) for member in (*self._finished, self.model)]

    @torch.no_grad()
    def _follow(self, done: int) -> None:
        """Early on the average is over fewer steps, so that the initialisation is soon forgotten."""
        training = self.recipe.training
        share = 1 / max(1, min(done / 2, training.average * training.steps))
        torch._foreach_lerp_(self._averaged, self.optimiser.parameters, share)
        for kept, latest in self._buffers:
            kept.copy_(latest)

    def _score(self, held_out: list[Batch]) -> None:
        """Note the expected share of wrong tokens. Unlike the log loss, it is not ruled by a few exceptions."""
        wrong = []
        with evaluating(self._average):
            for coordinates, targets, _ in (moved(batch, self.device) for batch in held_out):
                logits = self._average(coordinates, last=targets.shape[1])[targets != NO_TARGET]
                losses = functional.cross_entropy(2 * logits, targets[targets != NO_TARGET], reduction="none")
                wrong.append(1 - (-losses).exp())
        error = self.ranks.mean(torch.cat(wrong).mean())
        if all(error < earlier for _, earlier in self.progress.checks):
            self._best.load_state_dict(self._average.state_dict())
        self.progress.checks.append((self.progress.step, error))

    def _stalled(self) -> bool:
        errors, patience = [error for _, error in self.progress.checks], self.recipe.training.patience
        return bool(errors) and len(errors) - 1 - errors.index(min(errors)) >= patience

    def _keep(self, start: int) -> None:
        progress = self.progress
        self._check_finite()
        kept = min(progress.checks, key=lambda check: check[1])[0] if self._stalled() else progress.step
        member = self._blank()
        member.load_state_dict((self._best if self._stalled() else self._average).state_dict())
        self._finished.append(member)
        errors = [error for _, error in progress.checks]
        progress.stops.append(Stop(step=progress.step, kept=kept - start, errors=errors))
        progress.checks = []

    def _blank(self) -> Transformer:
        return build_model(self.recipe, self.task, self.seed, plain=True).eval()

    def _other_weights(self) -> dict[str, dict[str, Tensor]]:
        members = {f"member {number}": member.state_dict() for number, member in enumerate(self._finished)}
        return {"best": self._best.state_dict(), "average": self._average.state_dict(), **members}

    def _restore_other_weights(self, parts: dict[str, dict[str, Tensor]]) -> None:
        assert self.checkpoint is not None
        self._finished = [self._blank() for _ in self.progress.stops]
        named = {f"member {number}": member for number, member in enumerate(self._finished)}
        for name, model in {"best": self._best, "average": self._average, **named}.items():
            load_weights(model, parts[name], self.checkpoint)
