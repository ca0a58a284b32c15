"""Building the model that a recipe describes."""

import torch

from rulebound.nn.positions import PositionTable
from rulebound.nn.prior import Prior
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
                strength=start.strength,
                keep=start.keep,
            )
        positions = None
        if recipe.positions.scheme != "none":
            positions = PositionTable(recipe.positions, len(task.layout.level_names), settings.width)
        return Transformer(settings, *task.make_ends(settings), prior=prior, positions=positions)
