"""A program as an ordinary transformer: softmax attention, RMSNorm and ReLU, on codes of logarithmic width."""

import math
import os
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from rulebound.errors import InputError, RuleboundError
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Block, FeedForward
from rulebound.psl.backends.dat.layers import hidden_keys
from rulebound.psl.backends.execution import MAX_NEW_TOKENS, Backend, RegisterValues, Session, first_table, top_numeral
from rulebound.psl.backends.softmax.circuits import CELL, INDEX, MAX_SEARCHES, NULL, STOP, TOP, Circuit, Signal, Stage
from rulebound.psl.backends.softmax.codes import Codes
from rulebound.psl.ir import Place, Program
from rulebound.psl.store import MAX_LENGTH, Compiled, StoredSizes, Sublayer, save_compiled

MARGIN = 1024
"""How far the chosen cell's attention logit is above every other. exp(-1024) is zero in float32 and float64."""

MAX_WEIGHTS = 500_000_000  # 2 GB in float32
SCALE = "scale"
_FIXED = (CELL, NULL, INDEX, TOP, STOP, SCALE)
_SCALE = 2.0**50
"""The root mean square of every cell, to the last bit: `scale` is so large that the other dimensions round away."""


class SoftmaxModel(nn.Module, Backend):
    """`layers[i]` holds the blocks of production i, and a loop runs its layers again.

    `dimensions` names the residual stream's.
    A null cell stands before the prompt. Every cell sees it, and attends to it when nothing matches.
    """

    backend = "softmax"

    def __init__(self, program: Program, dimensions: Sequence[str], shape: StoredSizes) -> None:
        """A model of this shape, with no meaningful weights yet. `compile_softmax` is the way to make one."""
        super().__init__()
        self.program = program
        self.dimensions = list(dimensions)
        self.shape = shape
        self.max_length = shape.max_length
        self.codes = Codes(shape.bits, shape.symbols)
        sublayers = [one for group in (*shape.layers, *shape.stops) for one in group]
        count = len(dimensions) * sum(4 * one.head_width + 2 * one.units for one in sublayers)
        if count > MAX_WEIGHTS:
            raise RuleboundError(f"{program.name}: softmax would need {count:,} weights; the limit is {MAX_WEIGHTS:,}.")
        with torch.random.fork_rng(devices=[]):
            self.layers, self.stops = (
                nn.ModuleList(nn.ModuleList(map(self._module, group)) for group in groups)
                for groups in (shape.layers, shape.stops)
            )
        self.requires_grad_(False)

    def _module(self, sublayer: Sublayer) -> nn.Module:
        settings = ModelSettings.model_construct(
            width=len(self.dimensions),
            heads=1,
            head_width=sublayer.head_width,
            feed_forward=sublayer.units,
            activation="relu",
            norm_after_attention=False,
            sharpness=math.sqrt(sublayer.head_width),  # cancels the usual division, which would round
        )
        return FeedForward(settings) if sublayer.mask is None else Block(settings)

    def forward(
        self, prompts: str | Sequence[str], *, max_new_tokens: int = MAX_NEW_TOKENS
    ) -> Float[Tensor, "batch cells width"]:
        """The residual stream after one pass, less the null cell. Shorter prompts are padded on the left with zeros."""
        sessions = self._sessions(self._batch(prompts, max_new_tokens), max_new_tokens)
        with closing(sessions):  # so that an error does not leave torch in inference mode
            rows = [self._one_pass(indices, session)[0, 1:] for indices, session in sessions]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")

    def run_blocks(self, residual: Tensor, blocks: nn.Module, sublayers: Sequence[Sublayer]) -> Tensor:
        """Run a production, or a loop's test, on a residual stream whose first cell is the null one."""
        count = residual.shape[1]
        for block, sublayer in zip(blocks.children(), sublayers, strict=True):
            if sublayer.mask is None:
                residual = residual + block(residual)
                continue
            bias = residual.new_zeros(count, count)
            if (hidden := hidden_keys(sublayer.mask, count, count)) is not None:
                bias.masked_fill_(hidden, -torch.inf)
            bias[0] = -torch.inf
            bias[:, 0] = 0
            residual = block(residual, slice(None), bias[None, None])
        return residual

    def summary(self) -> str:
        count = sum(parameter.numel() for parameter in self.parameters())
        return (
            f"{super().summary()} Width {len(self.dimensions):,} and {count:,} weights; exact in float32 for up to "
            f"{self.max_length:,} cells, with an attention margin of {MARGIN}."
        )

    def check_loaded(self, place: str) -> None:
        declared = [name for register in self.program.registers for name in self.codes.dimensions(register)]
        if self.dimensions[: len(declared) + len(_FIXED)] != [*declared, *_FIXED]:
            raise RuleboundError(f"{place}: the names of the dimensions do not match the program's registers.")

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        described = Compiled(
            backend="softmax", program=self.program, dimensions=tuple(self.dimensions), shape=self.shape
        )
        save_compiled(described, self, path, overwrite)

    def _sessions(self, prompts: list[list[str]], limit: int) -> Generator[tuple[list[int], Session[Any]], None, None]:
        dtypes = {parameter.dtype for parameter in self.parameters()}
        precision = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
        reduced = torch.is_autocast_enabled("cpu") or precision not in ("none", "ieee")
        if reduced or dtypes not in ({torch.float32}, {torch.float64}):
            raise RuleboundError(
                "The softmax model is exact only in float32 or float64, without autocast or reduced matmul precision."
            )
        for index, prompt in enumerate(prompts):
            if len(prompt) > self.max_length:
                raise self._too_long(index, f"the prompt has {len(prompt):,} symbols")
            if top_numeral(prompt, limit) >= 1 << self.codes.bits:
                raise self._too_long(
                    index, f"the prompt and --max-new-tokens need numerals up to {top_numeral(prompt, limit):,}"
                )
        for index, prompt in enumerate(prompts):
            with torch.inference_mode():
                yield [index], _Session(self, index, prompt, limit)

    def _too_long(self, index: int, cause: str) -> InputError:
        return InputError(
            index,
            f"{cause}, but the model was compiled for {self.max_length:,} cells. Compile with a larger --max-length.",
        )


