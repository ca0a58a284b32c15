"""The base of tasks whose answer is written column by column under the input."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from random import Random
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import NO_TARGET, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import ANSWER_SEGMENT, Format
from rulebound.structure.layouts.columns import ColumnLayout, column_relation
from rulebound.structure.relation import Relation
from rulebound.structure.rows import RowEncoder
from rulebound.tasks.bases.shaped import LengthSettings, WrittenTask, padded
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import TRAINING_SPLIT, Batch, Split, blaming

Draw = Callable[[Random, int], Example]
"""Draws one problem of a given length."""

TASK_STEPS = ("encode", "locate", "batch", "room", "place", "places_ahead", "prompts", "write", "read", "predict")
"""The way from text to tokens and back. A task may override `target`, which is held against the machine's trace."""

_MAX_SHAPES = 256


class _Shapes(NamedTuple):
    """One row of each shape that a layout has met."""

    layout: ColumnLayout
    encoder: RowEncoder
    batches: dict[tuple[int, ...], Batch]


class ColumnTask(WrittenTask):
    """A subclass gives a `layout` and `draw`. With a `machine` too, its models can be certified.

    `window` lists the columns that an answer symbol may depend on, counted from its own in writing order. Unless the
    subclass gives `relations`, there is one for each field in each of them, and one for each earlier answer symbol.
    """

    settings_type: ClassVar[type[LengthSettings]] = LengthSettings
    settings: LengthSettings
    layout: ColumnLayout
    window: Sequence[int] = (-1, 0)

    @cached_property
    def relations(self) -> Sequence[Relation]:  # type: ignore[override]
        format = self.layout.format
        cells = [(field.name, place) for field in format.fields for place in self.window]
        cells += [(ANSWER_SEGMENT, place) for place in self.window if place < 0]
        descending = "column" not in self.layout.levels
        return [column_relation(segment, place, descending).named(f"{segment} {place:+}") for segment, place in cells]

    @abstractmethod
    def draw(self, random: Random, length: int) -> Example:
        """One training example whose longest field has `length` symbols."""

    def families(self) -> dict[str, Draw]:
        """The kinds of problem to test at each length."""
        return {"length": self.draw}

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.layout.format.vocabulary

    def sample(self, random: Random, count: int) -> list[Example]:
        # One length a batch needs no padding. These weights give the longer of two uniformly drawn lengths.
        lengths = range(1, self.settings.max_length + 1)
        length = random.choices(lengths, [2 * length - 1 for length in lengths])[0]
        return [self.draw(random, length) for _ in range(count)]

    def draw_batch(self, random: Random, count: int) -> Batch:
        """The same as `batch` gives, but problems of one shape are encoded together and located once."""
        examples = self.sample(random, count)
        steps = ("batch", "locate", "encode", "target")
        plain = type(self.layout) is ColumnLayout and type(self.layout.format) is Format
        plain &= all(getattr(type(self), step) is getattr(ColumnTask, step) for step in steps)
        if plain and self._shapes.layout is not self.layout:
            del self._shapes
        if not plain or (encoded := self._shapes.encoder.encode(examples)) is None:
            return self.batch(examples)
        tokens, shape, known = torch.from_numpy(encoded[0]), encoded[1], self._shapes.batches
        if shape not in known:
            if len(known) >= _MAX_SHAPES:
                known.clear()
            known[shape] = self.batch(examples[:1])
        one, targets, _ = known[shape]
        segments, levels = one.segments.repeat(len(tokens), 1), one.levels.repeat(len(tokens), 1, 1)
        coordinates = replace(one, tokens=tokens[:, :-1], segments=segments, levels=levels)
        return Batch(coordinates, tokens[:, -targets.shape[1] :].clone())

    @cached_property
    def _shapes(self) -> _Shapes:
        return _Shapes(self.layout, RowEncoder(self.layout.format), {})

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        splits = [Split(TRAINING_SPLIT, lambda random, count: [self.sample(random, 1)[0] for _ in range(count)])]
        for family, draw in self.families().items():
            splits += [
                Split(f"{family}-{length}", partial(_repeat, draw, length), family, length) for length in lengths
            ]
        return splits

    def length_of(self, text: str) -> int:
        return max(map(len, self.layout.format.split(text)))

    def check_definition(self, name: str) -> None:
        if not isinstance(getattr(self, "layout", None), ColumnLayout):
            raise RuleboundError(f"{name} must define layout as a rulebound.ColumnLayout.")
        super().check_definition(name)
        if self.machine is not None:
            if not isinstance(self.machine, Machine):
                raise RuleboundError(f"{name} must define machine as Machine(start, step).")
            for example in self._first_examples():
                self.machine.answer(self.layout.format, example.input)

    def column_layout(self) -> ColumnLayout:
        return self.layout

    def overridden_step(self) -> str | None:
        return self._overridden(TASK_STEPS, ColumnTask)

    def _overridden(self, steps: Sequence[str], *bases: type) -> str | None:
        """The first of these methods that the task has from none of the `bases`."""
        for step in steps:
            if step in vars(self) or all(getattr(type(self), step) is not getattr(base, step) for base in bases):
                return step
        return None

    def own_target(self, example: Example) -> list[int] | None:
        if self.layout.format.answer.scratchpad or self._overridden(["target"], ColumnTask):
            return self.target(example, self.encode(example.input)[1])
        return None

    def fits_training(self, example: Example) -> bool:
        return self.length_of(example.input) <= self.settings.max_length

    def locate(self, examples: Sequence[Example]) -> Coordinates:
        rows = []
        for index, example in enumerate(examples):
            with blaming(index):
                prompt, shape = self.encode(example.input)
                rows.append(prompt + self.target(example, shape))
        return self.layout.locate(padded(rows))

    def batch(self, examples: Sequence[Example]) -> Batch:
        whole = self.locate(examples)
        scored = whole.segments == whole.segment_names.index(ANSWER_SEGMENT)
        if self.layout.format.answer.closed:
            scored |= whole.segments == whole.segment_names.index("closing")
        first = int(scored.any(0).nonzero()[0])
        return Batch(whole[:, :-1], whole.tokens.masked_fill(~scored, NO_TARGET)[:, first:])

    def encode(self, text: str) -> tuple[list[int], tuple[int, ...]]:
        fields = self.layout.format.split(text)
        return self.layout.format.encode_prompt(fields), tuple(map(len, fields))

    def room(self, shape: tuple[int, ...]) -> int:
        return self.layout.format.width(shape) + self.layout.format.answer.closed

    def target(self, example: Example, shape: tuple[int, ...]) -> list[int]:
        return self.layout.format.encode_answer(example.output, self.layout.format.width(shape))

    def place(self, tokens: Tensor, shape: tuple[int, ...]) -> Coordinates:
        return self.layout.locate(tokens)

    def read(self, written: list[int], shape: tuple[int, ...]) -> str:
        return self.layout.format.decode_answer(written, self.layout.format.width(shape))

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        for index, example in enumerate(examples):
            with blaming(index):
                self.layout.format.check_answer(example.output)
        answers = self.predict(model, [example.input for example in examples])
        trim = self.layout.format.trim
        right = sum(answer == trim(example.output) for answer, example in zip(answers, examples, strict=True))
        return {"exact_match": right / len(examples)}


def formatted(format: Format, reversal: str | None, padding: str | None = None) -> Format:
    """An ablation of a format that pads its operands and writes its answer units first."""
    content = format.model_dump()
    for field in content["fields"]:
        field["backwards"] = reversal == "all"
        field["pad"] = None if padding == "none" else field["pad"]
    if reversal == "none":
        content["answer"]["direction"] = "left-to-right"
    if padding == "answer":
        content["spare"], content["answer"]["extra"] = format.answer.extra, 0
    return Format.model_validate(content)


def _repeat(draw: Draw, length: int, random: Random, count: int) -> list[Example]:
    return [draw(random, length) for _ in range(count)]
