"""Telling headers, titles and footers from examples, by how unlike the other rows they are."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto

from rulebound.example_files.damage import has_damaged_form
from rulebound.example_files.names import Wanted, is_familiar, is_short_pair, names_both

Cells = list[str]


class Kind(Enum):
    EXAMPLE = auto()
    HEADER = auto()
    LIKELY_HEADER = auto()  # skipped, with a warning
    LIKELY_EXAMPLE = auto()  # kept, with a warning
    UNDECIDED = auto()  # refused
    PROSE = auto()


def _scripts(cell: str) -> set[str]:
    letters = (letter for letter in set(cell) if letter.isalpha())
    return {unicodedata.name(letter, "").partition(" ")[0] + unicodedata.category(letter) for letter in letters}


_VIEWS: tuple[Callable[[str], set[str]], ...] = (set, _scripts, lambda cell: set(cell.split()))
_RELATIONS: tuple[Callable[[str, str], object], ...] = (
    lambda problem, answer: len(answer) - len(problem),
    lambda problem, answer: frozenset(problem) - frozenset(answer),
)


class _Column:
    """What the cells of one column are made of: characters, scripts and words."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.size = len(cells)
        self.seen: list[Counter[str]] = []
        self.novelty: list[float] = []
        for view in _VIEWS:
            parts = [view(cell) for cell in cells]
            counts = Counter(part for cell in parts for part in cell)
            # Good-Turing: a new cell brings something new about as often as an old cell holds something unique.
            unique = sum(any(counts[part] == 1 for part in cell) for cell in parts)
            self.seen.append(counts)
            self.novelty.append((unique + 1) / (self.size + 1))
        self.separators = {mark for mark, count in self.seen[0].items() if count >= 0.9 * self.size > 0}
        self.separators = {mark for mark in self.separators if not mark.isalnum() and mark != " "}
        self.has_letters = sum(any(map(str.isalpha, cell)) for cell in cells) > 0.1 * self.size

    def chance(self, cell: str) -> float:
        """Roughly, how often a cell of this column would be as odd as this one."""
        chances = [
            novelty ** len(view(cell) - seen.keys())
            for view, seen, novelty in zip(_VIEWS, self.seen, self.novelty, strict=True)
        ]
        if self.separators - set(cell):
            chances.append(1 / (self.size + 1))
        if self.size and not self.has_letters and 2 * sum(map(str.isalpha, cell)) >= len(cell):
            chances.append(0.1 / (self.size + 1))
        return min(chances)

    def is_prose(self, cell: str) -> bool:
        """Whether a cell is something else altogether, and not an example with a slip in it."""
        foreign = {letter for letter in cell if self.seen[0][letter] <= self.size / 100}
        return len(foreign) >= min(3, len(set(cell))) and not cell.isdigit() and self.chance(cell) < 0.06


class Body:
    """A sample of a table's rows, against which one row is judged."""

    def __init__(self, rows: Sequence[Cells], wanted: Wanted) -> None:
        self.rows = [row for row in map(list, dict.fromkeys(map(tuple, rows))) if sum(map(bool, row)) >= 2]
        self.wanted = wanted

    def is_named_header(self, cells: Cells) -> bool:
        return sum(map(bool, cells)) >= 2 and (names_both(cells) or self.wanted.named_in(cells))

    def judge(self, cells: Cells) -> Kind:
        if self.is_named_header(cells):
            return Kind.HEADER
        if is_damaged_row(cells):
            return Kind.EXAMPLE
        others = [row for row in self.rows if row != cells]
        filled = {index: cell for index, cell in enumerate(cells[:64]) if cell}
        columns = {index: _Column([row[index] for row in others if any(row[index : index + 1])]) for index in filled}
        chances = [columns[index].chance(cell) for index, cell in filled.items()]
        if len(filled) >= 2 and (kind := _judge_names(cells, chances, others)):
            return kind
        first = next(iter(filled), None)
        return Kind.PROSE if first is not None and columns[first].is_prose(filled[first]) else Kind.EXAMPLE


def is_damaged_row(cells: Cells) -> bool:
    """Whether a row is odd only because a spreadsheet rewrote its first cell. It is refused later, as an example."""
    return len(cells) >= 2 and all(cells[:2]) and has_damaged_form(cells[0])


def _judge_names(cells: Cells, chances: Sequence[float], others: Sequence[Cells]) -> Kind | None:
    """How well a row of several cells does as a header, or None if it does not."""
    names = [cell for cell in cells if cell and cell != "#"]
    chance = math.prod(chances) * _relation_chance(cells, others)
    if is_short_pair(cells):
        if chance < 0.05 or (not cells[0] and all(row[0] for row in others)):
            return Kind.HEADER
        if names == ["0", "1"]:
            return None
        return Kind.UNDECIDED if others else Kind.LIKELY_EXAMPLE
    if not all(any(map(str.isalpha, name)) for name in names):
        return None
    familiar = [is_familiar(name) and len(name) > 2 for name in names]
    if all(familiar) and len(set(names)) > 1:
        return Kind.HEADER if chance < 0.05 else Kind.LIKELY_HEADER
    if chance < 0.001 and (any(familiar) or sum(one < 0.1 for one in chances) >= 2):
        return Kind.HEADER
    if chance < (0.05 if any(familiar) else 0.01):
        return Kind.LIKELY_HEADER
    return Kind.LIKELY_EXAMPLE if any(familiar) or not others else None


def _relation_chance(cells: Cells, others: Sequence[Cells]) -> float:
    """A row stands out if it breaks what holds in all others: a fixed change of length, or the same letters."""
    pairs = [row for row in others if len(row) == len(cells) == 2]
    for relation in _RELATIONS:
        values = {relation(*row) for row in pairs}
        if len(values) == 1 and relation(*cells) not in values:
            return 1 / (len(pairs) + 1)
    return 1.0
