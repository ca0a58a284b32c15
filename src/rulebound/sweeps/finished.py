"""Opening the runs that a command names: single ones, those of a sweep's folder, and those of any other folder."""

import csv
import io
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rulebound.blocks import Table
from rulebound.errors import RuleboundError, RuleboundWarning
from rulebound.files import read_text, read_versioned
from rulebound.runs import folder as files
from rulebound.runs.folder import Config
from rulebound.runs.run import Run
from rulebound.sweeps.compare import METHOD, summary_of, table_of, title_of
from rulebound.sweeps.methods import given
from rulebound.sweeps.summary import figures_of, spread
from rulebound.sweeps.sweep import FORMAT_VERSION, MARKER, TABLE, failures, page_tables
from rulebound.tasks.task import Task

Source = Run | str | os.PathLike[str]


class Opened(NamedTuple):
    """The runs, and the place, title and further tables of their page. `grid` has the keys that sweeps vary."""

    runs: list[Run]
    page: Path
    title: str | None = None
    tables: Sequence[Table] = ()
    grid: Sequence[str] = ()
    first_tables: Sequence[Table] = ()


def open_all(sources: Sequence[Source], task: str | type[Task] | None, function: str) -> Opened:
    """`function` is the caller's name, for messages."""
    if not all(isinstance(source, Run | str | os.PathLike) for source in sources):
        raise RuleboundError(f"Give each run or folder as an argument of its own, as in {function}(*runs).")
    if not sources:
        raise RuleboundError(f"{function} needs at least one run.")
    parts = [_open(source, task) for source in sources]
    if len(parts) == 1:
        return parts[0]
    runs, grid = [run for part in parts for run in part.runs], [key for part in parts for key in part.grid]
    return Opened(runs, Path(files.REPORT), grid=grid)


def _open(source: Source, task: str | type[Task] | None) -> Opened:
    if isinstance(source, Run):
        return Opened([source], source.path / files.REPORT)
    folder = Path(source)
    if not os.path.isdir(folder) or files.is_started(folder):  # noqa: PTH112 (this takes a name of any length)
        return _open(Run(folder, task), task)
    members = sorted(one.parent for one in folder.glob(f"[!.]*/{files.CONFIG}"))
    if not (folder / MARKER).exists():
        return Opened(_finished(folder, members, task), Path(files.REPORT)) if members else _open(Run(folder), task)
    read_versioned(folder / MARKER, "sweep", FORMAT_VERSION)
    title = f"Sweep {folder.resolve().name.removeprefix('sweep-')}"
    if not (folder / TABLE).exists():
        return Opened(_finished(folder, members, task), folder / files.REPORT, title)
    return _open_sweep(folder, {member.name for member in members}, title, task)


def _finished(folder: Path, members: Sequence[Path], task: str | type[Task] | None) -> list[Run]:
    runs = [Run(member, task) for member in members if files.is_finished(member)]
    _check_count(folder, len(runs), len(members))
    return runs


def _check_count(folder: Path, finished: int, count: int) -> None:
    if not finished:
        raise RuleboundError(f"{folder}: none of its runs has finished. Repeat the command that trains them.")
    if finished < count:
        message = f"{folder}: {count - finished:,} of its {count:,} runs failed or are unfinished, and are left out."
        warnings.warn(message, RuleboundWarning, stacklevel=1)


def _open_sweep(folder: Path, present: set[str], title: str, task: str | type[Task] | None) -> Opened:
    """The runs of the sweep's latest grid, which its table lists. The folder may also hold those of earlier grids."""
    grid, rows = _read_table(folder / TABLE)
    runs, failed = [], []
    figures: dict[tuple[str, ...], list[dict[str, float]]] = {}
    for row in rows:
        done = figures.setdefault(tuple(row[key] for key in grid), [])
        if row["error"] or row["run"] not in present or not files.is_finished(folder / row["run"]):
            failed.append([row["run"], row["error"] or "Its results are no longer in the folder."])
        else:
            runs.append(Run(folder / row["run"], task))
            done.append(figures_of(runs[-1].results))
    _check_count(folder, len(runs), len(rows))
    if grid == [METHOD]:
        methods = {}
        for (name,) in figures:
            if own := [run for run in runs if run.settings["name"] == name]:
                methods[name] = summary_of([(run.seed, run) for run in own])
                methods[name]["given"] = given(Config.read(own[0].path, task).recipe)
        return Opened(
            runs,
            folder / files.REPORT,
            title_of(Config.read(runs[0].path, task).recipe),
            failures(failed),
            grid,
            [table_of(methods)],
        )
    arms = [
        {"settings": dict(zip(grid, values, strict=True)), "finished": len(done), "figures": spread(done)}
        for values, done in figures.items()
    ]
    return Opened(runs, folder / files.REPORT, title, page_tables(arms, failed), grid)


def _read_table(path: Path) -> tuple[list[str], list[dict[str, Any]]]:
    """The grid's keys, which stand before the seed, and the rows."""
    reader = csv.DictReader(io.StringIO(read_text(path, 2**30), newline=""), restval="")
    try:
        rows, columns = list(reader), list(reader.fieldnames or ())
    except csv.Error:
        columns = []
    if not {"seed", "run", "error"}.issubset(columns):
        raise RuleboundError(f"{path}: this is not a sweep's table. Move it away, and repeat the sweep's command.")
    return columns[: columns.index("seed")], rows
