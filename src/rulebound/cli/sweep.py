from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import AsJson, Device, PluginNames, Stack, TaskName
from rulebound.cli.output import note, resumable, say, say_json, say_table


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A TOML file with a task, seeds and a grid.")],
    out: Annotated[Path | None, typer.Option(help="The runs' folder. [default: runs/sweep-FILE]")] = None,
    jobs: Annotated[int, typer.Option(help="How many runs to train at once.")] = 1,
    stack: Stack = 1,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the runs to SLURM, and wait for them.")] = False,
    device: Device = "cpu",
    task: TaskName = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Train a grid of settings and seeds, and write one table and one report."""
    from rulebound.sweeps.sweep import summary

    with resumable():
        result = rulebound.sweep(
            file, out=out, jobs=jobs, stack=stack, slurm=slurm, device=device, task=task, plugins=plugins
        )
    if as_json:
        say_json(result)
    else:
        table = summary(result["arms"])
        say_table(table.columns, table.rows)
        say(f"\nTable: {result['table']}\nReport: {result['report']}")
    for run in result["runs"]:
        if run["error"]:
            note(f"{run['run']} failed: {run['error']}")
    if result["failed"]:
        raise typer.Exit(1)
