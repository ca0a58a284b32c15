"""The Discrete-Attention-only Transformer: one attention layer per production, on blocks of one-hot registers."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from rulebound.errors import InputError, RuleboundError
from rulebound.psl.backends.dat.space import Projection, Space
from rulebound.psl.backends.dat.weights import FLAGS, BlockSparse, bilinear, slots, values
from rulebound.psl.backends.execution import MAX_NEW_TOKENS, Backend, RegisterValues, Session, StaleError, first_table
from rulebound.psl.ir import END_OF_PROMPT, Mask, Production, Program
from rulebound.psl.store import Compiled, save_compiled

MAX_RESIDUAL_VALUES = 250_000_000
_VALUES_PER_BATCH = 2_000_000
_REMEMBERED_VALUES = 250_000_000

Residual = Float[Tensor, "batch cells registers width"]


def datmax(scores: Float[Tensor, "batch queries keys"], full: int, rightmost: bool) -> Tensor:
    """Weight 1 on the leftmost or rightmost key that has the full score, and 0 on all others."""
    matches = scores >= full
    count = matches.cumsum(-1)
    return (matches & (count == (count[..., -1:] if rightmost else 1))).to(scores.dtype)


def datnorm(blocks: Float[Tensor, "*batch width"]) -> Tensor:
    """Each block becomes the one-hot of its largest entry, or zero if that is below 0.55."""
    return (blocks >= blocks.amax(-1, keepdim=True).clamp_(min=0.55)).to(blocks.dtype)


def hidden_keys(mask: Mask | None, queries: int, keys: int) -> Bool[Tensor, "queries keys"] | None:
    """Which keys the last `queries` cells may not look at, or None if they may look at all."""
    if mask not in ("true", "reverse") or (mask == "true" and queries == 1):
        return None
    offset = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
    return offset > 0 if mask == "true" else offset < 0


class Layer(nn.Module):
    """One head and no feed-forward part. Each slot adds 1 to the score if its term holds.

    A local production's mask lets a cell see itself alone.
    """

    def __init__(self, production: Production, registers: Sequence[str], symbols: Sequence[str]) -> None:
        super().__init__()
        named = slots(production)
        self.slots = list(named)
        self.targets = [assignment.target for assignment in production.assignments]
        self.is_local = production.is_local
        self.mask = production.mask
        self.rightmost = production.rightmost
        self.query = BlockSparse([query for query, _ in named.values()], registers, symbols)
        self.key = BlockSparse([key for _, key in named.values()], registers, symbols)
        self.value = BlockSparse(values(production), registers, symbols)
        self._written = torch.tensor([registers.index(target) for target in self.targets], dtype=torch.long)

    def forward(
        self, residual: Residual, projection: Projection, present: Tensor | None, memory: dict[str, Any] | None
    ) -> Residual:
        attended = self.attend(residual, projection, present, memory)[1]
        old = residual.index_select(2, self._written)
        # The output matrix is twice the identity, so that a written symbol beats the old one.
        return residual.index_copy(2, self._written, datnorm(old.add_(attended.view_as(old), alpha=2)))

    def attend(
        self, residual: Residual, projection: Projection, present: Tensor | None, memory: dict[str, Any] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The attention weights and the attended values. `present` is 0 for padding, which must stay empty."""
        full, width = len(self.slots), residual.shape[-1]
        sizes = [full * width, full * width, len(self.targets) * width]
        query, key, value = projection.apply(residual).split_with_sizes(sizes, -1)
        if self.is_local:
            weights = ((query * key).sum(-1, keepdim=True) >= full).to(value.dtype)
            weights = weights if present is None else weights * present
            return weights, weights * value
        query = query if present is None else query * present
        if memory:
            if memory["open"] is not None and float(torch.bmm(memory["open"], key.mT).max()) >= full:
                raise StaleError
            key, value = torch.cat([memory["key"], key], 1), torch.cat([memory["value"], value], 1)
        scores = torch.bmm(query, key.mT)
        if (hidden := hidden_keys(self.mask, *scores.shape[1:])) is not None:
            scores.masked_fill_(hidden, -torch.inf)
        weights = datmax(scores, full, self.rightmost)
        if memory is not None:
            # The open queries are those that would take a later cell, were it to match.
            waiting = None
            if self.mask != "true":
                waiting = query if self.rightmost else query * (weights.sum(-1, keepdim=True) == 0)
                waiting = torch.cat([memory["open"], waiting], 1) if memory else waiting
            memory.update(key=key, value=value, open=waiting)
        return weights, torch.bmm(weights, value)


