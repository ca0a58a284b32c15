from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import AsJson, RunPath
from rulebound.cli.output import say_json, say_scores


def evaluate(
    run: RunPath,
    data: Annotated[Path | None, typer.Option(help="A file of examples to score.")] = None,
    lengths: Annotated[list[int] | None, typer.Option("--length", help="Test at this length; repeatable.")] = None,
    count: Annotated[int | None, typer.Option(help="Problems per split. [default: the recipe's]")] = None,
    seed: Annotated[int, typer.Option(help="Decides the test problems.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Score a run on its task's test splits, or on a file."""
    splits = rulebound.load(run).evaluate(lengths, data=data, count=count, seed=seed)
    if as_json:
        say_json({"run": str(run), "splits": splits})
    else:
        say_scores(splits)
