import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import rulebound
from rulebound.cli.batches import Outcome, answer_each
from rulebound.cli.inputs import standard_input_outcomes
from rulebound.cli.options import AsJson, PluginNames, RunPath, TaskName
from rulebound.cli.output import Line, note, say_answer, say_json
from rulebound.errors import RuleboundError, quote
from rulebound.files import is_file

_SHEET_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".xls", ".ods"}
_LINE_BREAK = "the answer has a line break, which one line can show only as \\n or \\r; --json gives it as it is"

Entry = dict[str, Any]
"""One of the `answers` of `--json`."""


def predict(
    context: typer.Context,
    run: RunPath,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Without any, one a line from standard input.")
    ] = None,
    task: TaskName = None,
    guess: Annotated[bool, typer.Option("--guess", help="Print answers that are in doubt, too.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Withhold the answers in doubt of an approximate run, too.")
    ] = False,
    top: Annotated[
        int | None, typer.Option(metavar="N", help="For an approximate run: up to N answers, each with its confidence.")
    ] = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Answer inputs, one line each. An answer in doubt is withheld: its line is empty, and the exit code is 1."""
    if str(run) == "-h":
        # It is no option here, or it would be found inside an input such as -oh.
        print(context.get_help())
        return
    for text in inputs or ():
        _check_argument(text, str(run))
    opened = rulebound.load(run, task=task, plugins=plugins)
    withholds = opened.withholds(guess=guess, strict=strict)
    answer = partial(_entries, opened, top)
    outcomes: Iterable[Outcome[Entry]] = (
        _argument_outcomes(answer, inputs, opened.task.from_file) if inputs else standard_input_outcomes(answer)
    )
    entries: list[Entry] = []
    refused = withheld = False
    for outcome in outcomes:
        entry = outcome.result or {"answer": None, "doubt": outcome.refusal}
        if outcome.is_bad:
            refused = True
            note(f"error: {outcome.place}: {outcome.refusal}")
        if as_json:
            entries.append({"input": outcome.text, **entry})
            withheld |= withholds and outcome.result is not None and entry["doubt"] is not None
        elif outcome.result is None:
            say_answer("")
        else:
            withheld |= not _say_entry(outcome.text, entry, withholds)
    if as_json:
        say_json({"answers": entries})
    if refused or withheld:
        raise typer.Exit(2 if refused else 1)


def _check_argument(text: str, run: str) -> None:
    if re.match("--[a-z]", text):
        raise RuleboundError(f"predict has no option {quote(text)}. Give an input like that on standard input.")
    if Path(text).suffix.lower() in _SHEET_SUFFIXES and is_file(text):
        raise RuleboundError(
            f"{quote(text)} is a file, and an INPUT is the text itself. To answer a file's rows, give their inputs "
            f"one a line on standard input: rulebound predict {run} < inputs.txt. The name of a file can be "
            f"answered in that way too. To score rows that have outputs, use eval --data."
        )


def _say_entry(text: str, entry: Entry, withholds: bool) -> bool:
    """Print an input's line, and say whether it has the answer."""
    doubt = entry["doubt"] or (_LINE_BREAK if re.search("[\r\n]", entry["answer"]) else None)
    if doubt and withholds:
        note(f"no answer for {quote(text)}: {doubt}. --guess prints the guess.")
        say_answer("")
        return False
    if doubt:
        note(f"doubt about {quote(text)}: {doubt}.")
    line: Line = entry["answer"]
    if "top" in entry:
        line = tuple(cell for one in entry["top"] for cell in (one["answer"], f"{one['confidence']:.3f}"))
    say_answer(line)
    return True


def _entries(run: "rulebound.Run", top: int | None, texts: list[str]) -> list[Entry]:
    if top is None and not hasattr(run.rule, "rank"):
        return [prediction._asdict() for prediction in run.answers(texts)]
    found = [
        one._asdict() | {"top": [candidate._asdict() for candidate in one.top]}
        for one in run.rank(texts, 1 if top is None else top)
    ]
    return [{key: value for key, value in one.items() if top or key != "top"} for one in found]


def _argument_outcomes(
    answer: Callable[[list[str]], list[Entry]], inputs: list[str], from_file: bool
) -> list[Outcome[Entry]]:
    outcomes = answer_each(answer, {f"input {number}": text for number, text in enumerate(inputs, 1)})
    refused = [outcome for outcome in outcomes if outcome.result is None]
    if refused and len(inputs) == 1:
        raise RuleboundError(refused[0].refusal)
    # The shell splits an unquoted `653 + 49` into three. A file's rule may take any words, so all must be refused.
    if len(refused) >= (len(inputs) if from_file else 1):
        joined = answer_each(answer, {"the input": " ".join(inputs)})
        if joined[0].result is not None:
            return joined
    return outcomes
