"""A run from a file as one Python module, which holds a machine's rule or a window's weights."""

import hashlib
import os
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, cast

import jinja2

from rulebound.errors import RuleboundError, quote
from rulebound.evidence.confidence import Calibration
from rulebound.evidence.machines import MachineEvidence, doubt_of_verdict
from rulebound.evidence.portable.forms import Forms
from rulebound.evidence.portable.scope import Scope
from rulebound.evidence.record import Evidence
from rulebound.evidence.source import portable_source
from rulebound.files import read_bytes, write_atomically
from rulebound.reporting.edge_groups import support_of
from rulebound.reporting.explanation import machine_of, rule_in_words
from rulebound.reporting.module_check import check_module
from rulebound.reporting.window_weights import window_values
from rulebound.runs.export import check_exact
from rulebound.runs.run import Run
from rulebound.structure.format import Form, Format
from rulebound.structure.transducer import COPY, END, OTHER, Pass, Tape, Transducer
from rulebound.version import __version__

Paragraph = str | list[str]
"""A text to be wrapped, or several lines that stand together."""

_SIGNATURE = re.compile(rb"# Written by rulebound \S+\. SHA-256 of what follows: ([0-9a-f]{64})\n")
_MAX_BYTES = 2**28
_WIDTH = 116

_HOLDS = {
    "rule": "It holds the rule that was inferred from the examples, not the model's weights, and needs only Python.",
    "weights": "It holds the model's weights, not a rule, and needs only NumPy.",
}
_OUTSIDE = (
    "An input that the rule cannot read raises ValueError with the cause and the place. An answer that the run doubts "
    "is withheld here too: predict raises DoubtError, a ValueError, unless you pass guess=True. answer(text) gives the "
    "guess and its doubt."
)


class _Code(str):
    """Source that we wrote. Whatever else reaches a template is put in as a literal."""

    def __repr__(self) -> str:
        return str(self)


def export_module(run: Run, out: Path, overwrite: bool) -> dict[str, Any]:
    """Write the module only once it has answered the stored rows and long inputs as the model does."""
    if not run.task.from_file:
        raise RuleboundError(f"{run.path}: only a run from a file of examples can be written as Python. Use --to onnx.")
    check_exact(run)
    _check_place(out, overwrite)
    rule = machine_of(run)
    holds = "weights" if rule is None else "rule"
    evidence = run.evidence.summary if isinstance(run.evidence, Evidence) else run.evidence
    assert not isinstance(evidence, Calibration)
    values = window_values(run) if rule is None else machine_values(rule, cast(MachineEvidence, evidence))
    verdict = run.results["verdict"]
    general_doubt = run.general_doubt or doubt_of_verdict(verdict)
    doubted = f" Every answer is in doubt: {general_doubt}." if general_doubt else ""
    notes = [_HOLDS[holds], f"The run's verdict is {verdict}.{doubted}", _OUTSIDE]
    paragraphs: list[Paragraph] = [
        f"predict(text) answers as the rulebound run {quote(run.path.resolve().name)} does.",
        notes[0],
        f"{notes[1]} {run.results['reason']}",
        rule_in_words(run),
        notes[2],
    ]
    source = module_source(values, paragraphs, general_doubt, *((evidence.forms, evidence.scope) if evidence else ()))
    checked = check_module(source, run)
    digest = hashlib.sha256(source.encode()).hexdigest()
    _check_place(out, overwrite)
    write_atomically(out, f"# Written by rulebound {__version__}. SHA-256 of what follows: {digest}\n{source}")
    return {"out": str(out), "holds": holds, "verdict": verdict, "notes": notes, **checked}


def module_source(
    values: dict[str, Any],
    paragraphs: Sequence[Paragraph],
    general_doubt: str | None = None,
    forms: Forms | None = None,
    scope: Scope | None = None,
) -> str:
    """The module for the `values` of a machine or a window, with these `paragraphs` as its docstring."""
    imports, checks = map(_Code, portable_source())
    source = (
        _environment()
        .get_template(values["template"])
        .render(
            values,
            docstring=_docstring(paragraphs),
            imports=imports,
            checks=checks,
            general_doubt=general_doubt,
            forms=forms,
            scope=scope,
            form_of=_form_of,
            code=_Code,
        )
    )
    return re.sub(r"\n{4,}", "\n\n\n", source)


