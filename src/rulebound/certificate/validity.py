"""Whether a certificate may be shown: it must fit the run as it is now, and the run's own scores."""

from collections.abc import Iterable, Mapping
from typing import Any

from rulebound.certificate.coverage import check_readout
from rulebound.certificate.proof import Proof, UnsupportedError
from rulebound.certificate.record import Certificate, identify
from rulebound.errors import quote
from rulebound.nn.transformer import Transformer
from rulebound.tasks.task import Task

_CHANGES = {
    "precision": "the weights have another precision",
    "weights_sha256": "the weights have changed",
    "structure_sha256": "the layout, the relations or the model's settings have changed",
}


def withdraw_if_contradicted(certificate: Certificate, splits: Mapping[str, Mapping[str, Any]]) -> Certificate:
    """The certificate, or an `inconclusive` one if it says `certified` while one of these splits has a wrong answer."""
    for name, scores in splits.items():
        if certificate.certified and scores.get("exact_match", 1) < 1:
            reason = (
                f"The model agrees with its machine in every context that was checked, but it has wrong answers on "
                f"the split {quote(name)}. Check that the machine gives the task's answers there."
            )
            return certificate.model_copy(update={"status": "inconclusive", "reason": reason})
    return certificate


def withdraw_if_unvouched(certificate: Certificate, verdict: str) -> Certificate:
    """A certificate against the rule that was inferred from a file holds only if the verdict on that rule is `ok`."""
    if verdict == "ok" or not certificate.certified:
        return certificate
    reason = f"The weights follow the inferred rule, but the rows do not vouch for that rule: the verdict is {verdict}."
    return certificate.model_copy(update={"status": "inconclusive", "reason": reason})


def withdraw_if_stale(
    certificate: Certificate, proofs: Iterable[Proof[Any]], model: Transformer, task: Task
) -> Certificate:
    """A stored certificate if it was made for this model and task, and otherwise an `inconclusive` one that says why.

    Training made it by the first of the `proofs`.
    """
    identity = identify(model, task)
    changes = [change for key, change in _CHANGES.items() if getattr(certificate, key) != identity[key]]
    change = changes[0] if changes else _why_stale(certificate, proofs, model)
    if change is None:
        return certificate
    reason = f"The stored certificate no longer applies: {change}. Run `rulebound certify` to check this run again."
    return Certificate.model_validate({"status": "inconclusive", "reason": reason, **identity})


def _why_stale(certificate: Certificate, proofs: Iterable[Proof[Any]], model: Transformer) -> str | None:
    """No hash shows a subclass or an overridden method, nor what an earlier release certified without an argument."""
    try:
        proof = next(iter(proofs))
        change = proof.why_stale(certificate)
        if change is None and certificate.certified:
            proof.check_covered(model)
            check_readout(model)
    except UnsupportedError as error:
        return str(error) if certificate.certified else None
    return change
