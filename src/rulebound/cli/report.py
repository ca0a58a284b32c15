from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import OverwritePage, PluginNames, TaskName
from rulebound.cli.output import say


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Several runs are compared.")],
    out: Annotated[Path | None, typer.Option(help="[default: RUN/report.html; for several, ./report.html]")] = None,
    overwrite: OverwritePage = False,
    task: TaskName = None,
    plugins: PluginNames = None,
) -> None:
    """Write one self-contained HTML page, and print its path."""
    say(str(rulebound.report(*runs, out=out, overwrite=overwrite, task=task, plugins=plugins)))
