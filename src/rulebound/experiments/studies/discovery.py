"""`reproduce discovery`: for each rule, a file of short examples, its verdict, and a test at length 1,000."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from rulebound.blocks import Table
from rulebound.experiments.claim import Options
from rulebound.experiments.studies import rules
from rulebound.experiments.studies.trials import Outcome, count_doubts, measure_all, try_rows
from rulebound.rules.transducer.trace_layout import TraceLayout
from rulebound.structure.example import Example

_ROWS = 5000  # in each file, of lengths 1 to 10
_TESTS = 200  # for each seed; a rate of 99% needs at least 100
_LENGTH = 1000  # of a test: 100 times the longest row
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


class Trial(NamedTuple):
    """A file of a rule's examples, and its tests. They follow from these fields, so every learner meets the same."""

    name: str
    seed: int
    rows: int
    tests: int
    noisy: bool = False

    @property
    def label(self) -> str:
        return f"{self.name}-noisy-{self.seed}" if self.noisy else f"{self.name}-{self.seed}"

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
    folders = {trial: options.folder / trial.label for members in groups.values() for trial in members}
    outcomes = measure_all(partial(_try, options), folders, options, dict)
    return [
        tabulate(title, (*_COLUMNS, NAMED) if title == NOISY_TITLE else _COLUMNS, members, outcomes, _TESTS)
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


def try_rule(rule: rules.Rule, trial: Trial, folder: Path, options: Options, certify: bool = False) -> Outcome:
    """Learn from the trial's file, and test the model. The seconds include certifying, but not the tests."""
    rows, wrong_lines, tests = trial.draw(rule)
    run, outcome = try_rows(rows, folder, trial.seed, options, trial.noisy, certify)
    if run is None:
        return outcome
    unreadable, doubted, wrong, undoubted = count_doubts(run, tests)
    if isinstance(layout := run.task.layout, TraceLayout):
        outcome |= {"needs": layout.rule.needs, "states": sum(one.states for one in layout.rule.passes)}
    return outcome | {
        "right": len(tests) - unreadable - wrong,
        "doubted": unreadable + doubted,
        "wrong and not doubted": undoubted,
        "disputed rows": len(run.results["disputed"]),
        NAMED: run.results["disputed"] == wrong_lines,
    }


def _try(options: Options, trial: Trial, folder: Path) -> Outcome:
    return try_rule(rules.RULES[trial.name], trial, folder, options)
