"""`reproduce chomsky`: the 15 tasks of Delétang et al., for plain transformers, cursors and counting in a file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from random import Random
from statistics import mean
from typing import NamedTuple

from rulebound.analysis.evaluation import fits
from rulebound.blocks import Table
from rulebound.errors import RuleboundError
from rulebound.experiments.claim import Options
from rulebound.experiments.runner import train_groups
from rulebound.experiments.studies.chomsky_tables import CURSORS, OURS, Trial, tables_of
from rulebound.experiments.studies.trials import Outcome, answered, measure_all, try_rows
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.runs.folder import Config
from rulebound.runs.run import Run
from rulebound.runs.train_run import train_run
from rulebound.structure.coordinates import NO_TARGET
from rulebound.structure.example import Example
from rulebound.tasks.chomsky import CHOMSKY_TASKS
from rulebound.tasks.task import TRAINING_SPLIT, Task
from rulebound.training.devices import threads
from rulebound.training.recipe import Recipe, bundled_recipe

_TASKS = tuple(CHOMSKY_TASKS)
_SCHEMES = ("none", "sinusoidal", "absolute", "relative", "alibi", "rope", "randomised")
_ROWS = 20_000  # in our file; the baselines draw fresh examples
_FIT_TESTS = 200  # problems of the training lengths, which tell whether a baseline fitted
_SHORTEST, _LONGEST = 41, 500  # the benchmark's test lengths
_MARKS = 3  # the tokens of a row besides its input and its answer


class Size(NamedTuple):
    """The baselines' recipe, the seeds of every arm, and the length of each test problem."""

    recipe: str
    seeds: Sequence[int]
    lengths: Sequence[int]


