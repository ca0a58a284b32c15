"""The task of a file that a template explains. Its answers come from the template's PSL program."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import pydantic

from rulebound import psl
from rulebound.errors import RuleboundError, quote
from rulebound.example_files.columns import MAX_COLUMNS, cells_of
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.file_task import FileSettings, FileTask, tidied
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS
from rulebound.structure.layouts.text import TextLayout
from rulebound.tasks.task import RowRead, for_each
from rulebound.templates.program import TemplateProgram, read_answer
from rulebound.templates.template import MAX_CELL

TEMPLATE = "template"


class TemplateSettings(FileSettings):
    columns: int = pydantic.Field(default=1, ge=1, le=MAX_COLUMNS)


class TemplateTask(FileTask):
    """It has no tokens, since no model is trained on it."""

    settings_type = TemplateSettings
    settings: TemplateSettings
    layout = TextLayout()
    program: TemplateProgram

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return ("$", "=")

    def cells(self, text: str) -> list[str]:
        cells = cells_of(tidied(text), self.settings.columns)
        if max(map(len, cells)) > MAX_CELL:
            raise RuleboundError(f"{quote(text)} exceeds a template's limit of {MAX_CELL} characters in a cell.")
        return cells

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        prompts = list(map(self.program.prompt, for_each(self.cells, inputs)))
        engine = psl.compile(psl.parse(self.program.source()))
        return list(map(read_answer, engine.run(prompts, max_new_tokens=self.program.longest_answer)))

    def encode(self, text: str) -> tuple[list[int], None]:
        self.cells(text)
        return [BOUNDARY, EQUALS], None

    def room(self, shape: Any) -> int:
        return self.program.longest_answer

    def target(self, example: Example, shape: Any) -> list[int]:
        return [BOUNDARY]

    def read(self, written: list[int], shape: Any) -> str:
        raise RuleboundError("a template's answers come from its program, and not from tokens.")

    def row_read(self, model: Transformer, text: str, answer: str | None) -> RowRead:
        raise RuleboundError("this run has no trained model. Step through its template.psl with `rulebound psl trace`.")

    def sample(self, random: Random, count: int) -> list[Example]:
        return random.choices(self.rows, k=count)

    def short_examples(self) -> Iterator[Example]:
        return iter(())
