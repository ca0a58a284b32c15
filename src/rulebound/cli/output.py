"""Results go to standard output and notes to standard error. Users' text is printed as text, never as markup."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rulebound.errors import printable

Line = str | tuple[str, ...]
"""Text, or cells that are to have tabs between them."""


def say(line: Line) -> None:
    print(printable(line) if isinstance(line, str) else "\t".join(map(printable, line)))


def say_answer(line: Line) -> None:
    """Print exactly one line. A terminal is shown control characters by name, and a pipe gets them as they are."""
    cells = [line] if isinstance(line, str) else [cell.replace("\t", "\\t") for cell in line]
    cells = [cell.replace("\n", "\\n").replace("\r", "\\r") for cell in cells]
    print("\t".join(map(printable, cells) if sys.stdout.isatty() else cells))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def say_json(content: Any) -> None:
    print(json.dumps(content, allow_nan=False))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(_cell(value))) for value in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def say_scores(splits: Mapping[str, Mapping[str, Any]]) -> None:
    metrics = list(dict.fromkeys(metric for scores in splits.values() for metric in scores if metric != "confusions"))
    say_table(["split", *metrics], ([name, *map(scores.get, metrics)] for name, scores in splits.items()))
    for name, scores in splits.items():
        if confusions := scores.get("confusions"):
            say(f"\nThe commonest confusions in {name}")
            rows = ([one["expected"] or "(nothing)", one["written"] or "(nothing)", one["count"]] for one in confusions)
            say_table(["expected", "written", "times"], rows)


def _cell(value: object) -> str:
    if isinstance(value, float):
        # Enough digits that a near miss is never rounded up to a perfect score.
        return f"{value:.8g}" if 0.999 < value < 1 else f"{value:.4g}"
    return "" if value is None else str(value)


@contextmanager
def resumable() -> Iterator[None]:
    """On Ctrl-C, say how to go on, and exit as an interrupted program does."""
    try:
        yield
    except KeyboardInterrupt:
        note("Interrupted. Repeat the command to go on.")
        raise typer.Exit(130) from None
