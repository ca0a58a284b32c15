"""Small pictures as SVG text: a grid of queries and keys, and a made-up row on which to draw a relation."""

from collections.abc import Callable, Iterable, Sequence
from html import escape

import torch

from rulebound.errors import RuleboundError, printable
from rulebound.structure.coordinates import MARK_SEGMENTS, PADDING, POSITION, TOKEN, Coordinates

MAX_DRAWN_TOKENS = 200  # a drawing has a cell for each pair, so a larger one is heavy and unreadable
_CELL, _LETTER, _LINE = 18, 7, 16  # pixels: a cell's side, a letter's width and a line's height
_LONGEST_LABEL, _LONGEST_CAPTION = 24, 100  # characters; longer text would crowd out the grid
_LEVELS = ("column", "from_start", "from_end")


class Svg(str):
    """The text of an SVG file, which a notebook shows as a picture."""

    def _repr_svg_(self) -> str:
        return str(self)


def as_markup(text: str, limit: int = _LONGEST_CAPTION) -> str:
    """Users' text on one line, safe inside HTML and XML."""
    return escape(_shortened(text, limit))


def _shortened(text: str, limit: int) -> str:
    text = printable(text).replace("\n", "\\n")
    return text if len(text) <= limit else text[: limit - 1] + "\N{HORIZONTAL ELLIPSIS}"


def check_drawable(tokens: int) -> None:
    if tokens > MAX_DRAWN_TOKENS:
        raise RuleboundError(f"{tokens:,} tokens exceed a drawing's limit of {MAX_DRAWN_TOKENS}. Use a shorter input.")


def draw_grid(
    weights: Sequence[Sequence[float]], tokens: Sequence[str], segments: Sequence[str], title: str, note: str
) -> Svg:
    """A row for each query and a column for each key, shaded by weights from 0 to 1. Lines part the segments."""
    names = [_shortened(token, _LONGEST_LABEL) for token in tokens]
    starts = [place for place, segment in enumerate(segments) if not place or segment != segments[place - 1]]
    widest = _LETTER * max(map(len, names))
    left, top, side = widest + 12, 2 * _LINE + widest + 20, _CELL * len(names)
    beside = left + side + _LETTER * (min(max(map(len, segments)), _LONGEST_LABEL) + 2)
    width = max(beside, _LETTER * (min(max(len(title), len(note)), _LONGEST_CAPTION) + 2))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top + side + 6}" '
        f'viewBox="0 0 {width} {top + side + 6}" role="img" font-family="monospace" font-size="11" fill="#1b2229">',
        f'<title>{as_markup(title)}</title><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="4" y="{_LINE}" font-weight="bold">{as_markup(title)}</text>',
        f'<text x="4" y="{2 * _LINE}" fill="#56606b">{as_markup(note)}</text>',
        f'<g transform="translate({left} {top})"><rect width="{side}" height="{side}" fill="#f4f6f8"/>',
    ]
    for place, name in enumerate(names):
        middle = _CELL * place + _CELL // 2
        upright = f'x="{middle}" y="-5" text-anchor="middle"'
        turned = f'transform="translate({middle + 4} -5) rotate(-90)"'
        parts.append(f'<text x="-5" y="{middle + 4}" text-anchor="end">{escape(name)}</text>')
        parts.append(f"<text {upright if widest <= 2 * _LETTER else turned}>{escape(name)}</text>")
    parts += [
        f'<rect x="{_CELL * key + 1}" y="{_CELL * query + 1}" width="{_CELL - 2}" height="{_CELL - 2}" '
        f'fill="#005a96" fill-opacity="{min(weight, 1):.2f}"/>'
        for query, row in enumerate(weights)
        for key, weight in enumerate(row)
        if weight >= 0.005
    ]
    for start in starts:
        edge, segment = _CELL * start, as_markup(segments[start], _LONGEST_LABEL)
        parts.append(f'<path d="M0 {edge}H{side}M{edge} 0V{side}" stroke="#b8c0c8"/>')
        parts.append(f'<text x="{side + 6}" y="{edge + 13}" fill="#56606b">{segment}</text>')
    return Svg("".join(parts) + "</g></svg>")


def _made_up_row(segments: Iterable[str], levels: Iterable[str]) -> tuple[Coordinates, list[str]]:
    """A row in the manner of `$123+231=312$` that has these segments and levels, and its vocabulary.

    Fields count their columns down and the answer counts them up. A level of another name counts from a field's start.
    """
    named = [name for name in dict.fromkeys(segments) if name not in (*MARK_SEGMENTS, "answer")]
    fields = ["a", "b"] if {"a", "b"}.issuperset(named) else named
    level_names = tuple(name for name in dict.fromkeys((*_LEVELS, *levels)) if name not in (POSITION, TOKEN))
    segment_names = (*MARK_SEGMENTS, *fields, "answer")
    vocabulary = ["$", "+", "=", "1", "2", "3"]
    row = []  # for each token: its text, its segment and its levels
    for number, field in enumerate((*fields, "answer")):
        mark = ("=", "equals") if field == "answer" else ("+", "separator") if number else ("$", "opening")
        row.append((*mark, [0] * len(level_names)))
        for place in (1, 2, 3):
            known = {"column": place if field == "answer" else 4 - place, "from_end": 4 - place}
            row.append((str((number + place - 1) % 3 + 1), field, [known.get(name, place) for name in level_names]))
    row.append(("$", "closing", [0] * len(level_names)))
    tokens = torch.tensor([[vocabulary.index(text) for text, _, _ in row]])
    parts = torch.tensor([[segment_names.index(segment) for _, segment, _ in row]])
    values = torch.tensor([[own for _, _, own in row]])
    return Coordinates(tokens, parts, values, segment_names, level_names), vocabulary


def draw_relation(
    matrix: Callable[[Coordinates], torch.Tensor],
    label: str,
    segments: Iterable[str],
    levels: Iterable[str],
    coordinates: Coordinates | None,
    vocabulary: Sequence[str],
) -> Svg:
    """A relation's `matrix` on a first row, or on one that is made up to have these `segments` and `levels`."""
    note = "Rows are queries, and columns keys."
    if coordinates is None:
        note = "Rows are queries, and columns keys, of a made-up example."
        coordinates, vocabulary = _made_up_row(segments, levels)
    if not isinstance(coordinates, Coordinates):
        raise RuleboundError(
            f"draw takes Coordinates, as from task.locate(examples), not {type(coordinates).__name__}."
        )
    row = coordinates[:1, :]
    check_drawable(row.length)
    present = row.segments[0] != PADDING
    tokens = [vocabulary[one] if one < len(vocabulary) else str(one) for one in row.tokens[0, present].tolist()]
    names = [row.segment_names[one] for one in row.segments[0, present].tolist()]
    return draw_grid(matrix(row)[0, present][:, present].float().tolist(), tokens, names, label, note)
