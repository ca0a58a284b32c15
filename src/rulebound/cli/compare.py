from pathlib import Path
from typing import Annotated, Any

import typer

import rulebound
from rulebound.cli.options import (
    AsJson,
    Assignments,
    Delimiter,
    Device,
    Header,
    InputColumn,
    OutputColumn,
    PluginNames,
    Sheet,
    one_column,
    parse_settings,
)
from rulebound.cli.output import note, resumable, say, say_json, say_table


def compare(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's name, module:Task, or a file of examples.")],
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            metavar="NAME",
            help="A position scheme, an attention, ATTENTION+SCHEME or cursors; repeatable. "
            "[default: rope, alibi, stick-breaking, forget-gate, lstm]",
        ),
    ] = None,
    seeds: Annotated[
        list[int] | None, typer.Option("--seed", metavar="N", help="Repeatable. [default: 0, 1, 2]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The runs' folder. [default: runs/compare-TASK]")] = None,
    assignments: Assignments = None,
    jobs: Annotated[int, typer.Option(help="How many runs to train at once.")] = 1,
    slurm: Annotated[Path | None, typer.Option(help="Submit to SLURM, by the table [slurm] of this TOML file.")] = None,
    device: Device = "cpu",
    input_column: InputColumn = None,
    output_column: OutputColumn = None,
    delimiter: Delimiter = None,
    header: Header = None,
    sheet: Sheet = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Train position schemes and attentions alike, and compare them on longer inputs."""
    with resumable():
        result = rulebound.compare(
            task,
            methods=methods,
            seeds=seeds,
            out=out,
            settings=parse_settings(assignments),
            jobs=jobs,
            slurm=slurm,
            device=device,
            plugins=plugins,
            input_column=one_column(input_column, "--input-column"),
            output_column=one_column(output_column, "--output-column"),
            delimiter=delimiter,
            header=header,
            sheet=sheet,
        )
    if as_json:
        say_json(result)
    else:
        _summarise(result)
    for name, method in result["methods"].items():
        for run in (run for run in method["runs"] if "error" in run):
            note(f"{name} failed on seed {run['seed']}: {run['error']}")
    if result["failed"]:
        raise typer.Exit(1)


def _summarise(result: dict[str, Any]) -> None:
    """Splits go down, since there may be many."""
    from rulebound.sweeps.compare import fit_of  # which imports torch

    methods = result["methods"]
    splits = dict.fromkeys(split for method in methods.values() for split in method["splits"])
    rows = [["fitted", *map(fit_of, methods.values())]]
    rows += [
        [split, *(next(iter(one["splits"].get(split, {"": ""}).values())) for one in methods.values())]
        for split in splits
    ]
    say_table(["", *methods], rows)
    say(f"\nShares of whole answers, as the median over seeds, after training to length {result['training_length']}.")
    if "no" in rows[0]:
        say("A method that has not fitted does not count as beaten. Raise training.steps, or lower data.max_length.")
    say(f"Report: {result['report']}\nFigures and tables: {result['figures']}")
