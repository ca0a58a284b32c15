"""A template as data, and its answer and doubt for some cells. This is the fast path beside its PSL program."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from rulebound.errors import quote
from rulebound.templates.spellings import AS_IT_IS, SPELLINGS

MAX_CELL = 500  # characters; the search takes time in the square of a cell's fields

# A field is found in a cell's outline, in which each digit is 9, each capital A and each other letter a.
FIELD_KINDS = {
    "digits": ("9+", "run of digits"),
    "letters": ("[Aa]+", "run of letters"),
    "word": (r"[^ ]+", "word"),
    "alphanumeric": ("[Aa9]+", "run of letters and digits"),
    "number": (r"(?:(?<![Aa9])-)?(?:9{1,3}(?:,999)+(?!9)|9+)(?:\.9+)?", "number"),
    "capitalised": ("Aa+|A+(?!a)|a+", "part of a camelCase name"),
    "time": (r"(?<![9:])99?:99(?::99)?(?: ?(?:AA|aa)(?![Aa]))?", "time"),
    "date": (r"(?<!9)9999[-/.]99?[-/.]99?(?!9)", "date"),
}
"""Any other kind is a mark, which stands for itself; and the kind "" is the whole cell."""

Cells = Sequence[str]
Span = tuple[int, int]


class _Outline(dict[int, str]):
    def __missing__(self, code: int) -> str:
        symbol = chr(code)
        if symbol.isalpha():
            self[code] = "A" if symbol.isupper() else "a"
        else:
            self[code] = "9" if "0" <= symbol <= "9" else " " if symbol.isspace() else symbol
        return self[code]


_OUTLINE = _Outline()


def outline_of(cells: Cells) -> tuple[str, ...]:
    """Cells with one outline have their fields in the same places."""
    return tuple([cell.translate(_OUTLINE) for cell in cells])


def pattern_of(outline: Cells) -> str:
    """An outline's numbers and marks, whatever its words and however many. But one word alone is unlike several."""
    runs = [re.sub("[Aa]+", "a", re.sub("9+", "9", cell)) for cell in outline]
    return " | ".join(re.sub("a(?: a)+", "a" if cell.strip("a ") else "a a", cell) for cell in runs)


@lru_cache(maxsize=10_000)
def spans_of(outline: str, kind: str) -> list[Span]:
    if not kind:
        return [(0, len(outline))] * bool(outline)
    return [
        found.span() for found in re.finditer(FIELD_KINDS[kind][0] if kind in FIELD_KINDS else re.escape(kind), outline)
    ]


@dataclass(frozen=True, order=True)
class Nth:
    """A field among those of its kind, counted from 1 at the start or from -1 at the end."""

    kind: str
    count: int

    def span(self, outline: str) -> Span | None:
        spans = spans_of(outline, self.kind)
        return spans[self.count - (self.count > 0)] if 0 < abs(self.count) <= len(spans) else None

    def __str__(self) -> str:
        if not self.kind:
            return "the cell"
        name = FIELD_KINDS[self.kind][1] if self.kind in FIELD_KINDS else quote(self.kind)
        if abs(self.count) == 1:
            return f"the {'first' if self.count > 0 else 'last'} {name}"
        return f"{name} {abs(self.count)}{' from the end' * (self.count < 0)}"


@dataclass(frozen=True, order=True)
class Piece:
    """From one side of a field to one side of another, in a spelling. Side 0 is a field's start, and 1 its end."""

    column: int
    start: tuple[Nth, int]
    end: tuple[Nth, int]
    spelling: str = AS_IT_IS
    arguments: tuple[int | str, ...] = ()

    @property
    def field(self) -> Nth | None:
        """The one field that it is, unless it is a stretch."""
        return self.start[0] if self.start[0] == self.end[0] else None

    def span(self, outline: Cells) -> Span | None:
        start, end = (nth.span(outline[self.column]) for nth, _ in (self.start, self.end))
        if start is None or end is None:
            return None
        low, high = start[self.start[1]], end[self.end[1]]
        stretch = outline[self.column][low:high]
        low, high = high - len(stretch.lstrip()), low + len(stretch.rstrip())  # spaces around it are no part of it
        return (low, high) if low < high else None

    def spelled(self, text: str) -> str | None:
        return SPELLINGS[self.spelling].write(text, *self.arguments) or None

    def text(self, cells: Cells) -> str | None:
        span = self.span(outline_of(cells))
        return None if span is None else self.spelled(cells[self.column][span[0] : span[1]])

    def in_words(self, columns: int) -> str:
        sides = [f"the {('start', 'end')[side]} of {nth}" for nth, side in (self.start, self.end)]
        words = str(self.field or f"the text from {sides[0]} to {sides[1]}") + f" of column {self.column + 1}" * (
            columns > 1
        )
        return words if self.spelling == AS_IT_IS else f"{words} {self.spelling.format(*self.arguments)}"