def _form_of(form: Tape | Format) -> dict[str, Any]:
    return {**{key: getattr(form, key) for key in Form.model_fields}, "example": form.form}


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


def machine_values(rule: Transducer, evidence: MachineEvidence | None = None) -> dict[str, Any]:
    return {
        "template": "machine.py.jinja",
        "form": rule.tape,
        "rule": _machine(rule),
        "rivals": list(map(_machine, evidence.rivals)) if evidence else [],
        "templates": evidence.templates if evidence else {},
    }


def _machine(rule: Transducer) -> dict[str, Any]:
    return {
        "tape": rule.tape,
        "laying": rule.tape.model_dump(exclude=set(Form.model_fields)),
        "spaced": rule.spaced,
        "needs": rule.needs,
        "passes": [{**dict(one), "edges": _edges(one, one.store is not None)} for one in rule.passes],
    }


def _edges(one: Pass, stacked: bool) -> list[_Code]:
    """A line for each set of edges that differ only in what they read."""
    alike: dict[tuple[Any, ...], list[object]] = {}
    for edge in sorted(one.edges, key=lambda edge: (edge.state, edge.reads == END, not edge.reads, edge.reads or ())):
        reads: object = _Code("OTHER" if edge.reads is OTHER else "END")
        if edge.reads:
            reads = edge.reads if len(edge.reads) > 1 else edge.reads[0]
        target = None if edge.reads == END else edge.target
        stack = (edge.top, _Code("POP") if edge.pop else edge.push) * stacked
        alike.setdefault((edge.state, edge.writes, target, support_of(edge), edge.pop, stack), []).append(reads)
    lines = []
    for (state, writes, target, support, _, stack), read in alike.items():
        written = [_Code("COPY") if symbol is COPY else symbol for symbol in writes]
        lines.append(_Code(_literal((state, read, written, target, support, *stack), indent=16)))
    return lines


def _docstring(paragraphs: Sequence[Paragraph]) -> _Code:
    """Users' text cannot end it: backslashes and double quotes are escaped, and so is all that is not printable."""
    blocks = (
        "\n".join(textwrap.fill(_escaped(line), _WIDTH, break_long_words=False) for line in lines)
        for lines in ([block] if isinstance(block, str) else block for block in paragraphs)
    )
    return _Code('"""' + "\n\n".join(blocks) + '\n"""')


def _escaped(text: str) -> str:
    return "".join('\\"' if letter == '"' else repr(letter)[1:-1] for letter in text)


def _literal(value: object, indent: int = 0) -> str:
    """Python's source for plain data and dataclasses, wrapped to the module's width."""
    if isinstance(value, str) or len(repr(value)) + indent <= _WIDTH - 16:
        return repr(value)
    inner = indent + 4
    if is_dataclass(value):
        opening, closing = f"{type(value).__name__}(", ")"
        items = [f"{field.name}={_literal(getattr(value, field.name), inner)}" for field in fields(value)]
    elif isinstance(value, dict):
        opening, closing = "{", "}"
        items = [f"{key!r}: {_literal(item, inner)}" for key, item in value.items()]
    else:
        assert isinstance(value, list | tuple)
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [_literal(item, inner) for item in value]
    lines = [""]
    for item in items:
        if lines[-1] and (is_dataclass(value) or "\n" in lines[-1] or inner + len(lines[-1] + item) > _WIDTH):
            lines.append("")
        lines[-1] += f"{item}, "
    return opening + "".join(f"\n{' ' * inner}{line.rstrip()}" for line in lines) + f"\n{' ' * indent}{closing}"


def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("rulebound.reporting"),
        finalize=_literal,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
