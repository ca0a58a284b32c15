"""The tables of `reproduce chomsky`: how its protocol differs, every seed, and a summary of task by arm."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from rulebound.analysis.evaluation import FITTED
from rulebound.blocks import Table
from rulebound.experiments.studies.trials import (
    Outcome,
)
from rulebound.training.recipe import Recipe

OURS, CURSORS = "ours", "cursors"
_SOLVED = 0.9  # the score from which Delétang et al. count a task as solved
_SCORES = ("score", "whole answers")
_OUR_COLUMNS = ("verdict", "hypothesis", *_SCORES, "wrong and not doubted", "steps", "examples", "CPU s")
_PLAIN_COLUMNS = (*_SCORES, "training lengths", "fitted", "CPU s")
_CURSOR_NOTE = (
    "Trained by gradient descent on fresh examples, with no layout, no scratchpad and no search for a machine. The "
    "seconds count every attempt. Answers are decoded greedily."
)


class Trial(NamedTuple):
    """A task's name, `OURS`, `CURSORS` or a position scheme, and a seed."""

    name: str
    arm: str
    seed: int


def tables_of(outcomes: Mapping[Trial, Outcome], recipe: Recipe, lengths: Sequence[int], rows: int) -> list[Table]:
    """`recipe` is that of any baseline, `lengths` are those of the tests, and a file of ours has so many `rows`."""
    ours: list[list[object]] = []
    plain: list[list[object]] = []
    learned: list[list[object]] = []
    for trial, outcome in outcomes.items():
        if trial.arm == OURS:
            ours.append([trial.name, trial.seed, *map(outcome.get, _OUR_COLUMNS)])
        else:
            shown = outcome | {"fitted": "yes" if outcome["fitted"] else "no"}
            (learned if trial.arm == CURSORS else plain).append([*trial, *map(shown.get, _PLAIN_COLUMNS)])
    our_note = (
        f"Each file has {rows:,} rows of the training lengths, and is learned as by `rulebound train FILE`. Answers "
        "are decoded greedily from the weights. `refused` means that no rule was found, so there is no model. Steps "
        "and examples are the final model's, which trains on the rule that was found. The seconds include the search."
    )
    plain_note = (
        f"Each model sees {recipe.training.steps * recipe.training.batch_size:,} fresh examples in "
        f"{recipe.training.steps:,} steps. `training lengths` is its share of whole answers on "
        f"{recipe.evaluation.count} more, and it fitted if that is at least {FITTED}. One that did not fit says "
        "nothing about generalisation, and does not count as beaten. The tests use teacher forcing, which gives "
        "whole answers exactly as greedy decoding does. For the score it shows each symbol the right ones before it, "
        "which our arm is not shown."
    )
    return [
        _protocol(recipe, lengths, len({trial.seed for trial in outcomes})),
        Table("Plain transformers, every seed", ("task", "scheme", "seed", *_PLAIN_COLUMNS), plain, plain_note),
        Table("Cursors, every seed", ("task", "arm", "seed", *_PLAIN_COLUMNS), learned, _CURSOR_NOTE),
        Table("Ours, from a file alone, every seed", ("task", "seed", *_OUR_COLUMNS), ours, our_note),
        summary(outcomes),
    ]


def _protocol(recipe: Recipe, lengths: Sequence[int], seeds: int) -> Table:
    model, training = recipe.model, recipe.training
    rows = [
        ["answer's length", "told to the model", "not told; a causal model writes symbol by symbol, and must stop"],
        ["scratchpad", "none", "none for the baselines; ours may write the trace of the rule that it found"],
        ["data", "fresh draws", "fresh draws for the baselines; one file for ours, which searches it for a rule"],
        ["seeds", "the best of 10", f"{seeds}; each is shown, and the summary has the median"],
        [
            "tests",
            "every length from 41 to 500",
            f"{len(lengths):,} problems at {len(set(lengths))} lengths from {min(lengths)} to {max(lengths)}",
        ],
        ["score", "accuracy per output symbol", "the same, without end marks; and the share of whole answers"],
        [
            "baselines' size",
            "5 layers, width 64, 8 heads (recalled)",
            f"{model.layers} layers, width {model.width}, {model.heads} heads",
        ],
        [
            "baselines' training",
            "1,000,000 steps of 128 (recalled)",
            f"{training.steps:,} steps of {training.batch_size} with {training.optimiser}; one recipe for all",
        ],
        ["budgets", "the same for every model", "not matched with ours; the tables give steps, examples and seconds"],
        ["relative positions", "as in Transformer-XL (recalled)", "a learned bias for each distance, as in T5"],
        ["randomised positions", "as many as input and answer have", "under RoPE; their number follows from the input"],
        ["inputs below 3 symbols", "special forms in some tasks", "the shortest well-formed input stands in"],
    ]
    return Table("How the protocol differs", ("", "Delétang et al. and Ruoss et al.", "here"), rows)


def summary(outcomes: Mapping[Trial, Outcome]) -> Table:
    cells: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for trial, outcome in outcomes.items():
        cells[trial.name][trial.arm].append(outcome)
    arms = [*dict.fromkeys(trial.arm for trial in outcomes if trial.arm != OURS), OURS]
    rows: list[list[object]] = [
        [name, *(_cell(row[arm]) for arm in arms), ", ".join(dict.fromkeys(one["verdict"] for one in row[OURS]))]
        for name, row in cells.items()
    ]

    def count(label: str, counted: Sequence[str], holds: Callable[[list[Outcome], list[Outcome]], bool]) -> None:
        tasks = [sum(holds(row[arm], row[OURS]) for row in cells.values()) if arm in counted else None for arm in arms]
        rows.append([label, *tasks, None])

    count("best seed scores 90", arms, lambda own, _: any(one.get("score", 0) >= _SOLVED for one in own))
    count("all answers right", arms, lambda own, _: all(one.get("whole answers") == 1 for one in own))
    count("fitted", arms[:-1], lambda own, _: _fitted(own))
    count("fitted, and beaten by ours", arms[:-1], _is_beaten)
    note = (
        "Score / whole answers, in percent and rounded down, as the median over seeds. * marks a baseline that did not "
        "fit its training lengths, and so does not count as beaten. Guessing scores 50 on bits and 20 on five digits. "
        "The baselines' scores come from teacher forcing, which flatters them on long answers: in bucket-sort, "
        "repeating the last right symbol scores over 90. The last four rows count tasks; beaten means fewer whole "
        "answers."
    )
    return Table("Summary: lengths 41 to 500", ("task", *arms, "our verdict"), rows, note)


def _median(seeds: Sequence[Outcome], key: str) -> float:
    """A seed that found no rule has no answers, and so none right."""
    return median(one.get(key, 0.0) for one in seeds)


def _fitted(seeds: Sequence[Outcome]) -> bool:
    return _median(seeds, "training lengths") >= FITTED


def _is_beaten(own: Sequence[Outcome], ours: Sequence[Outcome]) -> bool:
    return _fitted(own) and _median(own, "whole answers") < _median(ours, "whole answers")


def _cell(seeds: Sequence[Outcome]) -> str:
    if not any("score" in one for one in seeds):
        return "no rule"
    figures = " / ".join(str(math.floor(round(100 * _median(seeds, key), 6))) for key in _SCORES)
    return f"{figures} *" if "fitted" in seeds[0] and not _fitted(seeds) else figures