class DAT(nn.Module, Backend):
    """A program as attention layers. `layers[i]` holds production i: one layer, or a few if it needs flags.

    The residual stream has shape (batch, cells, registers, width), with `registers` naming the third axis and
    `vocabulary(prompt)` the last.
    """

    backend = "dat"

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        stages = [bilinear(production) for production in program.productions]
        written = {one.target for group in stages for stage in group for one in stage.assignments}
        self.registers = [*program.registers, *(flag for flag in FLAGS.values() if flag in written)]
        self.symbols = list(dict.fromkeys([*program.symbols(), "0", "1", END_OF_PROMPT]))
        self.layers = nn.ModuleList(
            nn.ModuleList(Layer(stage, self.registers, self.symbols) for stage in group) for group in stages
        )
        self.stops = nn.ModuleList(
            Layer(Production(loop.until or (), ()), self.registers, self.symbols) for loop in program.loops
        )

    def forward(self, prompts: str | Sequence[str], *, max_new_tokens: int = MAX_NEW_TOKENS) -> Residual:
        """The residual stream after one pass. Shorter prompts are padded on the left with empty cells."""
        batch = self._batch(prompts, max_new_tokens)
        self._sizes(batch, max_new_tokens)
        return self._one_pass(list(range(len(batch))), TensorSession(self, batch, max_new_tokens))

    def vocabulary(self, prompt: str, *, max_new_tokens: int = MAX_NEW_TOKENS) -> list[str]:
        """The symbol that each place of a block stands for. Places beyond these are unused."""
        return Space(self.symbols, [prompt.split()], max_new_tokens).vocabularies[0]

    def dense(self) -> Backend:
        """The same model with square matrices written out and no cache. It is the plain reference, and very slow."""
        from rulebound.psl.backends.dat.dense import DenseDAT

        return DenseDAT(self)

    def summary(self) -> str:
        size = sum(tensor.numel() * tensor.element_size() for tensor in self.state_dict().values())
        return f"{super().summary()} The block-sparse weights take {size:,} bytes."

    def check_loaded(self, place: str) -> None:
        for weights in self.modules():
            if isinstance(weights, BlockSparse) and not weights.fits(len(self.registers)):
                raise RuleboundError(f"{place}: the weights name a register or a shift that does not exist.")

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        description = Compiled(backend="dat", program=self.program, dimensions=tuple(self.registers))
        save_compiled(description, self, path, overwrite)

    def _sizes(self, prompts: list[list[str]], limit: int) -> list[int]:
        """How many values each prompt's residual stream has. Too many are refused."""
        sizes = []
        for index, prompt in enumerate(prompts):
            width = len(prompt) + limit + len(self.symbols) + len(set(prompt)) + 2
            sizes.append(len(prompt) * len(self.registers) * width)
            if sizes[-1] > MAX_RESIDUAL_VALUES:
                raise InputError(
                    index,
                    f"with one-hot registers, this prompt and --max-new-tokens need {sizes[-1]:,} values, "
                    f"and the limit is {MAX_RESIDUAL_VALUES:,}. Use the engine.",
                )
        return sizes

    def _sessions(self, prompts: list[list[str]], limit: int) -> Iterator[tuple[list[int], Session[Any]]]:
        sizes = self._sizes(prompts, limit)
        order = sorted(range(len(prompts)), key=lambda index: -sizes[index])
        while order:
            count = max(1, _VALUES_PER_BATCH // sizes[order[0]])
            batch, order = order[:count], order[count:]
            with torch.inference_mode():
                yield batch, TensorSession(self, [prompts[index] for index in batch], limit)


class TensorSession(Session[Tensor]):
    def __init__(self, model: DAT, prompts: list[list[str]], limit: int) -> None:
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
