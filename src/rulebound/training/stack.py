"""Several seeds of one recipe in each step. Every weight gets a leading seed axis, and `vmap` runs the one model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from rulebound.decoding.parts import has_foreign_part
from rulebound.nn.prepared import LayerPattern, Prepared
from rulebound.nn.prior import MaskPrior
from rulebound.nn.readouts import Readout
from rulebound.progress import track
from rulebound.structure.coordinates import NO_TARGET, PADDING
from rulebound.structure.pattern import Pattern
from rulebound.tasks.task import Batch, token_loss
from rulebound.training.loop import DivergedError, Trainer
from rulebound.training.optimiser import Optimiser, schedule

Tensors = dict[str, Any]

_SEEDS_AT_ONCE_ON_CPU = 8
"""Seeds whose rows are about as long need little padding, and a few of them still fit the cache."""


def why_not_stacked(trainer: Trainer) -> str | None:
    """Why seeds of this trainer's recipe are not known to learn in a stack as they do alone, or None if they are."""
    model, recipe, training = trainer.model, trainer.recipe, trainer.recipe.training
    reasons = {
        "its task has a loss of its own": not trainer.task.has_token_loss(),
        "its model has a part of your own": has_foreign_part(model),
        "its readout looks at the whole sequence": isinstance(model.readout, Readout),
        "its prior is a full mask": isinstance(model.prior, MaskPrior),
        "it has a teacher": bool(recipe.teacher.program),
        "each ends when it has fitted": training.fit > 0,
        "it has dropout": recipe.model.dropout > 0,
        "it has rows of arbitrary symbols": bool(trainer.task.symbol_rows(model)[0]),
        "its optimiser is muon, and not muon32": training.optimiser == "muon",
        "it is compiled, or logs to TensorBoard": training.compile or training.tensorboard,
        "a stack is not replayed as a CUDA graph": training.graphs,
        "each seed would start worker processes of its own": training.workers > 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class Stack:
    """Takes trainers that stand at one step to the end of their main schedule. Feedback is left to each of them.

    Their weights are views of the stack's, so each draws, hardens, logs and saves as it does alone. No operation mixes
    seeds, so one that diverges is merely carried along. `errors` has those, by their place.
    """

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self.trainers, self.training = trainers, trainers[0].recipe.training
        self.errors: dict[int, DivergedError] = {}
        trainers[0].model.known_patterns = {}
        self._parts = [dict([*one.model.named_parameters(), *one.model.named_buffers()]) for one in trainers]
        self._weights: Tensors = {}
        for name, first in self._parts[0].items():
            stacked = torch.stack([own[name].detach() for own in self._parts])
            for own, view in zip(self._parts, stacked, strict=True):
                own[name].data = view
            self._weights[name] = stacked.detach().requires_grad_(first.requires_grad)
        stacks = {first: self._weights[name] for name, first in self._parts[0].items()}
        self._optimiser = Optimiser(trainers[0].model, self.training, stacks)
        states = [one.optimiser.tensors() for one in trainers]
        self._optimiser.load(
            {
                key: value if key.endswith(".step") else torch.stack([own[key] for own in states])
                for key, value in states[0].items()
            }
        )

    def train(self) -> None:
        start, steps = self.trainers[0].progress.step, self.training.steps
        for trainer in self.trainers:
            trainer.time_share = 1 / len(self.trainers)
        with track(f"Training {len(self.trainers)} seeds", steps - start) as advance:
            for number in range(start, steps):
                if len(self.errors) == len(self.trainers):
                    break
                self.step(number, schedule(number, steps, self.training))
                # Seeds that save at one step can be stacked again when they resume.
                if any(trainer.is_save_due() for trainer in self._alive()):
                    self._hand_back_state()
                    self._each(Trainer.save)
                advance(1)
        self._hand_back_state()
        for trainer, parts in zip(self.trainers, self._parts, strict=True):
            trainer.count_time()
            trainer.time_share, trainer.model.known_patterns = 1.0, None
            for tensor in parts.values():
                tensor.data = tensor.data.clone()

    def step(self, number: int, rate: float) -> None:
        self._each(Trainer.reshape)
        lead = self._alive()[0]
        batches = [trainer.batches.take(number) for trainer in self.trainers]
        order = sorted(range(len(batches)), key=lambda place: batches[place].coordinates.length)
        size = _SEEDS_AT_ONCE_ON_CPU if lead.device.type == "cpu" else len(order)
        losses: dict[Trainer, Tensor] = {}
        for places in (order[start : start + size] for start in range(0, len(order), size)):
            some = self._losses(lead, places, [batches[place] for place in places])
            some.sum().backward()
            losses |= {self.trainers[place]: loss for place, loss in zip(places, some.detach(), strict=True)}
        self._each(lambda trainer: trainer.record(losses[trainer], rate))
        self._optimiser.update(rate)

    def _losses(self, lead: Trainer, places: list[int], batches: Sequence[Batch]) -> Tensor:
        like, tensors = _stacked(lead, batches)

        def loss(weights: Tensors, own: Tensors) -> Tensor:
            logits = torch.func.functional_call(lead.model, weights, (_prepared(like, own),))
            return token_loss(logits, own["targets"], batches[0].tolerance)

        chosen = torch.tensor(places, device=lead.device)
        weights = {name: stacked.index_select(0, chosen) for name, stacked in self._weights.items()}
        lowered = self.training.precision == "bfloat16"
        # The fused kernels of attention have no rule for `vmap`.
        with sdpa_kernel(SDPBackend.MATH), torch.autocast(lead.device.type, torch.bfloat16, enabled=lowered):
            return torch.vmap(loss)(weights, {name: one.to(lead.device) for name, one in tensors.items()})

    def _alive(self) -> list[Trainer]:
        return [trainer for place, trainer in enumerate(self.trainers) if place not in self.errors]

    def _each(self, work: Callable[[Trainer], None]) -> None:
        for trainer in self._alive():
            try:
                work(trainer)
            except DivergedError as error:
                self.errors[self.trainers.index(trainer)] = error

    def _hand_back_state(self) -> None:
        """Of the optimiser's state, only the count of steps has no seed axis."""
        state = self._optimiser.tensors()
        for place, trainer in enumerate(self.trainers):
            trainer.optimiser.load({key: value[place] if value.ndim else value for key, value in state.items()})


def _stacked(lead: Trainer, batches: Sequence[Batch]) -> tuple[Prepared, Tensors]:
    """One seed's prepared batch, and the tensors of all.

    Each is prepared as it was drawn, and only then padded on the left, so padding moves no ID and no relation.
    """
    model = lead.model
    prepared = [model.prepare(one.coordinates, last=1) for one in batches] if lead.recipe.training.pool else []
    if not prepared or not all(one.by_kinds for one in prepared):
        prepared = [model.prepare(one.coordinates, last=one.targets.shape[1], sparse=False) for one in batches]
    like = prepared[0]
    tensors = {"targets": _padded([one.targets for one in batches], NO_TARGET)}
    for name in like.coordinates.tensors():
        filling = PADDING if name == "segments" else 0
        tensors[name] = _padded([getattr(one.coordinates, name) for one in prepared], filling)
    masked = 1 if model.prior is None else len(model.prior.relations)
    for number, layers in enumerate(zip(*(one.layers for one in prepared), strict=True)):
        tensors[f"relations {number}"] = _padded([layer.pattern.relations for layer in layers], masked)
        if like.by_kinds:
            tensors["keys"] = _padded([layer.pattern.keys for layer in layers], 0)
            tensors["queries"] = torch.stack([layer.queries for layer in layers])
    return like, tensors


def _prepared(like: Prepared, own: Tensors) -> Prepared:
    """One seed's part of what `_stacked` gave, as the model reads it."""
    coordinates = replace(like.coordinates, **{name: own[name] for name in like.coordinates.tensors()})
    layers = [
        LayerPattern(own.get("queries", slice(coordinates.length - one.shape[1], None)), Pattern(one, own.get("keys")))
        for one in (own[f"relations {number}"] for number in range(len(like.layers)))
    ]
    first = 0 if like.by_kinds else coordinates.length - own["targets"].shape[1]
    return Prepared(coordinates, tuple(layers), first, by_kinds=like.by_kinds)


def _padded(parts: Sequence[Tensor], filling: int) -> Tensor:
    """Stack tensors that are filled up at the start of every axis but the first, where one row may stand for all."""
    rows, *sizes = map(max, zip(*(part.shape for part in parts), strict=True))
    stacked = parts[0].new_full((len(parts), rows, *sizes), filling)
    for place, part in enumerate(parts):
        ends = [slice(size - own, None) for size, own in zip(sizes, part.shape[1:], strict=True)]
        stacked[place][(slice(None), *ends)] = part
    return stacked
