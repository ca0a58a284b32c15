"""Training on a CUDA GPU, by the wall clock: a step at the coupling paper's size, its whole schedule, and a stack."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from rulebound.experiments.speed.peers import make_peers
from rulebound.experiments.speed.timing import timed
from rulebound.experiments.speed.training import OURS, Step, make_trainer, own_step, peer_step, repeated
from rulebound.training.fixed_steps import compiled
from rulebound.training.hardware import tuned
from rulebound.training.stack import Stack

_EAGER = {"training.draw": "device", "training.precision": "bfloat16", "training.log_every": 100}
_STEPS = 50
"""Enough for every fixed shape to come up, in about its share."""


def _tuned(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {**_EAGER, "training.compile": True, "training.graphs": True, **settings}


def step(device: torch.device, settings: Mapping[str, Any] = {}, side: int = 8192) -> dict[str, Any]:
    """Whole steps of `coupled-full`. The peers get what ours does: bfloat16, batches drawn on the GPU, and graphs."""
    make = partial(make_trainer, "addition", "coupled-full", device=device)
    eager, fast = make({**_EAGER, **settings}), make(_tuned(settings))
    ours = {OURS: fast, f"{OURS}_eager": eager, f"{OURS}_untuned": make(dict(settings))}
    steps = {name: partial(own_step, trainer) for name, trainer in ours.items()}
    peers = {}
    for suffix, trainer in (("_eager", eager), ("_compiled", fast)):
        recipe = trainer.recipe
        for name, peer in make_peers(recipe.model, len(trainer.task.vocabulary), recipe.positions.size + 1).items():
            if recipe.training.compile:
                peer.forward = compiled(peer.forward, mode="reduce-overhead" if recipe.training.graphs else None)  # type: ignore[method-assign]
            peers[name + suffix] = peer_step(peer.to(device), trainer)
    cases: dict[str, Callable[[], object]] = {
        name: partial(repeated, work, _STEPS) for name, work in (steps | peers).items()
    }
    square = torch.randn(side, side, device=device, dtype=torch.bfloat16)
    cases["product"] = partial(torch.mm, square, square, out=torch.empty_like(square))
    seconds = _timed(cases, device)
    with FlopCounterMode(display=False) as counter:
        cases[f"{OURS}_eager"]()
    rate = 2 * side**3 / seconds.pop("product")
    return {
        "coupled-full": {
            **{f"{name}_ms_per_step": 1000 * value / _STEPS for name, value in seconds.items()},
            "speed_up_over_fastest_peer": min(seconds[name] for name in peers) / seconds[OURS],
            "matrix_product_tflops": rate / 1e12,
            "share_of_matrix_product_rate": counter.get_total_flops() / seconds[OURS] / rate,
        }
    }


def whole_schedule(device: torch.device, settings: Mapping[str, Any] = {}) -> dict[str, Any]:
    """All steps of `coupled-full`, with compiling and capturing. `reproduce addition --full` has its accuracy."""
    began = _clock(device)
    trainer = make_trainer("addition", "coupled-full", _tuned(settings), device=device)
    trainer.train()
    figures = {"steps": trainer.progress.step, "minutes": (_clock(device) - began) / 60}
    return {"coupled-full": figures | {"last_loss": trainer.progress.metrics[-1]["loss"]}}


def stack(device: torch.device, settings: Mapping[str, Any] = {}, seeds: int = 64) -> dict[str, Any]:
    """Steps of the default adder: many seeds in a stack, over one seed alone on the same GPU."""
    alone, *others = (make_trainer("addition", "default", dict(settings), seed, device) for seed in range(seeds + 1))
    steps: dict[str, Step] = {"one": partial(own_step, alone), "stacked": Stack(others).step}
    with tuned(alone.model, alone.recipe.training):
        seconds = _timed({name: partial(repeated, work, _STEPS) for name, work in steps.items()}, device)
    figures = {f"{name}_ms_per_step": 1000 * value / _STEPS for name, value in seconds.items()}
    return {f"{seeds} seeds": figures | {"times_one_seed": seconds["stacked"] / seconds["one"]}}


def _timed(cases: Mapping[str, Callable[[], object]], device: torch.device) -> dict[str, float]:
    """The first call, which compiles and captures, is not timed."""
    for case in cases.values():
        case()
    return timed(cases, clock=partial(_clock, device))[0]


def _clock(device: torch.device) -> float:
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter()


ON_A_GPU: dict[str, Callable[[torch.device], dict[str, Any]]] = {
    "training": step,
    "schedule": whole_schedule,
    "stack": stack,
}
