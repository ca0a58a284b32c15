"""Examples as the source of a run: where they are, how to read them, and what to learn from them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rulebound.discovery.choice import base_recipe
from rulebound.errors import RuleboundError
from rulebound.example_files.pairs import Pairs, read_pairs
from rulebound.example_files.reader import read_examples
from rulebound.example_files.tables import FileOptions
from rulebound.rules.shared.rule import Request
from rulebound.structure.example import Example
from rulebound.training.recipe import DEFAULT, Recipe

Examples = str | os.PathLike[str] | Pairs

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

    @property
    def path(self) -> Path:
        """What messages and the run's folder are named for."""
        return Path(self.examples if isinstance(self.examples, str | os.PathLike) else "pairs")

    def recipe(self, name: str) -> Recipe:
        """Only the default looks for an exact rule. The other recipes are baselines, and so approximate."""
        if not self.approximate and name == DEFAULT:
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
        examples = self._read(self.examples, "pairs")
        dev = None if self.dev is None else self._read(self.dev, "dev")
        flags = (self.layout, self.allow_noise, self.skip_bad_rows)
        return Request(self.path, examples, chosen, settings, seed, device, *flags, dev)

    def _read(self, examples: Examples, name: str) -> dict[int, Example]:
        if isinstance(examples, str | os.PathLike):
            return read_examples(Path(examples), **self.options._asdict(), allow_empty=True)
        return read_pairs(examples, self.options, name)
