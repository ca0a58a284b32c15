"""What a report is made of, as data. `reporting` renders the same blocks as a page and as files for a paper.

All text is shown as text, never as markup. A block's `name` names its files, so it holds fixed words and numbers and
nothing of a user's; its `caption` goes with those files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self


class Code(str):
    """Text in which every symbol counts, such as an input. A page sets it in a fixed-width font."""


Words = str | Sequence[str]
"""A text, or its pieces, of which some are `Code`."""


class Text(NamedTuple):
    words: Words
    style: Literal["paragraph", "note", "heading"] = "paragraph"


class Facts(NamedTuple):
    """A few figures under their names."""

    values: Mapping[str, str]


@dataclass(frozen=True)
class Cell:
    text: str = ""
    number: int | float | None = None  # the exact value, for CSV
    style: str = ""  # a class of the page's style sheet
    shade: float | None = None  # from 0 to 1
    series: int | None = None  # the page puts the look of this series of its plots before the text
    notes: Mapping[str, "Cell"] = field(default_factory=dict)  # on a page under the text, in files in these columns


@dataclass(frozen=True)
class Table:
    """A heading or a value is a `Cell`, a text, a number or None."""

    title: Words
    columns: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    # Drawn under the table: for each name, and each of its seeds, pairs of a step and an accuracy.
    curves: Mapping[str, Sequence[Sequence[Any]]] = field(default_factory=dict)
    name: str = ""  # by default the title
    caption: str = ""  # by default the title
    style: str = ""  # classes of the page's style sheet
    # "sideways": the columns are just the first row. "grouped": the first column heads groups of rows.
    # "folded": a long table is shown only on a click.
    form: Literal["plain", "sideways", "grouped", "folded"] = "plain"

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("title", "columns", "rows", "note", "curves")}

    def listing(self, name: str, most_rows: int) -> Self:
        """A table of `explain` as a report shows it: as text, folded, and cut short."""
        note = self.note
        if len(self.rows) > most_rows:
            note += f" These are the first {most_rows} of {len(self.rows):,} lines; `explain --json` has them all."
        rows = [[value if isinstance(value, Cell) else str(value) for value in row] for row in self.rows[:most_rows]]
        return replace(self, rows=rows, note=note, name=name, style="listing", form="folded")


class Series(NamedTuple):
    label: str
    points: Sequence[tuple[int, float]]
    look: int = 0  # series with the same number have the same colour, marker and dashes


class Mark(NamedTuple):
    """Upright lines across a plot."""

    label: str
    places: Sequence[int]
    dotted: bool = False


@dataclass(frozen=True)
class Plot:
    # "lengths": a point for each seed at each length. "loss" and "steps": lines by step. "bars": numbered from 1.
    kind: Literal["lengths", "loss", "steps", "bars"]
    axis: str  # what goes up
    series: Sequence[Series]
    name: str
    caption: str
    marks: Sequence[Mark] = ()
    ticks: Sequence[str] = ()  # the names of the groups of bars
    note: str = ""  # what the lines stand for, where the legend alone would not say


class Heatmap(NamedTuple):
    """Weights from 0 to 1, with a row for each query and a column for each key."""

    title: str
    values: Sequence[Sequence[float]]
    name: str
    caption: str


class Node(NamedTuple):
    label: str
    marked: bool = False


class Arrow(NamedTuple):
    source: int | None  # the index of a node, or None for an arrow from nowhere
    target: int | None
    lines: Sequence[str] = ()  # its label
    hint: str = ""  # shown under the mouse
    dashed: bool = False
    marked: bool = False


class Graph(NamedTuple):
    nodes: Sequence[Node]
    arrows: Sequence[Arrow]
    name: str
    caption: str
    crowded: bool = False  # its nodes then stand in a ring, and arrows without a label are faint


class Panels(NamedTuple):
    """Tables side by side."""

    tables: Sequence[Table]


Block = Text | Facts | Table | Plot | Heatmap | Graph | Panels


def percent(share: float) -> str:
    """Only a perfect score reads 100%, and only no success at all reads 0%."""
    if 0.999 < share < 1:
        return ">99.9%"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def cell_of(value: object) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Cell(f"{value:.4g}" if isinstance(value, float) else str(value), value)
    return Cell(value if isinstance(value, str) else "" if value is None else str(value))
