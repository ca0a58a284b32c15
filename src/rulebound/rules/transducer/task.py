"""The task of a file that a transducer explains: to write its trace."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from random import Random

import torch
from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.file_task import LONGEST_SHOWN, SHOWN_LENGTH, FileSettings, PointerTask, tidied
from rulebound.rules.transducer.decoding import TraceDecoder, is_whole, why_not_by_contexts
from rulebound.rules.transducer.trace_layout import Cell, TraceLayout, Walk, Written
from rulebound.rules.transducer.transducer import EMPTY, Column
from rulebound.rules.transducer.wording import show_top
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import MALFORMED, MAX_TOKENS, Form, Symbols
from rulebound.structure.layout import Layout
from rulebound.structure.relation import Relation
from rulebound.tasks.task import Batch, for_each

TRANSDUCER_TASK = "machine"
_STEPS = ("columns", "encode", "read", "room", "write", "walks", "predict", "answers")

Columns = tuple[Column, ...]


class TransducerTask(PointerTask):
    """Write the trace of the machine that was inferred from a file of examples.

    The model trains on the contexts of all the transducer's edges. Its answers come from its weights alone.
    """

    settings_type = FileSettings
    layout: TraceLayout

    def restore(self, layout: Layout, relations: Sequence[Relation], rows: Sequence[Example], place: str) -> None:
        if not isinstance(layout, TraceLayout):
            raise RuleboundError(f"{place}: the run of a machine needs a layout of its trace.")
        self.layout, self.relations, self.rows = layout, relations, rows

    def check(self, settings: ModelSettings) -> None:
        super().check(settings)
        if settings.layers > 1:
            raise RuleboundError("model.layers: a machine is learned edge by edge, which needs a model of one layer.")

    def overridden_trace_step(self) -> str | None:
        inherited = {step for step in _STEPS if getattr(type(self), step) is getattr(TransducerTask, step)}
        return next((step for step in _STEPS if step in vars(self) or step not in inherited), None)

    def draw_batch(self, random: Random, count: int) -> Batch:
        coordinates, targets = self._training_contexts
        chosen = torch.randperm(len(targets), generator=torch.Generator().manual_seed(random.getrandbits(63)))[:count]
        return Batch(coordinates[chosen, :], targets[chosen, None])

    @cached_property
    def _training_contexts(self) -> tuple[Coordinates, Tensor]:
        contexts, targets = zip(*self.layout.training_contexts(), strict=True)
        return self.layout.cut_out(contexts), torch.tensor(targets)

    def columns(self, text: str) -> Columns:
        if len(text) > (limit := min(MAX_TOKENS, 4 * MAX_TOKENS // len(self.layout.rule.passes))):
            raise RuleboundError(f"{quote(text)} exceeds this model's limit of {limit:,} symbols.")
        return tuple(self.layout.rule.tape.columns(tidied(text)))

    def encode(self, text: str) -> tuple[list[int], Columns]:
        columns = self.columns(text)
        return self.layout.prompt(columns), columns

    def room(self, shape: Columns) -> int:
        return self.layout.most_steps(len(shape)) * (self.layout.places + 1)

    def target(self, example: Example, shape: Columns) -> list[int]:
        if (trace := self.layout.trace(shape)) is None:
            raise RuleboundError(f"the machine has no edge for a step of {quote(example.input)}.")
        return trace

    def read(self, written: list[int], shape: Columns) -> str:
        return _answer(self._follow(written, shape))

    def _follow(self, written: list[int], columns: Columns) -> Walk:
        tokens = iter(written)

        def step(move: int, cell: Cell) -> Written:
            own: Written = ()
            while not is_whole(self.layout, own):
                own += (next(tokens),)
            return own

        return self.layout.walk(columns, step)

    def walks(self, model: Transformer, inputs: Sequence[str], plain: bool = False) -> Iterator[Walk]:
        """What the model's trace of each input says. The `plain` way runs the weights for every token."""
        if plain or why_not_by_contexts(model, self.layout):
            return (self._follow(written, columns) for _, written, columns in self.write(model, inputs))
        # The tapes are made twice, so that only one is in memory at a time.
        cells: set[Cell] = set()
        for_each(lambda text: cells.update(self.layout.cells(list(set(self.columns(text))))), inputs)
        step = TraceDecoder(model, self.layout, cells).step
        return (self.layout.walk(self.columns(text), step) for text in inputs)

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        return list(map(_answer, self.walks(model, inputs)))

    def answers(self, model: Transformer, inputs: Sequence[str]) -> list[tuple[str, str | None]]:
        walks = self.walks(model, inputs)
        return [(_answer(walk), self._doubt(text, walk)) for text, walk in zip(inputs, walks, strict=True)]

    def _doubt(self, text: str, walk: Walk) -> str | None:
        """The first step of the model's own trace that the file's rows do not vouch for."""
        for (move, cell), pointer in walk.visits.items():
            edge = self.layout.edges.get((move, cell))
            if edge is not None and edge.sure:
                continue
            number, state, *_ = self.layout.states[move]
            columns = self.columns(text)
            what = "the end of the input"
            if 0 < pointer <= len(columns):
                symbols = " with ".join(quote(symbol) if symbol else "a blank" for symbol in columns[pointer - 1])
                what = f"{symbols} (at place {pointer:,})"
            where = f"state {state or 0}"
            if len(self.layout.rule.passes) > 1:
                where += f" of pass {number + 1}"
            if store := self.layout.rule.passes[number].store:
                where += f" with {show_top(store, self.layout.states[cell[-1]].push or EMPTY)}"
            if edge is not None and edge.rows:
                return f"the rows leave open what follows {what} in {where}"
            return f"no row reads {what} in {where}"
        return None if walk.whole else "the model's answer is malformed"

    @property
    def form(self) -> Form:
        return self.layout.rule.tape

    def fields(self, text: str) -> list[Symbols]:
        return self.layout.rule.tape.fields(tidied(text))

    def matches(self, answer: str, example: Example) -> bool:
        return answer == example.output or (self.layout.rule.spaced and answer.split() == example.output.split())

    def short_examples(self) -> Iterator[Example]:
        for row in sorted(self.rows, key=lambda row: (abs(len(self.columns(row.input)) - SHOWN_LENGTH), row))[:1]:
            if len(self.layout.trace(self.columns(row.input)) or ()) <= LONGEST_SHOWN:
                yield row


def _answer(walk: Walk) -> str:
    return walk.answer if walk.whole else walk.answer + MALFORMED
