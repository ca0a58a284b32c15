"""Whether a certificate may be shown: it must fit the run as it is now, and the run's own scores."""

from collections.abc import Callable, Mapping
from typing import Any

from rulebound.certificate.certifier import EXPLORATION_LIMIT, Certificate, identify, supported_window
from rulebound.certificate.coverage import UnsupportedError, check_readout, has_column_machine
from rulebound.certificate.fingerprint import machine_fingerprint
from rulebound.errors import quote
from rulebound.nn.transformer import Transformer
from rulebound.tasks.abilities import in_columns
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
    certificate: Certificate,
    model: Transformer,
    task: Task,
    why_stale: Callable[[Certificate, Transformer], str | None],
) -> Certificate:
    """A stored certificate if it was made for this model and task, and otherwise an `inconclusive` one that says why.

    `why_stale` says what else has changed of that which the certificate was made against.
    """
    identity = identify(model, task)
    changes = [change for key, change in _CHANGES.items() if getattr(certificate, key) != identity[key]]
    change = changes[0] if changes else why_stale(certificate, model)
    if change is None:
        return certificate
    reason = f"The stored certificate no longer applies: {change}. Run `rulebound certify` to check this run again."
    return Certificate.model_validate({"status": "inconclusive", "reason": reason, **identity})


def changed_proof(task: Task, certificate: Certificate, model: Transformer) -> str | None:
    """What has changed of a coded task's machine, which this runs. Those of the first release name none."""
    return _changed_machine(certificate, task) or _lost_argument(certificate, model, task)


def _changed_machine(certificate: Certificate, task: Task) -> str | None:
    if certificate.machine_sha256 is None:
        return None
    if task.machine is None or not has_column_machine(task):
        return "the task has no machine now"
    fingerprint = machine_fingerprint(in_columns(task).column_layout().format, task.machine, EXPLORATION_LIMIT)
    return None if fingerprint == certificate.machine_sha256 else "the task's machine has changed"


def _lost_argument(certificate: Certificate, model: Transformer, task: Task) -> str | None:
    """No hash shows a subclass or an overridden method, nor what an earlier release certified without an argument."""
    if not certificate.certified:
        return None
    try:
        supported_window(model, task)
        check_readout(model)
    except UnsupportedError as error:
        return str(error)
    if certificate.machine_sha256 is None and any(
        field.size for field in in_columns(task).column_layout().format.fields
    ):
        return "the release that made it overlooked some inputs of a field with a size"
    return None
