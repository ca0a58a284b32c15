"""Training many runs, and summing a sweep's up in one table and one report."""

import csv
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rulebound.blocks import Table
from rulebound.discovery.pipeline import learn
from rulebound.errors import RuleboundError
from rulebound.files import (
    as_cell,
    check_page,
    keep_aside,
    read_text,
    read_versioned,
    sha256_of,
    write_atomically,
    write_json,
    write_page,
)
from rulebound.launch import launched_ranks
from rulebound.plugins import load_plugins, modules_behind
from rulebound.runs import folder as files
from rulebound.runs.folder import Config
from rulebound.runs.run import Run
from rulebound.runs.train_run import train_run
from rulebound.runs.train_stack import MAX_STACK, train_stack
from rulebound.sweeps.grid import FromFile, Point, points, read_sweep
from rulebound.sweeps.provenance import record, refuse_stale
from rulebound.sweeps.summary import figures_of, spread
from rulebound.sweeps.workers import Cluster, Failure, try_all
from rulebound.tasks.registry import import_task
from rulebound.tasks.task import Task
from rulebound.training.devices import find_device
from rulebound.training.recipe import Recipe

FORMAT_VERSION = 1  # of a sweep's folder; counted apart from a run's
MARKER, TABLE, LOGS = "sweep.json", "results.csv", "slurm"
_OWN_COLUMNS = ("seed", "run", "error", "certificate")


class Job(NamedTuple):
    folder: Path
    recipe: Recipe
    seed: int
    file: FromFile | None = None


class _Order(NamedTuple):
    """A job with its recipe as plain data, which a process can receive before it has imported any plug-in."""

    folder: Path
    recipe: dict[str, Any]
    seed: int
    file: FromFile | None


def train_all(
    jobs: Sequence[Job],
    device: str,
    processes: int,
    cluster: Cluster | None,
    task: str | type[Task] | None = None,
    plugins: Sequence[str] = (),
    stack: int = 1,
) -> list[Run | Failure]:
    """Start or resume every run that is not finished, up to `stack` seeds of a recipe together.

    Other processes import the `task`, the `plugins`, and each module that registered a name which a recipe uses.
    """
    if launched_ranks() > 1:
        raise RuleboundError("torchrun is for one run of train. For many runs, use --jobs or --slurm.")
    if not isinstance(stack, int) or not 1 <= stack <= MAX_STACK:
        raise RuleboundError(f"--stack must be from 1 to {MAX_STACK}, not {stack!r}.")
    if cluster is None:
        find_device(device)
    refuse_stale(((job.folder, job.recipe) for job in jobs), plugins)
    if cluster is not None or processes > 1:
        plugins = [*plugins, *modules_behind(value for job in jobs for value in job.recipe.flattened().values())]
    orders = [_Order(job.folder, job.recipe.model_dump(mode="json"), job.seed, job.file) for job in jobs]
    # Finished runs are still checked against their settings, but that needs no other process.
    finished = [order for order in orders if (order.folder / files.RESULTS).exists()]
    waiting = [order for order in orders if not (order.folder / files.RESULTS).exists()]
    alone, stacks = _stacks(finished, 1), _stacks(waiting, stack)
    outcomes = [
        *try_all(partial(_train, "cpu", task, plugins), alone, 1),
        *try_all(partial(_train, device, task, plugins), stacks, processes, cluster),
    ]
    failures = {
        order.folder: outcome if isinstance(outcome, Failure) else outcome.get(order.folder)
        for members, outcome in zip(alone + stacks, outcomes, strict=True)
        for order in members
    }
    return [failures[job.folder] or Run(job.folder) for job in jobs]


def _stacks(orders: Sequence[_Order], size: int) -> list[list[_Order]]:
    """Neighbours with one recipe, in groups. Runs from a file stay alone, since their settings come from its rows."""
    stacks: list[list[_Order]] = []
    for order in orders:
        if stacks and len(stacks[-1]) < size and order.file is None and stacks[-1][0].recipe == order.recipe:
            stacks[-1].append(order)
        else:
            stacks.append([order])
    return stacks


def _train(
    device: str, task: str | type[Task] | None, plugins: Sequence[str], orders: Sequence[_Order]
) -> dict[Path, Failure]:
    load_plugins(plugins)
    if task is not None:
        import_task(task)
    recipe = Recipe.parse(orders[0].recipe, "The run's settings")
    for order in orders:
        record(order.folder, recipe, plugins)
    if len(orders) == 1:
        _train_alone(device, orders[0], recipe)
        return {}
    errors = train_stack({order.folder: Config.new(recipe, order.seed) for order in orders}, device)
    return {folder: Failure(str(error)) for folder, error in errors.items()}


def _train_alone(device: str, order: _Order, recipe: Recipe) -> None:
    finished = (order.folder / files.RESULTS).exists()
    try:
        if order.file is None:
            run = train_run(Config.new(recipe, order.seed), order.folder, device=device, resume=True)
        elif finished:  # its name holds a digest of the file and the settings, so there is no need to search again
            run = Run(order.folder)
        else:
            request = order.file.source.request(order.recipe["name"], order.file.settings, order.seed, device)
            run = learn(request, order.folder, resume=True, overwrite=False)
        run.results  # noqa: B018
    except RuleboundError as error:
        advice = " To train it anew, delete its folder." if finished else ""
        raise RuleboundError(f"{error}{advice}") from None


