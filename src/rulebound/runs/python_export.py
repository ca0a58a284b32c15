"""A run from a file as one Python module, which holds its rule or its weights."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.files import read_bytes, write_atomically
from rulebound.rules.shared.rule import Paragraph
from rulebound.rules.shared.verdict import doubt_of_verdict
from rulebound.runs.module_check import check_module
from rulebound.runs.run import Run
from rulebound.version import __version__

_SIGNATURE = re.compile(rb"# Written by rulebound \S+\. SHA-256 of what follows: ([0-9a-f]{64})\n")
_MAX_BYTES = 2**28  # a larger file is not read, and so not taken for one of ours

_HOLDS = {
    "rule": "It holds the rule that was inferred from the examples, not the model's weights, and needs only Python.",
    "weights": "It holds the model's weights, not a rule, and needs only NumPy.",
}
_OUTSIDE = (
    "An input that the rule cannot read raises ValueError with the cause and the place. An answer that the run doubts "
    "is withheld here too: predict raises DoubtError, a ValueError, unless you pass guess=True. answer(text) gives the "
    "guess and its doubt."
)


def export_module(run: Run, out: Path, overwrite: bool) -> dict[str, Any]:
    """Write the module only once it has answered the stored rows and long inputs as the model does."""
    rule = run.rule
    if rule is None:
        raise RuleboundError(
            f"{run.path}: only a run from a file of examples, or with cursors, can be written as Python. Use --to onnx."
        )
    with run.naming_errors():
        rule.check_exportable()
    _check_place(out, overwrite)
    holds, verdict = rule.module_holds, run.results.get("verdict")
    general_doubt = verdict and doubt_of_verdict(verdict)
    doubted = f" Every answer is in doubt: {general_doubt}." if general_doubt else ""
    standing = f"The run's verdict is {verdict}.{doubted}" if verdict else "It inherits no certificate from the run."
    notes = [_HOLDS[holds], standing, _OUTSIDE]
    paragraphs: list[Paragraph] = [
        f"predict(text) answers as the rulebound run {quote(run.path.resolve().name)} does.",
        notes[0],
        f"{notes[1]} {run.results.get('reason', '')}".strip(),
        rule.words(run.verdict),
        notes[2],
    ]
    with run.naming_errors():
        source = rule.python_source(run.model, paragraphs)
    checked = check_module(source, run)
    digest = hashlib.sha256(source.encode()).hexdigest()
    _check_place(out, overwrite)
    write_atomically(out, f"# Written by rulebound {__version__}. SHA-256 of what follows: {digest}\n{source}")
    return {"out": str(out), "holds": holds, "verdict": verdict, "notes": notes, **checked}


def _check_place(out: Path, overwrite: bool) -> None:
    if not os.path.lexists(out):
        if out.suffix != ".py":
            raise RuleboundError(f"{out}: the name of a Python module ends in .py. Choose another --out.")
    elif not out.is_file() or out.suffix != ".py":
        raise RuleboundError(f"{out}: this exists and is not a Python module. Choose another --out.")
    elif not overwrite and not _is_ours(out):
        raise RuleboundError(
            f"{out}: rulebound did not write this file, or it was edited since. Choose another --out, or pass "
            f"--overwrite."
        )


def _is_ours(path: Path) -> bool:
    with suppress(RuleboundError):
        content = read_bytes(path, _MAX_BYTES)
        if found := _SIGNATURE.match(content):
            return hashlib.sha256(content[found.end() :]).hexdigest() == found[1].decode()
    return False
