"""One offline HTML page that steps through a run of a PSL program. It needs neither torch nor matplotlib."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from rulebound.errors import RuleboundError
from rulebound.files import check_page, split_lines, write_page
from rulebound.psl.backends.execution import MAX_NEW_TOKENS, MAX_ROUNDS, Pass, RegisterValues, Snapshot, UnsettledError
from rulebound.psl.compiler import AnyProgram, compile
from rulebound.psl.ir import Loop, Production, Program, Ref, Term
from rulebound.psl.sources import Source
from rulebound.psl.syntax.names import SHIFTS
from rulebound.version import __version__

_Event = list[int]
"""What happened to one cell: its index, the cell it chose or -1, then pairs of a register's and a symbol's number."""


def explore(
    program: AnyProgram,
    prompt: str,
    out: Source,
    *,
    max_new_tokens: int = MAX_NEW_TOKENS,
    max_rounds: int = MAX_ROUNDS,
    overwrite: bool = False,
) -> Path:
    """Write a page that shows every cell after every layer, loop round and token of a run, and return its path.

    A loop that does not settle is still an error, but the page is written first, since it shows why.
    A page that rulebound did not write is replaced only with `overwrite`.
    """
    check_page(Path(out), overwrite)
    engine = compile(program)
    try:
        passes = engine.trace(prompt, max_new_tokens=max_new_tokens, max_rounds=max_rounds)
    except UnsettledError as error:
        write_page(Path(out), _render(engine.program, error.passes, unsettled=True), overwrite)
        raise RuleboundError(f"{error} {out} shows the rounds so far.") from None
    write_page(Path(out), _render(engine.program, passes), overwrite)
    return Path(out)


def _render(program: Program, passes: Sequence[Pass], *, unsettled: bool = False) -> str:
    # A program read from QKVL may keep that JSON as its source, which reads worse than a description.
    has_source = program.source.lstrip()[:1] not in ("", "{")
    lines, spans = _source_listing(program) if has_source else _described_listing(program)
    symbols: dict[str | None, int] = {None: 0}
    packed = list(_pack(passes, list(program.registers), symbols))
    run = {
        "registers": list(program.registers),
        "watch": program.watch,
        "symbolRegister": program.roles["symbol"],
        "outputRegister": program.roles["output"],
        "lines": lines,
        "layers": [
            {"first": first, "last": last, "looks": _looks(production), "comment": production.comment}
            for production, (first, last) in zip(program.productions, spans, strict=True)
        ],
        "symbols": list(symbols),
        "passes": packed,
        "unsettled": unsettled,
    }
    script = (files("rulebound.reporting") / "templates" / "explorer.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rulebound.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("explorer.html").render(
        name=Path(program.name).name,
        has_source=has_source,
        # Without a "<", nothing in the data can end the element that holds it.
        run=json.dumps(run, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )
    # A file's name may hold bytes that are not text, and the page must still be writable as UTF-8.
    return page.encode(errors="backslashreplace").decode()


def _pack(passes: Sequence[Pass], registers: list[str], symbols: dict[str | None, int]) -> Iterator[dict[str, Any]]:
    """Each step as [layer, round, shared, events], numbering new symbols on the way.

    Earlier cells mostly do again what they did for the last token. So a step leaves out its first `shared` events,
    which are those of the same step in the pass before.
    """
    earlier: list[list[_Event]] = []
    for one in passes:
        count = len(one.snapshots[0].table[registers[0]])
        before: RegisterValues = {register: [None] * count for register in registers}
        steps, current = [], []
        for number, snapshot in enumerate(one.snapshots):
            events = _events(before, snapshot, registers, symbols)
            shared = _common_length(earlier[number], events) if number < len(earlier) else 0
            steps.append([snapshot.layer, snapshot.round, shared, events[shared:]])
            current.append(events)
            before = snapshot.table
        earlier = current
        yield {"token": one.token, "cells": count, "steps": steps}


def _events(
    before: RegisterValues, snapshot: Snapshot, registers: list[str], symbols: dict[str | None, int]
) -> list[_Event]:
    events = {cell: [cell, chosen] for cell, chosen in enumerate(snapshot.attended or ()) if chosen is not None}
    for number, register in enumerate(registers):
        if before[register] == snapshot.table[register]:
            continue
        for cell, (old, new) in enumerate(zip(before[register], snapshot.table[register], strict=True)):
            if old != new:
                events.setdefault(cell, [cell, -1]).extend((number, symbols.setdefault(new, len(symbols))))
    return sorted(events.values())


def _common_length(first: list[_Event], second: list[_Event]) -> int:
    different = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(different, min(len(first), len(second)))


def _looks(production: Production) -> str:
    if production.is_local:
        return "Each cell tests only itself."
    among = {"true": "up to itself", "reverse": "from itself on"}.get(production.mask or "false", "among all cells")
    return f"Each cell attends to the {'rightmost' if production.rightmost else 'leftmost'} match {among}."


def _source_listing(program: Program) -> tuple[list[str], list[tuple[int, int]]]:
    """The lines to show, and each production's first and last line, counted from 1."""
    return split_lines(program.source.rstrip()), [(one.place.line, one.last_line) for one in program.productions]


def _described_listing(program: Program) -> tuple[list[str], list[tuple[int, int]]]:
    """The same for a program without source, in PSL's notation but with symbols in place of constants."""
    lines: list[str] = []
    spans = []
    for step in program.steps:
        indent = "    " if isinstance(step, Loop) else ""
        if isinstance(step, Loop):
            lines.append("repeat:")
        for production in step.body if isinstance(step, Loop) else (step,):
            lines.append(f"{indent}{'where_rm' if production.rightmost else 'where'} {_condition(production.terms)}:")
            first = len(lines)
            lines += [f"{indent}    {one.target}[N] = {_value(one.value)}" for one in production.assignments]
            spans.append((first, len(lines)))
        if isinstance(step, Loop):
            lines.append(f"until {_condition(step.until) if step.until else 'NO_CHANGE'}")
        lines.append("")
    return lines[:-1], spans


def _condition(terms: Sequence[Term]) -> str:
    return " and ".join(map(_term, terms)) or "true"


def _term(term: Term) -> str:
    if isinstance(term.right, Ref) or len(term.right) == 1:
        right = term.right if isinstance(term.right, Ref) else term.right[0]
        return f"{_value(term.left)} {'!=' if term.negated else '=='} {_value(right)}"
    return f"{_value(term.left)} {'not in' if term.negated else 'in'} [{', '.join(map(_value, term.right))}]"


def _value(value: Ref | str) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    shift = "".join(f"@{name}" for name, amount in SHIFTS.items() if amount == value.shift)
    return f"{value.register}[{value.cell}]{shift}"
