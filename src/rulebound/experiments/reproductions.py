"""Running a claim's arms over seeds, and summing them up."""

import multiprocessing
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from rulebound import psl
from rulebound.analysis.evaluation import FITTED
from rulebound.errors import RuleboundError, quote
from rulebound.experiments.claims import CLAIMS
from rulebound.experiments.programs import evaluate_program
from rulebound.files import write_atomically
from rulebound.progress import track
from rulebound.settings import suggest
from rulebound.tasks.task import TRAINING_SPLIT
from rulebound.training import folder as files
from rulebound.training.folder import Config
from rulebound.training.recipe import bundled_recipe
from rulebound.training.run import Run, train_run


def reproduce(
    name: str,
    full: bool,
    seeds: Sequence[int] | None,
    folder: Path,
    settings: Mapping[str, Any],
    device: str,
    jobs: int,
) -> dict[str, Any]:
    from rulebound.reporting.page import render_report  # only reports should pay for loading matplotlib

    if name not in CLAIMS:
        raise RuleboundError(f"There is no reproduction named {quote(name)}.{suggest(name, CLAIMS)}")
    if jobs < 1:
        raise RuleboundError(f"--jobs must be at least 1, not {jobs}.")
    claim = CLAIMS[name]
    if full and not claim.full_arms:
        raise RuleboundError(f"The reproduction {name} has one size only. Leave out --full.")
    arms = {
        arm: {
            folder / f"{arm}-{seed}": Config.new(bundled_recipe(claim.task, arm).updated(settings), seed)
            for seed in seeds or own_seeds
        }
        for arm, own_seeds in (claim.full_arms if full else claim.arms).items()
    }
    _train_all([job for runs in arms.values() for job in runs.items()], device, jobs)
    runs = {arm: [Run(path) for path in paths] for arm, paths in arms.items()}
    everything = [run for members in runs.values() for run in members]
    recipe = bundled_recipe(claim.task).updated(settings)
    programs = {program: evaluate_program(psl.load(program, "engine"), recipe) for program in claim.programs}
    page = render_report(everything, title=claim.description, published=claim.published, programs=programs)
    write_atomically(folder / files.REPORT, page)
    return {
        "name": name,
        "published": [{"figure": figure, "source": source} for figure, source in claim.published],
        "programs": {program: {"backend": "engine", "splits": splits} for program, splits in programs.items()},
        "arms": {arm: _summary(members) for arm, members in runs.items()},
        "report": str(folder / files.REPORT),
    }


def _train_all(work: list[tuple[Path, Config]], device: str, jobs: int) -> None:
    with track("Runs", len(work)) as advance:
        if jobs == 1:
            for job in work:
                _train_one(device, job)
                advance(1)
            return
        with multiprocessing.get_context("spawn").Pool(min(jobs, len(work))) as pool:
            for _ in pool.imap_unordered(partial(_train_one, device), work):
                advance(1)


def _train_one(device: str, job: tuple[Path, Config]) -> None:
    train_run(job[1], job[0], device=device, resume=True)


def _summary(runs: list[Run]) -> dict[str, Any]:
    splits = runs[0].results["splits"]
    medians = {
        split: {metric: median(run.results["splits"][split][metric] for run in runs) for metric in metrics}
        for split, metrics in splits.items()
    }
    return {
        "runs": [{"seed": run.seed, **run.results} for run in runs],
        "median": medians,
        "fitted": next(iter(medians[TRAINING_SPLIT].values())) >= FITTED,
        "median_train_cpu_seconds": median(run.results["train_cpu_seconds"] for run in runs),
    }
