"""The checker: a model's weights give the rule's next token, by a safe margin, in every case of a proof."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from rulebound.certificate.coverage import check_readout
from rulebound.certificate.proof import MAX_CONTEXTS, Cases, Proof, TooManyError, UncheckedError, UnsupportedError
from rulebound.certificate.record import Certificate, identify
from rulebound.certificate.rounding import with_bounds
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.structure.example import Example
from rulebound.tasks.task import Task

LEAST_MARGIN = 0.01  # a smaller lead may be sound, but leaves the second check no room to tell rounding from a fault
_TOLERANCE, _ERRORS = LEAST_MARGIN / 4, 25  # the second check allows this, and so many times the largest error seen
_GOAL = 0.45  # of the least margin: a bound is tightened until it is safely below half of that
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
    margins, rounding, bound = _margins(proof, model, cases)
    least = float(margins.min())
    if LEAST_MARGIN <= least <= 2 * bound:
        margins, rounding, bound = _margins(proof, model, cases, _GOAL * least)
    required = max(LEAST_MARGIN, 2 * bound)  # the right logit may be too low by the bound, and another too high
    # Where a case fails outright the bound was not tightened, and would blame many that are sound.
    needed = required if least >= LEAST_MARGIN else LEAST_MARGIN
    failing = margins.argsort(stable=True)[: int((margins < needed).sum())].tolist()
    found: dict[str, Any] = {
        "contexts": cases.count,
        "failing_contexts": len(failing),
        "min_margin": least,
        "required_margin": required,
        "rounding_error": rounding,
        "rounding_bound": bound,
    }
    weak = proof.witnesses(cases, failing) if failing else []
    if not cases.complete:
        doubt = proof.too_many.format(limit=limit)
    elif failing:
        doubt = f"No wrong answer was found, but in {len(failing):,} contexts the margin is below {needed:.3g}."
    else:
        found["trials"], fault, suspects = proof.second_check(model, cases, _TOLERANCE + _ERRORS * rounding)
        if found["trials"] and not fault:
            return found | {"status": "certified", "reason": proof.claim}, []
        doubt = f"The second check failed: {fault}." if fault else proof.untried
        weak = list(suspects)
    return found | (_refutation(proof, model, weak) or {"status": "inconclusive", "reason": doubt}), weak


def _margins(
    proof: Proof[Any], model: Transformer, cases: Cases, goal: float = math.inf
) -> tuple[Tensor, float, float]:
    """By how much the right token leads in each case, the largest rounding error of a logit, and the bound on it."""
    batches = zip(proof.logits(model, cases), proof.logits(with_bounds(model, goal), cases), strict=True)
    margins, rounding, bound, done = [], 0.0, 0.0, 0
    with track("Checking contexts", len(cases.targets)) as advance:
        for rounded, bounded in batches:
            (logits, radii), targets = bounded.chunk(2, -1), cases.targets[done : done + len(rounded), None]
            rounding = max(rounding, float((rounded - logits).abs().nan_to_num(_OVERFLOW, _OVERFLOW).max()))
            bound = max(bound, float(radii.nan_to_num(_OVERFLOW, _OVERFLOW).max()))
            margins.append(logits.gather(1, targets)[:, 0] - logits.scatter(1, targets, -torch.inf).amax(1))
            done += len(logits)
            advance(len(logits))
    if done != len(cases.targets):
        raise UnsupportedError(f"its proof gave logits for {done:,} of {len(cases.targets):,} cases")
    # An error beyond the bound would show that this processor breaks the bound's assumptions.
    return torch.cat(margins).nan_to_num(-_OVERFLOW, -_OVERFLOW, -_OVERFLOW), rounding, max(bound, rounding)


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
