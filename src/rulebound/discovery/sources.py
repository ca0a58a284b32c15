"""Examples as the source of a run: where they are, how to read them, and what to learn from them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rulebound.discovery.choice import OWN_RECIPES, base_recipe
from rulebound.errors import RuleboundError
from rulebound.example_files.columns import Examples, read_rows
from rulebound.example_files.tables import FileOptions
from rulebound.rules.shared.rule import Request
from rulebound.structure.example import Example
from rulebound.training.recipe import DEFAULT, Recipe

EXACT_RECIPES = (DEFAULT, *OWN_RECIPES)
NOISE_NEEDS_A_RULE = (
    "--allow-noise is for an exact rule, so it goes with neither --approximate nor a baseline. Leave it out: those "
    "take any rows."
)


class Source(NamedTuple):
    """The `options` say how to read both the `examples` and those for `dev`."""

    examples: Examples
    options: FileOptions = FileOptions()
    approximate: bool = False
    dev: Examples | None = None
    layout: Path | None = None
    allow_noise: bool = False
    skip_bad_rows: bool = False
    input_columns: tuple[str, ...] = ()  # if several, their cells are joined into the input

    @property
    def path(self) -> Path:
        """What messages and the run's folder are named for."""
        return Path(self.examples if isinstance(self.examples, str | os.PathLike) else "pairs")

    def recipe(self, name: str) -> Recipe:
        """The recipes that look for no exact rule are baselines, and so approximate."""
        if name in OWN_RECIPES and (self.approximate or self.layout):
            raise RuleboundError(f"--recipe {name} learns an exact rule, with neither --approximate nor --layout.")
        if not self.approximate and name in EXACT_RECIPES:
            if self.dev is not None:
                raise RuleboundError("--dev is for --approximate. An exact rule is checked on all of the file's rows.")
            return base_recipe(name, approximate=False)
        if self.layout is not None:
            raise RuleboundError("--layout is for an exact rule, so it goes with neither --approximate nor --recipe.")
        if self.allow_noise and self.approximate:
            raise RuleboundError(NOISE_NEEDS_A_RULE)
        return base_recipe(name, approximate=True)

    def request(self, recipe: str, settings: Mapping[str, Any], seed: int, device: str) -> Request:
        chosen = self.recipe(recipe)
        examples = read_rows(self.examples, self.options, self.input_columns, "pairs")
        dev = None if self.dev is None else read_rows(self.dev, self.options, self.input_columns, "dev")
        flags = (self.layout, self.allow_noise, self.skip_bad_rows)
        return Request(self.path, examples, chosen, settings, seed, device, *flags, dev, len(self.input_columns) or 1)


def request_of(path: Path, examples: dict[int, Example], columns: int, approximate: bool) -> Request:
    """With every default, for examples that have been read already."""
    return Request(path, examples, base_recipe(DEFAULT, approximate), {}, 0, "cpu", columns=columns)
