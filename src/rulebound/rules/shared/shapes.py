"""Gathering the shapes of a file's texts, in as much detail as the rows show few of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from rulebound.rules.shared.forms import GROWING_WIDTHS
from rulebound.rules.shared.portable.shapes import (
    START,
    STOP,
    Detail,
    ShapeParts,
    Shapes,
    coarsened,
    shape_of,
    shape_parts,
    sized_pieces,
)

_DETAILS: tuple[Detail, ...] = ("case", "words", "marks")

LONGEST_PART = 4
"""Four pieces tell two words from three, and rows of three words then show all parts of any longer input."""

_REPEATED = re.compile(r"(.{1,4}?)\1+", re.DOTALL)
_REPEATING_LENGTHS = 3  # two lengths may be two formats; three, one of which repeats a part, show a list
_LONGEST_SHAPE = 200  # a longer one is no format that a person has in mind
_CHANCE_IN_A_LONG_INPUT = 0.03  # of a new part, beyond which it is no surprise
_ROWS_FOR_A_LENGTH = 20  # fewer words or numbers share their lengths by chance
_ROWS_OF_EACH_LENGTH = 3  # a rarer length shows that others may be missing


def gather_shapes(name: str, texts: Sequence[str], budget: float, longest_part: int = LONGEST_PART) -> Shapes:
    """All checks together doubt at most the share `budget` of the rows, if each is held against the others."""
    shapes = list(map(shape_of, texts))
    counts = Counter(shapes)
    sizes: list[int | None] = [*range(longest_part, 0, -1)]
    if not _repeat(counts):
        sizes.insert(0, None)
    kept = []
    doubted: set[str] = set()
    for detail in _DETAILS:
        for place, size in enumerate(sizes):
            parts, lonely = _parts(counts, detail, size)
            if len(doubted | lonely) <= budget * len(texts):
                kept.append(parts)
                doubted |= lonely
                del sizes[place:]  # with less detail, only longer parts tell anything more
                break
    plain = "".join(coarsened(shape, "words") for shape in counts)
    longest_code = max(map(len, texts)) if "a9" in plain and "9a" in plain else None
    return Shapes(name, tuple(kept), _fixed_lengths(texts, shapes), longest_code)


def _repeat(shapes: Counter[str]) -> bool:
    """Whether the texts are lists, such as of words, whose longer forms are more of the same."""
    plain = {coarsened(shape, "words") for shape in shapes}
    if max(map(len, plain)) > _LONGEST_SHAPE:
        return True
    once = {_REPEATED.sub(r"\1", shape) for shape in plain}
    return len(set(map(len, plain))) >= _REPEATING_LENGTHS and len(once) < len(plain)


def _parts(shapes: Counter[str], detail: Detail, size: int | None) -> tuple[ShapeParts, set[str]]:
    """The check, and the shapes of the rows which have a part that no other row has."""
    own = {shape: set(shape_parts(coarsened(shape, detail), size)) for shape in shapes}
    rows: Counter[str] = Counter()
    for shape, parts in own.items():
        rows.update(dict.fromkeys(parts, shapes[shape]))
    seen_once = {part for part, count in rows.items() if count == 1}
    reach = None
    if seen_once and size is not None:
        pieces = sum(len(shape) * count for shape, count in shapes.items())
        reach = max(2 * max(map(len, shapes)), int(_CHANCE_IN_A_LONG_INPUT * pieces / len(seen_once)))
    lonely = {shape for shape, parts in own.items() if not seen_once.isdisjoint(parts)}
    return ShapeParts(detail, size, tuple(sorted(rows)), reach), lonely


def _fixed_lengths(texts: Sequence[str], shapes: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """A number may have a few lengths, as a day has. A word counts only if it always has one, as a code has."""
    lengths: dict[str, Counter[int]] = defaultdict(Counter)
    for text, shape in zip(texts, shapes, strict=True):
        for around, piece in sized_pieces(text, shape):
            lengths[around][len(piece)] += 1
    return {
        around: tuple(sorted(counts))
        for around, counts in sorted(lengths.items())
        if around[::2] != START + STOP  # a whole text's length is among its forms
        and counts.total() >= _ROWS_FOR_A_LENGTH
        and len(counts) < (GROWING_WIDTHS if around[1] == "9" else 2)
        and min(counts.values()) >= _ROWS_OF_EACH_LENGTH
    }
