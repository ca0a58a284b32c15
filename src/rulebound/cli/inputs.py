"""Answering standard input, one input a line or a JSON object."""

import json
import re
import sys
from collections.abc import Callable, Sequence

from rulebound.cli.output import Line, note, say
from rulebound.errors import InputError, RuleboundError
from rulebound.example_files.json_objects import read_records
from rulebound.files import decode_text, split_lines

MAX_INPUT_BYTES = 256 * 2**20
_JSON_OBJECTS = re.compile(r'\s*(\[\s*)?\{\s*"')

Answer = Callable[[list[str]], Sequence[Line]]


def answer_standard_input(answer: Answer) -> None:
    """At a terminal, answer each line as it comes. Otherwise answer all at once, or none if one is bad."""
    if sys.stdin.isatty():
        _converse(answer)
        return
    raw = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(raw) > MAX_INPUT_BYTES:
        raise RuleboundError(f"standard input: more than the limit of {MAX_INPUT_BYTES // 2**20} MiB.")
    text = decode_text(raw, "standard input")
    inputs = {f"line {number}": line for number, line in enumerate(split_lines(text), 1) if line.strip()}
    try:
        answers = _answer_all(answer, inputs)
    except _Refused:
        # Lines come first, because some task may take any of them. JSON may also be indented, or in an array.
        if not _JSON_OBJECTS.match(text):
            raise
        records = read_records(text, "standard input")
        answers = _answer_all(answer, {place: json.dumps(one, ensure_ascii=False) for place, one in records.items()})
    for line in answers:
        say(line)


class _Refused(RuleboundError):
    """One of the inputs is bad."""


def _answer_all(answer: Answer, inputs: dict[str, str]) -> Sequence[Line]:
    try:
        return answer(list(inputs.values()))
    except InputError as error:
        raise _Refused(f"standard input, {list(inputs)[error.index]}: {error.reason}") from None


def _converse(answer: Answer) -> None:
    note("Type one input a line. End with Ctrl-D.")
    for line in filter(str.strip, sys.stdin):
        try:
            for answered in answer([line.rstrip("\n")]):
                say(answered)
        except InputError as error:
            note(f"error: {error.reason}")
