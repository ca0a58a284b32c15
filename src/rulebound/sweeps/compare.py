"""`compare`: a sweep over methods, with the same trials of the rate for each, summed up against length."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from rulebound.analysis.evaluation import FITTED
from rulebound.blocks import Cell, Table, percent
from rulebound.errors import RuleboundError
from rulebound.files import write_page
from rulebound.progress import announce
from rulebound.runs import folder as files
from rulebound.runs.run import Run
from rulebound.sweeps import sweep
from rulebound.sweeps.grid import Point
from rulebound.sweeps.methods import RATES, base_recipe, given, trials_of
from rulebound.sweeps.summary import medians_of
from rulebound.sweeps.workers import Cluster, Failure
from rulebound.tasks.task import TRAINING_SPLIT, VALIDATION_SPLIT, Task
from rulebound.training.recipe import Recipe

FIGURES = "figures"
METHOD = "method"  # the only key of its grid, and the name of no setting
_FOR_A_PAPER = ("methods", "accuracy by length")  # the page's blocks that are also written as files
_MAX_SEEDS = 1000  # more is likely a slip


class Where(NamedTuple):
    """How the runs are trained: the arguments of `train_all`."""

    device: str = "cpu"
    processes: int = 1
    cluster: Cluster | None = None
    task: str | type[Task] | None = None
    plugins: Sequence[str] = ()


def compare(
    task: str, methods: Sequence[str], seeds: Sequence[int], settings: Mapping[str, Any], folder: Path, where: Where
) -> dict[str, Any]:
    """The rates are tried on the first seed, and chosen on problems of the training lengths alone."""
    from rulebound.reporting import paper_folder  # only reports should pay for loading matplotlib
    from rulebound.reporting.page import render_report

    seeds = list(dict.fromkeys(seeds))
    if not (
        methods and 0 < len(seeds) <= _MAX_SEEDS and all(type(seed) is int and 0 <= seed < 2**63 for seed in seeds)
    ):
        raise RuleboundError(f"compare needs a method, and 1 to {_MAX_SEEDS:,} seeds that are whole numbers from 0.")
    base = base_recipe(task, settings)
    trials = {name: [Point({METHOD: name}, one) for one in trials_of(name, base, settings)] for name in methods}
    sweep.claim(folder)
    train = partial(_train, folder, where)
    tried = [(point, seeds[0]) for points in trials.values() for point in points]
    later = len(trials) * (len(seeds) - 1)
    announce(
        f"Trying each method's rates in {len(tried)} runs{f', and then {later} for the other seeds' * bool(later)}."
    )
    merits = {point.name: _merit(outcome) for (point, _), outcome in zip(tried, train(tried)[1], strict=True)}
    chosen = {name: max(points, key=lambda point: merits[point.name]) for name, points in trials.items()}
    pairs = [(point, seed) for point in chosen.values() for seed in seeds]
    jobs, outcomes = train(pairs)
    rows = sweep.write_table(folder, [point for point, _ in pairs], jobs, outcomes)
    results = {}
    for name, point in chosen.items():
        own = [(seed, outcome) for (other, seed), outcome in zip(pairs, outcomes, strict=True) if other is point]
        results[name] = summary_of(own) | {"given": given(point.recipe), "rate": RATES[trials[name].index(point)]}
    failed = [[row["run"], row["error"]] for row in rows if row["error"]]
    tables = [table_of(results), *sweep.failures(failed)]
    shown: list[paper_folder.Shown] = []
    runs = [outcome for outcome in outcomes if isinstance(outcome, Run)]
    write_page(folder / files.REPORT, render_report(runs, title=title_of(base), first_tables=tables, shown=shown))
    kept = [one for one in shown if one.arm is None and one.block.name.startswith(_FOR_A_PAPER)]
    paper_folder.write_files(folder / FIGURES, paper_folder.paper_files(kept), overwrite=False)
    paths = {"report": str(folder / files.REPORT), "figures": str(folder / FIGURES), "table": str(folder / sweep.TABLE)}
    return {
        "task": task,
        "training_length": base.data["max_length"],
        "methods": results,
        "failed": len(failed),
        **paths,
    }


def _train(
    folder: Path, where: Where, pairs: Sequence[tuple[Point, int]]
) -> tuple[list[sweep.Job], list[Run | Failure]]:
    jobs = sweep.jobs_of(folder, pairs)
    return jobs, sweep.train_all(jobs, *where)


def _merit(outcome: Run | Failure) -> tuple[float, float]:
    """The higher score on validation problems wins, and then the sooner fit."""
    if isinstance(outcome, Failure):
        return -1.0, 0.0
    logged = [entry[VALIDATION_SPLIT] for entry in outcome.metrics if VALIDATION_SPLIT in entry]
    own = outcome.results["splits"].get(VALIDATION_SPLIT)
    return next(iter(own.values())) if own else logged[-1] if logged else 0.0, -outcome.results["steps"]


def title_of(recipe: Recipe) -> str:
    return f"{recipe.task.rpartition(':')[2]}: trained to length {recipe.data['max_length']}, by method"


def fit_of(method: Mapping[str, Any]) -> str:
    return "yes" if method["fitted"] else "no" if method["splits"] else "failed"


def summary_of(outcomes: Sequence[tuple[int, Run | Failure]]) -> dict[str, Any]:
    done = [run.results for _, run in outcomes if isinstance(run, Run)]
    splits = medians_of(done) if done else {}
    kept = ("run", "steps", "train_cpu_seconds", "splits")
    return {
        "fitted": bool(done) and next(iter(splits[TRAINING_SPLIT].values())) >= FITTED,
        "splits": splits,
        "runs": [
            {
                "seed": seed,
                **({key: run.results[key] for key in kept} if isinstance(run, Run) else {"error": run.reason}),
            }
            for seed, run in outcomes
        ],
    }


def table_of(methods: Mapping[str, Mapping[str, Any]]) -> Table:
    """A row for each method, with the median and the range of each split."""
    splits = list(dict.fromkeys(split for method in methods.values() for split in method["splits"]))
    rows = []
    for name, method in methods.items():
        runs = [run for run in method["runs"] if "splits" in run]
        scores = [_spread([next(iter(run["splits"][split].values())) for run in runs]) for split in splits]
        cost = [round(median(run[key] for run in runs)) if runs else None for key in ("steps", "train_cpu_seconds")]
        rows.append([name, fit_of(method), *scores, *cost, method["given"]])
    note = (
        f"Whole answers: the median over seeds, and their range. A method has fitted if `train` is at least "
        f"{percent(FITTED)}. One that has not says nothing about longer inputs, and does not count as beaten."
    )
    return Table("Methods", ("method", "fitted", *splits, "steps", "CPU s", "given"), rows, note, name="methods")


def _spread(values: Sequence[float]) -> Cell:
    if not values:
        return Cell()
    extent = (
        "" if min(values) == max(values) else f" ({percent(min(values)).removesuffix('%')} to {percent(max(values))})"
    )
    return Cell(percent(median(values)) + extent, median(values))
