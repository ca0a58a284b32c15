"""A run from a file as one Python module, which holds a machine's rule or a window's weights."""

import hashlib
import math
import os
import pprint
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from rulebound.errors import RuleboundError, quote
from rulebound.evidence.forms import Widths
from rulebound.files import read_bytes, write_atomically
from rulebound.reporting.edge_groups import support_of
from rulebound.reporting.explanation import machine_of, rule_in_words
from rulebound.reporting.module_check import check_module
from rulebound.reporting.window_weights import window_values
from rulebound.runs.export import check_exact
from rulebound.runs.run import Run
from rulebound.structure.format import text_of
from rulebound.structure.transducer import COPY, END, OTHER, Pass, Transducer
from rulebound.version import __version__

Paragraph = str | list[str]
"""A text to be wrapped, or several lines that stand together."""

Lengths = list[tuple[str, tuple[int, ...], int]]
"""For each field, its name and what `_covered` gives."""

Stretches = tuple[int, str, str, int, list[str]]
"""A field's number and name, where in it to look, how many symbols at a time, and all that the rows had there."""

_SIGNATURE = re.compile(rb"# Written by rulebound \S+\. SHA-256 of what follows: ([0-9a-f]{64})\n")
_MAX_BYTES = 2**28
_WIDTH = 116
_LISTED_LENGTHS = 40

_HOLDS = {
    "rule": "It holds the rule that was inferred from the examples, not the model's weights, and needs only Python.",
    "weights": "It holds the model's weights, not a rule, and needs only NumPy.",
}
_OUTSIDE = {
    "rule": (
        "An input of another form, or with a step for which the rule has no edge, raises ValueError with the cause and "
        "the place. One that takes a guessed or unsure edge, or has a length, an end or neighbours that no example "
        "had, gets the model's answer with a Doubt warning; predict(text, strict=True) raises ValueError instead. Only "
        "`rulebound predict` also doubts an unusual order of operands or place of a symbol."
    ),
    "weights": (
        "An input of another form, or with a symbol that no example had, raises ValueError with the cause and the "
        "place. One with a length, an end or neighbours that no example had gets the model's answer with a Doubt "
        "warning; "
        "predict(text, strict=True) raises ValueError instead. Only `rulebound predict` also doubts "
        "answers and windows that no example had."
    ),
}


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
    values = window_values(run) if rule is None else machine_values(rule)
    verdict = run.results["verdict"]
    doubted = " Every answer therefore comes with a Doubt warning." * (verdict != "ok")
    notes = [_HOLDS[holds], f"The run's verdict is {verdict}.{doubted}", _OUTSIDE[holds]]
    paragraphs: list[Paragraph] = [
        f"predict(text) answers as the rulebound run {quote(run.path.resolve().name)} does.",
        notes[0],
        f"{notes[1]} {run.results['reason']}",
        rule_in_words(run),
        notes[2],
    ]
    source = module_source(values, paragraphs, verdict, _lengths(run), _stretches(run))
    checked = check_module(source, run)
    digest = hashlib.sha256(source.encode()).hexdigest()
    _check_place(out, overwrite)
    write_atomically(out, f"# Written by rulebound {__version__}. SHA-256 of what follows: {digest}\n{source}")
    return {"out": str(out), "holds": holds, "verdict": verdict, "notes": notes, **checked}


def module_source(
    values: dict[str, Any],
    paragraphs: Sequence[Paragraph],
    verdict: str,
    lengths: Lengths,
    stretches: Sequence[Stretches] = (),
) -> str:
    """The module for the `values` of a machine or a window, with these `paragraphs` as its docstring."""
    template = _environment().get_template(values["template"])
    source = template.render(
        values, docstring=_docstring(paragraphs), verdict=verdict, lengths=lengths, stretches=list(stretches)
    )
    return re.sub(r"\n{4,}", "\n\n\n", source)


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


def machine_values(rule: Transducer) -> dict[str, Any]:
    return {
        "template": "machine.py.jinja",
        "form": rule.tape,
        "writes_words": rule.spaced,
        "store": rule.store,
        "drops": any(one.drops is not None for one in rule.passes),
        "passes": [{**dict(one), "edges": _edges(one, rule.store is not None)} for one in rule.passes],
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
        lines.append(_Code(_literal((state, read, written, target, support, *stack), indent=12)))
    return lines


def _stretches(run: Run) -> list[Stretches]:
    listed = []
    for number, texts in enumerate(forms.fields if (forms := run.forms) else ()):
        places = {
            "begin with": (texts.first.size, texts.first.seen),
            "end with": (texts.last.size, frozenset(stretch[::-1] for stretch in texts.last.seen)),
            "hold": (texts.size, texts.inside),
        }
        listed += [
            (number, texts.name, place, size, sorted(text_of(stretch, texts.spaced) for stretch in seen))
            for place, (size, seen) in places.items()
            if size
        ]
    return listed


def _lengths(run: Run) -> Lengths:
    if (forms := run.forms) is None:
        return []
    return [(texts.name, *_covered(widths)) for texts, widths in zip(forms.fields, forms.widths, strict=True)]


def _covered(widths: Widths) -> tuple[tuple[int, ...], int]:
    """The lengths that are not doubted, up to where they go on in equal steps, and that step."""
    if not widths.grows:
        return widths.seen, 0
    step = math.gcd(*(one - widths.seen[0] for one in widths.seen))
    lengths = list(filter(widths.covers, range(widths.seen[0] + _LISTED_LENGTHS * step)))
    while len(lengths) > 1 and lengths[-1] - lengths[-2] == step:
        lengths.pop()
    return tuple(lengths), step


def _docstring(paragraphs: Sequence[Paragraph]) -> _Code:
    """Users' text cannot end it: backslashes and double quotes are escaped, and so is all that is not printable."""
    blocks = (
        "\n".join(textwrap.fill(_escaped(line), _WIDTH, break_long_words=False) for line in lines)
        for lines in ([block] if isinstance(block, str) else block for block in paragraphs)
    )
    return _Code('"""' + "\n\n".join(blocks) + '\n"""')


def _escaped(text: str) -> str:
    return "".join('\\"' if letter == '"' else repr(letter)[1:-1] for letter in text)


def _literal(value: object, indent: int = 4) -> str:
    if isinstance(value, str) or len(repr(value)) + indent <= _WIDTH - 8:
        return repr(value)
    text = pprint.pformat(value, width=_WIDTH - indent, compact=True, sort_dicts=False)
    return text.replace("\n", "\n" + " " * indent)


def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("rulebound.reporting"),
        finalize=_literal,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
