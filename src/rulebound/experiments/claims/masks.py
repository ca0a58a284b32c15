"""The arms of the claims about mask priors. The paper's masks were not available, so the designs are ours."""

from itertools import combinations
from random import Random
from typing import Any

from rulebound.experiments.claim import FIVE_SEEDS, ONE_SEED, Arm

Designs = dict[str, dict[str, Any]]  # settings, by the name of an arm

_FUNCTIONS = ("f1", "f2", "f3", "f4")
_INITIALISATIONS = ("mimetic", "impulse", "gap-matched")
_IMAGES = {"data.path": "/usr/share/datasets/fashion-mnist", "data.train_images": 500}
_FORTUNES = "/usr/share/games/fortunes"
_TEXT = {"data.path": _FORTUNES, "data.train_bytes": 20_000}
_CARRIERS: Designs = {
    "mask": {"prior.enabled": True},
    "gap-matched": {"model.start": "gap-matched", "prior.enabled": False},
    "vanilla": {},
}


def random_polynomial(seed: int) -> dict[str, Any]:
    """Two to four monomials of degree up to 3 in five variables, with an unseen corner of two or three of them.

    A draw is repeated until its monomials and the constant are independent on the seen domain.
    """
    random = Random(f"polynomial/{seed}")
    while True:
        monomials = sorted({tuple(sorted(random.sample(range(5), random.choice((1, 2, 2, 3))))) for _ in range(4)})
        monomials = random.sample(monomials, min(len(monomials), random.randint(2, 4)))
        top = max(monomials, key=len)
        # Dependence needs every monomial in the corner's variables, times some common factor. Two variables have four.
        others = [*monomials, ()]
        dependent = len(top) == 2 and any(
            len({tuple(sorted(set(one) - set(top))) for one in four}) == 1 for four in combinations(others, 4)
        )
        if len(top) > 1 and not dependent:
            break
    terms = (
        f"{random.choice('+-')} {random.uniform(0.5, 2):.2f}*" + "*".join(f"x{one}" for one in monomial)
        for monomial in monomials
    )
    return {
        "data.target": " ".join(terms),
        "data.unseen": " and ".join(f"x{index} = {random.choice((1, -1))}" for index in top),
        "data.variables": 5 + sum((0, 0, 1, 4)[len(monomial)] for monomial in monomials),
    }


def _rivals(
    task: str, designs: Designs, initialisations: tuple[str, ...], shared: dict[str, Any], prefix: str = ""
) -> dict[str, Arm]:
    """Each design of a mask, beside a vanilla model as it is and under each of these initialisations."""
    arms = {name: Arm(FIVE_SEEDS, "default", shared | settings, task) for name, settings in designs.items()}
    arms["vanilla"] = Arm(FIVE_SEEDS, "vanilla", shared, task)
    arms |= {name: Arm(FIVE_SEEDS, "vanilla", {**shared, "model.start": name}, task) for name in initialisations}
    return {prefix + name: arm for name, arm in arms.items()}


def _full(task: str, settings: dict[str, Any]) -> dict[str, Arm]:
    return {
        f"{task}-{name}": Arm(ONE_SEED, "full", {**settings, "prior.enabled": name == "mask"}, task)
        for name in ("mask", "vanilla")
    }


_FULL_SLOT = {
    "data.mask": "slot",
    "prior.enabled": True,
    "prior.strength": 20.0,
    "positions.scheme": "none",
    "model.final_norm": False,
    "model.readout_scale": 0.0,
}
_ABLATIONS: Designs = {
    "as-designed": {},
    "random-keys": {"prior.variant": "random"},
    "no-decoys": {"data.decoys": False},
    "merged-heads": {"prior.variant": "merged-heads"},
    "two-layers": {"model.layers": 2},
    "two-layers-alike": {"model.layers": 2, "prior.variant": "same-layers"},
}
_SHORT = {"training.steps": 400, "data.variables": 8}
_ONE_LAYER = {**_SHORT, "model.layers": 1, "prior.strength": 8.0}
_PRODUCT_MASKS: Designs = {"places": {}, "products": {"data.mask": "products"}}

ARMS = {
    "gotu": {
        **{
            f"{name}-{recipe}": Arm(FIVE_SEEDS, recipe, task=f"gotu-{name}")
            for name in _FUNCTIONS
            for recipe in ("default", "vanilla")
        },
        **{
            f"random-{seed}": Arm(range(seed, seed + 1), "default", random_polynomial(seed), "gotu")
            for seed in range(100, 120)
        },
    },
    "carriers": {
        # The recipes of f3 were tuned on two of the usual seeds.
        f"{name}-{recipe}": Arm(range(105, 110) if name == "f3" else FIVE_SEEDS, recipe, task=f"gotu-{name}")
        for name in _FUNCTIONS
        for recipe in ("mask", "query-key", "random")
    },
    "persistence": {
        **{
            f"{name}-rate-{rate}": Arm(
                FIVE_SEEDS, "vanilla", {**_ONE_LAYER, "training.learning_rate": rate, "training.gate_rate": rate, **own}
            )
            for rate in (0.001, 0.01)
            for name, own in _CARRIERS.items()
        },
        **{f"slot-{name}": Arm(FIVE_SEEDS, "default", {**_SHORT, **own}) for name, own in _ABLATIONS.items()},
    },
    "low-data": {
        **_rivals("low-data-addition", {"columns": {}}, _INITIALISATIONS, {}, "add-"),
        **_rivals("low-data-addition", {"columns": {}}, _INITIALISATIONS, {"training.steps": 300}, "add-short-"),
        **_rivals("low-data-multiplication", _PRODUCT_MASKS, ("gap-matched",), {}, "multiply-"),
    },
    "vision": _rivals("images", {"neighbours": {}, "widening": {"data.mask": "widening"}}, ("impulse",), _IMAGES),
    "language": _rivals("text", {"offsets": {}, "widening": {"data.mask": "widening"}}, ("impulse",), _TEXT),
}
FULL_ARMS = {
    "gotu": {
        f"{name}-{arm}": Arm(ONE_SEED, "full", settings, f"gotu-{name}")
        for name in _FUNCTIONS
        for arm, settings in (("slot", _FULL_SLOT), ("vanilla", {}))
    },
    "persistence": {name: Arm(ONE_SEED, "full", {"prior.strength": 8.0, **own}) for name, own in _CARRIERS.items()},
    "low-data": _full("low-data-addition", {}) | _full("low-data-multiplication", {}),
    "vision": _full("images", {"data.path": "cifar-10-batches-bin"}),
    "language": _full("text", {"data.path": _FORTUNES}),
}
