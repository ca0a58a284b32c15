"""`reproduce discovery`: for each rule, a file of short examples, its verdict, and a test at length 1,000."""

import csv
import io
import time
from functools import partial
from random import Random
from typing import Any

from rulebound.discovery.learning import Request, learn
from rulebound.errors import NoRuleError
from rulebound.experiments import rules
from rulebound.experiments.studies import Options, Table
from rulebound.experiments.workers import run_all
from rulebound.files import read_json, write_atomically, write_json
from rulebound.tasks.discovered import DISCOVERED
from rulebound.tasks.examples import read_examples
from rulebound.tasks.task import Example
from rulebound.training.recipe import bundled_recipe

_ROWS = 5000
_TESTS = 200
_LENGTH = 1000
_COLUMNS = ("rule", "seed", "verdict", f"right of {_TESTS}", "disputed rows", "CPU s")
_GROUPS = {
    "Rules that the search was designed on": rules.MAIN,
    "Rules that no window holds": rules.DISTANT,
    "Further rules": rules.FURTHER,
    "Further rules that are only nearly local": rules.NEARLY_LOCAL,
}


def discovery(options: Options) -> list[Table]:
    seeds = options.seeds or [101]
    groups = {title: [(name, seed, False) for name in names for seed in seeds] for title, names in _GROUPS.items()}
    noisy = [(name, seed, True) for name in ("addition", "rule-110", "reverse") for seed in seeds]
    jobs = [job for members in (*groups.values(), noisy) for job in members]
    rows = dict(zip(jobs, run_all(partial(_try, options), jobs, options.jobs), strict=True))
    tables = [Table(title, _COLUMNS, [rows[job] for job in members]) for title, members in groups.items()]
    columns = (*_COLUMNS, "disputed are the wrong ones")
    return [*tables, Table("1% wrong labels, with --allow-noise", columns, [rows[job] for job in noisy])]


def corrupt(rows: list[Example], random: Random, share: float = 0.01) -> list[int]:
    """Change one symbol in some outputs. Returns the indices of those rows."""
    symbols = sorted({symbol for row in rows for symbol in row.output})
    chosen = sorted(random.sample(range(len(rows)), round(share * len(rows))))
    for index in chosen:
        output = list(rows[index].output)
        place = random.randrange(len(output))
        output[place] = random.choice([symbol for symbol in symbols if symbol != output[place]])
        rows[index] = Example(rows[index].input, "".join(output))
    return chosen


def _try(options: Options, job: tuple[str, int, bool]) -> list[Any]:
    name, seed, noisy = job
    folder = options.folder / f"{name}{'-noisy' * noisy}-{seed}"
    path, outcome = folder.with_suffix(".csv"), folder.with_suffix(".json")
    settings = dict(options.settings)
    if outcome.exists() and (known := read_json(outcome))["settings"] == settings:
        return known["row"]
    rule, random = rules.RULES[name], Random(f"{name}/{seed}")
    rows = rule.rows(random, _ROWS)
    wrong_lines = [index + 2 for index in corrupt(rows, random)] if noisy else []
    text = io.StringIO()
    csv.writer(text).writerows([Example._fields, *rows])
    write_atomically(path, text.getvalue())

    began = time.process_time()
    recipe = bundled_recipe(DISCOVERED)
    request = Request(path, read_examples(path), recipe, settings, seed, options.device, allow_noise=noisy)
    try:
        run = learn(request, folder, resume=True, overwrite=False)
    except NoRuleError:
        row = [name, seed, "refused", None, None, round(time.process_time() - began), *[None] * noisy]
    else:
        seconds = round(time.process_time() - began)
        tests = [rule.example(random, _LENGTH) for _ in range(_TESTS)]
        right = round(_TESTS * run.task.score(run.model, tests)["exact_match"])
        disputed = run.results["disputed"]
        row = [name, seed, run.results["verdict"], right, len(disputed), seconds, *[disputed == wrong_lines] * noisy]
    write_json(outcome, {"settings": settings, "row": row})
    return row
