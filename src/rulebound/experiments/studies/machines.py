"""`reproduce machines`: rules with hidden state, learned from files, beside a plain transformer and AALpy."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

from rulebound.blocks import Table
from rulebound.experiments.claim import Options
from rulebound.experiments.studies import automata_rival, plain_rival
from rulebound.experiments.studies.discovery import NAMED, NOISY_TITLE, Trial, tabulate, try_rule
from rulebound.experiments.studies.further_rules import FURTHER
from rulebound.experiments.studies.machine_rules import EVERYDAY, FORMATS, MACHINES, PASSES, UNBOUNDED, random_machine
from rulebound.experiments.studies.trials import (
    Outcome,
    measure_all,
)

_ROWS, _FEW_ROWS = 5000, 30  # in a file; formats get as few as a person would type
_TESTS = 200  # for each seed; a rate of 99% needs at least 100
_COLUMNS = (
    "verdict",
    "hypothesis",
    "needs",
    "states",
    "right",
    "doubted",
    "wrong and not doubted",
    "certificate",
    "CPU s",
)

_RANDOM = {f"random-{seed}": random_machine(seed) for seed in range(1000, 1040)}
_COMPARED = {**MACHINES, **PASSES, **FORMATS}
_RULES = {**_COMPARED, **EVERYDAY, **_RANDOM, **FURTHER, **UNBOUNDED}
# Its answers are labels, but no finite machine can compare two numbers that it reads one after the other.
_ONLY_IN_COLUMNS = ("comparison",)

_GROUPS: dict[str, tuple[Sequence[str], str]] = {
    "Rules of one machine": (
        list(MACHINES),
        "The search was designed on these rules and those of the next two tables. It is evidence-driven state merging "
        "(Lang, Pearlmutter and Price 1998) for the transducers of OSTIA (Oncina, García and Vidal 1993). The model "
        "learns the trace of the machine that was found. A certificate proves that the two agree, and only the rows "
        f"vouch for the machine. Files have {_ROWS:,} rows of lengths 1 to 10, and tests have length 1,000, unless the "
        "rule has one fixed length. An input that is refused for its form counts as doubted. The seconds cover "
        "learning and certifying.",
    ),
    "Rules of several passes": (list(PASSES), "The states are those of all passes together."),
    f"Formats, from {_FEW_ROWS} rows": (list(FORMATS), ""),
    "Further everyday rules": (list(EVERYDAY), "These were written down before the search was first run."),
    "Random machines": (
        list(_RANDOM),
        "Each has 2 to 10 states over 2 to 25 letters; the smallest equal one may have fewer.",
    ),
    "Rules with stripped zeros, parts, a counter or a stack": (
        list(FURTHER),
        "Only those with zeros are finite-state, and so can be certified.",
    ),
    "Rules that no finite machine computes": (
        list(UNBOUNDED),
        "An `ok` here is false unless the rule needs a counter, a stack or parts, whatever the tests say: nearly all "
        "long random inputs of some rules have one answer.",
    ),
    NOISY_TITLE: (("luhn-digit", "camel-case", "thousands"), ""),
}


def machines(options: Options) -> list[Table]:
    """All of our own trials come first, so that an interrupted study has left the rows that matter most."""
    seeds = dict.fromkeys(options.seeds or [101])
    groups = {
        title: [
            Trial(name, seed, _FEW_ROWS if name in FORMATS else _ROWS, _TESTS, title == NOISY_TITLE)
            for name in names
            for seed in seeds
        ]
        for title, (names, _) in _GROUPS.items()
    }
    folders = {trial: options.folder / trial.label for members in groups.values() for trial in members}
    ours = measure_all(partial(_try_ours, options), folders, options, dict)
    tables = []
    for title, members in groups.items():
        columns = (*_COLUMNS, "disputed rows", NAMED) if title == NOISY_TITLE else _COLUMNS
        tables.append(tabulate(title, columns, members, ours, _TESTS, _GROUPS[title][1]))
    compared = [trial for trial in ours if trial.name in _COMPARED and not trial.noisy]
    rivals = [_automata_table(compared, options), _transformer_table(compared, ours, options)]
    return [_summary(groups, ours), *tables, *rivals]


def _summary(groups: Mapping[str, list[Trial]], ours: Mapping[Trial, Outcome]) -> Table:
    rows = []
    for title, members in groups.items():
        outcomes = [ours[trial] for trial in members]
        ok = [outcome for outcome in outcomes if outcome["verdict"] == "ok"]
        seconds = [outcome["CPU s"] for outcome in outcomes]
        right = sum(outcome["right"] == _TESTS for outcome in ok)
        certified = sum(outcome["certificate"] == "certified" for outcome in ok)
        undoubted = sum(outcome["wrong and not doubted"] for outcome in ok)
        rows.append([title, len(outcomes), len(ok), right, certified, undoubted, median(seconds), max(seconds)])
    columns = ("rules", "files", "ok", "all right", "certified", "wrong and not doubted", "median CPU s", "most CPU s")
    return Table("Summary", columns, rows, "The three columns after `ok` count only the files that got it.")


def _automata_table(trials: list[Trial], options: Options) -> Table:
    if reason := automata_rival.why_unavailable():
        return Table("AALpy on the same rows", ("not run",), [[reason]], automata_rival.NOTE)
    folders = {trial: options.folder / f"{trial.label}-aalpy" for trial in trials}
    outcomes = measure_all(_try_automata, folders, options, dict)
    return tabulate("AALpy on the same rows", automata_rival.COLUMNS, trials, outcomes, _TESTS, automata_rival.NOTE)


def _transformer_table(trials: list[Trial], ours: Mapping[Trial, Outcome], options: Options) -> Table:
    folders = {trial: options.folder / f"{trial.label}-transformer" for trial in trials}
    outcomes = measure_all(partial(_try_transformer, ours), folders, options, dict)
    title, tests = "A plain transformer with the same rows and CPU time", min(_TESTS, plain_rival.LONG_TESTS)
    return tabulate(title, ("our CPU s", *plain_rival.COLUMNS), trials, outcomes, tests, plain_rival.NOTE)


def _try_ours(options: Options, trial: Trial, folder: Path) -> Outcome:
    return try_rule(_RULES[trial.name], trial, folder, options, certify=True)


def _try_automata(trial: Trial, folder: Path) -> Outcome:
    if trial.name in _ONLY_IN_COLUMNS:
        return {"learner": automata_rival.CANNOT_EXPRESS}
    rows, _, tests = trial.draw(_RULES[trial.name])
    return automata_rival.try_automata(rows, tests)


def _try_transformer(ours: Mapping[Trial, Outcome], trial: Trial, folder: Path) -> Outcome:
    rule, seconds = _RULES[trial.name], ours[trial]["CPU s"]
    rows, _, tests = trial.draw(rule)
    fresh = rule.rows(Random(f"fresh/{trial.name}/{trial.seed}"), plain_rival.SHORT_TESTS)
    return {"our CPU s": seconds, **plain_rival.try_transformer(rows, fresh, tests, seconds, trial.seed)}
