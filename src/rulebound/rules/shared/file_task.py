"""The task of a user's file: its rows, with a layout and relations that are data."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Self
from unicodedata import normalize

from torch import Tensor

from rulebound.errors import InputError, RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import Form, Symbols
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.pointer import TURN, PointerLayout
from rulebound.structure.relation import Relation
from rulebound.tasks.bases.generative import GenerativeTask, follows
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.task import TRAINING_SPLIT, RowRead, Split, Task

_EXCERPT_ROWS, _EXCERPT_SYMBOLS = 100, 100_000  # enough to try a model on, in a moment
SHOWN_LENGTH, LONGEST_SHOWN = 3, 60  # a report draws a row of about the first length; the second fills a page's width


def tidied(text: str) -> str:
    """An input as it would stand in a file's cell once that has been read."""
    return normalize("NFC", text.replace("\u00a0", " ").strip())


class FileSettings(LengthSettings):
    rows_sha256: str = ""


class FileTask(GenerativeTask):
    """A task whose problems are the rows of a user's file."""

    from_file = True
    rows: Sequence[Example] = ()
    """In random order. An opened run has a few made-up rows in their place."""

    has_made_up_rows = True
    """Runs before format 3 kept some of the user's rows instead."""

    def restore(self, layout: Layout, relations: Sequence[Relation], rows: Sequence[Example], place: str) -> None:
        super().restore(layout, relations, rows, place)
        self.rows = rows

    @property
    def form(self) -> Form:
        """What stands around and between an input's fields."""
        return Form()

    def fields(self, text: str) -> list[Symbols]:
        return [tidied(text)]

    def can_read(self, text: str) -> bool:
        """Whether an input has the task's form, as far as can be told without a model."""
        try:
            self.encode(tidied(text))
        except RuleboundError:
            return False
        return True

    def excerpt(self) -> Sequence[Example]:
        rows = self.rows[:_EXCERPT_ROWS]
        return rows[: max(1, _EXCERPT_SYMBOLS // max((len(row.input) for row in rows), default=1))]

    def keeping_rows(self, wanted: Callable[[Example], bool]) -> Self:
        kept = copy.copy(self)
        kept.rows = list(filter(wanted, self.rows))
        return kept

    def short_examples(self) -> Iterator[Example]:
        example = min(self.rows, key=lambda row: (abs(len(row.input) - SHOWN_LENGTH), row))
        if len(example.input) <= LONGEST_SHOWN:
            yield example

    def row_read(self, model: Transformer, text: str, answer: str | None) -> RowRead:
        return super().row_read(model, tidied(text), answer)

    def pool(self, random: Random, count: int) -> Sequence[Example]:
        return self.rows[:count]

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        if lengths:
            raise RuleboundError(
                "--length: only your file knows this rule, so there are no test problems of a chosen length. "
                "Pass long examples with --data."
            )
        return [Split(TRAINING_SPLIT, lambda random, count: list(self.rows[:count]))]

    def try_predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        """As `predict`, but an input that the format cannot take gets an empty answer."""
        with suppress(InputError):
            return self.predict(model, inputs)
        readable = list(filter(self.can_read, inputs))
        answers = dict(zip(readable, self.predict(model, readable), strict=True))
        return [answers.get(text, "") for text in inputs]


class PointerTask(FileTask):
    """A file's task whose answer is written along a pointer into the input, and so may have any length."""

    layout: PointerLayout
    allows_empty_outputs = True

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.layout.vocabulary

    def sample(self, random: Random, count: int) -> list[Example]:
        return random.choices(self.rows, k=count)

    def _scored(self, whole: Coordinates) -> Tensor:
        answer = follows(whole.tokens == TURN)
        return answer & ~follows(answer & (whole.tokens == self.closing_token))


def file_task_of(task: Task) -> FileTask:
    """For a task that is `from_file`."""
    assert isinstance(task, FileTask)
    return task
