"""The proof for a task in columns: the contexts of all inputs that its machine accepts, with what that writes."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Generic, TypeVar

import torch
from torch import Tensor

from rulebound.certificate.coverage import check_covered, check_readout, has_column_machine
from rulebound.certificate.dense_check import Enumerated, Trial, compare_with_dense
from rulebound.certificate.fingerprint import machine_fingerprint
from rulebound.certificate.problem_graph import ProblemGraph
from rulebound.certificate.proof import MAX_CONTEXTS, Cases, Checked, Proof, TooManyError, UnsupportedError
from rulebound.certificate.receptive_field import Window, find_window
from rulebound.certificate.record import Certificate
from rulebound.certificate.trials import column_trials
from rulebound.certificate.witnesses import find_witnesses
from rulebound.decoding.contexts import MAX_CONTEXT_SIZE, Contexts, row_bytes
from rulebound.errors import RuleboundError, quote
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, Format
from rulebound.tasks.abilities import in_columns
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task

EXPLORATION_LIMIT = 2 * MAX_CONTEXTS  # edges and kept tiles of the problem graph, which is held in memory too
_QUICK_EXPLORATION = 20_000  # a certificate that proves nothing names only a small machine, to stay cheap to open
_WITNESSES_PER_BATCH, _CASES_PER_BATCH = 32_768, 8192  # these bound memory only

Origin = TypeVar("Origin")


@dataclass(frozen=True, kw_only=True)
class ContextRows(Cases, Generic[Origin]):
    """Distinct cases whose contexts are the rows of `decoding/contexts.py`."""

    rows: Tensor
    widths: list[int]  # how many keys each layer has room for
    sources: Tensor  # for each case, where among the origins it was first met
    origins: Sequence[Origin]


class RowProof(Proof[ContextRows[Origin]]):
    """What the proofs of models with a window of columns share."""

    @property
    def format(self) -> Format:
        return in_columns(self.task).column_layout().format

    def window(self, model: Transformer) -> Window:
        """What an output can see. Raises `UnsupportedError` if that has no bound."""
        assert model.prior is not None
        try:
            return find_window(model.prior, in_columns(self.task).column_layout())
        except UnsupportedError as error:
            if model.prior.hardened:
                raise
            raise UnsupportedError(f"{error} (the prior is not hardened)") from None

    def logits(self, model: Transformer, cases: ContextRows[Origin]) -> Iterator[Tensor]:
        return map(
            Contexts(model, self.task.layout.segment_names, cases.widths).logits, cases.rows.split(_CASES_PER_BATCH)
        )

    def compare(
        self,
        model: Transformer,
        cases: ContextRows[Origin],
        trials: Iterable[Trial],
        tolerance: float,
        blind: bool = False,
    ) -> Checked:
        """The second check on these trials."""
        logits = Contexts(model, self.task.layout.segment_names, cases.widths).logits
        return compare_with_dense(
            model, Enumerated(cases.rows, cases.targets, cases.widths, logits, blind), trials, tolerance
        )


class ColumnProof(RowProof[Example]):
    """Against the task's machine, or a `reference` in its place. It keeps its cases, which depend on no weight."""

    def __init__(self, task: Task, reference: Machine | None = None) -> None:
        self.task = task
        if reference is not None:
            self.task = copy.copy(task)
            self.task.machine = reference
        self._known: dict[Hashable, ContextRows[Example]] = {}

    @property
    def claim(self) -> str:
        return "The model follows the rule at every length."

    def check_covered(self, model: Transformer) -> None:
        check_covered(model, self.task)
        self.window(model)

    def cases(self, model: Transformer, limit: int = MAX_CONTEXTS) -> ContextRows[Example]:
        task = self.task
        if self.quick and task.defers_certificate:
            check_readout(model)
            raise TooManyError(
                "Training does not check this task's many contexts. `rulebound certify` tries a sample of them."
            )
        assert model.prior is not None
        gates = tuple(tuple(model.prior.open_relations(layer)) for layer in range(len(model.blocks)))
        vocabulary = model.get_parameter("embedder.tokens.weight").shape[0]
        key = (task.layout, task.machine, limit, model.prior.relations, gates, vocabulary)
        if key not in self._known:
            _check_machine(task)
            window = self.window(model)
            graph = ProblemGraph(self.format, task.machine, window.anchors, EXPLORATION_LIMIT)
            witnesses, complete = find_witnesses(graph, window, limit)
            if not witnesses:
                raise UnsupportedError("its machine accepts no input")
            _check_targets(task, witnesses)
            self._known = {key: replace(collect_cases(model, task, witnesses), complete=complete)}
        return self._known[key]

    def witnesses(self, cases: ContextRows[Example], failing: Sequence[int]) -> list[Example]:
        return [cases.origins[number] for number in dict.fromkeys(cases.sources[list(failing)].tolist())]

    def second_check(self, model: Transformer, cases: ContextRows[Example], tolerance: float) -> Checked:
        checked = self.compare(model, cases, column_trials(self.task), tolerance)
        causes = "Either the machine's steps depend on more than their arguments, or this is a fault in rulebound"
        return checked._replace(fault=checked.fault and f"{checked.fault}. {causes}")

    def fingerprint(self, certificate: Certificate) -> str | None:
        assert self.task.machine is not None
        limit = EXPLORATION_LIMIT if certificate.certified else _QUICK_EXPLORATION
        return machine_fingerprint(self.format, self.task.machine, limit)

    def why_stale(self, stored: Certificate) -> str | None:
        """This runs the task's machine. Certificates of the first release name none."""
        if self.task.machine is None or not has_column_machine(self.task):
            return stored.machine_sha256 and "the task has no machine now"
        if stored.machine_sha256 is None:
            if stored.certified and any(field.size for field in self.format.fields):
                return "the release that made it overlooked some inputs of a field with a size"
        elif stored.machine_sha256 != machine_fingerprint(self.format, self.task.machine, EXPLORATION_LIMIT):
            return "the task's machine has changed"
        return None


