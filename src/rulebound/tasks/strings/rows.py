"""A file's rows as a text task that trains on the shorter ones and tests on the longer, for `compare`."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from random import Random
from statistics import median_low
from typing import Any

import pydantic

from rulebound.errors import RuleboundError
from rulebound.example_files.columns import read_rows
from rulebound.example_files.tables import FileOptions
from rulebound.structure.example import Example
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.bases.text import TextTask
from rulebound.tasks.task import TRAINING_SPLIT, VALIDATION_SPLIT, Split

ROWS_TASK = "rows"
_FEWEST = 20  # rows of the training lengths; a tenth of them are for validation
_BANDS = 4  # of longer rows, each a point of the curve
_LONGEST = 2000  # characters of an input or an output; attention takes their square


class RowsSettings(LengthSettings):
    """The run keeps the file's path and a hash of its rows, and none of the rows."""

    file: str = ""
    input_column: str | None = None
    output_column: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None
    rows_sha256: str = ""
    symbols: str = ""
    stretch: int = pydantic.Field(default=1, ge=1)


class Rows(TextTask):
    """The rows of a file, by the number of characters in their input."""

    settings_type = RowsSettings
    settings: RowsSettings
    family = "custom-text"

    @property
    def symbols(self) -> str:  # type: ignore[override]
        return self.settings.symbols

    def limit(self, length: int) -> int:
        return self.settings.stretch * (length + 1)

    @cached_property
    def _rows(self) -> list[Example]:
        rows = _read(
            Path(self.settings.file), FileOptions(*(getattr(self.settings, key) for key in FileOptions._fields))
        )
        if _digest(rows) != self.settings.rows_sha256:
            raise RuleboundError(f"{self.settings.file}: the rows have changed since this run was trained.")
        return rows

    @cached_property
    def _short(self) -> tuple[list[Example], list[Example]]:
        """The rows to train on, and those for validation."""
        short = [row for row in self._rows if len(row.input) <= self.settings.max_length]
        if len(short) < _FEWEST:
            raise RuleboundError(
                f"{self.settings.file}: only {len(short)} different rows have an input of at most "
                f"{self.settings.max_length} characters, and {_FEWEST} are needed. Add rows, or raise data.max_length."
            )
        return short[len(short) // 10 :], short[: len(short) // 10]

    def draw(self, random: Random, length: int) -> Example:
        return random.choice(self._short[0])

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        """A length stands for the rows above the one before it. No test row is trained on."""
        splits = [
            Split(TRAINING_SPLIT, lambda random, count: self._short[0][:count]),
            Split(VALIDATION_SPLIT, lambda random, count: self._short[1][:count]),
        ]
        ends = sorted(lengths)
        for low, high in zip([0, *ends], ends, strict=False):
            splits.append(Split(f"length-{high}", partial(self._band, low, high), "length", high))
        return splits

    def _band(self, low: int, high: int, random: Random, count: int) -> list[Example]:
        unseen = (*self._short[1], *(row for row in self._rows if len(row.input) > self.settings.max_length))
        if not (rows := [row for row in unseen if low < len(row.input) <= high]):
            raise RuleboundError(f"{self.settings.file}: no test row has an input of {low + 1} to {high} characters.")
        return rows[:count]

    def short_examples(self) -> Iterator[Example]:
        return iter(())  # a report must not show the user's rows


def settings_of_file(path: Path, options: FileOptions, max_length: object = None) -> dict[str, Any]:
    """The settings for a file. It trains up to `max_length`, by default the median length of its inputs."""
    rows = _read(path, options)
    lengths = sorted(len(row.input) for row in rows)
    longest = max_length if isinstance(max_length, int) else max(1, median_low(lengths))
    longer = [length for length in lengths if length > longest]
    ends = {longer[math.ceil(len(longer) * band / _BANDS) - 1] for band in range(1, _BANDS + 1) if longer}
    return {
        "data.file": str(path.resolve()),
        "data.rows_sha256": _digest(rows),
        "data.symbols": "".join(sorted({symbol for row in rows for symbol in row.input + row.output})),
        "data.stretch": max(1, *(math.ceil(len(row.output) / (len(row.input) + 1)) for row in rows)),
        "data.max_length": longest,
        "evaluation.lengths": [longest, *sorted(ends)],
    } | {f"data.{key}": value for key, value in options._asdict().items()}


def _read(path: Path, options: FileOptions) -> list[Example]:
    """One row for each input, shuffled alike whatever the file's order."""
    examples = read_rows(path, options, (), str(path))
    for line, row in examples.items():
        if max(map(len, row)) > _LONGEST:
            raise RuleboundError(f"{path}, line {line}: compare takes cells of up to {_LONGEST:,} characters.")
    rows = sorted({row.input: row for row in sorted(examples.values())}.values())
    Random("rows").shuffle(rows)
    return rows


def _digest(rows: Sequence[Example]) -> str:
    return hashlib.sha256(repr(rows).encode()).hexdigest()
