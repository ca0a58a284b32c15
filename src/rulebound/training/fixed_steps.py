"""The loss and the gradients of batches that come in a few shapes: compiled for each, and replayed as CUDA graphs."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from rulebound.nn.attention import Attention
from rulebound.nn.transformer import Transformer
from rulebound.tasks.task import Batch, token_loss
from rulebound.training.hardware import mapped
from rulebound.training.recipe import TrainingSettings

Outputs = Sequence[Tensor | None]
"""The loss, and then each parameter's gradient."""

_WARM_UPS = 3  # runs before a capture, as in torch's guide to CUDA graphs


class FixedSteps:
    """For batches whose rows have the same coordinates but for tokens and position IDs, as `DeviceBatches` draws.

    A graph holds the forward and the backward pass. The update stays outside it, so any optimiser and rate will do.
    """

    def __init__(self, model: Transformer, settings: TrainingSettings, device: torch.device) -> None:
        self._model, self._device = model, device
        self._parameters = list(model.parameters())
        self._lowered = settings.precision == "bfloat16"
        self._tuned_loss = compiled(self._loss, fullgraph=True) if settings.compile else self._loss
        self._captures = settings.graphs and device.type == "cuda"
        self._graphs: dict[Hashable, tuple[Batch, Callable[[], Outputs]]] = {}
        self._memory: object = None

    def backward(self, batch: Batch, steady: bool) -> Tensor:
        """Set the parameters' gradients, and return the loss.

        Compiling and capturing fix the attention's sharpness, so neither is done unless that is `steady`.
        """
        if steady and self._captures:
            loss, *gradients = self._replay(batch)
        else:
            loss, *gradients = self._outputs(self._tuned_loss if steady else self._loss, batch)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        assert loss is not None
        return loss.clone()

    def _loss(self, batch: Batch) -> Tensor:
        # A cast weight that autocast kept from before a capture would never be cast again.
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._lowered, cache_enabled=False):
            prepared = self._model.prepare(batch.coordinates, last=batch.targets.shape[1], alike=True)
            return token_loss(self._model.compute(prepared), batch.targets, batch.tolerance)

    def _outputs(self, loss_of: Callable[[Batch], Tensor], batch: Batch) -> Outputs:
        loss = loss_of(batch)
        gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        return [loss.detach(), *(None if one is None else one.contiguous() for one in gradients)]

    def _replay(self, batch: Batch) -> Outputs:
        """The graphs share their memory, so what one returns lasts only until the next replay."""
        sharpness = [module.sharpness for module in self._model.modules() if isinstance(module, Attention)]
        key = (batch.coordinates.length, batch.tolerance, *sharpness)
        if key not in self._graphs:
            inputs = mapped(batch, Tensor.clone)
            replay, self._memory = capture(partial(self._outputs, self._tuned_loss, inputs), self._device, self._memory)
            self._graphs[key] = inputs, replay
        inputs, replay = self._graphs[key]
        inputs.targets.copy_(batch.targets)
        for name, part in batch.coordinates.tensors().items():
            getattr(inputs.coordinates, name).copy_(part)
        return replay()


def compiled(method: Any, **options: Any) -> Callable[..., Any]:
    """A bound method, compiled for each shape.

    Torch keeps at most 8 versions of one code object, whoever owns it, and then runs it uncompiled without a word. So
    each owner gets a copy of the code.
    """
    plain = inspect.unwrap(method.__func__)
    own = FunctionType(plain.__code__.replace(), plain.__globals__, None, plain.__defaults__, plain.__closure__)
    return partial(torch.compile(own, dynamic=False, **options), method.__self__)


def capture(work: Callable[[], Outputs], device: torch.device, memory: object) -> tuple[Callable[[], Outputs], object]:
    """A function that repeats the kernels of `work`, and the pool of memory that they use. `work` changes no state."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                work()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, pool=memory):  # type: ignore[arg-type]
            outputs = work()

    def replay() -> Outputs:
        graph.replay()
        return outputs

    return replay, graph.pool()
