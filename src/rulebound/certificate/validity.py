"""Whether a certificate may be shown: it must fit the run as it is now, and the run's own scores."""

from collections.abc import Mapping
from typing import Any

from rulebound.certificate.certifier import EXPLORATION_LIMIT, Certificate, identify, supported_window
from rulebound.certificate.coverage import UnsupportedError, check_readout, has_column_machine
from rulebound.certificate.fingerprint import machine_fingerprint
from rulebound.certificate.tables import table_fingerprint, table_window
from rulebound.certificate.traces import check_traces_covered
from rulebound.errors import quote
from rulebound.nn.transformer import Transformer
from rulebound.structure.layouts.trace import TraceLayout
from rulebound.structure.window_table import WindowTable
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
    certificate: Certificate, model: Transformer, task: Task, table: WindowTable | None = None
) -> Certificate:
    """A stored certificate if it was made for this model and task, and otherwise an `inconclusive` one that says why.

    One that names no machine, as those of the first release do, is judged by the rest. If the task has a machine of
    the user's, this runs it. A window's certificate was made for its `table`.
    """
    identity = identify(model, task)
    changes = [change for key, change in _CHANGES.items() if getattr(certificate, key) != identity[key]]
    if changes:
        change: str | None = changes[0]
    elif table is not None:
        change = _changed_table(certificate, model, task, table)
    else:
        change = _changed_machine(certificate, task) or _lost_argument(certificate, model, task)
    if change is None:
        return certificate
    reason = f"The stored certificate no longer applies: {change}. Run `rulebound certify` to check this run again."
    return Certificate.model_validate({"status": "inconclusive", "reason": reason, **identity})


def _changed_table(certificate: Certificate, model: Transformer, task: Task, table: WindowTable) -> str | None:
    if certificate.machine_sha256 != table_fingerprint(table):
        return "the table of the inferred rule has changed"
    try:
        if certificate.certified:
            table_window(model, task)
            check_readout(model)
    except UnsupportedError as error:
        return str(error)
    return None


def _changed_machine(certificate: Certificate, task: Task) -> str | None:
    if certificate.machine_sha256 is None:
        return None
    if task.machine is None or not has_column_machine(task):
        return "the task has no machine now"
    fingerprint = machine_fingerprint(task.column_layout().format, task.machine, EXPLORATION_LIMIT)
    return None if fingerprint == certificate.machine_sha256 else "the task's machine has changed"


def _lost_argument(certificate: Certificate, model: Transformer, task: Task) -> str | None:
    """No hash shows a subclass or an overridden method, nor what an earlier release certified without an argument."""
    if not certificate.certified:
        return None
    try:
        if isinstance(task.layout, TraceLayout):
            check_traces_covered(model, task)
            return None
        supported_window(model, task)
        check_readout(model)
    except UnsupportedError as error:
        return str(error)
    if certificate.machine_sha256 is None and any(field.size for field in task.column_layout().format.fields):
        return "the release that made it overlooked some inputs of a field with a size"
    return None
