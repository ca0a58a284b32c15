"""The checker: a model's weights give the rule's next token, by a safe margin, in every case of a proof."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from rulebound.certificate.coverage import check_readout
from rulebound.certificate.proof import MAX_CONTEXTS, Cases, Proof, TooManyError, UncheckedError, UnsupportedError
from rulebound.certificate.record import Certificate, identify
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.structure.example import Example
from rulebound.tasks.task import Task

LEAST_MARGIN = 0.01  # far above float32's rounding, which differs between machines and batch sizes
ROUNDING_FACTOR = 100  # the margin must also be this many times the largest difference of a logit from float64
_TOLERATED_SHARE = 1 / 4  # of the margin: two logits that are each off by this much still keep their order
_OVERFLOW = 1e30  # logits that are not finite count as failing by this much


def certify(
    proofs: Iterable[Proof[Any]], model: Transformer, task: Task, limit: int = MAX_CONTEXTS, *, quick: bool = False
) -> Certificate:
    """The certificate of the widest proof that holds, of `proofs` that come narrowest first.

    If `quick`, as in training, only the first is tried, and it may decline.
    """
    remaining = iter(proofs)
    try:
        first = next(remaining)
    except UnsupportedError as error:
        return Certificate.model_validate(identify(model, task) | _unsupported(error))
    first.quick = quick
    narrow = check(first, model, limit)[0]
    while narrow.certified and not quick and (proof := next(remaining, None)):
        wide, weak = check(proof, model, limit)
        if not wide.certified:
            return _narrow_unless_refuted(narrow, wide, _refutation(proof, model, list(filter(proof.is_usual, weak))))
        narrow = wide
    return narrow


def check(proof: Proof[Any], model: Transformer, limit: int = MAX_CONTEXTS) -> tuple[Certificate, list[Example]]:
    """One proof's certificate, and witnesses of the cases that fell short, the worst first."""
    try:
        proof.check_covered(model)
        found, weak = _examine(proof, model, limit)
        if found["status"] != "refuted":
            check_readout(model)
    except UnsupportedError as error:
        found, weak = _unsupported(error), []
    except TooManyError as error:
        found, weak = {"status": "inconclusive", "reason": str(error) or proof.too_many.format(limit=limit)}, []
    certificate = Certificate.model_validate(identify(model, proof.task) | found)
    if certificate.status != "unsupported":
        certificate = certificate.model_copy(update={"machine_sha256": proof.fingerprint(certificate)})
    return certificate, weak


def _examine(proof: Proof[Any], model: Transformer, limit: int) -> tuple[dict[str, Any], list[Example]]:
    cases = proof.cases(model, limit)
    margins, rounding = _margins(proof, model, cases)
    required = max(LEAST_MARGIN, ROUNDING_FACTOR * rounding)
    failing = margins.argsort(stable=True)[: int((margins < required).sum())].tolist()
    found: dict[str, Any] = {
        "contexts": cases.count,
        "failing_contexts": len(failing),
        "min_margin": float(margins.min()),
        "required_margin": required,
        "rounding_error": rounding,
    }
    weak = proof.witnesses(cases, failing) if failing else []
    if not cases.complete:
        doubt = proof.too_many.format(limit=limit)
    elif failing:
        doubt = f"No wrong answer was found, but in {len(failing):,} contexts the margin is below {required:.3g}."
    else:
        found["trials"], fault, suspects = proof.second_check(model, cases, _TOLERATED_SHARE * required)
        if found["trials"] and not fault:
            return found | {"status": "certified", "reason": proof.claim}, []
        doubt = f"The second check failed: {fault}." if fault else proof.untried
        weak = list(suspects)
    return found | (_refutation(proof, model, weak) or {"status": "inconclusive", "reason": doubt}), weak


def _margins(proof: Proof[Any], model: Transformer, cases: Cases) -> tuple[Tensor, float]:
    """By how much the right token leads in each case, and the largest rounding error of any logit."""
    batches = zip(proof.logits(model, cases), proof.logits(copy.deepcopy(model).double(), cases), strict=True)
    margins, rounding, done = [], 0.0, 0
    with track("Checking contexts", len(cases.targets)) as advance:
        for rounded, precise in batches:
            logits, targets = rounded.double(), cases.targets[done : done + len(rounded), None]
            rounding = max(rounding, float((logits - precise).abs().nan_to_num(_OVERFLOW, _OVERFLOW).max()))
            margins.append(logits.gather(1, targets)[:, 0] - logits.scatter(1, targets, -torch.inf).amax(1))
            done += len(logits)
            advance(len(logits))
    if done != len(cases.targets):
        raise UnsupportedError(f"its proof gave logits for {done:,} of {len(cases.targets):,} cases")
    return torch.cat(margins).nan_to_num(-_OVERFLOW, -_OVERFLOW, -_OVERFLOW), rounding


def _refutation(proof: Proof[Any], model: Transformer, weak: Sequence[Example]) -> dict[str, str] | None:
    """The findings about the shortest of the worst witnesses that ordinary decoding really gets wrong."""
    candidates = sorted(weak[: proof.max_witnesses], key=lambda example: len(example.input))
    answers = proof.task.predict(model, [example.input for example in candidates]) if candidates else []
    for (text, expected), answer in zip(candidates, answers, strict=True):
        # Rounding depends on the batch, and a user will try the counterexample alone.
        if answer != expected and (alone := proof.task.predict(model, [text])[0]) != expected:
            found = {"counterexample": text, "expected": expected, "predicted": alone}
            return found | {"status": "refuted", "reason": proof.refutation.format(**found)}
    return None


def _narrow_unless_refuted(narrow: Certificate, wide: Certificate, refutation: dict[str, str] | None) -> Certificate:
    """A wider rule also answers inputs of forms that no row has, such as with leading zeros. Those refute nothing."""
    if wide.status != "refuted":
        why = f"that check was {wide.status}. {wide.reason}"
    elif refutation:
        return wide.model_copy(update=refutation)
    else:
        why = f"they differ on inputs of a form that no row has, such as {wide.counterexample}."
    reason = f"{narrow.reason} A machine that covers more inputs was inferred too, but is not proved: {why}"
    return narrow.model_copy(update={"reason": reason})


def _unsupported(error: UnsupportedError) -> dict[str, Any]:
    reason = str(error) if isinstance(error, UncheckedError) else f"This model cannot be certified: {error}."
    return {"status": "unsupported", "reason": reason}
