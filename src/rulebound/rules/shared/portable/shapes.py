"""A text's shape: its sequence of words, numbers and marks.

A shape has a character for each of these pieces. A mark stands for itself, so letters and digits are free to stand for
the rest, as `SHOWN` lists.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from rulebound.errors import quote

Detail = Literal["case", "words", "marks"]
"""What a shape tells apart: also the case of words; words from numbers; or only marks from the rest."""

START, STOP = "S", "E"
SHOWN = {
    "a": "word",
    "T": "Word",
    "A": "WORD",
    "M": "wordWord",
    "R": "wordWORD",
    "9": "123",
    "x": "text",
    START: "",
    STOP: "",
}
_PIECES = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)
_CASELESS = str.maketrans("TAMR", "aaaa")


def shape_of(text: str) -> str:
    return START + "".join(map(_piece_class, _PIECES.findall(text))) + STOP


def _piece_class(piece: str) -> str:
    if not piece.isalnum():
        return piece
    if piece.isdecimal():
        return "9"
    if piece == piece.lower():
        return "a"
    if piece.isupper():
        return "A"
    if piece[1:].islower():
        return "T"
    # An acronym within a name, as in toHTMLPage, is often treated as one word.
    return "R" if any(one.isupper() and other.isupper() for one, other in pairwise(piece)) else "M"


def coarsened(shape: str, detail: Detail) -> str:
    if detail == "case":
        return shape
    return shape.translate(_CASELESS) if detail == "words" else re.sub("[aTAMR9]+", "x", shape)


def shape_parts(shape: str, size: int | None) -> list[str]:
    """Each `size` neighbouring pieces of a shape, or with None the whole."""
    if size is None or len(shape) <= size:
        return [shape]
    return [shape[start : start + size] for start in range(len(shape) - size + 1)]


def sized_pieces(text: str, shape: str) -> Iterator[tuple[str, str]]:
    """Each word and number, after the part of the shape that has it between its neighbours."""
    shape = coarsened(shape, "words")
    for place, piece in enumerate(_PIECES.findall(text)):
        if piece.isalnum():
            yield shape[place : place + 3], piece


@dataclass(frozen=True)
class ShapeParts:
    """All parts of `size` pieces that the rows' shapes had.

    A shape of more than `reach` pieces would have a new part by chance, and is not held to them.
    """

    detail: Detail
    size: int | None
    seen: tuple[str, ...]
    reach: int | None

    @cached_property
    def _seen(self) -> frozenset[str]:
        return frozenset(self.seen)

    def unseen(self, shape: str) -> str | None:
        shape = coarsened(shape, self.detail)
        if self.reach is not None and len(shape) > self.reach:
            return None
        return next((part for part in shape_parts(shape, self.size) if part not in self._seen), None)


@dataclass(frozen=True)
class Shapes:
    """The shapes of some texts. `lengths` has those of a word or number, by its neighbours, where they are fixed."""

    name: str
    parts: tuple[ShapeParts, ...]
    lengths: dict[str, tuple[int, ...]]
    longest_code: int | None  # if letters and digits alternate, as in hexadecimal, longer such texts have any shape

    def unseen(self, text: str) -> str | None:
        """What `text` has that no row had, as the rest of a sentence that begins with "in no row"."""
        is_long_code = self.longest_code is not None and len(text) > self.longest_code and text.isalnum()
        if is_long_code or not (self.parts or self.lengths):
            return None
        shape = shape_of(text)
        for known in self.parts:
            if (part := known.unseen(shape)) is not None:
                return f"does {self.name} have the shape {_shown(part)}" if text else f"is {self.name} empty"
        for around, piece in sized_pieces(text, shape) if self.lengths else ():
            if len(piece) not in self.lengths.get(around, (len(piece),)):
                unit = ("digit" if around[1] == "9" else "letter") + "s" * (len(piece) > 1)
                return f"does {self.name} have {len(piece):,} {unit} in the place of {quote(piece)}"
        return None


def _shown(part: str) -> str:
    before = "" if part.startswith(START) else "…"
    after = "" if part.endswith(STOP) else "…"
    return quote(before + "".join(SHOWN.get(piece, piece) for piece in part) + after, 80)
