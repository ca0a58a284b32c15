"""The arms of the claims about position coupling: the adder, every task, and two ablations."""

from typing import Any

from rulebound.experiments.claim import FIVE_SEEDS, ONE_SEED, THREE_SEEDS, Arm

_TWO_SIZES = ("minesweeper", "multi-addition", "multiplication")
_TASKS = ("copy", "reverse", "parity", "multiplication-nx2", *_TWO_SIZES)
_FULL = {task: Arm(ONE_SEED, "coupled-full", task=task) for task in ("addition", *_TASKS)}
_EVERY_LENGTH = {"evaluation.lengths": [*range(10, 21), 25, 30]}
_ABLATED: dict[str, Any] = {
    "model.head_width": 16,
    "positions.size": 1,
    "training.steps": 1500,
    "training.optimiser": "muon32",
    "evaluation.lengths": [10, 15, 20, 30],
}

ARMS = {
    "addition": {
        "default": Arm(range(100, 110)),
        **dict.fromkeys(("coupled-decoys", "coupled-narrow", "vanilla"), Arm(FIVE_SEEDS)),
    },
    "cursors": {"cursors": Arm(FIVE_SEEDS)},
    "learned-table": {
        "coupled": Arm(FIVE_SEEDS, "coupled", _EVERY_LENGTH),
        "random-rows": Arm(THREE_SEEDS, "coupled", {**_EVERY_LENGTH, "model.start": "random"}),
        "no-decay": Arm(THREE_SEEDS, "coupled", {**_EVERY_LENGTH, "training.weight_decay": 0.0}),
    },
    "coupling-tasks": {
        f"{task}-{recipe}": Arm(seeds, recipe, task=task)
        for task in _TASKS
        for recipe, seeds in (("default", THREE_SEEDS), ("coupled", ONE_SEED))
    },
    "training-length": {
        f"to-{size}": Arm(THREE_SEEDS, "coupled-narrow", {**_ABLATED, "data.max_length": size}) for size in (3, 5, 10)
    },
    "depth": {
        f"layers-{depth}": Arm(THREE_SEEDS, "coupled-narrow", {**_ABLATED, "model.layers": depth})
        for depth in (1, 2, 3)
    },
}
FULL_ARMS = {
    "addition": {"coupled-full": Arm(range(100, 108))},
    "length-generalisation": _FULL,
    "coupling-tasks": _FULL,
    "training-length": {
        f"to-{size}": Arm(ONE_SEED, "coupled-full", {"data.max_length": size}) for size in (10, 20, 30, 40)
    },
    "depth": {f"layers-{depth}": Arm(ONE_SEED, "coupled-full", {"model.layers": depth}) for depth in (1, 2, 4, 6)},
}
