"""Training and decoding on coupled addition, beside other libraries' models of the same size."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from random import Random
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from rulebound.analysis.evaluation import draw_split
from rulebound.decoding.greedy import decode
from rulebound.experiments.speed.peers import Peer, make_peers
from rulebound.experiments.speed.timing import peak_mib, timed
from rulebound.structure.coordinates import NO_TARGET
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.tasks.task import next_token_loss
from rulebound.training.hardware import tuned
from rulebound.training.loop import Trainer
from rulebound.training.optimiser import schedule
from rulebound.training.recipe import bundled_recipe

Step = Callable[[int, float], None]
"""Trains on the batch of a step's number, at a share of the peak rate."""

OURS = "rulebound"
# The peers' architecture and optimiser: heads that fill exactly the width, no norm after attention, and AdamW.
_EQUAL = {"model.norm_after_attention": False, "training.batch_size": 64}
_NARROW = {
    **_EQUAL,
    "model.head_width": 16,
    "model.sharpness": 1.0,
    "model.query_key_scale": 1.0,
    "training.optimiser": "adam",
    "training.embedding_rate": None,
    "training.weight_decay": 0.0,
    "training.embedding_decay": 0.0,
}
# For `target`, where each library has a start of its own. Ours was chosen on seeds 0 to 3.
_OURS_ALONE = {"training.loops": True, "model.query_key_scale": 0.3, "model.value_scale": 2.0, "positions.scale": 0.6}
_TARGET, _BUDGET = 0.95, 3000  # the exact match to reach, and the most steps allowed for it
_CHECK_EVERY = 50  # steps; checking more often would time more finely, and take longer
_RATES, _SEEDS = (0.003, 0.01), (100, 101, 102)  # each model counts at its better rate, by its median seed


def make_trainer(
    task: str, recipe: str, settings: dict[str, Any], seed: int = 0, device: torch.device | str = "cpu"
) -> Trainer:
    chosen = bundled_recipe(task, recipe).updated(settings).completed()
    return Trainer(chosen, chosen.make_task(), seed, torch.device(device), None)


def own_step(trainer: Trainer, number: int, rate: float) -> None:
    trainer.progress.step = number + 1  # the first step would also measure what the log shows
    trainer.step(rate)


def _arms(trainer: Trainer) -> dict[str, tuple[Any, Step]]:
    """Every model with its step. All get the same batches from our generator, the same loss, and fused AdamW."""
    recipe = trainer.recipe
    peers = make_peers(recipe.model, len(trainer.task.vocabulary), recipe.positions.size + 1, trainer.seed)
    steps = {name: (peer, peer_step(peer, trainer)) for name, peer in peers.items()}
    return {OURS: (trainer.model, partial(own_step, trainer)), **steps}


def peer_step(peer: Any, trainer: Trainer) -> Step:
    training, parameters = trainer.recipe.training, list(peer.parameters())
    optimiser = torch.optim.AdamW(parameters, betas=training.betas, weight_decay=0.0, fused=True)

    def step(number: int, rate: float) -> None:
        optimiser.param_groups[0]["lr"] = rate * training.learning_rate
        if training.graphs:
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(trainer.device.type, torch.bfloat16, enabled=training.precision == "bfloat16"):
            loss = next_token_loss(peer, trainer.batches.take(number + 1, ()))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, training.clip, foreach=True)
        optimiser.step()
        optimiser.zero_grad()

    return step


def repeated(step: Step, steps: int) -> None:
    for number in range(steps):
        step(number, 0.01)


def training() -> dict[str, Any]:
    """Whole steps, from drawing the problems to the update. The paper's batch of 1,000 is cut to 64."""
    return {
        "width 64, 10 digits": _throughput(make_trainer("addition", "coupled-narrow", _NARROW), 50),
        "width 64, 30 digits": _throughput(
            make_trainer("addition", "coupled-narrow", {**_NARROW, "data.max_length": 30}), 20
        ),
        "width 512, 30 digits": _throughput(make_trainer("addition", "coupled-full", _EQUAL), 4),
    }


def _throughput(trainer: Trainer, steps: int) -> dict[str, Any]:
    arms = _arms(trainer)
    cases: dict[str, Callable[[], object]] = {name: partial(repeated, step, steps) for name, (_, step) in arms.items()}
    square = torch.randn(2048, 2048)
    with tuned(trainer.model, trainer.recipe.training):
        for case in cases.values():
            case()
        memory = {name: peak_mib(case) for name, case in cases.items()}
        cases["product"] = partial(torch.mm, square, square, out=torch.empty_like(square))
        seconds, _ = timed(cases, 5)
        # The counter knows matrix products but not the CPU's fused attention, so the share is a lower bound.
        with FlopCounterMode(display=False) as counter:
            cases[OURS]()
    rate = 2 * len(square) ** 3 / seconds["product"]
    figures: dict[str, Any] = {}
    for name, (model, _) in arms.items():
        figures[f"{name}_parameters"] = sum(parameter.numel() for parameter in model.parameters())
        figures[f"{name}_examples_per_cpu_second"] = steps * trainer.recipe.training.batch_size / seconds[name]
        figures[f"{name}_peak_mib"] = memory[name]
    return figures | {
        "speed_up_over_faster_peer": min(seconds[name] for name in arms if name != OURS) / seconds[OURS],
        "matrix_product_gflops": rate / 1e9,
        "share_of_matrix_product_rate": counter.get_total_flops() / seconds[OURS] / rate,
    }


