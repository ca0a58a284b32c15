"""The base of tasks whose answer is written column by column under the input."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from random import Random
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rulebound.nn.attention import linear
from rulebound.nn.decoding import decode
from rulebound.nn.transformer import ModelSettings, TokenEmbedder, Transformer
from rulebound.settings import Settings
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.format import ANSWER_SEGMENT, BOUNDARY, Symbols
from rulebound.structure.layout import ColumnLayout, column_relation
from rulebound.structure.relation import Relation
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import NO_TARGET, TRAINING_SPLIT, Batch, Example, Split, Task, blaming, next_token_loss

_TOKENS_PER_GROUP = 4_000_000

Draw = Callable[[Random, int], Example]
"""Draws one problem of a given length."""


class ColumnSettings(Settings):
    max_length: int = Field(default=10, ge=1, le=2000)


class Prompts(NamedTuple):
    """Inputs of one shape, with room for their answers."""

    indices: list[int]
    coordinates: Coordinates
    prompt_length: int
    width: int


class ColumnTask(Task):
    """A subclass gives a `layout` and `draw`. With a `machine` too, its models can be certified.

    `window` lists the columns that an answer symbol may depend on, counted from its own in writing order. Unless the
    subclass gives `relations`, there is one for each field in each of them, and one for each earlier answer symbol.
    """

    settings_type: ClassVar[type[ColumnSettings]] = ColumnSettings
    settings: ColumnSettings
    layout: ColumnLayout
    machine: Machine | None = None
    window: Sequence[int] = (-1, 0)

    @cached_property
    def relations(self) -> Sequence[Relation]:  # type: ignore[override]
        format = self.layout.format
        cells = [(field.name, place) for field in format.fields for place in self.window]
        cells += [(ANSWER_SEGMENT, place) for place in self.window if place < 0]
        return [column_relation(segment, place).named(f"{segment} {place:+}") for segment, place in cells]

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

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        splits = [Split(TRAINING_SPLIT, lambda random, count: [self.sample(random, 1)[0] for _ in range(count)])]
        for family, draw in self.families().items():
            splits += [
                Split(f"{family}-{length}", partial(_repeat, draw, length), family, length) for length in lengths
            ]
        return splits

    def length_of(self, text: str) -> int:
        return max(map(len, self.layout.format.split(text)))

    def locate(self, examples: Sequence[Example]) -> Coordinates:
        format = self.layout.format
        rows = []
        for index, example in enumerate(examples):
            with blaming(index):
                fields = format.split(example.input)
                width = format.width([len(part) for part in fields])
                rows.append(format.encode_prompt(fields) + format.encode_answer(example.output, width))
        tokens = np.full((len(rows), max(map(len, rows))), BOUNDARY, dtype=np.int64)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        return self.layout.locate(torch.from_numpy(tokens))

    def batch(self, examples: Sequence[Example]) -> Batch:
        whole = self.locate(examples)
        scored = whole.segments == whole.segment_names.index(ANSWER_SEGMENT)
        if self.layout.format.answer.closed:
            scored |= whole.segments == whole.segment_names.index("closing")
        first = int(scored.any(0).nonzero()[0])
        return Batch(whole[:, :-1], whole.tokens.masked_fill(~scored, NO_TARGET)[:, first:])

    def make_ends(self, settings: ModelSettings) -> tuple[nn.Module, nn.Module]:
        size = len(self.vocabulary)
        segments = len(self.layout.segment_names) if settings.embed_segments else 0
        return TokenEmbedder(size, settings.width, segments), linear(settings.width, size, settings.readout_scale)

    def loss(self, model: Transformer, batch: Batch) -> Tensor:
        return next_token_loss(model, batch)

    def prompts(self, inputs: Sequence[str]) -> Iterator[Prompts]:
        """Check all inputs, then group them by shape. The room for an answer is computed from its prompt."""
        format = self.layout.format
        shapes: dict[tuple[int, ...], dict[int, list[Symbols]]] = defaultdict(dict)
        for index, text in enumerate(inputs):
            with blaming(index):
                fields = format.split(text)
            shapes[tuple(map(len, fields))][index] = fields
        for lengths, members in shapes.items():
            width = format.width(lengths)
            prompt_length = sum(lengths) + len(lengths) + 1
            length = prompt_length + width - (not format.answer.closed)
            rows = max(1, _TOKENS_PER_GROUP // length)
            everyone = list(members)
            for start in range(0, len(everyone), rows):
                indices = everyone[start : start + rows]
                # Any symbol will do as a placeholder: the layout does not read which one it is.
                tokens = np.full((len(indices), length), len(self.vocabulary) - 1, dtype=np.int64)
                tokens[:, :prompt_length] = [format.encode_prompt(members[index]) for index in indices]
                yield Prompts(indices, self.layout.locate(torch.from_numpy(tokens)), prompt_length, width)

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        answers = [""] * len(inputs)
        for group in self.prompts(inputs):
            with blaming(group.indices[0]):
                written = decode(model, group.coordinates, group.prompt_length, BOUNDARY)
            for index, tokens in zip(group.indices, written, strict=True):
                answers[index] = self.layout.format.decode_answer(tokens, group.width)
        return answers

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        for index, example in enumerate(examples):
            with blaming(index):
                self.layout.format.check_answer(example.output)
        answers = self.predict(model, [example.input for example in examples])
        trim = self.layout.format.trim
        right = sum(answer == trim(example.output) for answer, example in zip(answers, examples, strict=True))
        return {"exact_match": right / len(examples)}


def _repeat(draw: Draw, length: int, random: Random, count: int) -> list[Example]:
    return [draw(random, length) for _ in range(count)]
