"""The evidence that a run from a file keeps, and the doubts that follow from it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch

from rulebound.errors import RuleboundError
from rulebound.evidence.confidence import CALIBRATION_KEY, Calibration
from rulebound.evidence.contexts import Contexts, wholes_of
from rulebound.evidence.forms import gather_forms
from rulebound.evidence.machines import METADATA_KEY, MachineEvidence, doubt_of_verdict
from rulebound.evidence.portable.forms import Forms
from rulebound.evidence.portable.scope import Scope
from rulebound.evidence.scope import gather_scope
from rulebound.evidence.taps import fitted_answer
from rulebound.files import parse_json
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import load_weights, read_tensors
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format, symbols_of
from rulebound.structure.transducer import Pass
from rulebound.structure.window_table import ANSWER, Entry, Tap, WindowTable
from rulebound.tasks.bases.discovered import tidied
from rulebound.tasks.task import Task

_TWIN = "twin/"
_ARRAYS = ("table", "counts", "pairs")


class Summary(Settings):
    """The part of the evidence that is no array.

    A model `generalises` if its twin agreed with it in many contexts that no row showed. Models that had only learned
    their rows by heart would not. Runs of format 2 have no `scope`.
    """

    forms: Forms
    taps: tuple[Tap, ...]
    scope: Scope | None = None
    machine: Pass | None = None
    generalises: bool = False
    verdict: str = "ok"


@dataclass(frozen=True)
class Evidence:
    """`table`, its `counts` and `pairs` come from `Contexts`. The `twin` is a second model of the same rows."""

    summary: Summary
    table: np.ndarray
    counts: np.ndarray
    pairs: np.ndarray
    twin: Transformer

    @classmethod
    def gather(
        cls, task: Task, taps: Sequence[Tap], rows: Sequence[Example], twin: Transformer, *, span: int, long: int
    ) -> Self:
        """What `rows` vouch for, under a window of `span` columns. See `gather_forms` for `long`."""
        format = task.column_layout().format
        inputs = [format.read(row.input) for row in rows]
        outputs = [symbols_of(row.output, format.answer.spaced) for row in rows]
        forms = gather_forms([field.name for field in format.fields], inputs, outputs, long=long, run=span)
        contexts = Contexts(format, taps, rows)
        summary = Summary(forms=forms, taps=tuple(taps), scope=gather_scope(rows))
        return cls(summary, *contexts.table(), contexts.pairs(), twin)

    @cached_property
    def wholes(self) -> np.ndarray:
        return wholes_of(self.table)

    def rule(self, format: Format) -> WindowTable:
        """The table in symbols, sorted by what is read."""
        symbols = (None, *format.vocabulary[1:])
        entries = {
            tuple(symbols[token] for token in read): Entry(format.vocabulary[written], count)
            for (*read, written), count in zip(self.table.tolist(), self.counts.tolist(), strict=True)
        }
        return WindowTable(format, self.summary.taps, entries, self.summary.machine)

    def strangeness(self, task: Task, answered: Sequence[Example]) -> list[str | None]:
        """For each input with the model's answer, a form or a pair of symbols that no row showed."""
        return self._look(task, answered)[0]

    def doubts(self, task: Task, answered: Sequence[Example]) -> list[str | None]:
        """A rival, a shape, what `strangeness` finds, or a whole context that no row showed and no twin settles."""
        answered = [Example(tidied(text), answer) for text, answer in answered]
        doubts, contexts = self._look(task, answered, self.summary.scope)
        unseen = contexts.unseen_wholes(self.wholes)
        if self.summary.generalises:
            theirs = task.predict(self.twin, [row.input for row in unseen])
            unseen = {
                row: f"a second model of the same rows answers differently, and {unseen[row]}"
                for row, answer in zip(unseen, theirs, strict=True)
                if answer != row.output
            }
        general = doubt_of_verdict(self.summary.verdict)
        return [doubt or unseen.get(row, general) for doubt, row in zip(doubts, answered, strict=True)]

    def is_usual(self, task: Task, row: Example) -> bool:
        """Whether an input and its answer have the form of the rows."""
        format = task.column_layout().format
        return self.summary.forms.doubt(format.read(row.input), symbols_of(row.output, format.answer.spaced)) is None

    def noting(self, **findings: Any) -> Self:
        """A copy with these entries of the summary replaced."""
        return replace(self, summary=self.summary.model_copy(update=findings))

    def new_contexts(self, task: Task, answered: Sequence[Example]) -> int:
        return len(np.setdiff1d(Contexts(task.column_layout().format, self.summary.taps, answered).whole, self.wholes))

    def _look(
        self, task: Task, answered: Sequence[Example], scope: Scope | None = None
    ) -> tuple[list[str | None], Contexts]:
        """The doubts, and the contexts of the answers that have none and that no rival confirms."""
        format = task.column_layout().format
        doubts: list[str | None] = []
        for row in answered:
            fields = format.read(row.input)
            doubt = scope.doubt(*row) if scope else None
            doubt = doubt or self.summary.forms.doubt(fields, symbols_of(row.output, format.answer.spaced))
            if doubt is None and fitted_answer(format, row, format.width(list(map(len, fields)))) is None:
                doubt = "the model's answer is malformed"
            doubts.append(doubt)
        usual = [row for row, doubt in zip(answered, doubts, strict=True) if doubt is None]
        usual = [row for row in usual if not (scope and scope.confirms(*row))]
        contexts = Contexts(format, self.summary.taps, usual)
        unseen = contexts.unseen_pairs(self.pairs)
        return [doubt or unseen.get(row) for doubt, row in zip(doubts, answered, strict=True)], contexts

    def to_bytes(self) -> bytes:
        tensors = {"table": _packed(self.table), "counts": _packed(self.counts), "pairs": torch.from_numpy(self.pairs)}
        tensors |= {_TWIN + name: tensor for name, tensor in self.twin.state_dict().items()}
        return safetensors.torch.save(tensors, {"summary": self.summary.model_dump_json()})

    @classmethod
    def read(cls, path: Path, model: Transformer, task: Task) -> Self | MachineEvidence | Calibration:
        """The evidence of any kind of run from a file. The twin is built like `model`."""
        tensors, metadata = read_tensors(path)
        if not task.is_exact:
            return Calibration.parse(parse_json(metadata.get(CALIBRATION_KEY, ""), str(path)), str(path))
        if METADATA_KEY in metadata:
            return MachineEvidence.parse(parse_json(metadata[METADATA_KEY], str(path)), str(path))
        summary = Summary.parse(parse_json(metadata.get("summary", ""), str(path)), str(path))
        if not set(_ARRAYS) <= tensors.keys():
            raise RuleboundError(f"{path}: the file is damaged; it lists no contexts. Train the run again.")
        table, counts, pairs = (tensors.pop(name).long().numpy() for name in _ARRAYS)
        if not _fits(task.column_layout().format, summary.taps, table, counts):
            raise RuleboundError(f"{path}: the file is damaged; its table of contexts does not fit the run's layout.")
        twin = copy.deepcopy(model).to("cpu", torch.float32)
        load_weights(twin, {name.removeprefix(_TWIN): tensor for name, tensor in tensors.items()}, path)
        return cls(summary, table, counts, pairs, twin)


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
