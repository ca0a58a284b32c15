"""Building the model that a recipe describes."""

import torch

from rulebound.errors import RuleboundError
from rulebound.nn.positions import PositionTable
from rulebound.nn.prior import Prior
from rulebound.nn.symbols import SymbolRows
from rulebound.nn.transformer import Transformer
from rulebound.tasks.task import Task
from rulebound.training.recipe import Recipe


def build_model(recipe: Recipe, task: Task, seed: int) -> Transformer:
    """A model with random weights that depend on the seed alone. The caller's random state is left as it was."""
    settings = recipe.model
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        prior = None
        if recipe.prior.enabled:
            start = recipe.prior
            prior = Prior(
                task.relations,
                settings.heads,
                settings.layers,
                aims=start.aims,
                layer_aims=start.layer_aims,
                strength=start.strength,
                keep=start.keep,
            )
        positions = None
        if recipe.positions.scheme != "none":
            positions = PositionTable(recipe.positions, len(task.layout.level_names), settings.width)
        model = Transformer(settings, *task.make_ends(settings), prior=prior, positions=positions)
    if (rows := symbol_policy(recipe, task, model, seed, 0)) is not None:
        rows.redraw()
    return model


def symbol_policy(recipe: Recipe, task: Task, model: Transformer, seed: int, step: int) -> SymbolRows | None:
    """The policy for all symbols' rows, held-out ones included, after `step` steps."""
    tables, seen, unseen = task.symbol_rows(model)
    if not tables:
        if recipe.symbols.policy != "trainable":
            raise RuleboundError(f"symbols.policy: this model of {recipe.task} has no rows of arbitrary symbols.")
        return None
    options = recipe.symbols.model_dump()
    return SymbolRows(
        list(tables.values()), [*seen, *unseen], seed=seed, step=step, last_step=recipe.training.steps, **options
    )
