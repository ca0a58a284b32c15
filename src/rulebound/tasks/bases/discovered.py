"""The task of a user's file: its rows, with a layout and relations that are data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Self
from unicodedata import normalize

from rulebound.errors import InputError, RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.example import Example
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.relation import Relation
from rulebound.tasks.bases.columns import TASK_STEPS, ColumnTask
from rulebound.tasks.bases.generative import GenerativeTask
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.task import TRAINING_SPLIT, RowRead, Split

DISCOVERED = "examples"
_EXCERPT_ROWS = 100
_EXCERPT_SYMBOLS = 100_000
_SHOWN_LENGTH, _LONGEST_SHOWN = 3, 60


def tidied(text: str) -> str:
    """An input as it would stand in a file's cell once that has been read."""
    return normalize("NFC", text.replace("\u00a0", " ").strip())


class DiscoveredSettings(LengthSettings):
    rows_sha256: str = ""


class FileTask(GenerativeTask):
    """A task whose problems are the rows of a user's file."""

    from_file = True
    rows: Sequence[Example] = ()
    """In random order. An opened run has a few made-up rows in their place."""

    def excerpt(self) -> Sequence[Example]:
        rows = self.rows[:_EXCERPT_ROWS]
        return rows[: max(1, _EXCERPT_SYMBOLS // max((len(row.input) for row in rows), default=1))]

    def keeping_rows(self, wanted: Callable[[Example], bool]) -> Self:
        kept = super().keeping_rows(wanted)
        kept.rows = list(filter(wanted, self.rows))
        return kept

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


class Discovered(FileTask, ColumnTask):
    """Follow the rule in a file of examples, which a window of columns explains."""

    settings_type = DiscoveredSettings

    def restore(self, layout: Layout, relations: Sequence[Relation], rows: Sequence[Example], place: str) -> None:
        if not isinstance(layout, ColumnLayout):
            raise RuleboundError(f"{place}: a run from a file needs a layout of columns.")
        self.layout, self.relations, self.rows = layout, relations, rows

    def overridden_step(self) -> str | None:
        # This class's `predict` tidies the text, and then takes the usual way.
        return self._overridden(TASK_STEPS, ColumnTask, Discovered)

    def short_examples(self) -> Iterator[Example]:
        example = min(self.rows, key=lambda row: (abs(self.length_of(row.input) - _SHOWN_LENGTH), row))
        if len(example.input) <= _LONGEST_SHOWN:
            yield example

    def draw(self, random: Random, length: int) -> Example:
        return random.choice(self.rows)

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        return super().predict(model, list(map(tidied, inputs)))

    def can_read(self, text: str) -> bool:
        try:
            self.layout.format.split(tidied(text))
        except RuleboundError:
            return False
        return True

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        """A row whose output has a symbol that the format lacks counts as answered wrongly."""
        return super(ColumnTask, self).score(model, examples)

    def matches(self, answer: str, example: Example) -> bool:
        """Cells are text, so 7 does not match 007."""
        spaced = self.layout.format.answer.spaced
        return answer == example.output or (spaced and answer.split() == example.output.split())
