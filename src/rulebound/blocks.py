"""A table of measurements, for the terminal and for reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Table:
    """A report draws the `curves` under it: for each name, and each of its seeds, pairs of a step and an accuracy."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    curves: Mapping[str, Sequence[Sequence[Any]]] = field(default_factory=dict)


Block = Table
