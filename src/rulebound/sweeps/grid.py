"""A sweep's file: the settings that all runs share, the grid of those that vary, and the seeds."""

import hashlib
import json
import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from rulebound.discovery.sources import Source
from rulebound.errors import RuleboundError, quote
from rulebound.example_files.tables import FileOptions
from rulebound.files import read_bytes, read_toml
from rulebound.settings import Settings
from rulebound.tasks.registry import is_imported, task_type
from rulebound.training.recipe import (
    DEFAULT,
    FREE_ON_RESUME,
    Recipe,
    bundled_recipe,
    flatten,
    read_recipe,
    with_program_beside,
)

MAX_RUNS = 10_000  # every one is checked and listed first, and a larger grid is more likely a slip
_LATER_SETTINGS = {
    "training.loops": False,
    **{"model.attention": "softmax", "model.dropout": 0.0},
    **{"training.members": 1, "training.patience": 0, "training.average": 0.0, "training.rule": ""},
    **{"training.draw": "host", "evaluation.on_device": False},
    **{"teacher.weight": 1.0, "teacher.guide": 0.0, "teacher.rounds": 1, "teacher.sha256": ""},
    **{"symbols.rank": None, "data.arbitrary_words": False},
    **{"cursors.states": 3, "cursors.candidates": 8, "cursors.attempts": 12, "cursors.steps": 400},
    **{"cursors.batch_size": 24, "cursors.rows": 20_000, "training.fit": 0.0, "data.names": 100},
}
"""Settings that some release lacked. At these values they are left out of a digest, so its sweeps still resume."""


class ExampleOptions(Settings):
    """The flags of `train` for a file of examples."""

    approximate: bool = False
    dev: str | None = None
    layout: str | None = None
    allow_noise: bool = False
    skip_bad_rows: bool = False
    input_column: str | None = None
    output_column: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None

    def source(self, name: str, folder: Path) -> Source:
        """Paths start from the sweep's `folder`."""
        dev, layout = (None if one is None else (folder / one).resolve() for one in (self.dev, self.layout))
        path = (folder / name).resolve()
        options = FileOptions(*(getattr(self, key) for key in FileOptions._fields))
        return Source(path, options, self.approximate, dev, layout, self.allow_noise, self.skip_bad_rows)


class FromFile(NamedTuple):
    """A file to learn from, and the settings that were given. The file's rows decide the others."""

    source: Source
    settings: Mapping[str, Any]

    def identity(self) -> dict[str, Any]:
        """Files count by their content, so that a changed one gets new runs and a moved one does not."""
        parts = {key: _sha256(one) if isinstance(one, Path) else one for key, one in self.source._asdict().items()}
        return {"source": parts, "given": sorted(self.settings)}


@lru_cache(maxsize=64)
def _hash_of(path: Path, stamp: tuple[int, int]) -> str:
    return hashlib.sha256(read_bytes(path, 2**28)).hexdigest()


def _sha256(path: Path) -> str:
    if not path.is_file():
        raise RuleboundError(f"{path}: no such file.")
    return _hash_of(path, (path.stat().st_size, path.stat().st_mtime_ns))


class SweepFile(Settings):
    task: str | None = None
    plugins: tuple[str, ...] = ()
    recipe: str = DEFAULT
    examples: ExampleOptions = ExampleOptions()
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**63, strict=True)], ...] = Field(default=(0, 1, 2), min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    slurm: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Point:
    """One combination of the grid's values."""

    values: Mapping[str, Any]
    recipe: Recipe
    file: FromFile | None = None

    @cached_property
    def digest(self) -> str:
        """What identifies its runs, however the file is edited."""
        deciding = {
            key: value
            for key, value in self.recipe.flattened().items()
            if key not in FREE_ON_RESUME and (key, value) not in _LATER_SETTINGS.items()
        }
        deciding |= self.file.identity() if self.file else {}
        return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:10]

    @cached_property
    def name(self) -> str:
        words = "_".join(f"{key.rpartition('.')[2]}-{value}" for key, value in self.values.items()) or "run"
        return f"{re.sub(r'[^A-Za-z0-9._-]+', '', words)[:80]}-{self.digest}"


def read_sweep(path: Path) -> SweepFile:
    return SweepFile.parse(read_toml(path, "sweep"), str(path))


def points(content: SweepFile, path: Path, task: str | None) -> list[Point]:
    """Every combination, checked before any is trained. `task` is the user's own, if one was named."""
    for plugin in content.plugins:
        if (Path(plugin).stem if plugin.endswith(".py") else plugin) not in sys.modules:
            raise RuleboundError(
                f"{path}: it needs the plug-in {quote(plugin, 200)}, and code is never run because a file names it. "
                f"If you trust that module, name it yourself with --plugin (in Python, plugins=)."
            )
    grid, shared = flatten(content.grid), flatten(content.settings)
    for key in ("task", "recipe", "seed", "seeds"):
        if key in shared or (key in grid and key.startswith("seed")):
            raise RuleboundError(f"{path}: task, recipe and seeds belong at the top, before any [table].")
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
        own = {"task": content.task or task, "recipe": content.recipe, **values}
        base, source = _base(own.pop("task"), own.pop("recipe"), content.examples, path)
        place = f"{path}, the grid's values {quote(json.dumps(values, default=str), 120)}" if values else str(path)
        recipe = base.updated(with_program_beside(path, shared | own), place).with_teacher_digest()
        point = Point(values, recipe, source and FromFile(source, shared | own))
        found.setdefault(point.digest, point)
    if task is not None and all(point.recipe.task != task for point in found.values()):
        raise RuleboundError(f"{path}: it names another task than --task {task}. Leave one of them out.")
    return list(found.values())


def _base(task: object, recipe: object, options: ExampleOptions, path: Path) -> tuple[Recipe, Source | None]:
    try:
        if isinstance(task, str) and isinstance(recipe, str) and Path(task).suffix and not is_imported(task):
            source = options.source(task, path.parent)
            FromFile(source, {}).identity()  # refuses a missing file
            return source.recipe(recipe), source
        if not isinstance(task, str) or not isinstance(recipe, str) or task_type(task).from_file:
            raise RuleboundError('name a task or a file of examples, as in task = "addition" or task = "words.tsv".')
        if options != ExampleOptions():
            raise RuleboundError(f"[examples] is for a file of examples, and {quote(task)} is a task.")
        found = read_recipe(path.parent / recipe, task) if recipe.endswith(".toml") else bundled_recipe(task, recipe)
        return found, None
    except RuleboundError as error:
        raise RuleboundError(f"{path}: {error}") from None
