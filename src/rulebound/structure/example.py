"""The unit of all data."""

from typing import NamedTuple


class Example(NamedTuple):
    """A problem and its answer, as people write them: `Example("653+49", "702")`."""

    input: str
    output: str