def compile_softmax(program: Program, max_length: int) -> SoftmaxModel:
    if not 1 <= max_length <= MAX_LENGTH:
        raise RuleboundError(f"--max-length must be from 1 to {MAX_LENGTH:,}, not {max_length:,}.")
    codes = Codes.for_program(program, max_length)
    layers = [Circuit(codes, max_length) for _ in program.productions]
    for circuit, production in zip(layers, program.productions, strict=True):
        inequalities = len(production.comparisons(True))
        if (codes.bits + 1) ** inequalities > MAX_SEARCHES:
            raise _refusal(program, production.place, f"{inequalities} terms with != between the two cells")
        circuit.add_production(production)
        if _largest_score(circuit) >= 2**24:
            raise _refusal(program, production.place, f"so many terms exactly in float32 at length {max_length:,}")
    stops = [Circuit(codes, max_length) for _ in program.loops]
    for circuit, loop in zip(stops, program.loops, strict=True):
        if loop.until:
            circuit.add_stop(loop.until)

    names = [name for register in program.registers for name in codes.dimensions(register)]
    names += [*_FIXED, *max((circuit.scratch for circuit in (*layers, *stops)), key=len)]
    # In a square number of dimensions the norm's mean and root are exact.
    names += [f"unused{number}" for number in range((math.isqrt(len(names) - 1) + 1) ** 2 - len(names))]
    shapes = [tuple(tuple(map(_sublayer, circuit.stages)) for circuit in group) for group in (layers, stops)]
    shape = StoredSizes(
        max_length=max_length, bits=codes.bits, symbols=codes.symbols, layers=shapes[0], stops=shapes[1]
    )
    model = SoftmaxModel(program, names, shape)
    places = {name: place for place, name in enumerate(names)}
    for blocks, circuit in zip((*model.layers, *model.stops), (*layers, *stops), strict=True):
        for block, stage in zip(blocks.children(), circuit.stages, strict=True):
            _write_weights(block, stage, places)
    return model


def _refusal(program: Program, place: Place, what: str) -> RuleboundError:
    where = f"{program.name}, line {place.line}" if place.line else program.name
    return RuleboundError(f"{where}: the softmax back end cannot express {what}. Use dat or the engine.")


def _largest_score(circuit: Circuit) -> int:
    """A bound on every partial sum of a score. Below 2^24, float32 holds them all exactly."""

    def bound(signal: Signal) -> int:
        return sum(
            abs(weight) * (circuit.max_length if name == INDEX else 1) for name, weight in signal.weights.items()
        )

    heads = [stage.head for stage in circuit.stages if stage.head]
    # Only the best merit so far is a query above 1, and it meets a key of 2.
    return max((sum(bound(key) for _, key in head.pairs) for head in heads), default=0) + 2 * circuit.max_length


def _sublayer(stage: Stage) -> Sublayer:
    units = max(1, len(stage.units))
    if stage.head is None:
        return Sublayer(units=units)
    return Sublayer(units=units, mask=stage.head.mask, head_width=max(len(stage.head.pairs), len(stage.head.values)))


