"""Answering standard input, one input a line."""

import sys
from collections.abc import Callable

from rulebound.cli.output import note, say
from rulebound.errors import InputError, RuleboundError
from rulebound.files import decode_text, split_lines

MAX_INPUT_BYTES = 256 * 2**20

Answer = Callable[[list[str]], list[str]]


def answer_standard_input(answer: Answer) -> None:
    """At a terminal, answer each line as it comes. Otherwise answer all at once, or none if one is bad."""
    if sys.stdin.isatty():
        _converse(answer)
        return
    raw = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(raw) > MAX_INPUT_BYTES:
        raise RuleboundError(f"standard input: more than the limit of {MAX_INPUT_BYTES // 2**20} MiB.")
    numbered = enumerate(split_lines(decode_text(raw, "standard input")), 1)
    lines = {number: line for number, line in numbered if line.strip()}
    try:
        answers = answer(list(lines.values()))
    except InputError as error:
        raise RuleboundError(f"standard input, line {list(lines)[error.index]}: {error.reason}") from None
    for text in answers:
        say(text)


def _converse(answer: Answer) -> None:
    note("Type one input a line. End with Ctrl-D.")
    for line in filter(str.strip, sys.stdin):
        try:
            say(answer([line.rstrip("\n")])[0])
        except InputError as error:
            note(f"error: {error.reason}")
