import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import rulebound
from rulebound.cli.inputs import Answer, answer_standard_input
from rulebound.cli.options import AsJson, PluginNames, RunPath, TaskName
from rulebound.cli.output import Line, note, say, say_json
from rulebound.errors import InputError, RuleboundError, quote


def predict(
    run: RunPath,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Without any, one a line from standard input.")
    ] = None,
    task: TaskName = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if an answer is in doubt.")] = False,
    top: Annotated[
        int | None, typer.Option(metavar="N", help="For an approximate run: up to N answers, each with its confidence.")
    ] = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Answer inputs, one line each, and say which answers are in doubt."""
    for text in inputs or ():
        if re.match("--[a-z]", text):
            raise RuleboundError(f"predict has no option {quote(text)}. Give an input like that on standard input.")
    opened = rulebound.load(run, task=task, plugins=plugins)
    predictions: list[dict[str, Any]] = []

    def shown(entry: dict[str, Any]) -> str:
        """A model of a file may copy a line break from its input."""
        return entry["answer"].replace("\n", "\\n") if opened.task.from_file else entry["answer"]

    def answer(texts: list[str]) -> Sequence[Line]:
        """The lines to print now."""
        found = _predictions(opened, texts, top)
        predictions.extend(found)
        if as_json:
            return []
        for text, prediction in zip(texts, found, strict=True):
            if prediction["doubt"] is not None:
                note(f"doubt about {quote(text)}: {prediction['doubt']}.")
        if top:
            return [sum(((shown(one), f"{one['confidence']:.3f}") for one in own["top"]), ()) for own in found]
        return list(map(shown, found))

    if inputs:
        for line in _answer_arguments(answer, inputs):
            say(line)
    else:
        answer_standard_input(answer)
    if as_json:
        say_json({"answers": predictions})
    if strict and any(prediction["doubt"] for prediction in predictions):
        raise typer.Exit(1)


def _predictions(run: "rulebound.Run", texts: list[str], top: int | None) -> list[dict[str, Any]]:
    """The entries of `--json`."""
    if top is None and run.task.is_exact:
        return [prediction._asdict() for prediction in run.answers(texts)]
    found = [
        one._asdict() | {"top": [candidate._asdict() for candidate in one.top]}
        for one in run.rank(texts, 1 if top is None else top)
    ]
    return [{key: value for key, value in one.items() if top or key != "top"} for one in found]


def _answer_arguments(answer: Answer, inputs: list[str]) -> Sequence[Line]:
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
