"""Answering standard input, one input a line or a JSON object."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence

import typer

from rulebound.cli.batches import Outcome, Result, answer_each
from rulebound.cli.output import Line, note, say_answer
from rulebound.errors import RuleboundError
from rulebound.example_files.json_objects import read_records
from rulebound.files import decode_text, split_lines

MAX_INPUT_BYTES = 256 * 2**20  # as for a file of examples, since all of it is held in memory
_JSON_OBJECTS = re.compile(r'\s*(\[\s*)?\{\s*"')

Answer = Callable[[list[str]], Sequence[Line]]


def answer_standard_input(answer: Answer) -> None:
    """Print a line for each line of standard input. A refused one gets an empty line, and the exit code is then 2."""
    refused = False
    for outcome in standard_input_outcomes(answer):
        if outcome.is_bad:
            refused = True
            note(f"error: {outcome.place}: {outcome.refusal}")
        say_answer(outcome.result or "")
    if refused:
        raise typer.Exit(2)


def standard_input_outcomes(answer: Callable[[list[str]], Sequence[Result]]) -> Iterator[Outcome[Result]]:
    """At a terminal, answer each line as it comes. Otherwise answer all at once."""
    if sys.stdin.isatty():
        note("Type one input a line. End with Ctrl-D.")
        for number, line in enumerate(sys.stdin, 1):
            yield from answer_each(answer, {f"line {number}": line.rstrip("\n")})
        return
    raw = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(raw) > MAX_INPUT_BYTES:
        raise RuleboundError(f"standard input: more than the limit of {MAX_INPUT_BYTES // 2**20} MiB.")
    text = decode_text(raw, "standard input")
    lines = split_lines(text)
    if not lines[-1]:
        lines.pop()
    outcomes = answer_each(answer, {f"standard input, line {number}": line for number, line in enumerate(lines, 1)})
    # Lines come first, because some task may take any of them. JSON may also be indented, or in an array.
    first = next((outcome for outcome in outcomes if outcome.text.strip()), None)
    if first and first.is_bad and _JSON_OBJECTS.match(text) and not _is_object(first.text):
        records = read_records(text, "standard input").items()
        inputs = {f"standard input, {place}": json.dumps(one, ensure_ascii=False) for place, one in records}
        outcomes = answer_each(answer, inputs)
    yield from outcomes


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
