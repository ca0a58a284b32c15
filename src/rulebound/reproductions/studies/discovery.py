"""`reproduce discovery`: for each rule, a file of short examples, its verdict, and a test at length 1,000."""

import csv
import io
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from rulebound.discovery.hypothesis import Request
from rulebound.discovery.pipeline import learn
from rulebound.errors import NoRuleError, RuleboundError
from rulebound.example_files.reader import read_examples
from rulebound.files import read_json, write_atomically, write_json
from rulebound.reporting.table import Table
from rulebound.reproductions.claim import Options
from rulebound.reproductions.studies import rules
from rulebound.runs.run import Run
from rulebound.structure.example import Example
from rulebound.sweeps.workers import run_all
from rulebound.tasks.bases.discovered import DISCOVERED
from rulebound.training.recipe import bundled_recipe

_ROWS = 5000
_TESTS = 200
_LENGTH = 1000
_COLUMNS = ("rule", "seed", "verdict", f"right of {_TESTS}", "disputed rows", "CPU s")
_NOISY = ("addition", "rule-110", "reverse")
_GROUPS = {
    "Rules that the search was designed on": rules.MAIN,
    "Rules that no window holds": rules.DISTANT,
    "Further rules": rules.FURTHER,
    "Further rules that are only nearly local": rules.NEARLY_LOCAL,
}


def discovery(options: Options) -> list[Table]:
    seeds = options.seeds or [101]
    groups = {title: [(name, seed, False) for name in names for seed in seeds] for title, names in _GROUPS.items()}
    noisy = [(name, seed, True) for name in _NOISY for seed in seeds]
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


def learn_rows(rows: list[Example], folder: Path, seed: int, options: Options, allow_noise: bool = False) -> Run:
    """Write the rows as a file beside `folder`, and learn from that file as `train` does."""
    path, text = folder.with_suffix(".csv"), io.StringIO()
    csv.writer(text).writerows([Example._fields, *rows])
    if path.exists() and path.read_bytes() != text.getvalue().encode():
        raise RuleboundError(f"{path}: this exists already, with other rows. Choose another --out.")
    write_atomically(path, text.getvalue())
    recipe, examples = bundled_recipe(DISCOVERED), read_examples(path, allow_empty=True)
    request = Request(path, examples, recipe, options.settings, seed, options.device, allow_noise=allow_noise)
    return learn(request, folder, resume=True, overwrite=False)


def remembered(folder: Path, options: Options, measure: Callable[[], list[Any]]) -> list[Any]:
    """A row of a table. It is measured only if no earlier attempt with these settings left it beside `folder`."""
    outcome, settings = folder.with_suffix(".json"), dict(options.settings)
    known = read_json(outcome) if outcome.exists() else {"settings": None, "row": None}
    if not isinstance(known, dict) or known.keys() != {"settings", "row"}:
        raise RuleboundError(f"{outcome}: this exists and is not a result of this study. Choose another --out.")
    if known["settings"] != settings:
        write_json(outcome, {"settings": settings, "row": measure()})
    return read_json(outcome)["row"]


def _try(options: Options, job: tuple[str, int, bool]) -> list[Any]:
    name, seed, noisy = job
    folder = options.folder / f"{name}{'-noisy' * noisy}-{seed}"

    def measure() -> list[Any]:
        rule, random = rules.RULES[name], Random(f"{name}/{seed}")
        rows = rule.rows(random, _ROWS)
        wrong_lines = [index + 2 for index in corrupt(rows, random)] if noisy else []
        began = time.process_time()
        try:
            run = learn_rows(rows, folder, seed, options, noisy)
        except NoRuleError:
            return [name, seed, "refused", None, None, round(time.process_time() - began), *[None] * noisy]
        seconds = round(time.process_time() - began)
        tests = [rule.example(random, _LENGTH) for _ in range(_TESTS)]
        right = round(_TESTS * run.task.score(run.model, tests)["exact_match"])
        disputed = run.results["disputed"]
        return [name, seed, run.results["verdict"], right, len(disputed), seconds, *[disputed == wrong_lines] * noisy]

    return remembered(folder, options, measure)
