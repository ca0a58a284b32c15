"""A template as its run keeps it, and the verdict on it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar, Self

from rulebound.blocks import Block, Code, Table, Text
from rulebound.certificate.proof import Proof, UncheckedError
from rulebound.errors import RuleboundError
from rulebound.example_files.columns import MAX_COLUMNS, cells_of
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.rows import fingerprint
from rulebound.rules.shared.rule import PROGRAM, Finished, Paragraph, Request, Rule, Stored
from rulebound.rules.shared.verdict import Verdict
from rulebound.rules.template.task import TEMPLATE, TemplateTask
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Form
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task
from rulebound.templates.pieces import Row
from rulebound.templates.program import TemplateProgram
from rulebound.templates.search import MIN_ROWS, find_template
from rulebound.templates.template import Template
from rulebound.training.recipe import Recipe, bundled_recipe

_CHECKED_ROWS = 200  # that the program itself is run on; the search has checked all by the fast path
_SHOWN_RIVALS = 3


class _Content(Settings):
    template: Template


@dataclass(frozen=True)
class TemplateRule(Rule):
    kind: ClassVar[str] = TEMPLATE
    tasks: ClassVar[Mapping[str, type[Task]]] = {TEMPLATE: TemplateTask}
    min_rows: ClassVar[int] = MIN_ROWS
    max_columns: ClassVar[int] = MAX_COLUMNS
    has_model: ClassVar[bool] = False

    file_task: TemplateTask

    @classmethod
    def find(cls, request: Request) -> "TemplateCandidate | None":
        distinct = dict.fromkeys([*request.rows, *request.examples.values()])  # those that were outvoted must fit too
        rows = [Row(tuple(cells_of(row.input, request.columns)), row.output) for row in distinct]
        template = find_template(rows)
        return None if template is None else TemplateCandidate(request, rows, template)

    @property
    def template(self) -> Template:
        return self.file_task.program.template

    def task(self) -> TemplateTask:
        return self.file_task

    def doubts(self, answered: Sequence[Example]) -> list[str | None]:
        return [self.template.answer(self.file_task.cells(row.input))[1] for row in answered]

    def proofs(self, model: Transformer, reference: Machine | None) -> Iterator[Proof[Any]]:
        raise UncheckedError("There are no trained weights to check: the program is the rule.")

    def words(self, verdict: Verdict | None) -> list[str]:
        return self.template.in_words()

    def tables(self, verdict: Verdict | None) -> list[Table]:
        rows: list[list[object]] = []
        for number, branch in enumerate(self.template.branches, 1):
            for part in branch.ways[0]:
                named = [repr(part)] if isinstance(part, str) else [one.in_words(self.template.columns) for one in part]
                rows.append([number, named[0], "; ".join(named[1 : 1 + _SHOWN_RIVALS])])
        note = "Where a rival gives another text, the answer is doubted."
        return [Table("Parts of the answer", ("branch", "writes", "nearest rivals"), rows, note)]

    def to_dict(self) -> dict[str, Any]:
        task = self.file_task
        cells = task.cells(task.rows[0].input)
        return {"program": task.program.source(cells), "prompt": task.program.prompt(cells)}

    def describe(self, verdict: Verdict | None, examples: Sequence[Example]) -> list[Block]:
        lines = [[Code(line)] for line in self.to_dict()["program"].splitlines() if line]
        program = Table("The program", (PROGRAM,), lines, name="program", style="listing", form="folded")
        return [*map(Text, self.words(verdict)), *self.tables(verdict), program]

    def describe_verdict(self, verdict: Verdict) -> list[Block]:
        return []

    def will_doubt(self) -> str:
        return (
            "an input that lacks a field which the template needs, has a shape that no row had, is like only one row, "
            "or on which another template that fits every row answers otherwise"
        )

    def gives_away(self) -> str:
        return "Nothing is trained. A search writes the program, and plain code cuts and spells the fields."

    def check_graph(self) -> None:
        raise RuleboundError(f"a template has no trained model. Use --to python, or `psl compile` on its {PROGRAM}.")

    def python_source(self, model: Transformer, docstring: Sequence[Paragraph]) -> str:
        from rulebound.rules.shared.module_source import module_source  # only an export should pay for loading jinja2

        return module_source({"template": "template/module.py.jinja", "form": Form(), "rule": self.template}, docstring)

    def save(self) -> Stored:
        return Stored(_Content(template=self.template).model_dump(mode="json"))

    @classmethod
    def load(cls, stored: Stored, task: Task, model: Transformer) -> Self:
        if not isinstance(task, TemplateTask):
            raise RuleboundError(f"{stored.path}: the file belongs to a template's run, and this is none.")
        task = copy.copy(task)
        task.program = TemplateProgram(_Content.parse(stored.content, str(stored.path)).template)
        return cls(task)


class TemplateCandidate:
    def __init__(self, request: Request, rows: Sequence[Row], template: Template) -> None:
        self.request, self._rows = request, rows
        found = {"data.rows_sha256": fingerprint(request.rows), "data.columns": request.columns}
        self._recipe = bundled_recipe(TEMPLATE, TEMPLATE).updated(found)
        task = self._recipe.make_task()
        assert isinstance(task, TemplateTask)
        task.rows, task.program = request.rows, TemplateProgram(template)
        self._rule = TemplateRule(task)

    def task(self) -> TemplateTask:
        return self._rule.file_task

    def recipe(self, base: Recipe) -> Recipe:
        return self._recipe

    def finish(self, model: Transformer) -> Finished:
        task, count = self.task(), len(self.request.examples)
        checked = task.rows[:_CHECKED_ROWS]
        if task.predict(model, [row.input for row in checked]) != [row.output for row in checked]:
            raise RuleboundError(
                "The template's program does not give its rows' answers. This is a fault in rulebound."
            )
        reason = (
            f"A template fits all {count:,} rows. Where another fits them too and answers otherwise, there is a doubt."
        )
        figures = {"rows": count, "skipped": [], "held_out": self._held_out()}
        verdict = {"verdict": "ok", "reason": reason, "hypothesis": TEMPLATE, "layout": self._rule.words(None)}
        return Finished(self._rule, Verdict.model_validate(verdict | figures), {PROGRAM: task.program.source()})

    def _held_out(self) -> float | None:
        """The share of a fifth of the rows that a template of the others gets right."""
        count = max(1, len(self._rows) // 5)
        if len(self._rows) - count < MIN_ROWS:
            return None
        other = find_template(self._rows[count:])
        return fmean(other is not None and other.answer(row.cells)[0] == row.answer for row in self._rows[:count])
