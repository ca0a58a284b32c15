"""How the gradients of a mask, and of queries and keys, depend on the scale of the features."""

from random import Random
from statistics import median
from typing import Any

import torch

from rulebound.blocks import Table
from rulebound.experiments.claim import Options
from rulebound.nn.attention import Attention
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

_SCALES = (0.01, 0.1, 1.0, 10.0)  # factors on normalised features, over three orders of magnitude


def gradient_norms(options: Options) -> list[Table]:
    """One attention layer under a mask, with the loss a fixed random projection of its output."""
    recipe = bundled_recipe("gotu-f1", "vanilla").updated({"prior.enabled": True, "prior.strength": 2.0})
    task = recipe.make_task()
    norms: dict[float, list[tuple[float, float]]] = {scale: [] for scale in _SCALES}
    for seed in options.seeds or range(100, 105):
        model = build_model(recipe, task, seed)
        attention, prior = model.blocks[0].attention, model.prior
        assert isinstance(attention, Attention)
        assert prior is not None
        inputs = task.draw_batch(Random(seed), 32).coordinates
        features = torch.nn.functional.layer_norm(model.embed(inputs), [recipe.model.width]).detach()
        upstream = torch.randn(features.shape, generator=torch.Generator().manual_seed(seed))
        for scale in _SCALES:
            loss = (attention(scale * features, prior(inputs, causal=False)) * upstream).sum() / len(features)
            mask, *others = torch.autograd.grad(loss, [prior.gates, attention.query.weight, attention.key.weight])
            norms[scale].append((float(mask.norm()), float(torch.cat(others).norm())))
    rows: list[list[Any]] = []
    for scale, pairs in norms.items():
        mask_norm, own_norm = (median(values) for values in zip(*pairs, strict=True))
        rows.append([scale, mask_norm, own_norm, own_norm / mask_norm])
    columns = ("feature scale", "mask", "queries and keys", "ratio")
    return [Table("Gradient norms at the start, median over seeds", columns, rows)]
