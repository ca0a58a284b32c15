"""Evaluating a PSL program or a pretrained model as a recipe evaluates a model of its own."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rulebound.analysis.evaluation import DataFile, Scores, evaluate_as_asked
from rulebound.analysis.programs import score_program
from rulebound.psl.backends.execution import Backend
from rulebound.training.devices import threads
from rulebound.training.recipe import Recipe


class NamedModel(NamedTuple):
    """A pretrained model that has not been looked for yet."""

    model: str
    revision: str | None
    subfolder: str


def evaluate_program(
    subject: Backend | NamedModel,
    recipe: Recipe,
    lengths: Sequence[int] | None = None,
    data: DataFile | None = None,
    count: int | None = None,
    seed: int = 0,
) -> Scores:
    task = recipe.make_task()
    if isinstance(subject, NamedModel):
        from rulebound.pretrained.prompting import pretrained_scorer  # needs the extra hf
        from rulebound.pretrained.sources import Source

        scorer = pretrained_scorer(Source(*subject), task)
    else:
        scorer = partial(score_program, subject, task)
    count = recipe.evaluation.count if count is None else count
    with threads(recipe.training.threads):
        return evaluate_as_asked(scorer, task, lengths, recipe.evaluation.lengths, data, count, seed)