def collect_cases(
    model: Transformer, task: Task, examples: Sequence[Example], widths: Sequence[int] | None = None
) -> ContextRows[Example]:
    """The contexts that the model really has along these problems' right answers."""
    shapes, columns = defaultdict(list), in_columns(task)
    format = columns.column_layout().format
    for number, example in enumerate(examples):
        shapes[tuple(map(len, format.split(example.input)))].append(number)
    firsts = [task.batch([examples[numbers[0]]]) for numbers in shapes.values()]
    indexes = [model.key_indexes(batch.coordinates, sparse=True) for batch in firsts]
    widths = list(widths or (max(index.width for index in layer) for layer in zip(*indexes, strict=True)))
    contexts = Contexts(model, task.layout.segment_names, widths)
    if contexts.size > MAX_CONTEXT_SIZE:
        raise TooManyError
    distinct: dict[bytes, int] = {}
    with track("Collecting contexts", len(examples)) as advance:
        for numbers, first, index in zip(shapes.values(), firsts, indexes, strict=True):
            count = first.targets.shape[1]
            positions, frame = contexts.frame(index, first.coordinates.positions()[-count:])
            for start in range(0, len(numbers), _WITNESSES_PER_BATCH):
                some = numbers[start : start + _WITNESSES_PER_BATCH]
                batch = columns.batch_at_once([examples[number] for number in some])
                rows = torch.cat([frame + batch.coordinates.tokens[:, positions], batch.targets[..., None]], dim=-1)
                for place, key in enumerate(row_bytes(rows.flatten(0, 1))):
                    distinct.setdefault(key, some[place // count])
                advance(len(some))
    table = torch.frombuffer(bytearray().join(distinct), dtype=torch.int32).view(len(distinct), -1).long()
    rows, sources = table[:, :-1], torch.tensor(list(distinct.values()))
    count = len(set(row_bytes(rows)))
    return ContextRows(targets=table[:, -1], count=count, rows=rows, widths=widths, sources=sources, origins=examples)


def _check_machine(task: Task) -> None:
    """A certificate is only as good as its machine, so hold the machine against the task's own examples first."""
    assert task.machine is not None
    format = in_columns(task).column_layout().format
    random = Random("machine")
    for example in (example for _ in range(25) for example in task.sample(random, 8)):
        answer = task.machine.answer(format, example.input)
        if answer != format.trim(example.output):
            said = "rejects it" if answer is None else f"gives {quote(answer)}"
            raise RuleboundError(
                f"The task answers {quote(example.input)} with {quote(example.output)}; its machine {said}."
            )


def _check_targets(task: Task, witnesses: Sequence[Example]) -> None:
    """Contexts are collected along the task's targets. Where the format alone does not fix those, compare them."""
    assert task.machine is not None
    columns = in_columns(task)
    format = columns.column_layout().format
    for example in witnesses:
        try:
            target = columns.own_target(example)
        except RuleboundError:
            target = []
        if target is None:
            return
        written = task.machine.trace(format, example.input) or ()
        if target != [*map(format.symbol_ids.__getitem__, written), *[BOUNDARY] * format.answer.closed]:
            raise UnsupportedError(f"its task's target for {quote(example.input)} is not what its machine writes")
