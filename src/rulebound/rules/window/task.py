"""The task of a file that a window of columns explains."""

import copy
from collections.abc import Iterator, Sequence
from random import Random
from typing import Self

from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.file_task import LONGEST_SHOWN, SHOWN_LENGTH, FileSettings, FileTask, tidied
from rulebound.structure.example import Example
from rulebound.structure.format import Form, Symbols
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.relation import Relation
from rulebound.tasks.bases.columns import TASK_STEPS, ColumnTask
from rulebound.tasks.machine import Machine

WINDOW_TASK = "examples"


class WindowTask(FileTask, ColumnTask):
    """Follow the rule in a file of examples, which a window of columns explains."""

    settings_type = FileSettings

    def restore(self, layout: Layout, relations: Sequence[Relation], rows: Sequence[Example], place: str) -> None:
        if not isinstance(layout, ColumnLayout):
            raise RuleboundError(f"{place}: a run from a file needs a layout of columns.")
        self.layout, self.relations, self.rows = layout, relations, rows

    def overridden_step(self) -> str | None:
        # This class's `predict` tidies the text, and then takes the usual way.
        return self._overridden(TASK_STEPS, ColumnTask, WindowTask)

    def following(self, machine: Machine) -> Self:
        """A copy that is checked against a user's machine.

        The stored rows have the model's own answers. Where the machine differs, that is a matter for the certificate.
        """
        task = copy.copy(self)
        task.machine = machine
        if self.has_made_up_rows:
            answers = {row.input: machine.answer(self.layout.format, row.input) for row in self.rows}
            task.rows = [Example(text, one) for text, one in answers.items() if one is not None] or self.rows
        return task

    def short_examples(self) -> Iterator[Example]:
        example = min(self.rows, key=lambda row: (abs(self.length_of(row.input) - SHOWN_LENGTH), row))
        if len(example.input) <= LONGEST_SHOWN:
            yield example

    def draw(self, random: Random, length: int) -> Example:
        return random.choice(self.rows)

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        return super().predict(model, list(map(tidied, inputs)))

    @property
    def form(self) -> Form:
        return self.layout.format

    def fields(self, text: str) -> list[Symbols]:
        return self.layout.format.read(tidied(text))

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
