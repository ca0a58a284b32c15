import re
from typing import Annotated

import typer

import rulebound
from rulebound.cli.inputs import Answer, answer_standard_input
from rulebound.cli.options import AsJson, PluginNames, RunPath, TaskName
from rulebound.cli.output import note, say, say_json
from rulebound.errors import InputError, RuleboundError, quote


def predict(
    run: RunPath,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Without any, one a line from standard input.")
    ] = None,
    task: TaskName = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if an answer is in doubt.")] = False,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Answer inputs by greedy decoding, one line each, and say which answers are in doubt."""
    for text in inputs or ():
        if re.match("--[a-z]", text):
            raise RuleboundError(f"predict has no option {quote(text)}. Give an input like that on standard input.")
    opened = rulebound.load(run, task=task, plugins=plugins)
    predictions: list[rulebound.Prediction] = []

    def answer(texts: list[str]) -> list[str]:
        """The lines to print now."""
        found = opened.answers(texts)
        predictions.extend(found)
        if as_json:
            return []
        for text, prediction in zip(texts, found, strict=True):
            if prediction.doubt is not None:
                note(f"doubt about {quote(text)}: {prediction.doubt}.")
        lines = [prediction.answer for prediction in found]
        # A machine may copy a line break from its input.
        return [line.replace("\n", "\\n") for line in lines] if opened.task.from_file else lines

    if inputs:
        for line in _answer_arguments(answer, inputs):
            say(line)
    else:
        answer_standard_input(answer)
    if as_json:
        say_json({"answers": [prediction._asdict() for prediction in predictions]})
    if strict and any(prediction.doubt for prediction in predictions):
        raise typer.Exit(1)


def _answer_arguments(answer: Answer, inputs: list[str]) -> list[str]:
    try:
        return answer(inputs)
    except InputError as error:
        if len(inputs) == 1:
            raise RuleboundError(error.reason) from None
        try:
            # The shell splits an unquoted `653 + 49` into three.
            return answer([" ".join(inputs)])
        except RuleboundError:
            raise error from None
