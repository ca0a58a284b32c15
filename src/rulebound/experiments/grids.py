"""A sweep's file: the settings that all runs share, the grid of those that vary, and the seeds."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from rulebound.errors import RuleboundError, quote
from rulebound.files import read_toml
from rulebound.settings import Settings
from rulebound.tasks.discovered import DISCOVERED
from rulebound.training.recipe import DEFAULT, FREE_ON_RESUME, Recipe, bundled_recipe, flatten, read_recipe

MAX_RUNS = 10_000


class SweepFile(Settings):
    task: str | None = None
    recipe: str = DEFAULT
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**63, strict=True)], ...] = Field(default=(0, 1, 2), min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    slurm: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Point:
    """One combination of the grid's values."""

    values: Mapping[str, Any]
    recipe: Recipe

    @property
    def name(self) -> str:
        """Readable, and ending in a hash of the recipe, so that an edited file never meets the runs of another."""
        words = "_".join(f"{key.rpartition('.')[2]}-{value}" for key, value in self.values.items()) or "run"
        deciding = {key: value for key, value in self.recipe.flattened().items() if key not in FREE_ON_RESUME}
        digest = hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:8]
        return f"{re.sub(r'[^A-Za-z0-9._-]+', '', words)[:80]}-{digest}"


def read_sweep(path: Path) -> SweepFile:
    return SweepFile.parse(read_toml(path, "sweep"), str(path))


def points(content: SweepFile, path: Path, task: str | None) -> list[Point]:
    """Every combination, checked before any is trained. `task` stands in for the file's."""
    grid, shared = flatten(content.grid), flatten(content.settings)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise RuleboundError(f"{path}, grid: {quote(key)} needs a list of values in square brackets.")
        if key in shared:
            raise RuleboundError(f"{path}: {quote(key)} is both in [settings] and in [grid].")
    if (count := math.prod(map(len, grid.values())) * len(content.seeds)) > MAX_RUNS:
        raise RuleboundError(f"{path}: its {count:,} runs exceed the limit of {MAX_RUNS:,}.")
    found: dict[str, Point] = {}
    for combination in product(*grid.values()):
        values = dict(zip(grid, combination, strict=True))
        own = {"task": task or content.task, "recipe": content.recipe, **values}
        base = _base(own.pop("task"), own.pop("recipe"), path)
        point = Point(values, base.updated(shared | own, str(path)))
        found.setdefault(point.name, point)
    return list(found.values())


def _base(task: object, recipe: object, path: Path) -> Recipe:
    if not isinstance(task, str) or not isinstance(recipe, str) or task == DISCOVERED:
        raise RuleboundError(f'{path}: name a task and its recipe, as in task = "addition"; see `rulebound tasks`.')
    try:
        return read_recipe(path.parent / recipe, task) if recipe.endswith(".toml") else bundled_recipe(task, recipe)
    except RuleboundError as error:
        raise RuleboundError(f"{path}: {error}") from None