def sweep(
    path: Path,
    folder: Path,
    device: str,
    processes: int,
    slurm: bool,
    task: str | type[Task] | None,
    plugins: Sequence[str],
    stack: int = 1,
) -> dict[str, Any]:
    from rulebound.reporting.page import render_report  # only reports should pay for loading matplotlib

    content = read_sweep(path)
    grid = points(content, path, None if task is None else import_task(task))
    pairs = [(point, seed) for point in grid for seed in dict.fromkeys(content.seeds)]
    claim(folder)
    jobs = jobs_of(folder, pairs)
    cluster = Cluster(content.slurm, folder / LOGS) if slurm else None
    outcomes = train_all(jobs, device, processes, cluster, task, plugins, stack)
    rows = write_table(folder, [point for point, _ in pairs], jobs, outcomes)
    arms = [_arm(point, [row for row in rows if row["arm"] == point.name]) for point in grid]
    failed = [[row["run"], row["error"]] for row in rows if row["error"]]
    runs = [outcome for outcome in outcomes if isinstance(outcome, Run)]
    write_page(folder / files.REPORT, render_report(runs, title=f"Sweep {path.stem}", tables=page_tables(arms, failed)))
    paths = {"table": str(folder / TABLE), "report": str(folder / files.REPORT)}
    return {"runs": rows, "arms": arms, "failed": len(failed), **paths}


def claim(folder: Path) -> None:
    """Make the folder a sweep's, unless it holds something that the sweep would replace."""
    _mark(folder)
    _check_table(folder / TABLE)
    check_page(folder / files.REPORT, None)


def jobs_of(folder: Path, pairs: Sequence[tuple[Point, int]]) -> list[Job]:
    """A job for each point and seed. A run that is there already is known by its digest, whatever its name."""
    known = {tuple(run.name.split("-")[-2:]): run for run in folder.iterdir()}
    return [
        Job(known.get((point.digest, str(seed)), folder / f"{point.name}-{seed}"), point.recipe, seed, point.file)
        for point, seed in pairs
    ]


def write_table(
    folder: Path, points: Sequence[Point], jobs: Sequence[Job], outcomes: Sequence[Run | Failure]
) -> list[dict[str, Any]]:
    rows = list(map(_row, points, jobs, outcomes))
    _check_table(folder / TABLE)
    _write_table(folder / TABLE, _csv(rows))
    return rows


def _mark(folder: Path) -> None:
    if (folder / MARKER).exists() and len(read_versioned(folder / MARKER, "sweep", FORMAT_VERSION)) == 1:
        return
    if folder.exists() and (not folder.is_dir() or any(one.name[0] != "." for one in folder.iterdir())):
        raise RuleboundError(f"{folder}: this exists and is not a sweep. Choose another --out.")
    write_json(folder / MARKER, {"format_version": FORMAT_VERSION})


def _write_table(path: Path, table: str) -> None:
    """A table that is not known to be as a sweep wrote it is kept under another name."""
    record = path.with_name(f".{path.name}.sha256")
    written = read_text(record) if record.exists() else None
    if path.exists() and sha256_of(path) != written and path.read_bytes() != table.encode():
        keep_aside(path)
    write_atomically(path, table)
    write_atomically(record, sha256_of(path))


def _check_table(path: Path) -> None:
    """Refuse to replace a file that does not have the columns of a sweep's table."""
    with suppress(RuleboundError):
        if not path.exists() or ",".join(_OWN_COLUMNS) in read_text(path, 2**30).partition("\n")[0]:
            return
    raise RuleboundError(f"{path}: rulebound did not write this table. Choose another --out, or move it away.")


def _row(point: Point, job: Job, outcome: Run | Failure) -> dict[str, Any]:
    row = {"run": job.folder.name, "arm": point.name, "settings": dict(point.values), "seed": job.seed}
    if isinstance(outcome, Failure):
        return {**row, "error": outcome.reason, "certificate": None, "figures": {}}
    results = outcome.results
    row |= {"verdict": results["verdict"]} if job.file else {}
    return {**row, "error": None, "certificate": results["certificate"]["status"], "figures": figures_of(results)}


def _arm(point: Point, rows: list[dict[str, Any]]) -> dict[str, Any]:
    done = [row["figures"] for row in rows if not row["error"]]
    return {"arm": point.name, "settings": dict(point.values), "finished": len(done), "figures": spread(done)}


def page_tables(arms: Sequence[dict[str, Any]], failed: Sequence[Sequence[str]]) -> list[Table]:
    return [summary(arms), *failures(failed)]


def failures(failed: Sequence[Sequence[str]]) -> list[Table]:
    return [Table("Runs that failed", ("run", "error"), failed)] if failed else []


def summary(arms: Sequence[dict[str, Any]]) -> Table:
    rows = [
        [*map(_text, arm["settings"].values()), arm["finished"], name, *figure.values()]
        for arm in arms
        for name, figure in (arm["figures"] or {None: dict.fromkeys(range(3))}).items()
    ]
    return Table("Median and range over seeds", (*arms[0]["settings"], "runs", "figure", "median", "min", "max"), rows)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _csv(rows: Sequence[dict[str, Any]]) -> str:
    flat = [
        {
            **{key: _text(value) for key, value in row["settings"].items()},
            **{key: row[key] for key in _OWN_COLUMNS},
            **({"verdict": row["verdict"]} if "verdict" in row else {}),
            **row["figures"],
        }
        for row in rows
    ]
    columns = list(dict.fromkeys(key for row in flat for key in row))
    table = io.StringIO()
    csv.writer(table).writerows(map(as_cell, line) for line in (columns, *(map(row.get, columns) for row in flat)))
    return table.getvalue().encode(errors="backslashreplace").decode()
