"""A toy kind that is found in a file: the output is one of two columns of digits. Each that fits is a rival."""

from dataclasses import dataclass
from string import digits
from types import MappingProxyType

from rulebound import Answer, ColumnLayout, ColumnTask, Example, Field, Format, KeyIn, Offset
from rulebound.blocks import Table
from rulebound.example_files.columns import join_cells, split_cells
from rulebound.rules.registry import register_kind
from rulebound.rules.shared.file_task import FileSettings, FileTask
from rulebound.rules.shared.rule import Finished, Rule, Stored
from rulebound.rules.shared.verdict import Verdict

_FIELDS = [Field(name=name, symbols=tuple(digits)) for name in "ab"]


class PickTask(FileTask, ColumnTask):
    """It trains on made-up cells, since a handful of rows shows too few."""

    settings_type = FileSettings
    layout = ColumnLayout(format=Format(fields=_FIELDS, separators=("|",), answer=Answer(symbols=tuple(digits))))
    relations = (KeyIn("a") & Offset(1), KeyIn("b") & Offset(1))
    column = 0

    def draw(self, random, length):
        cells = ["".join(random.choices(digits, k=length)) for _ in _FIELDS]
        return Example(join_cells(cells), cells[self.column])


@register_kind
@dataclass(frozen=True)
class PickRule(Rule):
    kind = "pick"
    tasks = MappingProxyType({"pick": PickTask})
    min_rows = 3
    max_columns = 2

    file_task: PickTask
    columns: list[int]  # all that fit the rows; the model learns the first

    @classmethod
    def find(cls, request):
        rows = [(split_cells(row.input), row.output) for row in request.rows]
        columns = [at for at in range(request.columns) if all(cells[at] == output for cells, output in rows)]
        if request.columns != 2 or not columns:
            return None
        task = PickTask(FileSettings())
        task.rows, task.column = request.rows, columns[0]
        return cls(task, columns)

    def task(self):
        return self.file_task

    def recipe(self, base):
        settings = {"training.steps": 60, "training.pool": 0, "training.batch_size": 32, "model.width": 32}
        return base.model_copy(update={"task": "pick"}).updated(settings)

    def finish(self, model):
        rows = self.file_task.rows
        fits = self.file_task.predict(model, [row.input for row in rows]) == [row.output for row in rows]
        verdict = Verdict(
            verdict="ok" if fits else "unsure",
            reason="The model answers every row." if fits else "The model misses some rows.",
            hypothesis=self.kind,
            layout=[f"The output is column {self.columns[0] + 1}."],
            rows=len(rows),
            skipped=[],
        )
        return Finished(self, verdict)

    def doubts(self, answered):
        rivals = ({split_cells(text)[at] for at in self.columns} - {answer} for text, answer in answered)
        return [f"a rival answers {min(others)}" if others else None for others in rivals]

    def tables(self, verdict):
        return [Table("Columns that fit", ["column"], [[at + 1] for at in self.columns])]

    def save(self):
        return Stored(self.columns)

    @classmethod
    def load(cls, stored, task, model):
        return cls(task, stored.content)
