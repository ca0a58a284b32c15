"""The reproductions of mask priors. The paper's masks and figures were not available, so the designs are ours."""

from itertools import combinations
from random import Random
from typing import Any

from rulebound.experiments.claim import FIVE_SEEDS, ONE_SEED, Arm, Claim

_MASK_PAPER = "Ma et al. 2026, arXiv 2608.00418"
_GOTU_PAPER = "Abbe et al. 2023, arXiv 2301.13105"
_FUNCTIONS = ("f1", "f2", "f3", "f4")
_SPLITS = ("train", "validation", "test")
_STARTS = ("mimetic", "impulse", "gap-matched")
_MASSES = ("wanted_mass", "worst_row_mass")
_FASHION = "/usr/share/datasets/fashion-mnist"
_FORTUNES = "/usr/share/games/fortunes"
_CARRIERS: dict[str, dict[str, Any]] = {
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


def _rivals(task: str, designs: dict[str, dict[str, Any]], starts: tuple[str, ...], **shared: Any) -> dict[str, Arm]:
    arms = {name: Arm(FIVE_SEEDS, "default", {**shared, **settings}, task) for name, settings in designs.items()}
    arms["vanilla"] = Arm(FIVE_SEEDS, "vanilla", shared, task)
    return arms | {start: Arm(FIVE_SEEDS, "vanilla", {**shared, "model.start": start}, task) for start in starts}


def _prefixed(prefix: str, arms: dict[str, Arm]) -> dict[str, Arm]:
    return {f"{prefix}-{name}": arm for name, arm in arms.items()}


def _full(task: str, **settings: Any) -> dict[str, Arm]:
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
_ABLATIONS: dict[str, dict[str, Any]] = {
    "as-designed": {},
    "random-keys": {"prior.variant": "random"},
    "no-decoys": {"data.decoys": False},
    "merged-heads": {"prior.variant": "merged-heads"},
    "two-layers": {"model.layers": 2},
    "two-layers-alike": {"model.layers": 2, "prior.variant": "same-layers"},
}
_SHORT = {"training.steps": 400, "data.variables": 8}

MASK_CLAIMS = {
    "gotu": Claim(
        description="Boolean functions with an unseen region: the slot mask, vanilla, and 20 random polynomials.",
        arms={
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
        full_arms={
            f"{name}-{arm}": Arm(ONE_SEED, "full", settings, f"gotu-{name}")
            for name in _FUNCTIONS
            for arm, settings in (("slot", _FULL_SLOT), ("vanilla", {}))
        },
        splits=("seen", "unseen"),
        logged=("leak", "interpolator_unseen_mse", "least_squares_unseen_mse"),
        published=(
            ("A plain transformer ends very near the min-degree interpolator on all four functions.", _GOTU_PAPER),
            ("With a mask prior, extrapolation on Boolean functions is near perfect.", _MASK_PAPER),
        ),
    ),
    "persistence": Claim(
        description="Masks against gap-matched queries and keys, and an ablation of each principle, on f1 with 8 bits.",
        task="gotu-f1",
        arms={
            **{
                f"{name}-rate-{rate}": Arm(
                    FIVE_SEEDS,
                    "vanilla",
                    {
                        **_SHORT,
                        "model.layers": 1,
                        "prior.strength": 8.0,
                        "training.learning_rate": rate,
                        "training.gate_rate": rate,
                        **own,
                    },
                )
                for rate in (0.001, 0.01)
                for name, own in _CARRIERS.items()
            },
            **{f"slot-{name}": Arm(FIVE_SEEDS, "default", {**_SHORT, **own}) for name, own in _ABLATIONS.items()},
        },
        splits=("seen", "unseen"),
        full_arms={name: Arm(ONE_SEED, "full", {"prior.strength": 8.0, **own}) for name, own in _CARRIERS.items()},
        logged=_MASSES,
        study="gradients:gradient_norms",
        published=(("A prior in the query and key weights is quickly overwritten, and a mask persists.", _MASK_PAPER),),
    ),
    "low-data": Claim(
        description="Addition from 300 pairs and multiplication from 1,000: masks, vanilla and query-key starts.",
        arms={
            **_prefixed("add", _rivals("low-data-addition", {"columns": {}}, _STARTS)),
            **_prefixed("add-short", _rivals("low-data-addition", {"columns": {}}, _STARTS, **{"training.steps": 300})),
            **_prefixed(
                "multiply",
                _rivals(
                    "low-data-multiplication", {"places": {}, "products": {"data.mask": "products"}}, ("gap-matched",)
                ),
            ),
        },
        full_arms=_full("low-data-addition") | _full("low-data-multiplication"),
        trials=tuple({"training.weight_decay": decay, "training.embedding_decay": decay} for decay in (0.2, 1.0)),
        splits=_SPLITS,
        published=(("Masks give gains on arithmetic from little data.", _MASK_PAPER),),
    ),
    "vision": Claim(
        description="Fashion-MNIST from 500 images: two masks, vanilla and the impulse start.",
        arms=_rivals(
            "images",
            {"neighbours": {}, "widening": {"data.mask": "widening"}},
            ("impulse",),
            **{"data.path": _FASHION, "data.train_images": 500},
        ),
        full_arms=_full("images", **{"data.path": "cifar-10-batches-bin"}),
        trials=({"training.muon_rate": 0.01}, {"training.muon_rate": 0.03}),
        splits=_SPLITS,
        published=(("Masks are competitive with query-key initialisation on vision.", _MASK_PAPER),),
    ),
    "language": Claim(
        description="Bytes of Debian's fortunes: two masks, vanilla and the impulse start.",
        arms=_rivals(
            "text",
            {"offsets": {}, "widening": {"data.mask": "widening"}},
            ("impulse",),
            **{"data.path": _FORTUNES, "data.train_bytes": 20_000},
        ),
        full_arms=_full("text", **{"data.path": _FORTUNES}),
        trials=({"training.muon_rate": 0.01}, {"training.muon_rate": 0.03}),
        splits=_SPLITS,
        published=(("Masks are competitive on language modelling.", _MASK_PAPER),),
    ),
}
