from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import PluginNames, TaskName
from rulebound.cli.output import note, say


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="A run, a sweep or a folder of runs. Several are compared.")
    ],
    out: Annotated[Path | None, typer.Option(help="[default: RUN/report.html; for several, ./report.html]")] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write figures as PDF and SVG, and tables as CSV and LaTeX.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a page, figure or table that is yours, or that you edited.")
    ] = False,
    task: TaskName = None,
    plugins: PluginNames = None,
) -> None:
    """Write one self-contained HTML page, and print its path."""
    say(str(rulebound.report(*runs, out=out, figures=figures, overwrite=overwrite, task=task, plugins=plugins)))
    if figures is not None:
        note(f"The figures and tables are listed in {figures / 'contents.csv'}.")