def compiling() -> dict[str, Any]:
    """Width 64 on batches of fixed shapes, with each whole model compiled and not. It needs a C++ compiler."""
    settings = {**_NARROW, "training.draw": "device"}
    return {f"width 64, {digits} digits": _compiled({**settings, "data.max_length": digits}) for digits in (10, 30)}


def _compiled(settings: dict[str, Any]) -> dict[str, Any]:
    plain, fast = (
        make_trainer("addition", "coupled-narrow", {**settings, "training.compile": on}) for on in (False, True)
    )
    arms = _arms(plain) | {f"{name}_compiled": arm for name, arm in _arms(fast).items()}
    cases = {name: partial(repeated, step, 30) for name, (_, step) in arms.items()}
    ours = f"{OURS}_compiled"
    torch.compiler.reset()
    with tuned(plain.model, plain.recipe.training), tuned(fast.model, fast.recipe.training):
        for name, (model, _) in arms.items():
            if isinstance(model, Peer) and name.endswith("_compiled"):
                model.compile(dynamic=False)
            cases[name]()
        seconds, _ = timed(cases, 5)
        memory = {f"{name}_peak_mib": peak_mib(case) for name, case in cases.items()}
    peer = min(value for name, value in seconds.items() if not name.startswith(OURS))
    ratios = {"speed_up_over_plain": seconds[OURS] / seconds[ours], "speed_up_over_fastest_peer": peer / seconds[ours]}
    return {f"{name}_seconds_per_step": value / 30 for name, value in seconds.items()} | memory | ratios


def target() -> dict[str, Any]:
    """CPU seconds until 95% of 200 fresh sums of up to 5 digits are right: the median of three seeds.

    Each model counts at the better of two rates. Checking is not timed, and None means that the budget ran out.
    """
    settings = {**_NARROW, **_OURS_ALONE, "data.max_length": 5, "positions.size": 12, "evaluation.lengths": [5]}
    times: dict[str, dict[float, list[float]]] = {}
    memory = {}
    for rate in _RATES:
        for seed in _SEEDS:
            trainer = make_trainer("addition", "coupled-narrow", {**settings, "training.learning_rate": rate}, seed)
            for name, (model, step) in _arms(trainer).items():
                times.setdefault(name, {}).setdefault(rate, []).append(_seconds_to_target(trainer, model, step))
                memory[name] = peak_mib(partial(repeated, step, 10))
    best = {name: min(sorted(seeds)[len(_SEEDS) // 2] for seeds in rates.values()) for name, rates in times.items()}
    figures: dict[str, Any] = {}
    for name, seconds in best.items():
        figures |= {f"{name}_cpu_seconds": _finite(seconds), f"{name}_peak_mib": memory[name]}
    ratio = min(seconds for name, seconds in best.items() if name != OURS) / best[OURS]
    return {"width 64": figures | {"speed_up_over_faster_peer": _finite(ratio)}}


def _finite(value: float) -> float | None:
    return value if value < torch.inf else None


def _seconds_to_target(trainer: Trainer, model: Any, step: Step) -> float:
    """Greedy decoding is right exactly when every token is the likeliest after the right ones before it."""
    coordinates, targets, _ = trainer.task.batch(draw_split(trainer.task.splits([])[0], 200, 0))
    seconds = 0.0
    with tuned(trainer.model, trainer.recipe.training):
        for start in count(0, _CHECK_EVERY):
            with torch.no_grad():
                right = (model(coordinates, last=targets.shape[1]).argmax(-1) == targets) | (targets == NO_TARGET)
            if right.all(1).float().mean() >= _TARGET or start >= _BUDGET:
                break
            began = time.process_time()
            for number in range(start, start + _CHECK_EVERY):
                step(number, schedule(number, _BUDGET, trainer.recipe.training))
            seconds += time.process_time() - began
    return seconds if right.all(1).float().mean() >= _TARGET else torch.inf


def decoding_beside_peers() -> dict[str, Any]:
    """32 sums of 100 digits with a key-value cache. The weights are random, and no model may stop early."""
    trainer = make_trainer("addition", "coupled-narrow", _NARROW)
    task = Addition(trainer.task.settings)
    (group,) = task.prompts([task.families()["length"](Random(seed), 100).input for seed in range(32)])
    cases: dict[str, Callable[[], object]] = {
        name: partial(model.eval().decode, group.coordinates, group.prompt_length)
        if isinstance(model, Peer)
        else partial(decode, model.eval(), group.coordinates, group.prompt_length, -1)
        for name, (model, _) in _arms(trainer).items()
    }
    seconds, _ = timed(cases)
    return {
        **{f"{name}_seconds": value for name, value in seconds.items()},
        **{f"{name}_peak_mib": peak_mib(case) for name, case in cases.items()},
        "speed_up_over_faster_peer": min(value for name, value in seconds.items() if name != OURS) / seconds[OURS],
    }
