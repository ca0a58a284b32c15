"""Training seeds in a stack, beside training them one after another."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rulebound.experiments.speed.timing import timed
from rulebound.experiments.speed.training import make_trainer, own_step, repeated
from rulebound.training.hardware import tuned
from rulebound.training.stack import Stack

_SEEDS, _STEPS = 16, 20  # seeds in the stack, and steps in a timed call


def stacking() -> dict[str, Any]:
    """Whole steps of the default adder, whose width is 32. Scoring and certifying each run are not timed."""
    alone, together = ([make_trainer("addition", "default", {}, seed) for seed in range(_SEEDS)] for _ in range(2))

    def one_by_one() -> None:
        for trainer in alone:
            with tuned(trainer.model, trainer.recipe.training):
                repeated(partial(own_step, trainer), _STEPS)

    stacked: Callable[[], None] = partial(repeated, Stack(together).step, _STEPS)
    seconds, _ = timed({"alone": one_by_one, "stacked": stacked})
    figures = {f"{name}_seconds_per_seed_and_step": value / _SEEDS / _STEPS for name, value in seconds.items()}
    return {f"{_SEEDS} seeds": figures | {"share_of_the_time_alone": seconds["stacked"] / seconds["alone"]}}
