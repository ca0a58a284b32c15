"""Evaluating a PSL program as a recipe evaluates a model."""

from collections.abc import Sequence
from functools import partial

from rulebound.analysis.evaluation import DataFile, Scores, evaluate_as_asked
from rulebound.analysis.programs import score_program
from rulebound.psl.execution import Backend
from rulebound.tasks.sequences import SequenceTask
from rulebound.training.recipe import Recipe
from rulebound.training.run import threads


def evaluate_program(
    backend: Backend,
    recipe: Recipe,
    lengths: Sequence[int] | None = None,
    data: DataFile | None = None,
    count: int | None = None,
    seed: int = 0,
) -> Scores:
    task = recipe.make_task()
    assert isinstance(task, SequenceTask)
    scorer = partial(score_program, backend, task)
    count = recipe.evaluation.count if count is None else count
    with threads(recipe.training.threads):
        return evaluate_as_asked(scorer, task, lengths, recipe.evaluation.lengths, data, count, seed)
