"""The figures and tables of a rendered report, read back from its HTML so that files show just what the page does.

The templates mark what the look of a page would lose:

- `data-name` names an element's files, after the names of the elements around it. It holds fixed words and numbers,
  never users' text. What has no name at all is named for its section.
- `data-about` is put before the captions of all that an element holds, and `data-caption` is a table's own.
- `<data value>`, or `data-value` on a cell, has the exact number behind a rounded one.
- A `<small>` in a cell becomes a column of its own, headed by its `data-column`. So does a badge.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import NamedTuple

_VOID = ("img", "meta", "link", "br", "hr")
_HEADINGS = ("h2", "h3", "summary", "figcaption")
_TEMPLATE_SPACE = re.compile(r"\A\s*\n\s*|\s*\n\s*\Z")
_DIAGRAM_CLASS = "states"


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict[str, str]
    children: list["Element | str"] = field(default_factory=list)

    def find(self, *tags: str) -> Iterator["Element"]:
        """The outermost elements inside this one that have one of these tags."""
        for child in self.children:
            if isinstance(child, Element):
                yield from [child] if child.tag in tags else child.find(*tags)

    def has_class(self, name: str) -> bool:
        return name in self.attributes.get("class", "").split()

    @property
    def is_note(self) -> bool:
        return self.tag == "small" or self.has_class("badge")

    @property
    def text(self) -> str:
        """The text without notes and pictures, and without the template's own line breaks around it."""
        parts = [
            child if isinstance(child, str) else child.text
            for child in self.children
            if isinstance(child, str) or not (child.is_note or child.tag == "svg")
        ]
        if all(isinstance(child, str) for child in self.children):
            return "".join(parts)
        text = _TEMPLATE_SPACE.sub("", "".join(parts))
        return text.removesuffix(" ") if any(note.tag != "small" for note in _notes(self)) else text


class Cell(NamedTuple):
    """What the page shows, and the number that it stands for, if any."""

    text: str = ""
    number: int | float | None = None


class Sheet(NamedTuple):
    """A table's columns and its rows, which are all as long."""

    name: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]]


class Picture(NamedTuple):
    """An `img` or an `svg` of the page."""

    name: str
    caption: str
    element: Element


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = Element(tag, {name: value or "" for name, value in attrs})
        self.open[-1].children.append(element)
        if tag not in _VOID:
            self.open.append(element)

    def handle_endtag(self, tag: str) -> None:
        if self.open[-1].tag == tag:
            self.open.pop()

    def handle_data(self, data: str) -> None:
        self.open[-1].children.append(data)


def read_contents(html: str) -> list[Sheet | Picture]:
    """In the page's order. Of those that would share a name, the second ends in -2, and so on."""
    parser = _Parser()
    parser.feed(html)
    tables: Counter[str] = Counter()
    pictures: Counter[str] = Counter()
    contents: list[Sheet | Picture] = []
    for element, words, caption in _walk(parser.open[0], (), "figure", (), ""):
        name = "-".join(re.findall("[a-z0-9]+", words.lower()))
        taken = tables if element.tag == "table" else pictures
        stem, number = name, 1
        while taken[name]:
            number += 1
            name = f"{stem}-{number}"
        taken[name] += 1
        contents.append(Sheet(name, caption, *_grid(element)) if taken is tables else Picture(name, caption, element))
    return contents


def _walk(
    parent: Element, names: tuple[str, ...], section: str, about: tuple[str, ...], heading: str
) -> Iterator[tuple[Element, str, str]]:
    """Each table and picture, with the words of its name and its caption."""
    for element in parent.children:
        if isinstance(element, str):
            continue
        marks, name = element.attributes, element.attributes.get("data-name")
        is_diagram = element.tag == "svg" and element.has_class(_DIAGRAM_CLASS)
        if element.tag in _HEADINGS:
            heading = element.text.strip()
        elif element.tag in ("table", "img") or is_diagram:
            own = marks.get("data-caption") or next((one.text for one in element.find("caption")), heading)
            words = " ".join((*names, name or ("state diagram" if is_diagram else "" if names else section)))
            yield element, words, ": ".join(filter(None, (*about, own)))
        else:
            inner = (*names, name) if name else names
            within = (*about, marks["data-about"]) if "data-about" in marks else about
            yield from _walk(element, inner, marks.get("id", section), within, heading)


def _grid(table: Element) -> tuple[list[str], list[list[Cell]]]:
    """The first row heads the columns. The heading of a group of rows becomes their first column."""
    first, *rest = ([*row.find("th", "td")] for row in table.find("tr"))
    headings = [_heading(cell) for cell in first]
    rows: list[dict[tuple[int, str], Cell]] = []
    group: dict[tuple[int, str], Cell] = {}
    for cells in rest:
        if cells and cells[0].attributes.get("scope") == "rowgroup":
            group = _spread(cells[0], -1)
        else:
            rows.append(group | {key: one for at, cell in enumerate(cells) for key, one in _spread(cell, at).items()})
    used = dict.fromkeys([*((at, "") for at in range(len(headings))), *(key for row in rows for key in row)])
    keys = sorted(used, key=lambda key: (key[0], bool(key[1])))
    titles = {-1: "Arm", **dict(enumerate(headings))}
    columns = [": ".join(filter(None, (titles.get(at), note))) for at, note in keys]
    return columns, [[row.get(key, Cell()) for key in keys] for row in rows]


def _notes(cell: Element) -> list[Element]:
    return [child for child in cell.children if isinstance(child, Element) and child.is_note]


def _heading(cell: Element) -> str:
    notes = ", ".join(note.text for note in _notes(cell))
    return f"{cell.text} ({notes})" if cell.text and notes else cell.text or notes


def _spread(cell: Element, place: int) -> dict[tuple[int, str], Cell]:
    """A cell and its notes, by their columns. A badge that stands alone is the cell's content."""
    own, notes = _content(cell), _notes(cell)
    if not own.text.strip() and notes and notes[0].tag != "small":
        own = _content(notes.pop(0))
    spread = {(place, ""): own}
    for note in notes:
        key = (place, note.attributes.get("data-column", "note"))
        spread[key] = Cell(f"{spread[key].text}; {note.text}") if key in spread else _content(note)
    return spread


def _content(element: Element) -> Cell:
    if "data-value" in element.attributes:
        number = json.loads(element.attributes["data-value"])
        return Cell(element.text or f"{number:.2f}", number)
    for child in element.children:
        if isinstance(child, Element) and child.tag == "data":
            return Cell(child.text, json.loads(child.attributes["value"]))
    return Cell(element.text)
