"""Running a stack of DAT layers on a batch of prompts, with a cache."""

from typing import Any

import torch
from torch import Tensor, nn

from rulebound.psl.backends.dat.layers import Layer, LayerStack
from rulebound.psl.backends.dat.space import Projection, Space
from rulebound.psl.backends.execution import RegisterValues, Session, first_table

_REMEMBERED_VALUES = 250_000_000  # 1 GB of cached keys and values; beyond it each token runs a whole pass


class TensorSession(Session[Tensor]):
    def __init__(self, model: LayerStack, prompts: list[list[str]], limit: int) -> None:
        self.model = model
        self.space = Space(model.symbols, prompts, limit)
        self.declared = len(model.program.registers)
        self.roles = {role: model.registers.index(register) for role, register in model.program.roles.items()}
        self.lengths = torch.tensor([len(prompt) for prompt in prompts])
        longest = max(map(len, prompts))
        places = torch.full((len(prompts), longest, len(model.registers)), -1)
        for row, prompt in enumerate(prompts):
            numbers = {symbol: place for place, symbol in enumerate([None, *self.space.vocabularies[row]], -1)}
            columns = [[numbers[symbol] for symbol in column] for column in first_table(model.program, prompt).values()]
            places[row, -len(prompt) :, : self.declared] = torch.tensor(columns).T
        self.inputs = self._one_hot(places)
        self.present = (torch.arange(longest, 0, -1) <= self.lengths[:, None])[..., None] if len(prompts) > 1 else None
        self._stages: dict[nn.Module, list[tuple[Layer, Projection]]] = {}
        self._groups = list(model.layers)

    def apply(self, layer: int, cells: Tensor, memory: dict[str, Any] | None) -> Tensor:
        for stage, projection in self._prepared(self._groups[layer]):
            cells = stage(cells, projection, self._present(cells), memory)
        return cells

    def changed(self, before: Tensor, after: Tensor) -> int:
        return _bits((before[:, :, : self.declared] != after[:, :, : self.declared]).flatten(1).any(1))

    def passing(self, loop: int, cells: Tensor) -> int:
        ((stop, projection),) = self._prepared(self.model.stops[loop])
        return _bits(stop.attend(cells, projection, self._present(cells))[0].flatten(1).any(1))

    def restore(self, rows: int, before: Tensor, after: Tensor) -> Tensor:
        return torch.where(self._flags(rows)[:, None, None, None], before, after)

    def outputs(self, cells: Tensor) -> list[str | None]:
        places = _places(cells[:, -1, self.roles["output"]])
        return [[*words, None][place] for words, place in zip(self.space.vocabularies, places, strict=True)]

    def append(self, cells: Tensor, rows: int) -> Tensor:
        going_on = self._flags(rows)
        self.lengths = self.lengths + going_on
        newest = cells[:, -1:].clone()
        if "position" in self.roles:
            newest[:, 0, self.roles["position"]] = self._one_hot(self.lengths)  # a numeral's place is its value
        newest *= going_on[:, None, None, None]
        self.inputs = torch.cat([self.inputs, newest], 1)
        if self.present is not None:
            self.present = torch.cat([self.present, going_on[:, None, None]], 1)
        return newest

    def table(self, cells: Tensor) -> RegisterValues:
        words = [*self.space.vocabularies[0], None]
        columns = _places(cells[0].transpose(0, 1))
        return {name: [words[place] for place in columns[row]] for row, name in enumerate(self.model.program.registers)}

    def memory_limit(self) -> int:
        batch, cells, _, width = self.inputs.shape
        widest = max(2 * len(one.slots) + len(one.targets) for one in self.model.modules() if isinstance(one, Layer))
        return _REMEMBERED_VALUES // (batch * (cells + 32) * width * max(widest, 1))

    def _prepared(self, group: nn.Module) -> list[tuple[Layer, Projection]]:
        if group not in self._stages:
            layers = [layer for layer in group.modules() if isinstance(layer, Layer)]
            self._stages[group] = [(one, self.space.project([one.query, one.key, one.value])) for one in layers]
        return self._stages[group]

    def _one_hot(self, places: Tensor) -> Tensor:
        return (places[..., None] == torch.arange(self.space.width)).to(next(self.model.parameters()).dtype)

    def _present(self, cells: Tensor) -> Tensor | None:
        return None if self.present is None else self.present[:, -cells.shape[1] :]

    def _flags(self, rows: int) -> Tensor:
        return torch.tensor([bool(rows >> row & 1) for row in range(len(self.lengths))])


def _bits(flags: Tensor) -> int:
    return sum(bool(flag) << row for row, flag in enumerate(flags.tolist()))


def _places(blocks: Tensor) -> Any:
    """Each block's place as nested lists, with -1 for an unset one."""
    largest, places = blocks.max(-1)
    return places.masked_fill(largest < 0.5, -1).tolist()
