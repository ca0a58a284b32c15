"""Running a claim's arms over seeds, and summing them up."""

from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from rulebound import psl
from rulebound.analysis.evaluation import fits
from rulebound.blocks import Plot, Table
from rulebound.errors import RuleboundError, quote
from rulebound.experiments.claim import Claim, Options
from rulebound.experiments.claims.registry import CLAIMS
from rulebound.experiments.programs import evaluate_program
from rulebound.files import check_page, write_page
from rulebound.runs import folder as files
from rulebound.runs.run import Run
from rulebound.settings import suggest
from rulebound.sweeps.summary import figures_of, medians_of, spread
from rulebound.sweeps.sweep import LOGS, Job, train_all
from rulebound.sweeps.workers import Cluster, Failure
from rulebound.tasks.task import LOSSES, TRAINING_SPLIT, VALIDATION_SPLIT
from rulebound.training.recipe import Recipe, bundled_recipe

_TUNING_SEED = 0  # apart from the seeds that are reported, which start at 100
_TUNING_SPLITS = (TRAINING_SPLIT, VALIDATION_SPLIT)


def reproduce(name: str, options: Options) -> dict[str, Any]:
    from rulebound.reporting import page  # only reports should pay for loading matplotlib

    if name not in CLAIMS:
        raise RuleboundError(f"There is no reproduction named {quote(name)}.{suggest(name, CLAIMS)}")
    claim = CLAIMS[name]
    if options.full and not (claim.full_arms or claim.full_study):
        raise RuleboundError(f"The reproduction {name} has one size only. Leave out --full.")
    if options.data is not None and not claim.reads_data:
        raise RuleboundError(f"The reproduction {name} reads no folder of data. Leave out --data.")
    check_page(options.folder / files.REPORT, None)
    runs, tuning = _train_arms(claim, options)
    tables: list[Table | Plot] = [*tuning]
    programs = {
        program: evaluate_program(psl.load(program, "engine"), bundled_recipe(claim.task).updated(options.settings))
        for program in claim.programs
    }
    if claim.study is not None:
        tables += find_study(claim.study)(options)
    everything = [run for members in runs.values() for run in members]
    html = page.render_report(
        everything, title=claim.description, published=claim.published, programs=programs, tables=tables
    )
    write_page(options.folder / files.REPORT, html)
    return {
        "name": name,
        "published": [{"figure": figure, "source": source} for figure, source in claim.published],
        "programs": {program: {"backend": "engine", "splits": splits} for program, splits in programs.items()},
        "arms": {arm: _summary(members) for arm, members in runs.items()},
        "tables": [table.to_dict() for table in tables if isinstance(table, Table)],
        "report": str(options.folder / files.REPORT),
    }


def find_study(name: str) -> Callable[[Options], Sequence[Table | Plot]]:
    """A study is imported only when it is run, since some need the extra hf."""
    return resolve_name(f"rulebound.experiments.studies.{name}")


def _train_arms(claim: Claim, options: Options) -> tuple[dict[str, list[Run]], list[Table]]:
    arms = claim.full_arms if options.full else claim.arms
    recipes = {}
    for name, arm in arms.items():
        recipe = bundled_recipe(arm.task or claim.task, arm.recipe or name).updated(arm.settings)
        recipes[name] = recipe.model_copy(update={"name": name})
    tables = []
    if claim.trials and not options.full:
        recipes, table = _tune(recipes, claim.trials, options)
        tables.append(table)
    jobs = {
        name: [(f"{name}-{seed}", recipe, seed) for seed in dict.fromkeys(options.seeds or arms[name].seeds)]
        for name, recipe in recipes.items()
    }
    return train_groups(jobs, options), tables


def _tune(
    recipes: dict[str, Recipe], trials: Sequence[Mapping[str, Any]], options: Options
) -> tuple[dict[str, Recipe], Table]:
    jobs = {
        name: [(f"tuning/{name}-{number}", recipe.updated(trial), _TUNING_SEED) for number, trial in enumerate(trials)]
        for name, recipe in recipes.items()
    }
    chosen, rows = {}, []
    for name, runs in train_groups(jobs, options).items():
        merits = []
        for run in runs:
            (metric, fit), (_, score) = (next(iter(run.results["splits"][split].items())) for split in _TUNING_SPLITS)
            merits.append((fits(metric, fit), -score if metric in LOSSES else score, fit, score))
        best = merits.index(max(merits))
        chosen[name] = recipes[name].updated(trials[best])
        for number, (trial, merit) in enumerate(zip(trials, merits, strict=True)):
            settings = ", ".join(f"{key}={value}" for key, value in trial.items())
            rows.append([name, settings, *merit[2:], "chosen" if number == best else None])
    return chosen, Table(f"Tuning trials, on seed {_TUNING_SEED}", ("arm", "settings", *_TUNING_SPLITS, ""), rows)


def train_groups(groups: Mapping[str, list[tuple[str, Recipe, int]]], options: Options) -> dict[str, list[Run]]:
    """Start or resume each group's runs, which are given as a folder's name, a recipe and a seed."""
    jobs = [
        Job(options.folder / folder, recipe.updated(options.settings), seed)
        for members in groups.values()
        for folder, recipe, seed in members
    ]
    cluster = None if options.slurm is None else Cluster(options.slurm, options.folder / LOGS)
    runs = {}
    outcomes = train_all(jobs, options.device, options.jobs, cluster, stack=options.stack)
    for job, outcome in zip(jobs, outcomes, strict=True):
        if isinstance(outcome, Failure):
            raise RuleboundError(f"The run {job.folder.name} failed: {outcome.reason}")
        runs[job.folder] = outcome
    return {name: [runs[options.folder / folder] for folder, _, _ in members] for name, members in groups.items()}


def _summary(runs: list[Run]) -> dict[str, Any]:
    figures = spread([figures_of(run.results) for run in runs])
    medians = medians_of([run.results for run in runs])
    return {
        "runs": [{"seed": run.seed, **run.results, "logged": run.metrics[-1] if run.metrics else {}} for run in runs],
        "median": medians,
        "fitted": fits(*next(iter(medians[TRAINING_SPLIT].items()))),
        "median_train_cpu_seconds": figures["train_cpu_seconds"]["median"],
        "figures": figures,
    }
