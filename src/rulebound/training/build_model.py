"""Building the model that a recipe describes."""

import math
from random import Random

import torch
from torch import Tensor, nn

from rulebound.analysis.persistence import wanted_mass
from rulebound.errors import RuleboundError, quote
from rulebound.nn import cursor_prior
from rulebound.nn.attention import Attention
from rulebound.nn.init import query_key
from rulebound.nn.init.rows import orthogonalise_rows
from rulebound.nn.positions.schemes import PositionScheme
from rulebound.nn.positions.untied import Untied
from rulebound.nn.prior import MaskPrior, Prior
from rulebound.nn.symbols import SymbolRows
from rulebound.nn.transformer import TokenEmbedder, Transformer
from rulebound.structure.masks import vary_mask
from rulebound.tasks.task import Task
from rulebound.training.recipe import Recipe


def build_model(recipe: Recipe, task: Task, seed: int, plain: bool = False) -> Transformer:
    """A model with random weights that depend on the seed alone. The caller's random state is left as it was.

    A `plain` one is for loading weights into, and skips the initialisations that need the task's data.
    """
    settings = recipe.model
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        prior: Prior | None = None
        wanted = wanted_pairs(recipe, task, seed)
        if recipe.training.rule == cursor_prior.KIND:
            prior = _cursor_prior(recipe, task)
        elif recipe.prior.enabled and wanted is not None:
            prior = MaskPrior(wanted, recipe.prior.strength)
        elif recipe.prior.enabled:
            _check_aims(recipe, task)
            aiming = recipe.prior.model_dump(include={"aims", "layer_aims", "strength", "keep"})
            prior = Prior(task.relations, settings.heads, settings.layers, **aiming)
        positions = None
        if recipe.positions.scheme != "none":
            sizes = {"heads": settings.heads, "layers": settings.layers, "tokens": len(task.vocabulary)}
            positions = PositionScheme(recipe.positions, task.layout.id_levels, settings.width, **sizes)
        model = Transformer(settings, *_make_ends(recipe, task), prior=prior, positions=positions)
        if settings.start == "constructed" and not plain:
            task.construct(model)
        elif settings.start == "orthogonal" and not plain:
            orthogonalise_rows([module for module in model.modules() if isinstance(module, nn.Embedding)])
        elif settings.start != "random" and not plain:
            _initialise_queries_and_keys(model, task, wanted, recipe.prior.strength)
    if (rows := symbol_policy(recipe, task, model, seed, 0)) is not None:
        rows.redraw()
    return model


def _cursor_prior(recipe: Recipe, task: Task) -> Prior:
    heads, each = recipe.model.heads, recipe.cursors.states + 1
    if heads % each or recipe.model.layers > 1:
        raise RuleboundError(
            f"Cursors need model.layers = 1. Each has a head for each of its cursors.states and one more, so "
            f"model.heads must be a multiple of {each}, such as {4 * each}."
        )
    return cursor_prior.CursorPrior(len(task.vocabulary), heads, recipe.cursors.states)


def _make_ends(recipe: Recipe, task: Task) -> tuple[nn.Module, nn.Module]:
    if not recipe.positions.kind.hinted:
        return task.make_ends(recipe.model)
    return task.make_hinted_ends(recipe.model, recipe.positions.hints)


def _check_aims(recipe: Recipe, task: Task) -> None:
    labels = [relation.label for relation in task.relations]
    task.check_aims(recipe.prior.aims)
    for name in (name for layer in recipe.prior.layer_aims for head in layer for name in head):
        if name not in labels:
            raise RuleboundError(
                f"prior.layer_aims: with these data settings there is no relation named {quote(name)}. "
                f"There are {', '.join(map(quote, labels))}."
            )


def wanted_pairs(recipe: Recipe, task: Task, seed: int) -> Tensor | None:
    wanted = task.mask(recipe.model)
    if wanted is None and recipe.prior.variant != "designed":
        raise RuleboundError(f"prior.variant is for tasks with a full mask, and {recipe.task} has none.")
    return None if wanted is None else vary_mask(wanted, recipe.prior.variant, seed)


@torch.no_grad()
def _initialise_queries_and_keys(model: Transformer, task: Task, wanted: Tensor | None, gap: float) -> None:
    initialisation = model.settings.start
    layers = [module for module in model.modules() if isinstance(module, Attention)]
    if initialisation == "mimetic":
        for attention in layers:
            query_key.initialise_mimetic(attention)
        return
    scheme = model.positions
    is_untied = initialisation == "gap-matched" and isinstance(scheme, Untied)
    if wanted is None or scheme is None or not (is_untied or scheme.settings.scheme == "absolute"):
        raise RuleboundError(
            f"model.start: {initialisation} needs a task with a full mask, and positions.scheme = absolute."
        )
    rows = next(scheme.parameters())[: wanted.shape[-1]]
    if len(rows) < wanted.shape[-1]:
        raise RuleboundError(f"positions.size must be at least {wanted.shape[-1] - 1}.")
    if initialisation == "impulse":
        for attention, pattern in zip(layers, wanted, strict=True):
            query_key.initialise_impulse(attention, model.settings.make_norm()(rows), pattern)
        return
    if isinstance(scheme, Untied):
        query_key.initialise_gap_matched(scheme, rows, rows[:0], wanted[0], gap)
        needs = f"model.width and a positions.rank of up to {len(rows)}"
    elif isinstance(model.embedder, TokenEmbedder):
        parts = [rows, model.embedder.tokens.weight]
        if model.settings.norm == "layer":
            parts = [part - part.mean(1, keepdim=True) for part in parts]
        size = 1.0 if model.settings.norm == "none" else sum(float(part.square().mean()) for part in parts) ** 0.5
        for attention, pattern in zip(layers, wanted, strict=True):
            query_key.initialise_gap_matched(attention, parts[0] / size, parts[1] / size, pattern, gap)
        needs = f"model.width of {sum(map(len, parts))} and a model.head_width of up to {len(rows)}"
    else:
        raise RuleboundError("model.start: gap-matched needs a table of tokens; use impulse.")
    # A rival that does not start where the mask does would be a straw man.
    mass = wanted_mass(model, task.draw_batch(Random(0), 8).coordinates, wanted, layers=1).get("wanted_mass", 1.0)
    if mass < 0.9 / (1 + wanted.shape[-1] * math.exp(-gap)):
        raise RuleboundError(
            f"model.start: gap-matched weights put only {mass:.0%} of the attention on the wanted keys. They need a "
            f"{needs}."
        )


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
