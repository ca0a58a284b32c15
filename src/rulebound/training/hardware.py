"""How a step runs on the hardware: a rank's share of the batch, random numbers, precision and compilation."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError, first_line
from rulebound.memory import keep_freed_memory
from rulebound.nn.attention import Attention
from rulebound.nn.kernels import RMSNorm
from rulebound.nn.transformer import Block, FeedForward, Transformer
from rulebound.tasks.task import Batch, Task
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import TrainingSettings
from rulebound.training.teacher import Teacher


class Objective(nn.Module):
    """A task's loss as a module's `forward`, which is what DistributedDataParallel needs."""

    def __init__(self, model: Transformer, task: Task, precision: str, teacher: Teacher | None = None) -> None:
        super().__init__()
        self.model, self.task, self.precision, self.teacher = model, task, precision, teacher

    def forward(self, batch: Batch) -> Tensor:
        if self.precision == "float32":
            return self._loss(batch)
        with torch.autocast(batch.targets.device.type, torch.bfloat16):
            return self._loss(batch)

    def _loss(self, batch: Batch) -> Tensor:
        if self.teacher is None:
            return self.task.loss(self.model, batch)
        with self.teacher.watching(self.model, batch) as losses:
            return sum(losses, self.task.loss(self.model, batch))


def share_of(batch: Batch, task: Task, ranks: Ranks) -> tuple[Batch, float]:
    """A rank's rows, and the factor on their loss that makes the ranks' mean the loss of the whole batch."""
    if ranks.size == 1:
        return batch, 1.0
    rows = slice(ranks.rank, None, ranks.size)
    own = batch._replace(coordinates=batch.coordinates[rows, :], targets=batch.targets[rows])
    return own, ranks.size * task.loss_terms(own) / task.loss_terms(batch)


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Fix what dropout, or a user's module, draws from torch's own generators. The caller's state is left as it was."""
    on_gpu = device.type != "cpu"
    with torch.random.fork_rng([device] if on_gpu else [], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def has_loops(model: Transformer, settings: TrainingSettings) -> bool:
    """Whether `training/compiled` is to be used. Its loops have one thread, and were measured only on x86."""
    is_known = model.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return settings.loops and is_known and settings.threads == 1 and not settings.compile


def pinned(batch: Batch, device: torch.device) -> Batch:
    """The batch in memory from which it can be copied to this device while the device works."""
    return mapped(batch, lambda tensor: tensor.contiguous().pin_memory()) if device.type == "cuda" else batch


def moved(batch: Batch, device: torch.device) -> Batch:
    if device.type == "cpu":
        return batch
    return mapped(batch, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))


def mapped(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    return Batch(batch.coordinates.mapped(change), change(batch.targets), batch.tolerance)


def plain_copy(model: Transformer) -> Transformer:
    """A copy on the CPU, in evaluation mode and without what `tuned` has set."""
    copied = copy.deepcopy(model).cpu().eval()
    copied.known_patterns = None
    for module in copied.modules():
        if isinstance(module, RMSNorm | Attention | FeedForward):
            module.fused = False
        if isinstance(module, Block | Transformer):
            module.compiled = None
    return copied


@contextmanager
def tuned(model: Transformer, settings: TrainingSettings) -> Iterator[None]:
    """Use the kernels that are for training only, so that certificates and scores come from the plain model."""
    parts = [module for module in model.modules() if isinstance(module, RMSNorm | Attention | FeedForward)]
    for part in parts:
        part.fused = not settings.compile
    model.known_patterns = {}
    holders = [module for module in (model, *model.blocks) if isinstance(module, Block | Transformer)]
    if has_loops(model, settings):
        from rulebound.training.compiled.blocks import LoopLayers

        keep_freed_memory()
        for holder in holders:
            holder.compiled = LoopLayers()
    if settings.compile and settings.draw == "host":  # `FixedSteps` compiles more than the blocks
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
        model.known_patterns = None
        for part in parts:
            part.fused = False
        for holder in holders:
            holder.compiled = None
        for block in model.blocks:
            block._compiled_call_impl = None
