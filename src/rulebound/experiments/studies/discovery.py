"""`reproduce discovery`: for each rule, a file of short examples, its verdict, and a test at length 1,000."""

import csv
import io
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, TypeVar

from rulebound.blocks import Table
from rulebound.discovery.pipeline import learn
from rulebound.errors import NoRuleError, RuleboundError
from rulebound.example_files.reader import read_examples
from rulebound.experiments.claim import Options
from rulebound.experiments.studies import rules
from rulebound.files import read_json, write_atomically, write_json
from rulebound.rules.shared.file_task import FileTask
from rulebound.rules.shared.rule import Request
from rulebound.rules.transducer.trace_layout import TraceLayout
from rulebound.rules.window.task import WINDOW_TASK
from rulebound.runs.run import Run
from rulebound.structure.example import Example
from rulebound.sweeps.workers import run_all
from rulebound.training.recipe import bundled_recipe

_ROWS = 5000
_TESTS = 200
_LENGTH = 1000
_COLUMNS = ("verdict", "right", "hypothesis", "wrong and not doubted", "disputed rows", "CPU s")
_NOISY = ("addition", "rule-110", "reverse")
_GROUPS = {
    "Rules that the search was designed on": rules.MAIN,
    "Rules that reach beyond any window": rules.DISTANT,
    "Further rules": rules.FURTHER,
    "Further rules that a window fits on nearly all short rows": rules.NEARLY_LOCAL,
}
NAMED = "disputed are the wrong ones"
NOISY_TITLE = "1% wrong labels, with --allow-noise"

Row = TypeVar("Row", list[Any], dict[str, Any])

Outcome = dict[str, Any]
"""What was measured in a trial, by the names of a table's columns. What could not be measured is left out."""


class Trial(NamedTuple):
    """A file of a rule's examples, and its tests. They follow from these fields, so every learner meets the same."""

    name: str
    seed: int
    rows: int
    tests: int
    noisy: bool = False

    def folder(self, options: Options) -> Path:
        return options.folder / f"{self.name}{'-noisy' * self.noisy}-{self.seed}"

    def draw(self, rule: rules.Rule) -> tuple[list[Example], list[int], list[Example]]:
        """The rows, the lines of the file that have a wrong label, and the long tests."""
        random = Random(f"{self.name}/{self.seed}")
        rows = rule.rows(random, self.rows)
        wrong_lines = [index + 2 for index in corrupt(rows, random)] if self.noisy else []
        return rows, wrong_lines, [rule.example(random, _LENGTH) for _ in range(self.tests)]


def discovery(options: Options) -> list[Table]:
    seeds = options.seeds or [101]
    groups = {
        title: [Trial(name, seed, _ROWS, _TESTS, title == NOISY_TITLE) for name in names for seed in seeds]
        for title, names in {**_GROUPS, NOISY_TITLE: _NOISY}.items()
    }
    trials = list(dict.fromkeys(trial for members in groups.values() for trial in members))
    outcomes = dict(zip(trials, run_all(partial(_try, options), trials, options.jobs), strict=True))
    return [
        tabulate(title, (*_COLUMNS, *[NAMED] * (title == NOISY_TITLE)), members, outcomes, _TESTS)
        for title, members in groups.items()
    ]


def tabulate(
    title: str,
    keys: Sequence[str],
    trials: Sequence[Trial],
    outcomes: Mapping[Trial, Outcome],
    tests: int,
    note: str = "",
) -> Table:
    """A row for each trial. The heading of the column `right` says of how many `tests`."""
    columns = ("rule", "seed", *(f"right of {tests}" if key == "right" else key for key in keys))
    return Table(title, columns, [[one.name, one.seed, *map(outcomes[one].get, keys)] for one in trials], note)


