import sys
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import RunPath
from rulebound.cli.output import note, say
from rulebound.errors import InputError, RuleboundError
from rulebound.files import decode_text, split_lines

MAX_INPUT_BYTES = 256 * 2**20


def predict(
    run: RunPath,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Without any, one a line from standard input.")
    ] = None,
) -> None:
    """Answer inputs by greedy decoding, one line each."""
    opened = rulebound.load(run)
    if inputs:
        answers = _answer_arguments(opened, inputs)
    elif sys.stdin.isatty():
        _converse(opened)
        return
    else:
        answers = _answer_lines(opened)
    for answer in answers:
        say(answer)


def _answer_arguments(run: "rulebound.Run", inputs: list[str]) -> list[str]:
    if len(inputs) == 1:
        return [run.predict(inputs[0])]
    try:
        return run.predict(inputs)
    except InputError as error:
        try:
            # The shell splits an unquoted `653 + 49` into three.
            return [run.predict(" ".join(inputs))]
        except RuleboundError:
            raise error from None


def _answer_lines(run: "rulebound.Run") -> list[str]:
    raw = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(raw) > MAX_INPUT_BYTES:
        raise RuleboundError(f"standard input: more than the limit of {MAX_INPUT_BYTES // 2**20} MiB.")
    numbered = enumerate(split_lines(decode_text(raw, "standard input")), 1)
    lines = {number: line for number, line in numbered if line.strip()}
    try:
        return run.predict(lines.values())
    except InputError as error:
        raise RuleboundError(f"standard input, line {list(lines)[error.index]}: {error.reason}") from None


def _converse(run: "rulebound.Run") -> None:
    note("Type one input a line. End with Ctrl-D.")
    for line in filter(str.strip, sys.stdin):
        try:
            say(run.predict(line.rstrip("\n")))
        except RuleboundError as error:
            note(f"error: {error}")
