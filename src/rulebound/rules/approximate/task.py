"""The task of a file with no exact rule: to write likely answers, as actions along a pointer that was learned."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from random import Random
from typing import Any, NamedTuple, Self

import pydantic
from torch import Tensor
from torch.nn import functional

from rulebound.decoding.beam import Beam, search
from rulebound.errors import RuleboundError, quote, warn
from rulebound.nn.ensemble import members_of
from rulebound.nn.transformer import Transformer
from rulebound.rules.approximate.alignment import Aligner, Pair
from rulebound.rules.approximate.drawing import LocatedRows
from rulebound.rules.approximate.layout import ActionLayout, Chunks
from rulebound.rules.approximate.tags import around_the_stem
from rulebound.rules.approximate.word_errors import word_errors
from rulebound.rules.shared.file_task import PointerTask, tidied
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, MALFORMED, Symbols
from rulebound.structure.layout import Layout
from rulebound.structure.relation import Relation
from rulebound.tasks.bases.padding import padded
from rulebound.tasks.task import Batch, RowRead, for_each

APPROXIMATE = "approximate"
MAX_INPUT_SYMBOLS = 2000  # eight times the longest row; attention is dense, so time grows with its square
MAX_BEAM = 100  # memory grows in proportion, and answers so far down are hardly ever right
_MARGIN = 6.0  # how far a beam's log probability may lag; a member that did not find an answer counts as so far behind
_ROWS_PER_SEARCH = 2000  # bounds the memory of the beams
_ROWS_PER_CHECK = 64  # held-out rows in a batch; they are sorted by length, so small batches spare padding
_SHOWN_LENGTH = 4  # of the input that a report draws, about
_LONGEST_SHOWN = 20  # symbols of both its sides, which fill a page's width


class ApproximateSettings(Settings):
    """A setting that is None is found from the rows. An answer has at most `growth` symbols for each input symbol."""

    rows_sha256: str = ""
    spaced_input: bool | None = None
    spaced_output: bool | None = None
    pointer: bool = True
    surroundings: bool = False
    both_directions: bool = False
    growth: int = pydantic.Field(default=2, ge=1, le=1000)
    beam: int = pydantic.Field(default=5, ge=1, le=MAX_BEAM)
    label_smoothing: float = pydantic.Field(default=0.1, ge=0, lt=1)
    unknown_share: float = pydantic.Field(default=0.02, ge=0, lt=1)


class Guess(NamedTuple):
    """An answer, its log probability, and the likeliest way of writing it."""

    answer: str
    score: float
    chunks: Chunks


class ApproximateTask(PointerTask):
    """Answer as a file of real data does, exceptions and all. Several models, its members, answer together.

    Members come in teams: one that reads forwards and, with `both_directions`, one that reads backwards. Team k does
    not train on `folds[k]`, and stops by those rows.
    """

    settings_type = ApproximateSettings
    settings: ApproximateSettings
    layout: ActionLayout

    folds: Sequence[Sequence[Example]] = ()
    held_out: Sequence[Example] = ()
    backwards = False

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self._aligners: dict[bool, Aligner] = {}
        self._targets: dict[bool, dict[Example, list[int]]] = {False: {}, True: {}}

    def restore(self, layout: Layout, relations: Sequence[Relation], rows: Sequence[Example], place: str) -> None:
        if not isinstance(layout, ActionLayout):
            raise RuleboundError(f"{place}: an approximate run needs a layout of actions.")
        self.layout, self.relations, self.rows = layout, relations, rows

    def team_of(self, member: int) -> int:
        return member // (1 + self.settings.both_directions)

    def member(self, number: int) -> Self:
        own = self._reading(number)
        vars(own).pop("_located", None)
        if self.folds:
            own.held_out = self.folds[self.team_of(number) % len(self.folds)]
            unseen = {row.input for row in own.held_out}
            own.rows = [row for row in self.rows if row.input not in unseen]
        return own

    def _in_order(self, symbols: Symbols) -> Symbols:
        return symbols[::-1] if self.backwards else symbols

    def _pair(self, example: Example) -> Pair:
        return self.encode(example.input)[1], self._in_order(self.layout.output.cut(example.output))

    def encode(self, text: str) -> tuple[list[int], Symbols]:
        own, features = self.layout.tags.split(tidied(text))
        symbols = self._in_order(self.layout.input.cut(own))
        if len(symbols) > MAX_INPUT_SYMBOLS:
            raise RuleboundError(f"{quote(text)} exceeds this model's limit of {MAX_INPUT_SYMBOLS:,} symbols.")
        return self.layout.prompt(symbols, features), symbols

    def room(self, shape: Symbols) -> int:
        return (self.settings.growth + self.layout.points) * (len(shape) + 1) + 1

    def target(self, example: Example, shape: Symbols) -> list[int]:
        return self._whole_rows([example])[0][self.layout.lead + len(shape) + 3 :]

    def _whole_rows(self, examples: Sequence[Example]) -> list[list[int]]:
        """Each example's prompt and actions. They are aligned together, and only once."""
        known = self._targets[self.backwards]
        if new := [example for example in dict.fromkeys(examples) if example not in known]:
            pairs = list(map(self._pair, new))
            for example, pair, own in zip(new, pairs, self._chunk_sizes(pairs), strict=True):
                known[example] = self.encode(example.input)[0] + self.layout.actions(*pair, own)
        return [known[example] for example in examples]

    def _chunk_sizes(self, pairs: Sequence[Pair]) -> list[list[int]]:
        if not self.layout.points:
            return [[]] * len(pairs)
        if self.layout.lead and self.layout.input.known & self.layout.output.known:
            return list(map(around_the_stem, pairs))
        if self.backwards not in self._aligners:
            self._aligners[self.backwards] = Aligner(list(map(self._pair, self.rows)))
        return self._aligners[self.backwards].align(pairs)

    def aligned(self, example: Example) -> Chunks | None:
        """How the learned alignment shares an output among the input's symbols. None if no action could write it."""
        return self.alignments([example])[0] if self._can_write(example) else None

    def alignments(self, examples: Sequence[Example]) -> list[Chunks]:
        rows = zip(examples, self._whole_rows(examples), strict=True)
        return [self.layout.chunks(self.encode(example.input)[1], row) for example, row in rows]

    def _can_write(self, example: Example) -> bool:
        return set(self.layout.output.cut(example.output)) <= self.layout.output.known

    def compare_rows(self, examples: Sequence[Example], place: str) -> None:
        for side, spelling in enumerate((self.layout.input, self.layout.output)):
            cut = spelling.cut if side else self.layout.symbols_of
            strange = sum(not spelling.known.issuperset(cut(example[side])) for example in examples)
            if 2 * strange > len(examples):
                warn(
                    f"{place}: {strange:,} of {len(examples):,} {Example._fields[side]}s have a symbol that training "
                    f"never saw. Check that the columns and the spaces are as in the training rows."
                )
                return

    def read(self, written: list[int], shape: Symbols) -> str:
        return self._guess(written, shape, 0.0).answer

    def _guess(self, written: Sequence[int], symbols: Symbols, score: float) -> Guess:
        chunks = self.layout.chunks(symbols, written)
        output = [symbol for chunk in chunks for symbol in chunk]
        if self.backwards:
            output, chunks = output[::-1], [*(chunk[::-1] for chunk in chunks[-2::-1]), []]
            chunks[0] = output[: len(output) - sum(map(len, chunks[1:]))]
        answer = self.layout.output.join(output)
        return Guess(answer if written[-1] == BOUNDARY else answer + MALFORMED, score, chunks)

    @cached_property
    def _located(self) -> LocatedRows:
        return LocatedRows(self.layout, self._whole_rows(self.rows))

    def draw_batch(self, random: Random, count: int) -> Batch:
        return self._batch_of(self._located.draw(random, count, self.settings.unknown_share))

    def loss(self, model: Transformer, batch: Batch) -> Tensor:
        logits = model(batch.coordinates, last=batch.targets.shape[1]).flatten(0, 1).float()
        smoothing = self.settings.label_smoothing
        return functional.cross_entropy(logits, batch.targets.flatten(), label_smoothing=smoothing)

    def held_out_batches(self, member: int) -> list[Batch]:
        own = self.member(member)
        rows = sorted(own._whole_rows(list(filter(own._can_write, own.held_out))), key=len)
        starts = range(0, len(rows), _ROWS_PER_CHECK)
        return [self._batch_of(self.layout.locate(padded(rows[at : at + _ROWS_PER_CHECK]))) for at in starts]

    def guesses(self, model: Transformer, inputs: Sequence[str], team: int | None = None) -> list[list[Guess]]:
        """For each input the answers that any member found, the best first, by the members' mean log probability."""
        for_each(self.encode, inputs)
        members = [
            (self._reading(number), member)
            for number, member in enumerate(members_of(model))
            if team in (None, self.team_of(number))
        ]
        found: list[list[Guess]] = []
        for start in range(0, len(inputs), _ROWS_PER_SEARCH):
            some = inputs[start : start + _ROWS_PER_SEARCH]
            found += map(_together, zip(*(task._search(member, some) for task, member in members), strict=True))
        return found

    def _reading(self, member: int) -> Self:
        own = copy.copy(self)
        own.backwards = self.settings.both_directions and member % 2 == 1
        return own

    def _search(self, member: Transformer, inputs: Sequence[str]) -> list[dict[str, Guess]]:
        """One member's answers. The ways of writing one answer add up their probabilities."""
        prompts, shapes = zip(*map(self.encode, inputs), strict=True)
        found: list[dict[str, Guess]] = [{} for _ in inputs]
        for own, symbols, beams in zip(found, shapes, self._beams(member, prompts, shapes), strict=True):
            for guess in (self._guess(beam.tokens, symbols, beam.score) for beam in beams):
                if (better := own.get(guess.answer)) is not None:
                    guess = better._replace(score=better.score + math.log1p(math.exp(guess.score - better.score)))
                own[guess.answer] = guess
        return found

    def _beams(self, model: Transformer, prompts: Sequence[list[int]], shapes: Sequence[Symbols]) -> list[list[Beam]]:
        layout, rooms = self.layout, list(map(self.room, shapes))
        return search(model, layout, prompts, BOUNDARY, rooms, layout.allowed, width=self.settings.beam, margin=_MARGIN)

    def row_read(self, model: Transformer, text: str, answer: str | None) -> RowRead:
        prompt, shape = self.encode(text)
        if answer is None:
            [beams] = self._beams(model, [prompt], [shape])
            return self._row_of(prompt, beams[0].tokens, shape)
        if self.aligned(Example(text, answer)) is None:
            raise RuleboundError(f"the answer {quote(answer)} has a symbol that this model cannot write.")
        return super().row_read(model, text, answer)

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        return [guesses[0].answer for guesses in self.guesses(model, inputs)]

    def matches(self, answer: str, example: Example) -> bool:
        return self.layout.output.cut(answer) == self.layout.output.cut(example.output)

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, Any]:
        for_each(self.encode, [example.input for example in examples])
        inputs = list(dict.fromkeys(example.input for example in examples))
        return word_errors(dict(zip(inputs, self.predict(model, inputs), strict=True)), examples, self.layout.output)

    def short_examples(self) -> Iterator[Example]:
        example = min(self.rows, key=lambda row: (abs(len(self.encode(row.input)[1]) - _SHOWN_LENGTH), row))
        if sum(map(len, self._pair(example))) <= _LONGEST_SHOWN:
            yield example


def _together(members: Sequence[dict[str, Guess]]) -> list[Guess]:
    floors = [max(guess.score for guess in own.values()) - _MARGIN for own in members]
    guesses = {guess.answer: guess for own in reversed(members) for guess in own.values()}
    scores = {
        answer: sum(own[answer].score if answer in own else floor for own, floor in zip(members, floors, strict=True))
        for answer in guesses
    }
    ranked = sorted(guesses, key=lambda answer: (-scores[answer], answer))
    return [guesses[answer]._replace(score=scores[answer] / len(members)) for answer in ranked]
