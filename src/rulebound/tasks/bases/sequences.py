"""The base of tasks whose prompts and answers are words, and whose answers end when the model says so."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from rulebound.decoding.greedy import decode_cached
from rulebound.nn.transformer import ModelSettings, TiedReadout, TokenEmbedder, Transformer
from rulebound.structure.coordinates import NO_TARGET, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import ANSWER_SEGMENT
from rulebound.structure.layouts.words import BLANK, TURN, WordLayout
from rulebound.tasks.task import Batch, Task, blaming, next_token_loss

_TOKENS_PER_GROUP = 4096


class SequenceTask(Task):
    """A subclass gives a `layout`, `room`, `sample` and `splits`."""

    layout: WordLayout

    @abstractmethod
    def room(self, prompt: Sequence[str]) -> int:
        """The most tokens that the answer to this prompt can have. A malformed prompt raises `RuleboundError`."""

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.layout.vocabulary

    def answer_limit(self, text: str) -> int:
        return self.room(text.split())

    def dense_decoding(self) -> Literal["always"]:
        return "always"

    def locate(self, examples: Sequence[Example]) -> Coordinates:
        rows = []
        for index, example in enumerate(examples):
            with blaming(index):
                rows.append([*self.layout.encode(example.input), TURN, *self.layout.encode(example.output)])
        return self.layout.locate(flush_right(rows))

    def batch(self, examples: Sequence[Example]) -> Batch:
        whole = self.locate(examples)
        scored = (whole.segments == whole.segment_names.index(ANSWER_SEGMENT)) & (whole.tokens != TURN)
        first = int(scored.any(0).nonzero()[0])
        return Batch(whole[:, :-1], whole.tokens.masked_fill(~scored, NO_TARGET)[:, first:])

    def make_ends(self, settings: ModelSettings) -> tuple[nn.Module, nn.Module]:
        segments = len(self.layout.segment_names) if settings.embed_segments else 0
        embedder = TokenEmbedder(len(self.vocabulary), settings.width, segments)
        return embedder, TiedReadout(embedder.tokens, settings.readout_scale)

    def loss(self, model: Transformer, batch: Batch) -> Tensor:
        return next_token_loss(model, batch)

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        prompts, rooms = [], []
        for index, text in enumerate(inputs):
            with blaming(index):
                prompts.append([*self.layout.encode(text), TURN])
                rooms.append(self.room(text.split()))
        answers = [""] * len(inputs)
        stop = self.layout.ids[self.layout.stop]
        for group in groups_by_length([len(prompt) for prompt in prompts]):
            tokens = flush_right([prompts[index] for index in group])
            spare = max(rooms[index] for index in group) - 1
            coordinates = self.layout.locate(nn.functional.pad(tokens, (0, spare), value=BLANK))
            with blaming(group[0]):
                written = decode_cached(model, coordinates, tokens.shape[1], stop, layout=self.layout)
            for index, row in zip(group, written, strict=True):
                answers[index] = self.layout.decode(row[: rooms[index]])
        return answers

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        return exact_match(self.predict(model, [example.input for example in examples]), examples)


def exact_match(answers: Sequence[str], examples: Sequence[Example]) -> dict[str, float]:
    right = sum(answer.split() == example.output.split() for answer, example in zip(answers, examples, strict=True))
    return {"exact_match": right / len(examples)}


def flush_right(rows: Sequence[Sequence[int]], blank: int = BLANK) -> Tensor:
    """Padding on the left lets prompts of different lengths write their answers in step."""
    tokens = np.full((len(rows), max(map(len, rows))), blank, dtype=np.int64)
    for padded, row in zip(tokens, rows, strict=True):
        padded[-len(row) :] = row
    return torch.from_numpy(tokens)


def groups_by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices in groups of similar length, the longest first."""
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(waiting):
        end = start + max(1, _TOKENS_PER_GROUP // lengths[waiting[start]])
        yield waiting[start:end]
        start = end