def corrupt(rows: list[Example], random: Random, share: float = 0.01) -> list[int]:
    """Change one symbol in some outputs, or give one to an empty output. Returns the indices of those rows."""
    symbols = sorted({symbol for row in rows for symbol in row.output})
    chosen = sorted(random.sample(range(len(rows)), round(share * len(rows))))
    for index in chosen:
        output = list(rows[index].output) or [""]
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
    recipe, examples = bundled_recipe(WINDOW_TASK), read_examples(path, allow_empty=True)
    request = Request(path, examples, recipe, options.settings, seed, options.device, allow_noise=allow_noise)
    return learn(request, folder, resume=True, overwrite=False)


def refusal(error: RuleboundError, folder: Path) -> str:
    """The verdict that an error of `learn_rows` stands for. One that is no result of discovery is raised again."""
    if isinstance(error, NoRuleError):
        return "refused"
    # A study's files are sound, so a complaint about one of their lines is a failure of discovery.
    if str(error).startswith(f"{folder.with_suffix('.csv')}, line "):
        return "refused for a row"
    raise error


def remembered(folder: Path, options: Options, measure: Callable[[], Row], kind: type[Row]) -> Row:
    """A row of a table. It is measured only if no earlier attempt with these settings left it beside `folder`.

    A row of another `kind` is from an earlier release, whose table had other columns.
    """
    outcome, settings = folder.with_suffix(".json"), dict(options.settings)
    known = read_json(outcome) if outcome.exists() else {"settings": None, "row": None}
    if not isinstance(known, dict) or known.keys() != {"settings", "row"}:
        raise RuleboundError(f"{outcome}: this exists and is not a result of this study. Choose another --out.")
    if known["settings"] != settings or not isinstance(known["row"], kind):
        write_json(outcome, {"settings": settings, "row": measure()})
    return read_json(outcome)["row"]


def count_doubts(run: Run, tests: list[Example]) -> tuple[int, int, int, int]:
    """How many inputs are refused for their form, doubted, answered wrongly, and answered wrongly with no doubt."""
    assert isinstance(run.task, FileTask)
    readable = [test for test in tests if run.task.can_read(test.input)]
    answers = run.answers([test.input for test in readable])
    wrong = [one for one, test in zip(answers, readable, strict=True) if one.answer != test.output]
    doubted = sum(one.doubt is not None for one in answers)
    return len(tests) - len(readable), doubted, len(wrong), sum(one.doubt is None for one in wrong)


def try_rule(rule: rules.Rule, trial: Trial, options: Options, certify: bool = False) -> Outcome:
    """Learn from the trial's file, and test the model. The seconds include certifying, but not the tests."""
    folder = trial.folder(options)

    def measure() -> Outcome:
        rows, wrong_lines, tests = trial.draw(rule)
        resumed, began = folder.exists(), time.process_time()
        try:
            run = learn_rows(rows, folder, trial.seed, options, trial.noisy)
        except RuleboundError as error:
            return {"verdict": refusal(error, folder), "CPU s": round(time.process_time() - began, 1)}
        status = run.certify().status if certify else None
        # A resumed run searches again, but keeps its training. That must count, even if a part then counts twice.
        seconds = time.process_time() - began + resumed * run.results["train_cpu_seconds"]
        unreadable, doubted, wrong, undoubted = count_doubts(run, tests)
        layout = run.task.layout
        return {
            "verdict": run.results["verdict"],
            "hypothesis": run.results["hypothesis"],
            "needs": layout.rule.needs if isinstance(layout, TraceLayout) else None,
            "states": sum(one.states for one in layout.rule.passes) if isinstance(layout, TraceLayout) else None,
            "right": len(tests) - unreadable - wrong,
            "doubted": unreadable + doubted,
            "wrong and not doubted": undoubted,
            "disputed rows": len(run.results["disputed"]),
            NAMED: run.results["disputed"] == wrong_lines,
            "certificate": status,
            "CPU s": round(seconds, 1),
        }

    return remembered(folder, options, measure, dict)


def _try(options: Options, trial: Trial) -> Outcome:
    return try_rule(rules.RULES[trial.name], trial, options)
