"""A window as its run keeps it: the table of its rows' contexts, and the doubts that follow from them."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch

from rulebound.blocks import Block, Table
from rulebound.certificate.columns import ColumnProof
from rulebound.certificate.proof import Proof
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import load_weights
from rulebound.rules.shared.file_task import tidied
from rulebound.rules.shared.forms import gather_forms
from rulebound.rules.shared.portable.forms import Forms
from rulebound.rules.shared.portable.scope import Scope
from rulebound.rules.shared.rule import Paragraph, Rule, Stored
from rulebound.rules.shared.scope import gather_scope
from rulebound.rules.shared.verdict import Verdict, doubt_of_verdict
from rulebound.rules.transducer.transducer import Pass
from rulebound.rules.window.contexts import Contexts, wholes_of
from rulebound.rules.window.description import GIVES_AWAY, describe_window, window_as_dict, window_tables
from rulebound.rules.window.export import window_values, with_evidence
from rulebound.rules.window.inferred import InferredProof
from rulebound.rules.window.proof import TableProof
from rulebound.rules.window.table import ANSWER, Tap, WindowTable
from rulebound.rules.window.taps import fitted_answer
from rulebound.rules.window.task import WINDOW_TASK, WindowTask
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format, symbols_of
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task

_TWIN = "twin/"
_ARRAYS = ("table", "counts", "pairs")


class _Content(Settings):
    """What is stored as JSON. Runs of format 2 have no `scope`."""

    forms: Forms
    taps: tuple[Tap, ...]
    scope: Scope | None = None
    machine: Pass | None = None
    generalises: bool = False
    verdict: str = "ok"


@dataclass(frozen=True)
class WindowRule(Rule):
    kind: ClassVar[str] = "window"
    tasks: ClassVar[Mapping[str, type[Task]]] = {WINDOW_TASK: WindowTask}
    module_holds: ClassVar[str] = "weights"

    file_task: WindowTask
    table: WindowTable
    pairs: np.ndarray  # see `Contexts`
    forms: Forms
    scope: Scope | None
    twin: Transformer  # a second model of the same rows
    generalises: bool = False  # the twin agreed in many new contexts, as models that only memorise would not
    verdict: str = "ok"

    @classmethod
    def gather(
        cls, task: WindowTask, taps: Sequence[Tap], rows: Sequence[Example], twin: Transformer, *, span: int, long: int
    ) -> Self:
        """What `rows` vouch for, under a window of `span` columns. See `gather_forms` for `long`."""
        format = task.layout.format
        inputs = [format.read(row.input) for row in rows]
        outputs = [symbols_of(row.output, format.answer.spaced) for row in rows]
        forms = gather_forms([field.name for field in format.fields], inputs, outputs, long=long, run=span)
        contexts = Contexts(format, taps, rows)
        table = WindowTable.of_tokens(format, taps, *contexts.table())
        return cls(task, table, contexts.pairs(), forms, gather_scope(rows), twin)

    def task(self) -> WindowTask:
        return self.file_task

    @cached_property
    def wholes(self) -> np.ndarray:
        return wholes_of(self.table.tokens())

    def strangeness(self, answered: Sequence[Example]) -> list[str | None]:
        """For each input with the model's answer, a form or a pair of symbols that no row showed."""
        return self._look(answered)[0]

    def doubts(self, answered: Sequence[Example]) -> list[str | None]:
        """A rival, a shape, what `strangeness` finds, or a whole context that no row showed and no twin settles."""
        answered = [Example(tidied(text), answer) for text, answer in answered]
        doubts, contexts = self._look(answered, self.scope)
        unseen = contexts.unseen_wholes(self.wholes)
        if self.generalises:
            theirs = self.file_task.predict(self.twin, [row.input for row in unseen])
            unseen = {
                row: f"a second model of the same rows answers differently, and {unseen[row]}"
                for row, answer in zip(unseen, theirs, strict=True)
                if answer != row.output
            }
        general = doubt_of_verdict(self.verdict)
        return [doubt or unseen.get(row, general) for doubt, row in zip(doubts, answered, strict=True)]

    def is_usual(self, row: Example) -> bool:
        """Whether an input and its answer have the form of the rows."""
        format = self.table.format
        return self.forms.doubt(format.read(row.input), symbols_of(row.output, format.answer.spaced)) is None

    def new_contexts(self, answered: Sequence[Example]) -> int:
        return len(np.setdiff1d(Contexts(self.table.format, self.table.taps, answered).whole, self.wholes))

    def _look(self, answered: Sequence[Example], scope: Scope | None = None) -> tuple[list[str | None], Contexts]:
        """The doubts, and the contexts of the answers that have none and that no rival confirms."""
        format = self.table.format
        doubts: list[str | None] = []
        for row in answered:
            fields = format.read(row.input)
            doubt = scope.doubt(*row) if scope else None
            any_word = scope is not None and scope.ignores_words()
            doubt = doubt or self.forms.doubt(fields, symbols_of(row.output, format.answer.spaced), any_word)
            if doubt is None and fitted_answer(format, row, format.width(list(map(len, fields)))) is None:
                doubt = "the model's answer is malformed"
            doubts.append(doubt)
        usual = [row for row, doubt in zip(answered, doubts, strict=True) if doubt is None]
        usual = [row for row in usual if not (scope and scope.confirms(*row))]
        contexts = Contexts(format, self.table.taps, usual)
        unseen = contexts.unseen_pairs(self.pairs)
        return [doubt or unseen.get(row) for doubt, row in zip(doubts, answered, strict=True)], contexts

    def proofs(self, model: Transformer, reference: Machine | None) -> Iterator[Proof[Any]]:
        if reference is not None:
            yield ColumnProof(self.file_task.following(reference))
            return
        yield TableProof(self.file_task, self.table, vouched=self.verdict == "ok")
        if self.table.machine is not None:
            wider = InferredProof(self.file_task, self.table.machine, self.is_usual)
            if wider.task.rows:
                yield wider

    def tables(self, verdict: Verdict | None) -> list[Table]:
        return window_tables(self.table)

    def describe(self, verdict: Verdict | None, examples: Sequence[Example]) -> list[Block]:
        return describe_window(self.file_task, self.words(verdict), self.tables(verdict), examples)

    def gives_away(self) -> str:
        return GIVES_AWAY

    def to_dict(self) -> dict[str, Any]:
        return window_as_dict(self.table)

    def python_source(self, model: Transformer, docstring: Sequence[Paragraph]) -> str:
        from rulebound.rules.shared.module_source import module_source  # only an export should pay for loading jinja2

        hashes, twin = {"pairs": self.pairs, "contexts": self.wholes}, self.twin if self.generalises else None
        values = with_evidence(window_values(model, self.table.format), self.table.taps, hashes, twin)
        return module_source(values, docstring, doubt_of_verdict(self.verdict), self.forms, self.scope)

    def save(self) -> Stored:
        own = {key: getattr(self, key) for key in ("forms", "scope", "generalises", "verdict")}
        content = _Content(taps=self.table.taps, machine=self.table.machine, **own)
        counts = np.array([entry.rows for entry in self.table.entries.values()])
        tensors = {
            "table": _packed(self.table.tokens()),
            "counts": _packed(counts),
            "pairs": torch.from_numpy(self.pairs),
        }
        tensors |= {_TWIN + name: tensor for name, tensor in self.twin.state_dict().items()}
        return Stored(content.model_dump(mode="json"), tensors)

    @classmethod
    def load(cls, stored: Stored, task: Task, model: Transformer) -> Self:
        """The twin is built like `model`."""
        path, tensors = stored.path, dict(stored.tensors)
        content = _Content.parse(stored.content, str(path))
        if not set(_ARRAYS) <= tensors.keys():
            raise RuleboundError(f"{path}: the file is damaged; it lists no contexts. Train the run again.")
        tokens, counts, pairs = (tensors.pop(name).long().numpy() for name in _ARRAYS)
        if not isinstance(task, WindowTask) or not _fits(task.layout.format, content.taps, tokens, counts):
            raise RuleboundError(f"{path}: the file is damaged; its table of contexts does not fit the run's layout.")
        twin = copy.deepcopy(model).to("cpu", torch.float32)
        load_weights(twin, {name.removeprefix(_TWIN): tensor for name, tensor in tensors.items()}, path)
        table = WindowTable.of_tokens(task.layout.format, content.taps, tokens, counts, content.machine)
        return cls(task, table, pairs, content.forms, content.scope, twin, content.generalises, content.verdict)


def _packed(numbers: np.ndarray) -> torch.Tensor:
    """In the narrowest type that holds them."""
    kind = next(kind for kind in (torch.uint8, torch.int16, torch.int64) if numbers.max() <= torch.iinfo(kind).max)
    return torch.from_numpy(numbers).to(kind).contiguous()


def _fits(format: Format, taps: Sequence[Tap], table: np.ndarray, counts: np.ndarray) -> bool:
    """Whether each tap reads a part of the format, and the table has only that part's symbols for it."""
    parts: list[Field | Answer] = [*format.fields, format.answer]
    if not taps or not counts.size or counts.ndim != 1 or table.shape != (len(counts), len(taps) + 1):
        return False
    if not all(ANSWER <= tap.field < len(format.fields) for tap in taps):
        return False
    tokens = [[format.symbol_ids[symbol] for symbol in part.symbols] for part in parts]
    allowed = [*([0, *tokens[tap.field]] for tap in taps), tokens[ANSWER]]
    return all(np.isin(column, own).all() for column, own in zip(table.T, allowed, strict=True))
