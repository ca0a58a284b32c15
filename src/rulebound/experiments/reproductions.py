"""Running a claim's arms over seeds, and summing them up."""

from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from rulebound import psl
from rulebound.analysis.evaluation import FITTED
from rulebound.errors import RuleboundError, quote
from rulebound.experiments.claims import CLAIMS, Claim
from rulebound.experiments.programs import evaluate_program
from rulebound.experiments.studies import Options, run_all
from rulebound.files import write_atomically
from rulebound.settings import suggest
from rulebound.tasks.task import TRAINING_SPLIT
from rulebound.training import folder as files
from rulebound.training.folder import Config
from rulebound.training.recipe import bundled_recipe
from rulebound.training.run import Run, train_run


def reproduce(name: str, options: Options) -> dict[str, Any]:
    from rulebound.reporting import page  # only reports should pay for loading matplotlib

    if name not in CLAIMS:
        raise RuleboundError(f"There is no reproduction named {quote(name)}.{suggest(name, CLAIMS)}")
    if options.jobs < 1:
        raise RuleboundError(f"--jobs must be at least 1, not {options.jobs}.")
    claim = CLAIMS[name]
    if options.full and not claim.full_arms:
        raise RuleboundError(f"The reproduction {name} has one size only. Leave out --full.")
    runs = _train_arms(claim, options)
    programs = {
        program: evaluate_program(psl.load(program, "engine"), bundled_recipe(claim.task).updated(options.settings))
        for program in claim.programs
    }
    tables = []
    if claim.study is None:
        everything = [run for members in runs.values() for run in members]
        html = page.render_report(everything, title=claim.description, published=claim.published, programs=programs)
    else:
        module, function = claim.study.split(":")
        tables = getattr(import_module(f"rulebound.experiments.{module}"), function)(options)
        html = page.render_tables(claim.description, tables, claim.published)
    write_atomically(options.folder / files.REPORT, html)
    return {
        "name": name,
        "published": [{"figure": figure, "source": source} for figure, source in claim.published],
        "programs": {program: {"backend": "engine", "splits": splits} for program, splits in programs.items()},
        "arms": {arm: _summary(members) for arm, members in runs.items()},
        "tables": [asdict(table) for table in tables],
        "report": str(options.folder / files.REPORT),
    }


def _train_arms(claim: Claim, options: Options) -> dict[str, list[Run]]:
    arms = {}
    for name, arm in (claim.full_arms if options.full else claim.arms).items():
        recipe = bundled_recipe(arm.task or claim.task, arm.recipe or name).updated(arm.settings)
        recipe = recipe.updated(options.settings).model_copy(update={"name": name})
        arms[name] = {
            options.folder / f"{name}-{seed}": Config.new(recipe, seed) for seed in options.seeds or arm.seeds
        }
    run_all(partial(_train_one, options.device), [job for runs in arms.values() for job in runs.items()], options.jobs)
    return {arm: [Run(path) for path in paths] for arm, paths in arms.items()}


def _train_one(device: str, job: tuple[Path, Config]) -> None:
    train_run(job[1], job[0], device=device, resume=True)


def _summary(runs: list[Run]) -> dict[str, Any]:
    splits = runs[0].results["splits"]
    medians = {
        split: {metric: median(run.results["splits"][split][metric] for run in runs) for metric in metrics}
        for split, metrics in splits.items()
    }
    return {
        "runs": [{"seed": run.seed, **run.results, "logged": run.metrics[-1] if run.metrics else {}} for run in runs],
        "median": medians,
        "fitted": next(iter(medians[TRAINING_SPLIT].values())) >= FITTED,
        "median_train_cpu_seconds": median(run.results["train_cpu_seconds"] for run in runs),
    }
