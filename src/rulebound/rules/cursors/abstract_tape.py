"""All prompts of a format as finitely many abstract tapes, on which cursors and the reference's columns are tags.

A cell holds a token, or `ANY` symbol of its field. A run of `LONG` such cells without a tag stands for that many or
more. So a cursor is near a mark, near a column or another cursor, or an unknown distance from all of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, product
from typing import NamedTuple

from rulebound.nn.cursors import REACH

ANY, MARK = -1, -1
LONG = REACH + 1  # a window that looks into such a run sees the same whatever its length


class Cell(NamedTuple):
    token: int  # or ANY
    field: int  # or MARK
    tags: int = 0  # a set of bits


Tape = tuple[Cell, ...]


def first_tapes(marks: Sequence[Sequence[int]]) -> Iterator[tuple[Tape, set[int]]]:
    """Tapes of fields between these marks, each with the positions that stand for any number of further symbols."""
    longest = LONG + 2 * REACH
    for lengths in product(range(1, longest + 1), repeat=len(marks) - 1):
        cells, middles = [Cell(token, MARK) for token in marks[0]], set[int]()
        for field, length in enumerate(lengths):
            if length == longest:
                middles.update(range(len(cells) + REACH, len(cells) + REACH + LONG))
            cells += [*[Cell(ANY, field)] * length, *(Cell(token, MARK) for token in marks[field + 1])]
        yield tuple(cells), middles


def place_of(tape: Tape, tag: int) -> int | None:
    return next((place for place, cell in enumerate(tape) if cell.tags & tag), None)


def tagged(tape: Tape, places: Mapping[int, int]) -> Tape:
    """The tape with just these tags, at these places, and with its long runs cut short."""
    cells = [Cell(cell.token, cell.field) if cell.tags else cell for cell in tape]
    for tag, place in places.items():
        token, field, tags = cells[place]
        cells[place] = Cell(token, field, tags | tag)
    kept: list[Cell] = []
    for cell, run in groupby(cells):
        kept += islice(run, LONG if _is_free(cell) else None)
    return tuple(kept)


def moved(tape: Tape, moves: Mapping[int, tuple[int, int]]) -> set[Tape]:
    """Every tape that can result if each tag goes from a place by a step. Other tags are dropped.

    A tag that steps into a long run shortens it, so that run is tried at each length that then makes a difference.
    """
    extras: dict[int, range] = {}
    for cell, members in groupby(range(len(tape)), tape.__getitem__):
        run = list(members)
        if _is_free(cell) and len(run) == LONG:
            entering = [(place, place + step) for place, step in moves.values() if place + step in run]
            from_left = max((target - run[0] + 1 for place, target in entering if place < run[0]), default=0)
            from_right = max((run[-1] - target + 1 for place, target in entering if place > run[-1]), default=0)
            extras[run[0]] = range(from_left + from_right + 1)
    tapes = set()
    for chosen in product(*extras.values()):
        added = dict(zip(extras, chosen, strict=True))
        longer = tape
        for start, extra in reversed(added.items()):
            longer = longer[:start] + (tape[start],) * extra + longer[start:]
        places = {}
        for tag, (place, step) in moves.items():
            shift = sum(extra for start, extra in added.items() if start < place)
            places[tag] = min(max(place + shift + step, 0), len(longer) - 1)
        tapes.add(tagged(longer, places))
    return tapes


def _is_free(cell: Cell) -> bool:
    return cell.token == ANY and not cell.tags
