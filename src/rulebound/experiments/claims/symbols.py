"""The arms of the claims about templates and unseen symbols."""

from itertools import product

from rulebound.experiments.claim import FIVE_SEEDS, ONE_SEED, THREE_SEEDS, Arm

_POLICIES = ("trainable", "frozen", "reset")
# Trainable rows fit sooner than reset ones.
_TRAINABLE = {"symbols.policy": "trainable", "training.steps": 3200, "evaluation.count": 500}

ARMS = {
    "templatic": {"default": Arm(THREE_SEEDS), "vanilla": Arm(THREE_SEEDS)},
    "teacher": {
        f"{task}-{recipe}": Arm(FIVE_SEEDS if task == "recall" else range(110, 115), recipe, task=task)
        for task, recipe in product(("recall", "templatic"), ("taught", "untaught"))
    },
    "unseen-symbols": {
        **{
            f"{recipe}-{policy}": Arm(FIVE_SEEDS, recipe, {"symbols.policy": policy})
            for recipe, policy in product(("plain", "copy"), _POLICIES)
        },
        **{
            f"copy-{policy}-{count}": Arm(FIVE_SEEDS, "copy", {"symbols.policy": policy, "data.symbols": count})
            for policy, count in (("frozen", 16), ("frozen", 64), ("reset", 16))
        },
    },
    "horn": {
        "trainable": Arm(FIVE_SEEDS),
        "default": Arm(FIVE_SEEDS),
        "single-pass": Arm(FIVE_SEEDS, settings={"evaluation.count": 500}),
        "single-pass-trainable": Arm(FIVE_SEEDS, "single-pass", _TRAINABLE),
    },
    "simplelogic": {
        "default": Arm(FIVE_SEEDS, settings={"evaluation.lengths": [30, 100], "evaluation.count": 112}),
        "single-pass": Arm(ONE_SEED),
    },
}
FULL_ARMS = {
    "unseen-symbols": {
        f"{readout}-{policy}-{count}": Arm(
            ONE_SEED, "full", {"model.readout": readout, "symbols.policy": policy, "data.symbols": count}, "simplelogic"
        )
        for readout, policy, count in product(("token", "copy"), _POLICIES, (150, 9600))
    },
}
