"""How a step runs on the hardware: batches drawn ahead, a rank's share of them, precision and compilation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError, first_line
from rulebound.nn.attention import Attention
from rulebound.nn.kernels import RMSNorm
from rulebound.nn.transformer import Transformer
from rulebound.structure.example import Example
from rulebound.tasks.task import Batch, Task
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import TrainingSettings

BatchOfStep = Callable[[int, Sequence[Example]], Batch]
"""The batch of a step, given the counterexamples that are being fed back."""

_AHEAD = 3
_STRETCH, _STRETCH_TOKENS = 10, 100_000


class Objective(nn.Module):
    """A task's loss as a module's `forward`, which is what DistributedDataParallel needs."""

    def __init__(self, model: Transformer, task: Task, precision: str) -> None:
        super().__init__()
        self.model, self.task, self.precision = model, task, precision

    def forward(self, batch: Batch) -> Tensor:
        if self.precision == "float32":
            return self.task.loss(self.model, batch)
        with torch.autocast(batch.targets.device.type, torch.bfloat16):
            return self.task.loss(self.model, batch)


def share_of(batch: Batch, task: Task, ranks: Ranks) -> tuple[Batch, float]:
    """A rank's rows, and the factor on their loss that makes the ranks' mean the loss of the whole batch."""
    if ranks.size == 1:
        return batch, 1.0
    rows = slice(ranks.rank, None, ranks.size)
    own = batch._replace(coordinates=batch.coordinates[rows, :], targets=batch.targets[rows])
    return own, ranks.size * task.loss_terms(own) / task.loss_terms(batch)


class Ahead:
    """Draws the next few steps' batches in a thread, so that a card need not wait for them."""

    def __init__(self, draw: BatchOfStep, pinned: bool) -> None:
        self._draw, self._pinned = draw, pinned
        self._thread = ThreadPoolExecutor(1)
        self._coming: dict[tuple[int, int], Future[Batch]] = {}

    def __call__(self, step: int, counterexamples: Sequence[Example]) -> Batch:
        # Counterexamples are only ever added, so their number tells one round from another.
        wanted = [(later, len(counterexamples)) for later in range(step, step + _AHEAD + 1)]
        self._coming = {
            key: self._coming.get(key) or self._thread.submit(self._prepare, key[0], counterexamples) for key in wanted
        }
        return self._coming[wanted[0]].result()

    def _prepare(self, step: int, counterexamples: Sequence[Example]) -> Batch:
        batch = self._draw(step, counterexamples)
        return _mapped(batch, lambda tensor: tensor.contiguous().pin_memory()) if self._pinned else batch


class InStretches:
    """Draws several steps' batches in a row. Between steps that takes twice as long, on cold caches."""

    def __init__(self, draw: BatchOfStep) -> None:
        self._draw = draw
        self._coming: dict[tuple[int, int], Batch] = {}

    def __call__(self, step: int, counterexamples: Sequence[Example]) -> Batch:
        if (key := (step, len(counterexamples))) not in self._coming:
            first = self._draw(step, counterexamples)
            self._coming = {key: first}
            with suppress(RuleboundError):  # raised again if that step is ever taken
                for later in range(step + 1, step + min(_STRETCH, _STRETCH_TOKENS // first.coordinates.tokens.numel())):
                    self._coming[later, key[1]] = self._draw(later, counterexamples)
        return self._coming.pop(key)


def draws_ahead(device: torch.device) -> bool:
    return device.type != "cpu"


def moved(batch: Batch, device: torch.device) -> Batch:
    if device.type == "cpu":
        return batch
    return _mapped(batch, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))


def _mapped(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    tensors = {name: change(value) for name, value in vars(batch.coordinates).items() if isinstance(value, Tensor)}
    return Batch(replace(batch.coordinates, **tensors), change(batch.targets), batch.tolerance)  # type: ignore[arg-type]


@contextmanager
def tuned(model: Transformer, settings: TrainingSettings) -> Iterator[None]:
    """Use the kernels that are for training only, so that certificates and scores come from the plain model."""
    parts = [module for module in model.modules() if isinstance(module, RMSNorm | Attention)]
    for part in parts:
        part.fused = not settings.compile
    if settings.compile:
        for block in model.blocks:
            block.compile(dynamic=True)
    try:
        yield
    except RuntimeError as error:
        if not type(error).__module__.startswith(("torch._inductor", "torch._dynamo")):
            raise
        reason = first_line(error)
        raise RuleboundError(f"training.compile: {reason} Set it to false, and pass --resume.") from error
    finally:
        for part in parts:
            part.fused = False
        for block in model.blocks:
            block._compiled_call_impl = None
