"""Hardened cursors as their run keeps them. The tables are among the model's weights; this adds the evidence."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, Self

from rulebound.blocks import Block, Table, Text
from rulebound.certificate.proof import Proof, UncheckedError, UnsupportedError
from rulebound.errors import RuleboundError, quote
from rulebound.nn.cursor_prior import KIND, CursorPrior
from rulebound.nn.cursors import Cursors
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import load_weights
from rulebound.rules.cursors.closing import selected
from rulebound.rules.cursors.counted import Counted
from rulebound.rules.cursors.description import GIVES_AWAY, MOVE_COLUMNS, draw_paths
from rulebound.rules.cursors.exploration import Reference
from rulebound.rules.cursors.proof import CursorProof
from rulebound.rules.cursors.reading import prior_of
from rulebound.rules.cursors.task import CURSOR_TASK, CodedCursorTask, CursorTask, FileCursorTask
from rulebound.rules.shared.description import MAX_SHOWN_SYMBOLS, SHOWN_SYMBOLS
from rulebound.rules.shared.file_task import tidied
from rulebound.rules.shared.portable.forms import Forms
from rulebound.rules.shared.portable.scope import Scope
from rulebound.rules.shared.rule import Paragraph, Prediction, Rule, Stored
from rulebound.rules.shared.verdict import Verdict, doubt_of_verdict
from rulebound.rules.window.inferred import as_machine
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS
from rulebound.tasks.bases.columns import ColumnTask
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task

_TWIN = "twin/"
_SHOWN_MOVES = 60  # rows of the table in a report
_MACHINE_CHECKS = 200  # problems on which a task's machine must give the task's answers


class Evidence(Settings):
    """What is stored as JSON. A coded task has only the words and the moves."""

    words: tuple[str, ...]
    moves: tuple[tuple[str | int, ...], ...]
    attempts: int
    forms: Forms | None = None
    scope: Scope | None = None
    counted: Counted | None = None
    verdict: str = "ok"


@dataclass(frozen=True)
class CursorRule(Rule):
    kind: ClassVar[str] = KIND
    tasks: ClassVar[Mapping[str, type[Task]]] = {CURSOR_TASK: FileCursorTask}
    module_holds: ClassVar[str] = "weights"

    own_task: CursorTask
    model: Transformer
    evidence: Evidence
    snapshots: Sequence[Cursors] = field(default=())
    twin: Transformer | None = None  # a second model of the same rows, with cursors from another attempt

    def task(self) -> CursorTask:
        return self.own_task

    def answer(self, model: Transformer, inputs: Sequence[str]) -> list[Prediction]:
        task = self.own_task
        answers = [Prediction(*answer) for answer in task.answers(model, inputs)]
        if self.twin is None:
            return answers
        theirs = task.for_model(self.twin).predict(self.twin, inputs)
        return [
            Prediction(answer, self.strangeness(text, answer) or malformed or self._contested(answer, other))
            for text, (answer, malformed), other in zip(inputs, answers, theirs, strict=True)
        ]

    def strangeness(self, text: str, answer: str) -> str | None:
        """A rival rule that answers otherwise, or a shape or a form that no row had."""
        scope, forms = self.evidence.scope, self.evidence.forms
        assert scope is not None and forms is not None
        return scope.doubt(tidied(text), answer) or forms.doubt(
            self.own_task.fields(text), answer, scope.ignores_words()
        )

    def _contested(self, answer: str, other: str) -> str | None:
        if other != answer:
            return f"a second model of the same rows answers {quote(other)}"
        return doubt_of_verdict(self.evidence.verdict)

    def proofs(self, model: Transformer, reference: Machine | None) -> Iterator[Proof[Any]]:
        task = self.own_task.for_model(model)
        yield self._file_proof(task, reference) if isinstance(task, FileCursorTask) else coded_proof(task, reference)

    def _file_proof(self, task: FileCursorTask, machine: Machine | None) -> CursorProof:
        if (counted := self.evidence.counted) is None:
            raise UncheckedError(
                "Nothing was checked: counting found no machine over columns in these rows to hold the cursors against."
            )
        format = counted.format
        marks = [task.tokens_of(mark, mark) for mark in (format.prefix, *format.separators, format.suffix)]
        marks[0], marks[-1] = [BOUNDARY, *marks[0]], [*marks[-1], EQUALS]
        reference = Reference(format, machine or as_machine(counted.machine), marks, task.symbol_ids, counted.lead)
        return CursorProof(task, reference, task.excerpt() if machine is None else (), inferred=machine is None)

    def words(self, verdict: Verdict | None) -> list[str]:
        return list(self.evidence.words)

    def tables(self, verdict: Verdict | None) -> list[Table]:
        note = "What the cursors did along some training rows. A dot is any symbol but a mark, and [ ] is the cursor."
        return [Table("Moves", MOVE_COLUMNS, self.evidence.moves, note)]

    def to_dict(self) -> dict[str, Any]:
        return {"backwards": self.own_task.backwards, "attempts": self.evidence.attempts}

    def describe(self, verdict: Verdict | None, examples: Sequence[Example]) -> list[Block]:
        task = self.own_task
        blocks: list[Block] = [*map(Text, self.words(verdict)), self.tables(verdict)[0].listing("moves", _SHOWN_MOVES)]
        rows = examples or [row for seed in range(20) for row in task.sample(Random(seed), 1)]
        if short := [row for row in rows if len(row.input + row.output) <= MAX_SHOWN_SYMBOLS]:
            example = min(short, key=lambda row: (abs(len(row.input) - SHOWN_SYMBOLS), row))
            blocks += draw_paths(self.model, task, example, self.snapshots)
        return blocks

    def gives_away(self) -> str:
        return GIVES_AWAY

    def check_graph(self) -> None:
        raise RuleboundError(
            "cursors move in a loop over the answer, which an ONNX graph of ours lacks. Use --to python."
        )

    def python_source(self, model: Transformer, docstring: Sequence[Paragraph]) -> str:
        from rulebound.rules.cursors.export import cursor_values
        from rulebound.rules.shared.module_source import module_source  # only an export should pay for loading jinja2

        values, evidence = cursor_values(self.own_task, model, self.twin), self.evidence
        return module_source(values, docstring, doubt_of_verdict(evidence.verdict), evidence.forms, evidence.scope)

    def save(self) -> Stored:
        parts = {f"snapshot {number}/": cursors for number, cursors in enumerate(self.snapshots)}
        models = parts if self.twin is None else {**parts, _TWIN: self.twin}
        tensors = {start + name: tensor for start, own in models.items() for name, tensor in own.state_dict().items()}
        return Stored(self.evidence.model_dump(mode="json"), tensors)

    @classmethod
    def load(cls, stored: Stored, task: Task, model: Transformer) -> Self:
        evidence = Evidence.parse(stored.content, str(stored.path))
        if not isinstance(model.prior, CursorPrior) or task.from_file != isinstance(task, FileCursorTask):
            raise RuleboundError(f"{stored.path}: the file belongs to a run with cursors, and this is none.")

        def part(start: str) -> dict[str, Any]:
            return {name.removeprefix(start): one for name, one in stored.tensors.items() if name.startswith(start)}

        snapshots: list[Cursors] = []
        while "bias" in (tensors := part(f"snapshot {len(snapshots)}/")):
            snapshots.append(selected(prior_of(model).cursors, [0] * tensors["bias"].shape[-1]))
            load_weights(snapshots[-1], tensors, stored.path)
        if not isinstance(task, FileCursorTask):
            return cls(CodedCursorTask(task).for_model(model), model, evidence, snapshots)
        if evidence.forms is None or evidence.scope is None:
            raise RuleboundError(f"{stored.path}: the file is damaged; it lacks the rows' forms. Train the run again.")
        twin = copy.deepcopy(model)
        load_weights(twin, part(_TWIN), stored.path)
        return cls(task.for_model(model), model, evidence, snapshots, twin)


def coded_proof(task: CursorTask, machine: Machine | None) -> CursorProof:
    assert isinstance(task, CodedCursorTask)
    coded = task.coded
    if not isinstance(coded, ColumnTask) or machine is None:
        raise UnsupportedError("its task gives no state machine over columns to check it against")
    marks = [[token] for token in (BOUNDARY, *task.separator_ids, EQUALS)]
    reference = Reference(coded.layout.format, machine, marks, task.symbol_ids, task.ignored_lead)
    random = Random("machine")
    return CursorProof(task, reference, [one for _ in range(_MACHINE_CHECKS) for one in coded.sample(random, 1)])
