import re
from typing import Annotated

import typer

import rulebound
from rulebound.cli.inputs import answer_standard_input
from rulebound.cli.options import RunPath, TaskName
from rulebound.cli.output import say
from rulebound.errors import InputError, RuleboundError, quote


def predict(
    run: RunPath,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Without any, one a line from standard input.")
    ] = None,
    task: TaskName = None,
) -> None:
    """Answer inputs by greedy decoding, one line each."""
    for text in inputs or ():
        if re.match("--[a-z]", text):
            raise RuleboundError(f"predict has no option {quote(text)}. Give an input like that on standard input.")
    opened = rulebound.load(run, task=task)
    if inputs:
        say("\n".join(_answer_arguments(opened, inputs)))
    else:
        answer_standard_input(opened.predict)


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
