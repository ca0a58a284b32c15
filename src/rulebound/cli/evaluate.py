from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import (
    AsJson,
    Assignments,
    Delimiter,
    Header,
    InputColumn,
    OutputColumn,
    PluginNames,
    Revision,
    Sheet,
    Subfolder,
    one_column,
    parse_settings,
)
from rulebound.cli.output import say_json, say_scores


def evaluate(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="A run's folder, a PSL program, or a pretrained model with --task templatic."
        ),
    ],
    data: Annotated[Path | None, typer.Option(help="A file of examples to score.")] = None,
    input_column: InputColumn = None,
    output_column: OutputColumn = None,
    delimiter: Delimiter = None,
    header: Header = None,
    sheet: Sheet = None,
    task: Annotated[
        str | None, typer.Option(help="module:Class for a run of your own task; templatic for a pretrained model.")
    ] = None,
    lengths: Annotated[list[int] | None, typer.Option("--length", help="Test at this length; repeatable.")] = None,
    count: Annotated[int | None, typer.Option(help="Problems per split. [default: the recipe's]")] = None,
    seed: Annotated[int, typer.Option(help="Decides the test problems.")] = 0,
    assignments: Assignments = None,
    backend: Annotated[str | None, typer.Option(help="For a program: engine, dat or softmax.")] = None,
    max_length: Annotated[int | None, typer.Option(help="The most cells that a softmax model takes.")] = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
    revision: Revision = None,
    subfolder: Subfolder = "",
) -> None:
    """Score a run on its task's test splits, a program or pretrained model on those of templatic, or any on a file."""
    settings = parse_settings(assignments)
    splits = rulebound.evaluate(
        run,
        lengths,
        data=data,
        count=count,
        seed=seed,
        settings=settings,
        backend=backend,
        max_length=max_length,
        task=task,
        plugins=plugins,
        input_column=input_column,
        output_column=one_column(output_column, "--output-column"),
        delimiter=delimiter,
        header=header,
        sheet=sheet,
        revision=revision,
        subfolder=subfolder,
    )
    if as_json:
        say_json({"run": run, "splits": splits})
    else:
        say_scores(splits)
