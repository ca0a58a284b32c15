"""What a reproduction consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# The recipes were tuned on seeds below 100.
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
    """A finding, ours or a paper's, and how to measure it."""

    description: str
    task: str = ""
    arms: Mapping[str, Arm] = field(default_factory=dict)
    full_arms: Mapping[str, Arm] = field(default_factory=dict)  # those of --full
    splits: Sequence[str] = ()  # the columns of the printed table
    logged: Sequence[str] = ()  # further columns, from the end of the training log
    published: Sequence[tuple[str, str]] = ()  # the figure, and its source
    programs: Sequence[str] = ()  # bundled PSL programs, to score on the same problems as the arms
    study: str | None = None  # `module:function` in `studies`, which measures what is no comparison of recipes
    trials: Sequence[Mapping[str, Any]] = ()  # tried on a tuning seed; the best on validation data that fits is taken
    reads_data: bool = False  # it takes --data
    full_study: bool = False  # the study has a full size too
    jobs: int = 1  # the command's default for --jobs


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
