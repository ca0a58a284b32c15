"""The reproductions of position coupling beyond the adder: every scheme, every task, and two ablations."""

from typing import Any

from rulebound.experiments.claim import ONE_SEED, THREE_SEEDS, Arm, Claim

FIRST_PAPER = "Cho et al. 2024, arXiv 2405.20671"
_SECOND_PAPER = "Cho et al. 2025, arXiv 2410.15787"
# Listed here, since importing the schemes would make `rulebound --help` load torch.
COMPARED_SCHEMES = (
    *("none", "absolute", "random-start", "hints", "hints-random-start", "rope", "rope-coupled"),
    *("alibi", "fire", "abacus", "coupled"),
)
_TWO_SIZES = ("minesweeper", "multi-addition", "multiplication")
_TASKS = ("copy", "reverse", "parity", "multiplication-nx2", *_TWO_SIZES)
_FULL = {task: Arm(ONE_SEED, "coupled-full", task=task) for task in ("addition", *_TASKS)}
_PUBLISHED = (
    ("Copy and reverse: trained on up to 40 symbols, near perfect at 300.", FIRST_PAPER),
    ("Nx2 multiplication: trained on up to 40 digits, above 95% to about 90.", FIRST_PAPER),
    ("Minesweeper: trained on sides 5 to 9, 98% at 12 x 12.", FIRST_PAPER),
    ("With scratchpads: from 10 operands of 10 digits to 30 of 30, and from 10 x 10 digits to 20 x 15.", _SECOND_PAPER),
)

_SMALL: dict[str, Any] = {
    "data.max_length": 5,
    "model.layers": 2,
    "model.head_width": 16,
    "model.sharpness": 1.0,
    "positions.size": 1,
    "training.optimiser": "muon32",
    "evaluation.lengths": [5, 6, 8, 10, 20],
}
_STEPS = {"addition": 1500, "copy": 600}
_ABLATED: dict[str, Any] = {
    "model.head_width": 16,
    "positions.size": 1,
    "training.steps": 1500,
    "training.optimiser": "muon32",
    "evaluation.lengths": [10, 15, 20, 30],
}
_ABLATED_SPLITS = ("train", "length-10", "length-15", "length-20", "length-30")

COUPLING_CLAIMS = {
    "length-generalisation": Claim(
        description="Every position scheme on addition and copy, trained to length 5; and tasks with two sizes.",
        arms={
            **{
                f"{task}-{scheme}": Arm(
                    THREE_SEEDS, "coupled", {**_SMALL, "positions.scheme": scheme, "training.steps": steps}, task
                )
                for task, steps in _STEPS.items()
                for scheme in COMPARED_SCHEMES
            },
            **{f"{task}-default": Arm(ONE_SEED, "default", task=task) for task in _TWO_SIZES},
        },
        full_arms=_FULL,
        splits=("train", "length-5", "length-6", "length-8", "length-10", "length-20", "length-100"),
        published=(
            ("Addition, trained on up to 30 digits: coupled positions stay above 95% up to 200.", FIRST_PAPER),
            ("Trained on up to 40 digits, coupled RoPE reaches 100, and plain RoPE fails just past 40.", FIRST_PAPER),
            ("Abacus, trained on up to 20 digits for a GPU-day: up to 99% at 100.", "McLeish et al., arXiv 2405.17399"),
            *_PUBLISHED,
        ),
    ),
    "coupling-tasks": Claim(
        description="The other tasks of the coupling papers: our default recipes, and small learned tables.",
        arms={
            f"{task}-{recipe}": Arm(seeds, recipe, task=task)
            for task in _TASKS
            for recipe, seeds in (("default", THREE_SEEDS), ("coupled", ONE_SEED))
        },
        full_arms=_FULL,
        splits=("train", "length-10", "length-20", "length-100", "length-1000", "length-10000"),
        published=_PUBLISHED,
    ),
    "training-length": Claim(
        description="Coupled addition with one layer, trained to 3, 5 and 10 digits.",
        task="addition",
        arms={f"to-{size}": Arm(THREE_SEEDS, "coupled", {**_ABLATED, "data.max_length": size}) for size in (3, 5, 10)},
        full_arms={f"to-{size}": Arm(ONE_SEED, "coupled-full", {"data.max_length": size}) for size in (10, 20, 30, 40)},
        splits=_ABLATED_SPLITS,
        published=(("Trained to 10, 20, 30 and 40 digits: above 95% up to 70, 135, 200 and 200.", FIRST_PAPER),),
    ),
    "depth": Claim(
        description="Coupled addition trained to 10 digits, with 1, 2 and 3 layers.",
        task="addition",
        arms={
            f"layers-{depth}": Arm(THREE_SEEDS, "coupled", {**_ABLATED, "model.layers": depth}) for depth in (1, 2, 3)
        },
        full_arms={f"layers-{depth}": Arm(ONE_SEED, "coupled-full", {"model.layers": depth}) for depth in (1, 2, 4, 6)},
        splits=_ABLATED_SPLITS,
    ),
}
