"""`reproduce doubts`: files that leave out a rare case, and whether every wrong answer then comes with a doubt."""

from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from rulebound.blocks import Table
from rulebound.errors import NoRuleError
from rulebound.experiments.claim import Options
from rulebound.experiments.studies.rare_rules import RARE
from rulebound.experiments.studies.rules import RULES
from rulebound.experiments.studies.trials import (
    count_doubts,
    learn_rows,
    measure_all,
)

_ROWS = 5000  # drawn for each file, before the rare case is left out
_TESTS = 10_000  # many, since even a probe seldom meets the rare case
_SUM = "addition, 200 digits"
_COLUMNS = ("rule", "seed", "verdict", "inputs", "refused", "doubted", "wrong", "wrong and not doubted")


def doubts(options: Options) -> list[Table]:
    folders = {
        (name, seed): options.folder / f"{name.replace(',', '').replace(' ', '-')}-{seed}"
        for name in (*RARE, _SUM)
        for seed in options.seeds or [101]
    }
    rows = measure_all(partial(_try, options), folders, options, list)
    return [Table("Rules with a rare case", _COLUMNS, list(rows.values()))]


def _try(options: Options, job: tuple[str, int], folder: Path) -> list[Any]:
    name, seed = job
    random = Random(f"{name}/{seed}")
    if name == _SUM:
        rows = RULES["addition"].rows(random, _ROWS)
        tests = [RULES["addition"].example(random, 200) for _ in range(_TESTS // 10)]
    else:
        rows, tests = RARE[name].rows(random, _ROWS), [RARE[name].probe(random) for _ in range(_TESTS)]
    try:
        run = learn_rows(rows, folder, seed, options)
    except NoRuleError:
        return [name, seed, "refused", *[None] * 5]
    return [name, seed, run.results["verdict"], len(tests), *count_doubts(run, tests)]
