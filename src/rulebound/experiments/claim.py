"""What a reproduction consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FIVE_SEEDS = range(100, 105)
THREE_SEEDS = range(100, 103)
ONE_SEED = range(100, 101)


@dataclass(frozen=True)
class Arm:
    """By default an arm is the recipe of its own name, of the claim's task."""

    seeds: range
    recipe: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    task: str | None = None


@dataclass(frozen=True)
class Claim:
    """`splits` are the columns of the printed table, and `logged` further ones from the end of the training log.

    `programs` are bundled PSL programs to score on the same problems as the arms. A `study` names the function, as
    `module:name` in `studies`, that measures what is no comparison of recipes. Each arm first tries the settings
    in `trials` on one tuning seed, and takes those that fit and do best on validation data. With `full_study` the
    study has a full size too. The command trains up to `jobs` runs at once, unless it is given `--jobs`.
    """

    description: str
    task: str = ""
    arms: Mapping[str, Arm] = field(default_factory=dict)
    full_arms: Mapping[str, Arm] = field(default_factory=dict)
    splits: tuple[str, ...] = ()
    logged: tuple[str, ...] = ()
    published: tuple[tuple[str, str], ...] = ()  # the figure, and its source
    programs: tuple[str, ...] = ()
    study: str | None = None
    trials: tuple[Mapping[str, Any], ...] = ()
    reads_data: bool = False
    full_study: bool = False
    jobs: int = 1


@dataclass(frozen=True)
class Options:
    full: bool
    seeds: Sequence[int] | None
    folder: Path
    settings: Mapping[str, Any]
    device: str
    jobs: int
    slurm: Mapping[str, Any] | None = None
    data: Path | None = None
    stack: int = 1
