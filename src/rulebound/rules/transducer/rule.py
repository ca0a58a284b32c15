"""A transducer as its run keeps it. Its edges are in the task's layout; this adds what else the rows vouch for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from rulebound.blocks import Block, Table
from rulebound.certificate.proof import Proof
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.file_task import tidied
from rulebound.rules.shared.forms import gather_forms
from rulebound.rules.shared.portable.forms import Forms, Place, misplaced, symbol_class
from rulebound.rules.shared.portable.rivals import disagreement
from rulebound.rules.shared.portable.scope import Scope
from rulebound.rules.shared.rule import Paragraph, Prediction, Rule, Stored
from rulebound.rules.shared.scope import gather_scope
from rulebound.rules.shared.verdict import Verdict, doubt_of_verdict
from rulebound.rules.transducer import stack_layout as _stack_layout  # noqa: F401 (it registers its layout)
from rulebound.rules.transducer.description import GIVES_AWAY, describe_transducer, pass_as_dict, pass_tables
from rulebound.rules.transducer.proof import TraceProof
from rulebound.rules.transducer.task import TRANSDUCER_TASK, TransducerTask
from rulebound.rules.transducer.transducer import Tape, Transducer
from rulebound.rules.transducer.wording import describe_rule
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Symbols
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task

_ROWS_FOR_A_CONSTANT = 10  # fewer rows share a symbol by chance


class _Content(Settings):
    """What is stored as JSON. Runs of format 2 have neither a `scope` nor `rivals`."""

    tape: Tape
    forms: Forms
    templates: dict[int, tuple[Place, ...]]
    scope: Scope | None = None
    rivals: tuple[Transducer, ...] = ()
    verdict: str = "ok"


@dataclass(frozen=True)
class TransducerRule(Rule):
    kind: ClassVar[str] = "machine"
    tasks: ClassVar[Mapping[str, type[Task]]] = {TRANSDUCER_TASK: TransducerTask}

    file_task: TransducerTask
    forms: Forms
    templates: dict[int, tuple[Place, ...]]  # the places of each width, if a single field had only a few, as dates do
    scope: Scope | None
    rivals: tuple[Transducer, ...] = ()  # they need a store or parts, and fit the rows too
    verdict: str = "ok"

    @classmethod
    def gather(cls, task: TransducerTask, grows: bool) -> Self:
        transducer, tape = task.layout.rule, task.layout.rule.tape
        inputs = [tape.fields(row.input) for row in task.rows]
        forms = gather_forms(tape.names, inputs, None, long=0, run=1, nested=transducer.store == "stack")
        by_width: dict[int, list[Symbols]] = defaultdict(list)
        for part in (fields[0] for fields in inputs if not grows and not tape.separators):
            by_width[len(part)].append(part)
        templates = {width: tuple(map(_place, zip(*parts, strict=True))) for width, parts in by_width.items()}
        return cls(task, forms, templates, gather_scope(task.rows, nested=transducer.store is not None))

    def task(self) -> TransducerTask:
        return self.file_task

    @property
    def transducer(self) -> Transducer:
        return self.file_task.layout.rule

    def answer(self, model: Transformer, inputs: Sequence[str]) -> list[Prediction]:
        answers = zip(inputs, self.file_task.answers(model, inputs), strict=True)
        return [Prediction(answer, self.doubt(text, answer, weak_step)) for text, (answer, weak_step) in answers]

    def doubt(self, text: str, answer: str, weak_step: str | None) -> str | None:
        """Why the rows do not decide an input. `weak_step` is the first of the model's trace that they leave open."""
        text, scope = tidied(text), self.scope
        fields = self.transducer.tape.fields(text)
        return (
            (scope and scope.doubt(text, answer))
            or (None if scope and scope.confirms(text, answer) else weak_step)
            or self.forms.doubt(fields, "", self.transducer.only_picks or bool(scope and scope.ignores_words()))
            or misplaced(self.templates, fields[0])
            or self._contested(text, answer)
            or doubt_of_verdict(self.verdict)
        )

    def _contested(self, text: str, answer: str) -> str | None:
        for rival in self.rivals:
            with suppress(RuleboundError):  # an input that it cannot read
                if (theirs := rival.answer(text)) not in (None, answer):
                    return disagreement(f"it needs {rival.needs}", str(theirs))
        return None

    def proofs(self, model: Transformer, reference: Machine | None) -> Iterator[Proof[Any]]:
        if reference is not None:
            raise RuleboundError(
                "--rule: this run writes the trace of the machine that was inferred from its file, and can be "
                "certified only against that. Leave --rule out, and read the machine with `rulebound explain`."
            )
        yield TraceProof(self.file_task)

    def words(self, verdict: Verdict | None) -> list[str]:
        return describe_rule(self.transducer)

    def tables(self, verdict: Verdict | None) -> list[Table]:
        return list(pass_tables(self.transducer).values())

    def describe(self, verdict: Verdict | None, examples: Sequence[Example]) -> list[Block]:
        return describe_transducer(self.transducer, examples)

    def gives_away(self) -> str:
        return GIVES_AWAY

    def to_dict(self) -> dict[str, Any]:
        passes = [pass_as_dict(one, self.transducer.spaced) for one in self.transducer.passes]
        return {"tape": self.transducer.tape.model_dump(mode="json"), "passes": passes}

    def python_source(self, model: Transformer, docstring: Sequence[Paragraph]) -> str:
        from rulebound.rules.shared.module_source import module_source  # only an export should pay for loading jinja2
        from rulebound.rules.transducer.export import transducer_values

        values = transducer_values(self.transducer, self.rivals, self.templates)
        return module_source(values, docstring, doubt_of_verdict(self.verdict), self.forms, self.scope)

    def save(self) -> Stored:
        own = {key: getattr(self, key) for key in _Content.model_fields if key != "tape"}
        return Stored(_Content(tape=self.transducer.tape, **own).model_dump(mode="json"))

    @classmethod
    def load(cls, stored: Stored, task: Task, model: Transformer) -> Self:
        content = _Content.parse(stored.content, str(stored.path))
        if not isinstance(task, TransducerTask):
            raise RuleboundError(f"{stored.path}: the file belongs to a machine's run, and this is none.")
        return cls(task, content.forms, content.templates, content.scope, content.rivals, content.verdict)


def _place(symbols: Sequence[str]) -> Place:
    constant = len(symbols) >= _ROWS_FOR_A_CONSTANT and len(set(symbols)) == 1
    return Place(symbols[0] if constant else None, tuple(sorted(set(map(symbol_class, symbols)))))
