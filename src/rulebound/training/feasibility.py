"""Refusing before the first step what would otherwise be refused after the last."""

import copy
import math

from rulebound.analysis.evaluation import MAX_SPLIT_SYMBOLS, draw_split
from rulebound.decoding.cached import MAX_DENSE_TOKENS, check_dense_length
from rulebound.decoding.contexts import MAX_CONTEXT_SIZE, why_no_contexts
from rulebound.decoding.remembering import RememberingDecoder
from rulebound.errors import InputError, RuleboundError
from rulebound.nn.prior import MaskPrior
from rulebound.nn.readouts import Readout
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.tasks.abilities import EnsembleTask
from rulebound.tasks.task import Split, Task
from rulebound.training.own_parts import check_own_parts
from rulebound.training.recipe import Recipe


def check_model(model: Transformer, task: Task) -> None:
    """Refuse a model that cannot answer the task."""
    task.check(model.settings)
    if model.settings.readout != "token" and not isinstance(model.readout, Readout):
        raise RuleboundError("model.readout: this task makes a readout of its own, so the setting does not apply.")
    if not model.settings.tied and not task.symbol_rows(model)[0]:
        raise RuleboundError("model.tied applies only to tasks with arbitrary symbols, such as chains.")
    check_own_parts(model, task)


def check_members(task: Task, recipe: Recipe) -> None:
    training = recipe.training
    if training.fit and (task.from_file or not task.has_token_loss()):
        raise RuleboundError("training.fit needs a task that draws its problems and writes its answers token by token.")
    if not isinstance(task, EnsembleTask) and (training.members > 1 or training.patience or training.average):
        raise RuleboundError("training.members, patience and average are for a file with --approximate.")
    if isinstance(task, EnsembleTask) and (training.pool or not training.steps):
        raise RuleboundError("An approximate run needs training.steps of at least 1, and no training.pool.")


def check_evaluation(model: Transformer, task: Task, recipe: Recipe) -> None:
    """Hold each test split against the limits on its size, and one problem of it against the untrained model's."""
    splits = [split for split in task.splits(list(dict.fromkeys(recipe.evaluation.lengths))) if split.scored]
    for split in sorted(splits, key=lambda split: -(split.length or 0)):
        try:
            _check_split(split, model, task, recipe)
        except RuleboundError as error:
            reason = error.reason if isinstance(error, InputError) else error
            raise RuleboundError(f"The split {split.name} (see evaluation.lengths) cannot be used: {reason}") from None


def _check_split(split: Split, model: Transformer, task: Task, recipe: Recipe) -> None:
    count = recipe.evaluation.count
    if count * max(split.length or 0, 100) > MAX_SPLIT_SYMBOLS:
        raise RuleboundError(
            f"{count:,} problems exceed the limit of {MAX_SPLIT_SYMBOLS:,} for count times length. Lower "
            f"evaluation.count or the length."
        )
    if split.length is None and model.positions is None:
        return
    coordinates = task.farthest_coordinates(draw_split(split, 1, 0))
    coordinates = model.hints.insert(coordinates)[0]
    if model.positions is not None:
        model.positions.ids(coordinates)
    if isinstance(model.prior, MaskPrior):
        model.prior.check_length(coordinates.length)
    if coordinates.length > MAX_DENSE_TOKENS and _decodes_densely(model, task, recipe, coordinates):
        check_dense_length(coordinates.length, may_harden=task.dense_decoding == "unless hardened")


def _decodes_densely(model: Transformer, task: Task, recipe: Recipe, coordinates: Coordinates) -> bool:
    """Whether the trained model will attend to all tokens, even if hardening closes every gate that it may."""
    if task.dense_decoding != "unless hardened":
        return task.dense_decoding == "always"
    model = copy.deepcopy(model).cpu()
    if model.prior is not None and recipe.prior.harden and not model.prior.hardened:
        model.prior.harden_(threshold=math.inf)
    if why_no_contexts(model) is None and RememberingDecoder(model, coordinates).contexts.size <= MAX_CONTEXT_SIZE:
        return False
    return not model.key_indexes(coordinates)