def _write_weights(block: nn.Module, stage: Stage, places: dict[str, int]) -> None:
    def write(matrix: Tensor, rows: Sequence[dict[str, int]]) -> None:
        entries = [(row, places[name], weight) for row, weights in enumerate(rows) for name, weight in weights.items()]
        matrix.zero_()
        if entries:
            row, column, weight = torch.tensor(entries).T
            matrix[row, column] = weight.to(matrix.dtype)

    for module in block.modules():
        if isinstance(module, nn.RMSNorm):
            module.weight.fill_(_SCALE)
    feed_forward = block.feed_forward if isinstance(block, Block) else block
    assert isinstance(feed_forward, FeedForward)
    write(feed_forward.up.weight, [signal.weights for signal, _, _ in stage.units])
    write(feed_forward.down.weight.T, [{name: weight} for _, name, weight in stage.units])
    if isinstance(block, Block) and stage.head is not None:
        write(block.attention.query.weight, [(query * MARGIN).weights for query, _ in stage.head.pairs])
        write(block.attention.key.weight, [key.weights for _, key in stage.head.pairs])
        write(block.attention.value.weight, [value.weights for value in stage.head.values.values()])
        write(block.attention.output.weight.T, [{name: 1} for name in stage.head.values])


class _Session(Session[Tensor]):
    def __init__(self, model: SoftmaxModel, index: int, prompt: list[str], limit: int) -> None:
        self.model = model
        self.index = index
        self.numbered = model.codes.numbered(prompt)
        self.words = list(self.numbered)
        self.places = {name: place for place, name in enumerate(model.dimensions)}
        self.registers = list(model.program.registers)
        self.bits = torch.arange(model.codes.bits + 2)
        self.declared = len(self.registers) * len(self.bits)
        residual = next(model.parameters()).new_zeros(len(prompt) + 1, len(model.dimensions))
        table = first_table(model.program, prompt)
        residual[1:, : self.declared] = torch.cat([self._encode(table[name]) for name in self.registers], dim=1)
        residual[:, self.places[SCALE]] = _SCALE * math.isqrt(len(model.dimensions))
        residual[:, self.places[INDEX]] = torch.arange(len(residual))
        residual[0, self.places[NULL]] = 1
        residual[1:, self.places[CELL]] = 1
        residual[1:, self.places[TOP]] = top_numeral(prompt, limit)
        self.inputs = residual[None]

    def apply(self, layer: int, cells: Tensor, memory: dict[str, Any] | None) -> Tensor:
        return self.model.run_blocks(cells, self.model.layers[layer], self.model.shape.layers[layer])

    def changed(self, before: Tensor, after: Tensor) -> int:
        return not torch.equal(self._codes(before), self._codes(after))

    def passing(self, loop: int, cells: Tensor) -> int:
        tested = self.model.run_blocks(cells, self.model.stops[loop], self.model.shape.stops[loop])
        return bool(tested[..., self.places[STOP]].any())

    def outputs(self, cells: Tensor) -> list[str | None]:
        code = self._codes(cells)[-1, self.registers.index(self.model.program.roles["output"])]
        return [self.model.codes.decode(int(code), self.words)]

    def append(self, cells: Tensor, rows: int) -> Tensor:
        number = self.inputs.shape[1]
        if number > self.model.max_length:
            raise self.model._too_long(self.index, f"the continuation needs cell {number:,}")
        newest = cells[:, -1:].clone()
        newest[..., self.places[INDEX]] = number
        if position := self.model.program.roles.get("position"):
            start = self.registers.index(position) * len(self.bits)
            newest[0, :, start : start + len(self.bits)] = self._encode([str(number)])
        self.inputs = torch.cat([self.inputs, newest], 1)
        return newest

    def table(self, cells: Tensor) -> RegisterValues:
        columns = zip(self.registers, self._codes(cells).T.tolist(), strict=True)
        return {name: [self.model.codes.decode(code, self.words) for code in column] for name, column in columns}

    def _encode(self, symbols: Sequence[str | None]) -> Tensor:
        codes = torch.tensor([self.model.codes.encode(symbol, self.numbered) for symbol in symbols])
        return codes[:, None] >> self.bits & 1

    def _codes(self, cells: Tensor) -> Tensor:
        """Each cell's registers as integers. The construction leaves no rounding error, so any is refused."""
        bits = cells[0, 1:, : self.declared].unflatten(1, (len(self.registers), -1))
        if not ((bits == 0) | (bits == 1)).all():
            raise RuleboundError(
                "The softmax model's registers are no longer exact bits. Its weights were changed or lost precision."
            )
        return (bits.long() << self.bits).sum(-1)
