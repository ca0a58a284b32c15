"""The tables of an approximate run, for its report and for `explain`."""

from collections.abc import Mapping
from typing import Any
from unicodedata import category

from rulebound.blocks import Table

_NOTHING = "(nothing)"


def visible(symbol: str) -> str:
    """A combining mark is shown on a dotted circle, and a space as an open box."""
    return "\N{DOTTED CIRCLE}" * category(symbol[0]).startswith("M") + symbol.replace(" ", "\N{OPEN BOX}")


def _written(chunk: str) -> str:
    """Spaces between symbols stay as they are."""
    return visible(chunk[0]) + chunk[1:] if chunk else _NOTHING


def approximate_tables(found: Mapping[str, Any]) -> list[Table]:
    """What input symbols write, which output symbols are confused, and how well the confidence holds."""
    chunks = [
        [visible(symbol), ", ".join(f"{_written(chunk)} ({count:,})" for chunk, count in written)]
        for symbol, written in found["chunks"].items()
    ]
    confusions = [
        [*(visible(one[side] or _NOTHING) for side in ("expected", "written")), one["count"]]
        for one in found["confusions"]
    ]
    bands = [
        [f"{band['low']:.0%} to {band['high']:.0%}", band["count"], f"{band['confidence']:.0%}", f"{band['right']:.0%}"]
        for band in found["bands"]
    ]
    tables = [
        Table("What each input symbol writes most often", ("symbol", "writes (times)"), chunks),
        Table("Commonest confusions on held-out rows", ("expected", "written", "times"), confusions),
        Table("Confidence on held-out rows", ("confidence", "answers", "mean", "right"), bands),
    ]
    return [table for table in tables if table.rows]
