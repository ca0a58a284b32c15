"""A rival of discovery: a plain transformer, trained on the same rows for the same CPU time."""

import math
import time
from collections.abc import Sequence
from random import Random
from typing import Any

import torch

from rulebound.analysis.evaluation import fits
from rulebound.decoding.generation import generate
from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.tasks.bases.text import TextTask
from rulebound.tasks.registry import import_task
from rulebound.training.devices import threads
from rulebound.training.loop import Trainer
from rulebound.training.recipe import Recipe, bundled_recipe

SHORT_TESTS = 200  # enough to tell whether it fitted
LONG_TESTS = 20  # few, since dense attention is costly at length 1,000
_WARM_STEPS, _TIMED_STEPS = 2, 10  # to time a step; the first ones also allocate memory
_ROUNDING = 50  # the steps are rounded up to a multiple, so that noise in the timing seldom changes them
_FIRST_TOKENS = 8  # written first; most wrong answers have failed by then
_PLACEHOLDER = (Example("0", "1"),)  # a recipe makes its task without arguments, to check it

COLUMNS = ("steps", "CPU s", "training rows", "fresh short rows", "right", "comparison")
NOTE = (
    "The default recipe of a text task: two layers, rotary positions and no prior, with no tuning for these rules. "
    f"Its steps are our CPU seconds for that rule, divided by the mean time of {_TIMED_STEPS} trial steps, and rounded "
    f"up to a multiple of {_ROUNDING}. So the steps depend on the machine, and the rest only on them and the seed. "
    f"Exact match is on at most {SHORT_TESTS} training rows, and on {SHORT_TESTS} short rows drawn anew, which may "
    f"repeat training rows. Dense attention is costly, so it gets only the first {LONG_TESTS} of our long tests. "
    "All are decoded greedily. Guessing among a few labels gets some right. "
    "Where it did not fit its training rows, it does not count as beaten."
)


class Rows(TextTask):
    """Fixed rows as plain text, with tokens for the symbols of the `tests` too."""

    def __init__(
        self, settings: Settings | None = None, rows: Sequence[Example] = _PLACEHOLDER, tests: Sequence[Example] = ()
    ) -> None:
        super().__init__(settings)
        self.rows = rows
        self.symbols = sorted({symbol for row in (*rows, *tests) for symbol in row.input + row.output})

    def draw(self, random: Random, length: int) -> Example:
        return random.choice(self.rows)


def try_transformer(
    rows: list[Example], fresh: list[Example], tests: list[Example], seconds: float, seed: int
) -> dict[str, Any]:
    """Train on `rows` for about so many CPU seconds, and give the figures of `COLUMNS`."""
    task, recipe = Rows(rows=rows, tests=[*fresh, *tests]), bundled_recipe(import_task(Rows))
    with threads(recipe.training.threads):
        steps = _ROUNDING * max(1, math.ceil(seconds / _step_seconds(recipe, task, seed) / _ROUNDING))
        training = recipe.training.model_copy(update={"steps": steps})
        trainer = Trainer(recipe.model_copy(update={"training": training}), task, seed, torch.device("cpu"), None)
        trainer.train()
        model, seen = trainer.model.eval(), rows[:SHORT_TESTS]
        fit = count_right(model, task, seen) / len(seen)
        return {
            "steps": steps,
            "CPU s": round(trainer.progress.cpu_seconds, 1),
            "training rows": fit,
            "fresh short rows": count_right(model, task, fresh) / len(fresh),
            "right": count_right(model, task, tests[:LONG_TESTS]),
            "comparison": "counts" if fits("exact_match", fit) else "did not fit",
        }


def count_right(model: Transformer, task: TextTask, examples: Sequence[Example]) -> int:
    """How many greedy answers are right. One that begins wrongly is not written out, which saves most of the time."""
    encoded = [task.encode(example.input) for example in examples]
    left = [(prompt, task.target(one, shape)) for one, (prompt, shape) in zip(examples, encoded, strict=True)]
    for most in (_FIRST_TOKENS, None):
        if not left:
            break
        rooms = [len(target[:most]) for _, target in left]
        written = generate(model, task.layout, [prompt for prompt, _ in left], task.closing_token, rooms)
        left = [(prompt, target) for (prompt, target), own in zip(left, written, strict=True) if own == target[:most]]
    return len(left)


def _step_seconds(recipe: Recipe, task: Rows, seed: int) -> float:
    """The CPU time of one step, on a model that is then thrown away."""
    trainer = Trainer(recipe, task, seed, torch.device("cpu"), None)
    for _ in range(_WARM_STEPS):
        trainer.step(0.1)
    began = time.process_time()
    for _ in range(_TIMED_STEPS):
        trainer.step(0.1)
    return (time.process_time() - began) / _TIMED_STEPS
