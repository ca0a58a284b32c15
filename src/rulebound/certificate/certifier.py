"""The certificate: a hardened model's weights give the rule's next token in every context that any input can reach."""

import copy
import hashlib
import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from rulebound.certificate.coverage import UnsupportedError, check_covered, check_readout
from rulebound.certificate.dense_check import Enumerated, compare_with_dense
from rulebound.certificate.fingerprint import machine_fingerprint
from rulebound.certificate.margins import margins_of, required_margin
from rulebound.certificate.problem_graph import ProblemGraph, TooManyError
from rulebound.certificate.receptive_field import UnboundedError, Window, find_window
from rulebound.certificate.trials import column_trials
from rulebound.certificate.witnesses import find_witnesses
from rulebound.decoding.contexts import MAX_CONTEXT_SIZE, Contexts, row_bytes
from rulebound.errors import RuleboundError, quote
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY
from rulebound.tasks.abilities import in_columns
from rulebound.tasks.task import Task

MAX_CONTEXTS = 1_000_000
EXPLORATION_LIMIT = 2 * MAX_CONTEXTS

_CANDIDATES = 256
_QUICK_EXPLORATION = 20_000
"""A certificate that proves nothing names its machine only if that is this small, so that it stays cheap to open."""

_WITNESSES_PER_BATCH = 32_768


class Certificate(Settings):
    """The outcome of `certify`. It holds for the weights, structure and machine with these hashes, in this precision.

    `trials` counts the problems on which the plain forward pass confirmed the enumeration.
    """

    status: Literal["certified", "refuted", "inconclusive", "unsupported"]
    reason: str
    weights_sha256: str
    structure_sha256: str
    precision: str
    contexts: int = 0
    failing_contexts: int = 0
    min_margin: float | None = None
    required_margin: float | None = None
    rounding_error: float | None = None
    counterexample: str | None = None
    expected: str | None = None
    predicted: str | None = None
    machine_sha256: str | None = None
    trials: int = 0

    @property
    def certified(self) -> bool:
        return self.status == "certified"

    def to_dict(self) -> dict[str, Any]:
        return {"certified": self.certified, **self.model_dump()}


class Cases(NamedTuple):
    """Distinct pairs of a context and the token that must follow, each with the index of a problem that shows it."""

    rows: Tensor
    targets: Tensor
    sources: Tensor
    widths: list[int]


def identify(model: Transformer, task: Task) -> dict[str, str]:
    """All that decides a model's answers: its weights, and the layout, relations and settings that they act through."""
    # Settings at their defaults are left out, so that one which a later release adds changes no hash.
    parts = [part.model_dump(exclude_defaults=True) for part in (task.layout, model.settings)]
    parts += [relation.model_dump(exclude_none=True) for relation in (model.prior.relations if model.prior else ())]
    structure = json.dumps(parts, sort_keys=True)
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())
    return {
        "weights_sha256": digest.hexdigest(),
        "structure_sha256": hashlib.sha256(structure.encode()).hexdigest(),
        "precision": str(next(model.parameters()).dtype).removeprefix("torch."),
    }


def supported_window(model: Transformer, task: Task) -> Window:
    """What an output of the model can see. Raises `UnsupportedError` if the certifier has no argument for it."""
    check_covered(model, task)
    return bounded_window(model, task)


def bounded_window(model: Transformer, task: Task) -> Window:
    """The window of a model whose parts have been checked."""
    assert model.prior is not None
    try:
        return find_window(model.prior, in_columns(task).column_layout())
    except UnboundedError as error:
        raise UnboundedError(f"{error}{'' if model.prior.hardened else ' (the prior is not hardened)'}") from None