# The recipe was tuned on seed 0, by its fit to the training lengths alone.
_SMALL = Size("default", [101], [_SHORTEST + (_LONGEST - _SHORTEST) * number // 99 for number in range(100)])
_FULL = Size("full", range(101, 111), [length for length in range(_SHORTEST, _LONGEST + 1) for _ in range(8)])


def chomsky(options: Options) -> list[Table]:
    """`options.settings` change the baselines only. Our arm has nothing but its file."""
    size = _FULL if options.full else _SMALL
    seeds = dict.fromkeys(options.seeds or size.seeds)
    recipes = {(name, scheme): _recipe(name, scheme, size, options) for name in _TASKS for scheme in _SCHEMES}
    # A file is named by a number, so that not even its path tells discovery what the task is.
    files = {
        Trial(name, OURS, seed): options.folder / "files" / f"{list(CHOMSKY_TASKS).index(name) + 1:02}-{seed}"
        for name in _TASKS
        for seed in seeds
    }
    deciding = replace(options, settings={"rows": _ROWS, "tests": len(size.lengths)})  # whether a kept result holds
    outcomes = measure_all(partial(_try_ours, replace(options, settings={}), size.lengths), files, deciding, dict)
    plain = [Trial(name, scheme, seed) for name, scheme in recipes for seed in seeds]
    jobs = [(f"{trial.name}/{trial.arm}-{trial.seed}", recipes[trial.name, trial.arm], trial.seed) for trial in plain]
    trained = {trial: run.path for trial, run in zip(plain, train_groups({"": jobs}, options)[""], strict=True)}
    outcomes |= measure_all(partial(_test_baseline, size.lengths), trained, options, dict)
    learned = {
        Trial(name, CURSORS, seed): options.folder / name / f"{CURSORS}-{seed}" for name in _TASKS for seed in seeds
    }
    outcomes |= measure_all(partial(try_cursors, size.lengths), learned, deciding, dict)
    return tables_of(outcomes, next(iter(recipes.values())), size.lengths, _ROWS)


def _recipe(name: str, scheme: str, size: Size, options: Options) -> Recipe:
    longest_answer = CHOMSKY_TASKS[name]().limit(_LONGEST)
    own = {
        "positions.scheme": scheme,
        "positions.size": _LONGEST + longest_answer + _MARKS,
        "positions.answer_ratio": longest_answer / _LONGEST,
        "evaluation.lengths": [],  # the long tests are scored here, and more cheaply than by decoding
        "evaluation.count": _FIT_TESTS,
    }
    recipe = bundled_recipe(name, size.recipe).updated(own)
    changed = recipe.updated(options.settings)
    if changed.data != recipe.data or changed.positions.scheme != scheme:
        raise RuleboundError("--set: the benchmark fixes data.max_length, and each arm has its own positions.scheme.")
    return changed


def draw_tests(name: str, lengths: Sequence[int]) -> list[Example]:
    """One problem for each of `lengths`. Every arm and seed meets the same."""
    task, random = CHOMSKY_TASKS[name](), Random(f"test/{name}")
    return [task.draw(random, length) for length in lengths]


def _try_ours(options: Options, lengths: Sequence[int], trial: Trial, folder: Path) -> Outcome:
    """An input that the run refuses for its form is wrong in every symbol, and counts as doubted."""
    task, random = CHOMSKY_TASKS[trial.name](), Random(f"rows/{trial.name}/{trial.seed}")
    run, outcome = try_rows([task.sample(random, 1)[0] for _ in range(_ROWS)], folder, trial.seed, options)
    if run is None:
        return outcome
    answers = answered(run, draw_tests(trial.name, lengths))
    wrong = [one for one, test in answers if one.answer != test.output]
    return outcome | {
        "score": sum(share_right(one.answer, test.output) for one, test in answers) / len(lengths),
        "whole answers": (len(answers) - len(wrong)) / len(lengths),
        "wrong and not doubted": sum(one.doubt is None for one in wrong),
        "steps": run.results["steps"],
        "examples": run.results["examples_seen"],
    }


def try_cursors(lengths: Sequence[int], trial: Trial, folder: Path) -> Outcome:
    """Trained end to end on fresh examples, as the baselines are, and decoded greedily."""
    recipe = bundled_recipe(trial.name, CURSORS).updated({"evaluation.lengths": [], "evaluation.count": _FIT_TESTS})
    run, tests = train_run(Config.new(recipe, trial.seed), folder, resume=True), draw_tests(trial.name, lengths)
    pairs = list(zip(run.predict([test.input for test in tests], guess=True), tests, strict=True))
    fit = run.results["splits"][TRAINING_SPLIT]["exact_match"]
    return {
        "score": mean(share_right(answer, test.output) for answer, test in pairs),
        "whole answers": mean(answer == test.output for answer, test in pairs),
        "training lengths": fit,
        "fitted": fits("exact_match", fit),
        "CPU s": round(run.results["train_cpu_seconds"], 1),
    }


def share_right(written: Sequence[object], expected: Sequence[object]) -> float:
    """The share of the expected symbols that were written in their place. An empty answer is right or wrong whole."""
    if not expected:
        return float(not written)
    return sum(own == right for own, right in zip(written, expected, strict=False)) / len(expected)


def _test_baseline(lengths: Sequence[int], trial: Trial, folder: Path) -> Outcome:
    run = Run(folder)
    fit = run.results["splits"][TRAINING_SPLIT]["exact_match"]
    with threads(1):
        scores = forced_scores(run.model, run.task, draw_tests(trial.name, lengths))
    seconds = round(run.results["train_cpu_seconds"], 1)
    return {**scores, "training lengths": fit, "fitted": fits("exact_match", fit), "CPU s": seconds}


def forced_scores(model: Transformer, task: Task, tests: Sequence[Example]) -> Outcome:
    """By teacher forcing: one pass in which each token is predicted after the right ones before it.

    Greedy decoding writes a whole answer exactly if all those predictions are right, the closing token's too. The
    score leaves that token out.
    """
    shares, right = [], 0
    with evaluating(model):
        for _, alike in groupby(tests, lambda test: len(test.input)):
            coordinates, targets, _ = task.batch(list(alike))
            for chosen, wanted in zip(model(coordinates, last=targets.shape[1]).argmax(-1), targets, strict=True):
                written, expected = (row[wanted != NO_TARGET].tolist() for row in (chosen, wanted))
                right += written == expected
                shares.append(share_right(written, expected[:-1] or expected))
    return {"score": mean(shares), "whole answers": right / len(tests)}