@dataclass(frozen=True)
class Check:
    """Whether a cell has a field, and if `text` is given, whether that field is this text. `wanted` is the answer."""

    column: int
    field: Nth
    text: str | None = None
    wanted: bool = True

    def holds(self, cells: Cells, outline: Cells) -> bool:
        span = self.field.span(outline[self.column])
        return (span is not None and self.text in (None, cells[self.column][span[0] : span[1]])) == self.wanted

    def in_words(self, columns: int) -> str:
        field = str(self.field) + f" of column {self.column + 1}" * (columns > 1)
        if self.text is None:
            return f"{field} is {'there' if self.wanted else 'missing'}"
        return f"{field} is {'not ' * (not self.wanted)}{quote(self.text)}"


Part = str | tuple[Piece, ...]
"""A constant, or pieces that are equal in every example, the likeliest first."""

_Bound = list[str | list[tuple[int, int, int, Callable[..., str | None], tuple[int | str, ...], Piece]] | None]


@dataclass(frozen=True)
class Branch:
    """`checks` all pick out its examples, the likeliest first; the last branch has none.

    Each of the `ways` fits those examples, and the first gives the answers. `patterns` are those of their inputs, or
    empty if they vary so much that any will do. All those inputs have the `marks`.
    """

    checks: tuple[Check, ...]
    ways: tuple[tuple[Part, ...], ...]
    examples: int = 0
    patterns: tuple[str, ...] = ()
    marks: str = ""


@dataclass(frozen=True)
class Template:
    columns: int
    branches: tuple[Branch, ...]

    def answer(self, cells: Cells) -> tuple[str, str | None]:
        """The answer, which lacks any piece that the cells lack, and the doubt about it or None."""
        outline, doubt = outline_of(cells), None
        for number, branch in enumerate(self.branches):  # noqa: B007
            passed = [check.holds(cells, outline) for check in branch.checks]
            if len(set(passed)) > 1:
                rival = branch.checks[passed.index(not passed[0])].in_words(self.columns)
                doubt = doubt or f"the rows do not show whether it matters that {rival}"
            if not passed or passed[0]:
                break
        strangeness, ways = self._bound(number, outline)
        texts, own = self._write(ways[0], cells)
        answer, doubt = "".join(texts), own or doubt or strangeness
        for way in ways[1:] if doubt is None else ():
            texts, own = self._write(way, cells)
            if (own is None or all(texts)) and ("".join(texts) != answer or own):
                return answer, own or f"another template fits every row and answers {quote(''.join(texts))}"
        return answer, doubt

    def rival_answer(self, text: str) -> str:
        """What it answers without a doubt of its own, or else nothing."""
        answer, doubt = self.answer([text]) if len(text) <= MAX_CELL else ("", None)
        return "" if doubt else answer

    def _write(self, way: _Bound, cells: Cells) -> tuple[list[str], str | None]:
        texts, doubt = [], None
        for part in way:
            if not isinstance(part, list):
                texts.append(part or "")
                doubt = doubt or (None if part else "the input lacks a field that the template needs")
                continue
            text = None
            for column, low, high, write, arguments, piece in part:
                theirs = write(cells[column][low:high], *arguments)
                if text is None:
                    text = theirs or ""
                    doubt = doubt or (None if text else f"the template cannot write {piece.in_words(self.columns)}")
                elif theirs and theirs != text:
                    doubt = (
                        doubt
                        or f"another template fits every row and writes {quote(theirs)}: {piece.in_words(self.columns)}"
                    )
            texts.append(text or "")
        return texts, doubt

    @cached_property
    def _bound(self) -> Callable[[int, tuple[str, ...]], tuple[str | None, list[_Bound]]]:
        return lru_cache(maxsize=50_000)(self._bind)

    def _bind(self, number: int, outline: tuple[str, ...]) -> tuple[str | None, list[_Bound]]:
        """All that depends on the outline alone. Pieces that then are the same are kept once."""
        branch, doubt = self.branches[number], None
        if branch.examples == 1:
            doubt = "only one row with an answer is like this one"
        elif branch.patterns and pattern_of(outline) not in branch.patterns:
            shown = pattern_of(outline).replace("a", "word").replace("9", "123")
            doubt = f"no row with an answer has the shape {quote(shown, 60)}"
        elif lacking := set(branch.marks).difference(*outline):
            doubt = f"every row with an answer has {quote(min(lacking))}, and this one has none"
        ways: list[_Bound] = [[] for _ in branch.ways]
        for bound, way in zip(ways, branch.ways, strict=True):
            for part in way:
                if isinstance(part, str) or part[0].span(outline) is None:
                    bound.append(part if isinstance(part, str) else None)
                    continue
                distinct: dict[tuple[int, int, int, Callable[..., str | None], tuple[int | str, ...]], Piece] = {}
                for piece in part:
                    if span := piece.span(outline):
                        distinct.setdefault(
                            (piece.column, *span, SPELLINGS[piece.spelling].write, piece.arguments), piece
                        )
                bound.append([(*key, piece) for key, piece in distinct.items()])
        return doubt, ways

    def in_words(self) -> list[str]:
        lines: list[str] = []
        for branch in self.branches:
            parts = (
                quote(part) if isinstance(part, str) else part[0].in_words(self.columns) for part in branch.ways[0]
            )
            otherwise = "Otherwise write" if lines else "Write"
            start = f"If {branch.checks[0].in_words(self.columns)}, write" if branch.checks else otherwise
            lines.append(f"{start} {', then '.join(parts)}.")
        return lines