def collect_cases(
    model: Transformer, task: Task, examples: Sequence[Example], widths: Sequence[int] | None = None
) -> Cases:
    """The contexts that the model really has along these problems' right answers."""
    shapes = defaultdict(list)
    for number, example in enumerate(examples):
        shapes[tuple(map(len, in_columns(task).column_layout().format.split(example.input)))].append(number)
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
                batch = in_columns(task).batch_at_once([examples[number] for number in some])
                rows = torch.cat([frame + batch.coordinates.tokens[:, positions], batch.targets[..., None]], dim=-1)
                for place, key in enumerate(row_bytes(rows.flatten(0, 1))):
                    distinct.setdefault(key, some[place // count])
                advance(len(some))
    table = torch.frombuffer(bytearray().join(distinct), dtype=torch.int32).view(len(distinct), -1).long()
    return Cases(table[:, :-1], table[:, -1], torch.tensor(list(distinct.values())), widths)


@dataclass
class Certifier:
    """Certifies models of one task. It keeps the contexts it has enumerated, which depend on no weight.

    If `deferred`, it enumerates nothing, and only says whether a model is supported.
    """

    task: Task
    max_contexts: int = MAX_CONTEXTS
    deferred: bool = False
    _known: dict[Hashable, tuple[list[Example], bool, Cases]] = field(default_factory=dict)

    def check(self, model: Transformer) -> tuple[Certificate, list[Example]]:
        """The certificate, and a problem for each context that fell short, the worst first."""
        identity = identify(model, self.task)
        try:
            found, weak = self._examine(model)
            if found["status"] != "refuted":
                check_readout(model)
        except UnsupportedError as error:
            found, weak = {"status": "unsupported", "reason": f"This model cannot be certified: {error}."}, []
        except TooManyError:
            found, weak = {"status": "inconclusive", "reason": self._too_many()}, []
        if found["status"] != "unsupported" and self.task.machine is not None:
            limit = EXPLORATION_LIMIT if found["status"] == "certified" else _QUICK_EXPLORATION
            found["machine_sha256"] = machine_fingerprint(
                in_columns(self.task).column_layout().format, self.task.machine, limit
            )
        return Certificate.model_validate({**identity, **found}), weak

    def _examine(self, model: Transformer) -> tuple[dict[str, Any], list[Example]]:
        """The certificate's findings, and the problems that fell short."""
        if self.deferred:
            supported_window(model, self.task)
            reason = "Training does not check this task's many contexts. `rulebound certify` tries a sample of them."
            return {"status": "inconclusive", "reason": reason}, []
        witnesses, complete, cases = self.enumerate(model)
        margins, rounding = margins_in(model, self.task.layout.segment_names, cases)
        required = required_margin(rounding)
        failing = (margins < required).nonzero()[:, 0]
        found: dict[str, Any] = {
            "contexts": len(set(row_bytes(cases.rows))),
            "failing_contexts": len(failing),
            "min_margin": float(margins.min()),
            "required_margin": required,
            "rounding_error": rounding,
        }
        worst_first = cases.sources[failing[margins[failing].argsort(stable=True)]].tolist()
        weak = [witnesses[number] for number in dict.fromkeys(worst_first)]
        doubt = None
        if not complete:
            doubt = self._too_many()
        elif weak:
            doubt = f"No wrong answer was found, but in {len(failing):,} contexts the margin is below {required:.3g}."
        else:
            found["trials"], doubt, weak = self._check_again(model, cases, required / 4)
        if counterexample := self.confirm(model, weak):
            reason = "The model answers {counterexample} with {predicted}, not {expected}.".format(**counterexample)
            return {"status": "refuted", "reason": reason, **found, **counterexample}, weak
        if doubt is not None:
            return {"status": "inconclusive", "reason": doubt, **found}, weak
        return {"status": "certified", "reason": "The model follows the rule at every length.", **found}, []

    def _check_again(self, model: Transformer, cases: Cases, tolerance: float) -> tuple[int, str | None, list[Example]]:
        """The second check: how many problems passed, and if it failed, why and on which."""
        logits = Contexts(model, self.task.layout.segment_names, cases.widths).logits
        enumerated = Enumerated(cases.rows, cases.targets, cases.widths, logits)
        agreed, disagreement = compare_with_dense(model, enumerated, column_trials(self.task), tolerance)
        if disagreement is None:
            return agreed, None if agreed else "The second check found no valid input that is short enough to try.", []
        example, fault = disagreement
        reason = (
            f"The second check failed: in the plain forward pass, {quote(example.input)} {fault}. Either the "
            f"machine's steps depend on more than their arguments, or this is a fault in rulebound."
        )
        return agreed, reason, [example]

    def enumerate(self, model: Transformer) -> tuple[list[Example], bool, Cases]:
        """The witnesses, whether they are all that is needed, and the contexts in them."""
        task = self.task
        window = supported_window(model, task)
        assert model.prior is not None
        assert task.machine is not None
        gates = tuple(tuple(model.prior.open_relations(layer)) for layer in range(len(model.blocks)))
        vocabulary = model.get_parameter("embedder.tokens.weight").shape[0]
        key = (task.layout, task.machine, self.max_contexts, model.prior.relations, gates, vocabulary)
        if key not in self._known:
            _check_machine(task)
            graph = ProblemGraph(
                in_columns(task).column_layout().format, task.machine, window.anchors, EXPLORATION_LIMIT
            )
            witnesses, complete = find_witnesses(graph, window, self.max_contexts)
            if not witnesses:
                raise UnsupportedError("its machine accepts no input")
            _check_targets(task, witnesses)
            self._known = {key: (witnesses, complete, collect_cases(model, task, witnesses))}
        return self._known[key]

    def confirm(self, model: Transformer, weak: list[Example]) -> dict[str, str] | None:
        """The shortest of the worst problems that ordinary decoding really gets wrong."""
        candidates = sorted(weak[:_CANDIDATES], key=lambda example: len(example.input))
        answers = self.task.predict(model, [example.input for example in candidates])
        for example, answer in zip(candidates, answers, strict=True):
            # Rounding depends on the batch, and a user will try the counterexample alone.
            if answer != example.output and (answer := self.task.predict(model, [example.input])[0]) != example.output:
                return {"counterexample": example.input, "expected": example.output, "predicted": answer}
        return None

    def _too_many(self) -> str:
        return f"The window is too wide, or the machine has too many states, for {self.max_contexts:,} contexts."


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
    format = in_columns(task).column_layout().format
    for example in witnesses:
        try:
            target = in_columns(task).own_target(example)
        except RuleboundError:
            target = []
        if target is None:
            return
        written = task.machine.trace(format, example.input) or ()
        if target != [*map(format.symbol_ids.__getitem__, written), *[BOUNDARY] * format.answer.closed]:
            raise UnsupportedError(f"its task's target for {quote(example.input)} is not what its machine writes")


def margins_in(model: Transformer, segment_names: tuple[str, ...], cases: Cases) -> tuple[Tensor, float]:
    """By how much the right token leads in each case, and the largest rounding error of any logit."""
    contexts = Contexts(model, segment_names, cases.widths)
    precise = Contexts(copy.deepcopy(model).double(), segment_names, cases.widths)
    margins = []
    rounding = 0.0
    with track("Checking contexts", len(cases.rows)) as advance:
        for rows, targets in zip(cases.rows.split(8192), cases.targets.split(8192), strict=True):
            own, error = margins_of(contexts.logits(rows), precise.logits(rows), targets)
            margins.append(own)
            rounding = max(rounding, error)
            advance(len(rows))
    return torch.cat(margins), rounding
