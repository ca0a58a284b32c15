"""Arguments and options that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from rulebound.errors import RuleboundError, quote

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.", show_default=False)]
TaskName = Annotated[
    str | None,
    typer.Option("--task", metavar="MODULE:CLASS", help="A Python task of your own."),
]
PluginNames = Annotated[
    list[str] | None,
    typer.Option("--plugin", metavar="MODULE", help="A module or .py file of your own to import first; repeatable."),
]
InputColumn = Annotated[list[str] | None, typer.Option(help="The file's column of inputs: a name, or a number from 1.")]
OutputColumn = Annotated[list[str] | None, typer.Option(help="The file's column of outputs.")]
Delimiter = Annotated[str | None, typer.Option(help="What separates the file's cells, such as ';', '->' or tab.")]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="Whether the file's first row names its columns.")
]
Sheet = Annotated[str | None, typer.Option(help="The workbook's sheet of examples: a name, or a number from 1.")]
Revision = Annotated[str | None, typer.Option(help="A pretrained model's branch, tag or commit on the hub.")]
Subfolder = Annotated[str, typer.Option(help="The folder inside a pretrained model's own that holds its files.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print exactly one JSON object.")]
Device = Annotated[str, typer.Option(help="Where to train: cpu, cuda, cuda:N, mps (untested) or auto.")]
OverwritePage = Annotated[bool, typer.Option("--overwrite", help="Replace a page that is yours, or that you edited.")]
Stack = Annotated[int, typer.Option(metavar="N", help="Train up to N seeds of a recipe in each step.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in training.steps=500.")
]


def one_column(columns: list[str] | None, flag: str) -> str | None:
    """These flags are lists only so that a repeat is seen. Otherwise the last would win without a word."""
    if columns and columns[1:]:
        raise RuleboundError(f"{flag} takes one column, not {', '.join(map(quote, columns))}. Join them in the file.")
    return columns[0] if columns else None


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    """Each value is read as TOML, and as plain text if it is not that."""
    settings = {}
    for text in assignments or ():
        key, found, value = (part.strip() for part in text.partition("="))
        if not found:
            raise RuleboundError(f"--set needs KEY=VALUE, as in training.steps=500; got {quote(text)}.")
        try:
            settings[key] = tomllib.loads(f"value = {value}")["value"]
        except (ValueError, RecursionError):
            settings[key] = value
    return settings
