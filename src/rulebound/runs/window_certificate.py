"""The certificate that training stores for a window. It checks only the table, which takes a fraction of a second."""

from pathlib import Path

from rulebound.certificate.certifier import Certificate
from rulebound.certificate.tables import TableCertifier
from rulebound.evidence.record import Evidence
from rulebound.nn.transformer import Transformer
from rulebound.runs import folder as files
from rulebound.tasks.task import Task

_QUICK_CONTEXTS = 50_000
_QUICK_SHAPES = 100


def window_certificate(model: Transformer, task: Task, folder: Path) -> Certificate | None:
    """None unless the evidence in `folder` is that of an `ok` window, and the quick check comes to a result."""
    evidence = Evidence.read(folder / files.EVIDENCE, model, task)
    if not isinstance(evidence, Evidence) or evidence.summary.verdict != "ok" or len(evidence.table) > _QUICK_CONTEXTS:
        return None
    table = evidence.rule(task.column_layout().format)
    certificate = TableCertifier(task, table, _QUICK_CONTEXTS, _QUICK_SHAPES).check(model)[0]
    if certificate.certified and table.machine is not None:
        reason = f"{certificate.reason} `rulebound certify` also checks a machine that covers more inputs."
        return certificate.model_copy(update={"reason": reason})
    return certificate if certificate.min_margin is not None else None
