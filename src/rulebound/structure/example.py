"""The unit of all data."""

from typing import NamedTuple


class Example(NamedTuple):
    """A problem and its answer, both as natural text."""

    input: str
    output: str
