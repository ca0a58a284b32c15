"""What a prior costs in training, and what hardening it gains on long inputs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rulebound.experiments.speed.timing import peak_mib, timed
from rulebound.experiments.speed.training import make_trainer, own_step, repeated
from rulebound.nn.transformer import Block, Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.training.hardware import tuned

_SIZE = {"model.width": 128, "model.layers": 2, "model.heads": 4, "model.head_width": 32, "model.feed_forward": 256}
_SIZE |= {"training.batch_size": 8}
_DIGITS = 84
"""With the marks and the answer, the model reads 256 tokens."""
_QUERIES_PER_CHUNK = 256  # keeps the dense reference to megabytes of scores at a time


class _LongSums(Addition):
    def sample(self, random: Random, count: int) -> list[Example]:
        return [self.draw(random, _DIGITS) for _ in range(count)]


class _UnlikeSums(Addition):
    def sample(self, random: Random, count: int) -> list[Example]:
        return [self.draw(random, _DIGITS - row) for row in range(count)]


def prior() -> dict[str, Any]:
    """A training step with trainable gates, over the same step with no prior, where attention is torch's fused one."""
    text = {"data.context": 256, "positions.size": 256, "training.optimiser": "adam"}
    return {
        "relations": _prior_cost("addition", {}, _LongSums()),
        "relations, rows of unlike layouts": _prior_cost("addition", {}, _UnlikeSums()),
        "full mask": _prior_cost("text", text),
    }


def _prior_cost(task: str, settings: dict[str, Any], problems: Addition | None = None) -> dict[str, Any]:
    cases = {}
    with ExitStack() as stack:
        for enabled in (True, False):
            trainer = make_trainer(task, "default", {**_SIZE, **settings, "prior.enabled": enabled})
            if problems is not None:
                trainer.batches.task = problems
            stack.enter_context(tuned(trainer.model, trainer.recipe.training))
            cases[enabled] = partial(repeated, partial(own_step, trainer), 4)
            cases[enabled]()
        seconds, _ = timed(cases, 5)
        return {
            "tokens": trainer.batches.draw(0).coordinates.length,
            "seconds_per_step": seconds[True] / 4,
            "no_prior_seconds_per_step": seconds[False] / 4,
            "cost": seconds[True] / seconds[False],
            "peak_mib": peak_mib(cases[True]),
            "no_prior_peak_mib": peak_mib(cases[False]),
        }


@torch.no_grad()
def attention() -> dict[str, Any]:
    """One forward pass of the hardened adder's model over every position, its key index included.

    `dense` is the same model and mask over all pairs. `fused` is torch's causal kernel alone, with no mask to build.
    """
    trainer = make_trainer("addition", "default", {})
    model, task = trainer.model.eval(), Addition()
    assert model.prior is not None
    model.prior.harden_()
    inputs = {size: task.locate([task.draw(Random(0), size // 3)])[:, :size] for size in (16_384, 65_536, 262_144)}
    heads = torch.randn(1, model.settings.heads, 16_384, model.settings.head_width)
    cases: dict[int | str, Callable[[], Tensor]] = {
        **{size: partial(model, coordinates, sparse=True) for size, coordinates in inputs.items()},
        "dense": partial(_dense, model, inputs[16_384]),
        "fused": partial(functional.scaled_dot_product_attention, heads, heads, heads, is_causal=True),
    }
    seconds, outputs = timed(cases)
    figures = {
        "seconds": seconds[16_384],
        "speed_up_over_dense": seconds["dense"] / seconds[16_384],
        "speed_up_over_fused": seconds["fused"] / seconds[16_384],
        "max_difference": float((outputs["dense"] - outputs[16_384]).abs().max()),
        "dense_peak_mib": peak_mib(cases["dense"]),
        **{f"peak_mib_at_{size}": peak_mib(cases[size]) for size in inputs},
    }
    return {"16,384 tokens": figures}


def _dense(model: Transformer, coordinates: Coordinates) -> Tensor:
    """A few queries at a time, on the keys up to them. All pairs at once would take several gigabytes."""
    hidden, (block,), parts = model.embed(coordinates), model.blocks, []
    assert isinstance(block, Block)
    for start in range(0, coordinates.length, _QUERIES_PER_CHUNK):
        seen = coordinates[:, : start + _QUERIES_PER_CHUNK]
        bias = model.bias(model.pattern(seen, seen.positions(start), None), 0, hidden.dtype)
        parts.append(model.read(block(hidden[:, : seen.length], slice(start, None), bias)))
    return torch.cat(parts, 1)
