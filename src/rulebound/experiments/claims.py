"""What `reproduce` can run: for each claim, the published figures and our arms."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    """`arms` and `full_arms` map a recipe of `task` to its seeds. `splits` are the columns of the printed table."""

    description: str
    task: str
    arms: Mapping[str, range]
    full_arms: Mapping[str, range]
    splits: tuple[str, ...]
    published: tuple[tuple[str, str], ...]  # the figure, and its source


_COUPLING_PAPER = "Cho et al. 2024, arXiv 2405.20671"

# The recipes were tuned on seeds below 100.
CLAIMS = {
    "addition": Claim(
        description="Addition beyond the training length: gated offsets, coupled positions, and a baseline.",
        task="addition",
        arms={
            "default": range(100, 110),
            "coupled-decoys": range(100, 105),
            "coupled": range(100, 105),
            "vanilla": range(100, 105),
        },
        full_arms={"coupled-full": range(100, 108)},
        splits=("train", "length-10", "length-20", "length-50", "length-100", "length-200"),
        published=(
            ("Coupled positions, trained on up to 10 digits: median above 95% up to 70 digits.", _COUPLING_PAPER),
            ("Coupled positions, trained on up to 30 digits: median above 95% up to 200 digits.", _COUPLING_PAPER),
            ("Those runs have width 512, see 50 million examples, and take up to 10 GPU-hours each.", _COUPLING_PAPER),
        ),
    ),
}
