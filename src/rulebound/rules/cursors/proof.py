"""The proof for hardened cursors, against a machine over columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from random import Random

import torch
from torch import Tensor

from rulebound.certificate.coverage import check_architecture, check_options
from rulebound.certificate.fingerprint import machine_fingerprint
from rulebound.certificate.proof import (
    INFERRED_REFUTATION,
    ONLY_EXAMPLES,
    Cases,
    Checked,
    Proof,
    TooManyError,
    UnsupportedError,
)
from rulebound.certificate.record import Certificate
from rulebound.errors import RuleboundError, quote
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.rules.cursors.decoding import open_cursors, why_not_walked, widened
from rulebound.rules.cursors.exploration import Edge, Exploration, Reference, contexts_of
from rulebound.rules.cursors.lead import ignores_lead
from rulebound.rules.cursors.reading import batches_of, logits_of_contexts, prior_of
from rulebound.rules.cursors.task import CursorTask
from rulebound.structure.coordinates import NO_TARGET
from rulebound.structure.example import Example
from rulebound.structure.format import Format
from rulebound.tasks.machine import Machine

_FEW_EDGES = 5000  # the product is held in memory, so it may have half as many edges as there may be contexts, or these
_MOST_FIELDS = 3  # the first tapes are seven to the power of this
_TRIALS, _LONGEST_TRIAL = 60, 24  # longer than any run that an abstract tape keeps apart, and quick in a dense pass
_FINGERPRINT_LIMIT = 2_000_000


@dataclass(frozen=True, kw_only=True)
class CursorCases(Cases):
    contexts: Tensor
    edges: Sequence[tuple[Edge, ...]]
    exploration: Exploration


class CursorProof(Proof[CursorCases]):
    task: CursorTask
    too_many = "The cursors can stand in too many ways for {limit:,} contexts."

    def __init__(self, task: CursorTask, reference: Reference, examples: Sequence[Example], inferred: bool = False):
        """The `examples` are the task's own. They are held against the machine, unless it was `inferred` from them."""
        self.task, self.reference, self._examples, self._inferred = task, reference, examples, inferred
        if inferred:
            self.refutation = INFERRED_REFUTATION

    @property
    def _dropped_lead(self) -> str | None:
        return None if self.task.from_file else self.reference.lead

    @property
    def claim(self) -> str:
        lead = self.reference.lead
        if self._inferred:
            proviso = "" if lead is None else f", unless a field begins with a needless {quote(lead)}"
            return (
                f"The learned cursors and weights follow a machine that counting found in the same rows, on every "
                f"input of any length that it has edges for{proviso}. {ONLY_EXAMPLES}"
            )
        if lead is not None and self.task.from_file:
            return f"The model follows the rule at every length, unless a field begins with a needless {quote(lead)}."
        dropped = "" if lead is None else f" A leading {quote(lead)} is dropped before it reads a field."
        return f"The model follows the rule at every length.{dropped}"

    def check_covered(self, model: Transformer) -> None:
        format = self.reference.format
        if reason := why_not_walked(model):
            raise UnsupportedError(reason)
        if type(self.reference.machine) is not Machine:
            raise UnsupportedError(f"its machine is of the class {type(self.reference.machine).__name__}")
        if not self.reference.symbol_ids.keys() >= format.symbol_ids.keys():
            raise UnsupportedError("its machine has symbols that the model lacks")
        check_options(format, "its format")
        check_architecture(model)

    def cases(self, model: Transformer, limit: int) -> CursorCases:
        format, machine = self.reference.format, self.reference.machine
        for example in () if self._inferred else self._examples:
            if (answer := machine.answer(format, example.input)) != format.trim(example.output):
                said = "rejects it" if answer is None else f"gives {quote(answer)}"
                raise RuleboundError(
                    f"The task answers {quote(example.input)} with {quote(example.output)}; its machine {said}."
                )
        if reason := _why_not_explored(format, self.task.backwards):
            raise TooManyError(f"The proof for cursors cannot decide this model: {reason}.")
        if (lead := self._dropped_lead) is not None and not ignores_lead(format, machine, lead, limit):
            raise UnsupportedError(
                f"its task drops a leading {quote(lead)} by ignored_lead, and its machine may not ignore one"
            )
        exploration = Exploration(self.reference, list(open_cursors(model).values()), max(_FEW_EDGES, limit // 2))
        found = dict(sorted(contexts_of(exploration, limit).items()))
        if not found:
            raise UnsupportedError("its machine accepts no input")
        contexts = [case[:-1] for case in found]
        return CursorCases(
            targets=torch.tensor([case[-1] for case in found]),
            count=len(set(contexts)),
            contexts=widened(model, contexts),
            edges=list(found.values()),
            exploration=exploration,
        )

    def logits(self, model: Transformer, cases: CursorCases) -> Iterator[Tensor]:
        for batch in batches_of(model, cases.contexts):
            with evaluating(model):
                logits = logits_of_contexts(model, batch)
            yield logits

    def witnesses(self, cases: CursorCases, failing: Sequence[int]) -> list[Example]:
        aimed = (cases.exploration.spell(cases.edges[number]) for number in failing[: self.max_witnesses - _TRIALS])
        return self._answered([*aimed, *self._random_inputs()])

    def _answered(self, inputs: Sequence[str]) -> list[Example]:
        answers = {text: self.reference.machine.answer(self.reference.format, text) for text in inputs}
        return [Example(text, answer) for text, answer in answers.items() if answer is not None]

    def _random_inputs(self) -> list[str]:
        """Some of the task's own, and some of random symbols, in fields of equal and of unequal lengths."""
        format, lead, random = self.reference.format, self.reference.lead, Random("cursor trials")
        inputs = [example.input for example in self._examples[: _TRIALS // 4]]
        while len(inputs) < _TRIALS:
            longest = random.randint(1, _LONGEST_TRIAL)
            lengths = [random.choice([longest, random.randint(1, longest)]) for _ in format.fields]
            fields = [random.choices(field.symbols, k=k) for field, k in zip(format.fields, lengths, strict=True)]
            inputs.append(format.join(fields))
        if not self.task.from_file:
            return inputs
        readable = [text for text in inputs if _is_readable(format, text)]
        return [text for text in readable if not any(part[1:] and part[0] == lead for part in format.read(text))]

    def second_check(self, model: Transformer, cases: CursorCases, tolerance: float) -> Checked:
        known = set(map(tuple, torch.cat([cases.contexts, cases.targets[:, None]], 1).tolist()))
        trials = self._answered(self._random_inputs())
        if not trials:
            return Checked(0)
        coordinates, targets, _ = self.task.batch(trials)
        count, tokens = targets.shape[1], coordinates.tokens
        with evaluating(model):
            prepared = model.prepare(coordinates, last=count, sparse=False)
            dense, bias = model(prepared), prior_of(model).bias(prepared.layers[0].pattern, 0)
            seen = tokens.gather(1, bias.argmax(-1).flatten(1)).view(bias.shape[:3])
            contexts = torch.cat([seen.masked_fill(bias.isneginf().all(-1), -1).mT, tokens[:, -count:, None]], 2)
            errors = (dense - logits_of_contexts(model, contexts.flatten(0, 1)).view_as(dense)).abs().amax(-1)
        met = torch.cat([contexts, targets[..., None]], 2)
        for done, (example, scored) in enumerate(zip(trials, targets != NO_TARGET, strict=True)):
            if not (
                known.issuperset(map(tuple, met[done, scored].tolist())) and errors[done, scored].max() <= tolerance
            ):
                return Checked(done, f"{quote(example.input)} meets a context that was not checked as it is", [example])
        return Checked(len(trials))

    def fingerprint(self, certificate: Certificate) -> str | None:
        """It names the dropped lead too, since fields that begin with that are left out of the proof."""
        own = machine_fingerprint(self.reference.format, self.reference.machine, _FINGERPRINT_LIMIT)
        return own if self._dropped_lead is None else sha256(f"{own}{self._dropped_lead}".encode()).hexdigest()

    def why_stale(self, stored: Certificate) -> str | None:
        is_same = stored.machine_sha256 is None or stored.machine_sha256 == self.fingerprint(stored)
        return None if is_same else "the task's machine or ignored_lead has changed"


def _is_readable(format: Format, text: str) -> bool:
    try:
        format.split(text)
    except RuleboundError:
        return False
    return True


def _why_not_explored(format: Format, backwards: bool) -> str | None:
    answer = format.answer
    from_end = answer.direction == "right-to-left"
    reasons = {
        "its cursors write in one direction, and its machine in the other": from_end != backwards,
        "its machine writes a scratchpad, and cursors write only the answer": answer.scratchpad,
        "its answer is padded at the end that is written first": answer.pad and (answer.pad_side == "left") != from_end,
        "its answer is shorter than its input": answer.extra < 0,
        f"it has more than {_MOST_FIELDS} fields": len(format.fields) > _MOST_FIELDS,
        "a field does not begin in the answer's first column": not all(map(format.starts_with_answer, format.fields)),
        "a field has a size, or is read backwards": any(field.size or field.backwards for field in format.fields),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
