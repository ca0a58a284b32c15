"""The base of tasks whose answer is written column by column under the input."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from random import Random
from typing import ClassVar

from torch import Tensor

from rulebound.decoding.forcing import would_write
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import ANSWER_SEGMENT, Format
from rulebound.structure.layouts.columns import ColumnLayout, column_relation
from rulebound.structure.relation import Relation
from rulebound.structure.rows import RowEncoder
from rulebound.tasks.bases.generative import Written
from rulebound.tasks.bases.lengths import DrawnByLength
from rulebound.tasks.bases.shaped import ShapedTask
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Batch, for_each

TASK_STEPS = ("encode", "locate", "batch", "room", "place", "places_ahead", "prompts", "write", "read", "predict")
"""The way from text to tokens and back. A task may override `target`, which is held against the machine's trace."""

_FORCED_FROM, _MOST_FORCED = 100, 2_000_000
"""The characters in one input, and in all, between which scoring takes teacher forcing for decoding."""

_DECODED = 5
"""So many problems are decoded all the same. If they score otherwise, all are."""


class ColumnTask(DrawnByLength, ShapedTask):
    """A subclass gives a `layout` and `draw`. With a `machine` too, its models can be certified.

    `window` lists the columns that an answer symbol may depend on, counted from its own in writing order. Unless the
    subclass gives `relations`, there is one for each field in each of them, and one for each earlier answer symbol.
    """

    layout: ColumnLayout
    window: Sequence[int] = (-1, 0)
    takes_cursors = True
    ignored_lead: ClassVar[str | None] = None
    """A symbol that changes no answer at the start of a field, as 0 in a sum. Cursors read fields without it."""

    _row_encoder: RowEncoder | None = None

    @cached_property
    def relations(self) -> Sequence[Relation]:  # type: ignore[override]
        format = self.layout.format
        cells = [(field.name, place) for field in format.fields for place in self.window]
        cells += [(ANSWER_SEGMENT, place) for place in self.window if place < 0]
        descending = "column" not in self.layout.levels
        return [column_relation(segment, place, descending).named(f"{segment} {place:+}") for segment, place in cells]

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.layout.format.vocabulary

    def draw_batch(self, random: Random, count: int) -> Batch:
        return self.batch_at_once(self.sample(random, count))

    def batch_at_once(self, examples: Sequence[Example]) -> Batch:
        """Problems of one shape are encoded together and located once."""
        return self._of_one_shape(examples) or self.batch(examples)

    def _of_one_shape(self, examples: Sequence[Example]) -> Batch | None:
        plain = type(self.layout) is ColumnLayout and type(self.layout.format) is Format
        if not plain or self._overridden(("batch", "locate", "encode", "target"), ColumnTask):
            return None
        if self._row_encoder is None or self._row_encoder.layout is not self.layout:
            self._row_encoder = RowEncoder(self.layout)
        encoded = self._row_encoder.batch(examples)
        return None if encoded is None else Batch(*encoded)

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

    def _scored(self, whole: Coordinates) -> Tensor:
        scored = whole.segments == whole.segment_names.index(ANSWER_SEGMENT)
        if self.layout.format.answer.closed:
            scored |= whole.segments == whole.segment_names.index("closing")
        return scored

    def encode(self, text: str) -> tuple[list[int], tuple[int, ...]]:
        fields = self.layout.format.split(text)
        return self.layout.format.encode_prompt(fields), tuple(map(len, fields))

    def room(self, shape: tuple[int, ...]) -> int:
        return self.layout.format.width(shape) + self.layout.format.answer.closed

    def target(self, example: Example, shape: tuple[int, ...]) -> list[int]:
        return self.layout.format.encode_answer(example.output, self.layout.format.width(shape))

    def place(self, tokens: Tensor, shape: tuple[int, ...]) -> Coordinates:
        return self.layout.locate(tokens)

    def write(self, model: Transformer, inputs: Sequence[str]) -> Iterator[Written]:
        if not any(field.may_be_empty for field in self.layout.format.fields):
            yield from super().write(model, inputs)
            return
        # The answer to an empty input may have no column, and then there is nothing to decode.
        shapes = for_each(lambda text: self.encode(text)[1], inputs)
        kept = [index for index, shape in enumerate(shapes) if self.room(shape)]
        yield from ((index, [], shape) for index, shape in enumerate(shapes) if not self.room(shape))
        for index, tokens, shape in super().write(model, [inputs[index] for index in kept]):
            yield kept[index], tokens, shape

    def read(self, written: list[int], shape: tuple[int, ...]) -> str:
        return self.layout.format.decode_answer(written, self.layout.format.width(shape))

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        for_each(self.layout.format.check_answer, [example.output for example in examples])
        right = self._forced(model, examples)
        if right is not None and super().score(model, examples[:_DECODED]) == _share(right[:_DECODED]):
            return _share(right)
        return super().score(model, examples)

    def _forced(self, model: Transformer, examples: Sequence[Example]) -> list[bool] | None:
        """Which of many long problems the model gets right, if teacher forcing is known to tell."""
        sizes = [len(example.input) for example in examples]
        if len(sizes) <= _DECODED or min(sizes) < _FORCED_FROM or sum(sizes) > _MOST_FORCED:
            return None
        overridden = self._overridden((*TASK_STEPS, "matches", "exact_match"), ColumnTask)
        if overridden or self.layout.format.answer.scratchpad:
            return None
        batch = self._of_one_shape(examples)
        right = None if batch is None else would_write(model, batch.coordinates, batch.targets)
        return None if right is None else right.tolist()

    def matches(self, answer: str, example: Example) -> bool:
        return answer == self.layout.format.trim(example.output)


def _share(right: Sequence[bool]) -> dict[str, float]:
    return {"exact_match": sum(right) / len(right)}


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
