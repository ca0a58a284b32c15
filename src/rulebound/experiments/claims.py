"""What `reproduce` can run: for each claim, the published figures and our arms."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Claim:
    """`arms` and `full_arms` map a recipe of `task` to its seeds. `splits` are the columns of the printed table.

    `programs` are bundled PSL programs to score on the same problems as the arms. A `study` names the function, as
    `module:name` in this package, that measures what is no comparison of recipes.
    """

    description: str
    task: str = ""
    arms: Mapping[str, range] = field(default_factory=dict)
    full_arms: Mapping[str, range] = field(default_factory=dict)
    splits: tuple[str, ...] = ()
    published: tuple[tuple[str, str], ...] = ()  # the figure, and its source
    programs: tuple[str, ...] = ()
    study: str | None = None


_COUPLING_PAPER = "Cho et al. 2024, arXiv 2405.20671"
_PRODUCTION_PAPER = "Smolensky et al. 2024, arXiv 2410.17498"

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
    "templatic": Claim(
        description="Templatic generation, on reconstructed data: compiled programs beside trained models.",
        task="templatic",
        arms={"default": range(100, 103), "vanilla": range(100, 103)},
        full_arms={},
        splits=("train", "test", "ood_lexical", "ood_cons_len_10", "ood_cons_count_5", "ood_cons_count_10"),
        published=(
            (
                "A symbolic program for templatic generation can be compiled into a transformer that carries it out. "
                "The paper's tables were not available to us, so no figure of theirs is quoted.",
                _PRODUCTION_PAPER,
            ),
        ),
        programs=("templatic", "parse-gen"),
    ),
    "discovery": Claim(
        description="Layouts found in files of short examples: verdicts, and tests at length 1,000.",
        study="discovery_study:discovery",
    ),
}
