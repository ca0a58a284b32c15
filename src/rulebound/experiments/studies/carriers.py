"""Where a pattern in a mask and one in the queries and keys part, on f1, as one setting at a time is changed."""

from statistics import median
from typing import Any

from rulebound.blocks import Plot, Series, Table
from rulebound.experiments.claim import FIVE_SEEDS, Options
from rulebound.experiments.runner import train_groups
from rulebound.training.recipe import bundled_recipe

_RECIPES = ("mask", "query-key", "random")
_SMALL = {"data.variables": 8, "training.steps": 500, "evaluation.count": 256}
_CHANGES: dict[str, dict[str, Any]] = {
    "as is": {},
    "scale 0.1": {"positions.scale": 0.1},
    "scale 10": {"positions.scale": 10.0},
    "rate 0.01": {"training.learning_rate": 0.01, "training.gate_rate": 0.01},
    "rate 0.03": {"training.learning_rate": 0.03, "training.gate_rate": 0.03},
    "decay 0.1": {"training.weight_decay": 0.1},
    "decay 1": {"training.weight_decay": 1.0},
    "steps 2000": {"training.steps": 2000},
    "gap 20": {"prior.strength": 20.0},
}
_MEASURES = ("seen error", "unseen error", "wanted attention")
_NOTE = (
    "f1 with 8 bits. As is, the position table has a scale of 1, the rate is 0.003, there is no decay, training takes "
    "500 steps, and the wanted keys start 100 ahead. Weight decay applies to queries and keys, and never to a mask."
)


def carriers(options: Options) -> list[Table | Plot]:
    seeds = dict.fromkeys(options.seeds or FIVE_SEEDS)
    groups = {
        f"{name}, {change}": [
            (f"sweep/{name}-{change.replace(' ', '-')}-{seed}", recipe.updated(_SMALL | settings), seed)
            for seed in seeds
        ]
        for change, settings in _CHANGES.items()
        for name in _RECIPES
        for recipe in [bundled_recipe("gotu-f1", name)]
    }
    rows: list[list[Any]] = []
    for arm, runs in train_groups(groups, options).items():
        for run in runs:
            errors = (run.results["splits"][split]["mse"] for split in ("seen", "unseen"))
            rows.append([*arm.split(", "), run.seed, *errors, run.metrics[-1]["wanted_mass"]])
    table = Table("One setting changed", ("recipe", "change", "seed", *_MEASURES), rows, _NOTE)
    return [*(_plot(table, measure) for measure in _MEASURES[1:]), table]


def _plot(table: Table, measure: str) -> Plot:
    column = list(table.columns).index(measure)
    series = []
    for look, name in enumerate(_RECIPES):
        medians = (median(row[column] for row in table.rows if row[:2] == [name, change]) for change in _CHANGES)
        series.append(Series(name, list(enumerate(medians, 1)), look))
    ticks = [change.replace(" ", "\n") for change in _CHANGES]
    return Plot("bars", measure, series, measure, f"Median {measure} as one setting is changed", ticks=ticks)
