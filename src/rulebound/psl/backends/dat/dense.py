"""The DAT as the paper writes it: square matrices over the whole residual stream, and no cache."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.psl.backends.dat.layers import Layer, LayerStack, datmax, datnorm, hidden_keys
from rulebound.psl.backends.dat.session import TensorSession
from rulebound.psl.backends.dat.space import Space
from rulebound.psl.backends.execution import Backend, Session

MAX_WEIGHTS = 2_000_000_000  # 8 GB in float32


class DenseDAT(Backend):
    """The residual stream has one block per register, then one per slot that is not named after a register."""

    backend = "dat"

    def __init__(self, model: LayerStack) -> None:
        self.model = model
        self.program = model.program
        self.layers = [layer for layer in model.modules() if isinstance(layer, Layer)]
        self.blocks = list(dict.fromkeys([*model.registers, *(slot for layer in self.layers for slot in layer.slots)]))
        self._latest: tuple[Any, dict[Layer, dict[str, Tensor]]] = (None, {})

    def matrices(self, prompt: str, *, max_new_tokens: int) -> dict[str, dict[str, Tensor]]:
        """By layer name: `query`, `key`, `value` and `output`, and the first three's `..._bias`.

        Their size depends on the prompt's length and the token limit. A layer computes `x @ matrix.T + bias`.
        """
        written = self._written_out(Space(self.model.symbols, [prompt.split()], max_new_tokens))
        return {name: written[layer] for name, layer in self.model.named_modules() if isinstance(layer, Layer)}

    def _written_out(self, space: Space) -> dict[Layer, dict[str, Tensor]]:
        count = 4 * len(self.layers) * (len(self.blocks) * space.width) ** 2
        if count > MAX_WEIGHTS:
            raise RuleboundError(
                f"The dense matrices would hold {count:,} weights, and the limit is {MAX_WEIGHTS:,}. "
                f"Use a shorter prompt or a smaller max_new_tokens."
            )
        if self._latest[0] != (space.width, space.tops):
            self._latest = (None, {})  # frees the old matrices first
            self._latest = ((space.width, space.tops), {layer: self._layer(layer, space) for layer in self.layers})
        return self._latest[1]

    def _layer(self, layer: Layer, space: Space) -> dict[str, Tensor]:
        weights = {}
        for name, slots in (("query", layer.slots), ("key", layer.slots), ("value", layer.targets)):
            blocks = [self.blocks.index(slot) for slot in slots]
            weights[name], weights[f"{name}_bias"] = space.dense(getattr(layer, name), blocks, len(self.blocks))
        written = layer.value.scale.new_tensor([2 * (block in layer.targets) for block in self.blocks])
        return {**weights, "output": written.repeat_interleave(space.width).diag()}

    def _sessions(self, prompts: list[list[str]], limit: int) -> Iterator[tuple[list[int], Session[Any]]]:
        for index, prompt in enumerate(prompts):
            yield [index], _DenseSession(self, prompt, limit)


class _DenseSession(TensorSession):
    def __init__(self, dense: DenseDAT, prompt: list[str], limit: int) -> None:
        super().__init__(dense.model, [prompt], limit)
        self.weights = dense._written_out(self.space)
        self.inputs = torch.nn.functional.pad(self.inputs, (0, 0, 0, len(dense.blocks) - self.inputs.shape[2]))

    def apply(self, layer: int, cells: Tensor, memory: dict[str, Any] | None) -> Tensor:
        for stage in self.model.layers[layer].children():
            assert isinstance(stage, Layer)
            weights, value = self._attend(stage, cells)
            cells = datnorm(cells + (weights @ value @ self.weights[stage]["output"].T).view_as(cells))
        return cells

    def passing(self, loop: int, cells: Tensor) -> int:
        stop = self.model.stops[loop]
        assert isinstance(stop, Layer)
        return bool(self._attend(stop, cells)[0].any())

    def memory_limit(self) -> int:
        return 0

    def _attend(self, layer: Layer, cells: Tensor) -> tuple[Tensor, Tensor]:
        weights, count = self.weights[layer], cells.shape[1]
        query, key, value = (
            cells.flatten(2) @ weights[name].T + weights[f"{name}_bias"] for name in ("query", "key", "value")
        )
        scores = query @ key.mT
        hidden = ~torch.eye(count, dtype=torch.bool) if layer.is_local else hidden_keys(layer.mask, count, count)
        if hidden is not None:
            scores.masked_fill_(hidden, -torch.inf)
        return datmax(scores, len(layer.slots), layer.rightmost), value
