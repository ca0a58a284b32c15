"""`reproduce cursors`: sixteen rules with no layout, as tasks and as files, and sums of which a fifth are wrong."""

from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from rulebound.blocks import Table
from rulebound.experiments.claim import FIVE_SEEDS, Options
from rulebound.experiments.studies.cursor_rules import HELD_OUT, RULES, TUNED_ON, RuleTask
from rulebound.experiments.studies.trials import Outcome, count_doubts, measure_all, try_rows
from rulebound.nn.cursor_prior import KIND
from rulebound.runs.folder import Config
from rulebound.runs.train_run import train_run
from rulebound.structure.example import Example
from rulebound.tasks.arithmetic.numbers import random_digits
from rulebound.tasks.bases.lengths import training_length
from rulebound.tasks.registry import import_task
from rulebound.training.recipe import DEFAULT, bundled_recipe

_TESTS, _LENGTH, _FILE_LENGTH = 100, 1000, 200
_ROWS, _LONGEST, _NOISE = 10_000, 10, 0.2
_FILE_COLUMNS = ("verdict", "hypothesis", "certificate", "right", "doubted", "wrong and not doubted", "CPU s")


class Trial(NamedTuple):
    rule: str
    seed: int
    recipe: str = KIND
    noise: float = 0.0

    def folder(self, within: Path) -> Path:
        return within / f"{self.rule.replace(' ', '-')}-{self.recipe}{'-noisy' if self.noise else ''}-{self.seed}"


def cursors(options: Options) -> list[Table]:
    seeds = list(dict.fromkeys(options.seeds or FIVE_SEEDS))
    return [*coded_tables(seeds, options), *file_tables(seeds, options)]


def coded_tables(seeds: list[int], options: Options) -> list[Table]:
    trials = {(trial := Trial(rule, seed)): trial.folder(options.folder / "tasks") for seed in seeds for rule in RULES}
    outcomes = measure_all(partial(_try_task, options), trials, options, dict)
    note = (
        f"Right of {_TESTS} inputs of length {_LENGTH:,}, after training on lengths up to {_LONGEST}. The seconds "
        "count every attempt."
    )
    tables = []
    for title, rules in (("Rules that the recipe was tuned on", TUNED_ON), ("Rules held out from tuning", HELD_OUT)):
        own = {rule: [outcomes[Trial(rule, seed)] for seed in seeds] for rule in rules}
        rows = [
            [rule, *(one["right"] for one in some), *(max(one[key] for one in some) for key in ("attempts", "CPU s"))]
            for rule, some in own.items()
        ]
        tables.append(
            Table(title, ("rule", *(f"seed {seed}" for seed in seeds), "most attempts", "most CPU s"), rows, note)
        )
    return tables


def file_tables(seeds: list[int], options: Options) -> list[Table]:
    noisy = [*(Trial("addition", seed, KIND, _NOISE) for seed in seeds), Trial("addition", seeds[0], DEFAULT, _NOISE)]
    clean = [Trial(rule, seeds[0], DEFAULT) for rule in RULES]
    trials = {trial: trial.folder(options.folder / "files") for trial in noisy + clean}
    outcomes = measure_all(partial(_try_file, options), trials, options, dict)
    note = (
        f"Files of {_ROWS:,} rows, tested on {_TESTS} inputs of length {_FILE_LENGTH}. The default recipe counts "
        "first, and tries cursors only if that finds no rule."
    )
    return [
        Table(
            title,
            ("rule", "seed", "recipe", *_FILE_COLUMNS),
            [[*trial[:3], *map(outcomes[trial].get, _FILE_COLUMNS)] for trial in own],
            note,
        )
        for title, own in ((f"With {_NOISE:.0%} wrong labels and --allow-noise", noisy), ("From clean files", clean))
    ]


def _try_task(options: Options, trial: Trial, folder: Path) -> Outcome:
    own = {"data.rule": trial.rule, "evaluation.lengths": [_LENGTH], "evaluation.count": _TESTS}
    recipe = bundled_recipe(import_task(RuleTask), KIND).updated(own).updated(options.settings)
    run = train_run(Config.new(recipe, trial.seed), folder, resume=True)
    assert run.rule is not None
    *_, scores = run.results["splits"].values()
    return {
        "right": round(scores["exact_match"] * scores["count"]),
        "attempts": run.rule.to_dict()["attempts"],
        "CPU s": round(run.results["train_cpu_seconds"]),
    }


def _try_file(options: Options, trial: Trial, folder: Path) -> Outcome:
    draw, random = RULES[trial.rule], Random(f"rows/{trial.rule}/{trial.seed}")
    rows = [draw(random, training_length(random, _LONGEST)) for _ in range(_ROWS)]
    rows = [
        Example(row.input, random_digits(random, len(row.output))) if random.random() < trial.noise else row
        for row in rows
    ]
    run, outcome = try_rows(rows, folder, trial.seed, options, bool(trial.noise), certify=True, recipe=trial.recipe)
    if run is None:
        return outcome
    random = Random(f"test/{trial.rule}")
    refused, doubted, wrong, silent = count_doubts(run, [draw(random, _FILE_LENGTH) for _ in range(_TESTS)])
    return outcome | {"right": _TESTS - refused - wrong, "doubted": doubted + refused, "wrong and not doubted": silent}
