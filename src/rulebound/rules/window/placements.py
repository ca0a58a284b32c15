"""Every way in which a table's taps and a model's keys can lie over an input of any length.

A table knows only what its taps read. A model may see more, such as that the symbol above a column is also its field's
first. So one context of the table can be several of the model, and each of those has to be checked.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from rulebound.certificate.problem_graph import ProblemGraph
from rulebound.certificate.proof import TooManyError, UnsupportedError
from rulebound.certificate.receptive_field import Anchor, Window
from rulebound.certificate.witnesses import find_witnesses
from rulebound.decoding.contexts import MAX_CONTEXT_SIZE, Contexts
from rulebound.nn.transformer import Transformer
from rulebound.rules.window.table import ANSWER, Cell, WindowTable
from rulebound.structure.format import ANSWER_SEGMENT, Answer, Format
from rulebound.structure.layouts.columns import ColumnLayout

_EXPLORATION_LIMIT = 200_000  # the graph has shapes but no symbols, so it is far smaller than a machine's


class Placement(NamedTuple):
    """The cells that matter to one column are numbered, and `parts` has the field of each, or `ANSWER`.

    `taps` has the number that each tap reads, and `entries` the number whose token completes each entry of `frame`
    (see `decoding/contexts.py`). None stands for a tap that reads nothing, and for an entry that is complete.
    """

    parts: tuple[int, ...]
    taps: tuple[int | None, ...]
    entries: tuple[int | None, ...]
    frame: tuple[int, ...]


class Site(NamedTuple):
    """Where a placement occurs: the lengths of the padded fields, a column from the left, and the numbered cells."""

    lengths: tuple[int, ...]
    column: int
    cells: tuple[Cell, ...]


def is_blind(model: Transformer) -> bool:
    """Whether an output is the same whatever its query's own token, unless that is also one of its keys."""
    return model.settings.blind_queries and len(model.blocks) == 1


def find_placements(
    model: Transformer, layout: ColumnLayout, table: WindowTable, window: Window, max_shapes: int
) -> tuple[dict[Placement, list[Site]], list[int]]:
    """Each placement with some of its sites, shortest first; and how many keys each layer has room for."""
    format = layout.format
    shapes = _shapes(format, _with_taps(window, table))
    if len(shapes) > max_shapes:
        raise TooManyError
    prompts = [
        format.encode_prompt([field.symbols[:1] * length for field, length in zip(format.fields, shape, strict=True)])
        for shape in shapes
    ]
    filler = [format.symbol_ids[format.answer.symbols[0]]]
    located = [
        layout.locate(torch.tensor([prompt + filler * (format.width(shape) - 1)]))
        for prompt, shape in zip(prompts, shapes, strict=True)
    ]
    indexes = [model.key_indexes(coordinates, sparse=True) for coordinates in located]
    widths = [max(index.width for index in layer) for layer in zip(*indexes, strict=True)]
    contexts = Contexts(model, layout.segment_names, widths)
    if contexts.size > MAX_CONTEXT_SIZE:
        raise TooManyError
    placements = defaultdict(list)
    for shape, prompt, coordinates, index in zip(shapes, prompts, located, indexes, strict=True):
        columns = table.columns(format.width(shape))
        cell_at = [*_prompt_cells(format, shape), *((ANSWER, column) for column in columns)]
        positions, frames = contexts.frame(index, coordinates.positions()[-len(columns) :])
        for column, seen, frame in zip(columns, positions.tolist(), frames.tolist(), strict=True):
            tapped, keys = table.cells(shape, column), [cell_at[position] for position in seen]
            for entry, position in enumerate(seen):
                frame[entry] += prompt[position] if keys[entry] is None else 0
            if is_blind(model) and keys[0] not in (None, *tapped):
                keys[0], frame[0] = None, frame[0] + filler[0]
            cells = tuple(dict.fromkeys(filter(None, (*tapped, *keys))))
            taps, entries = (tuple(cell and cells.index(cell) for cell in some) for some in (tapped, keys))
            placement = Placement(tuple(part for part, _ in cells), taps, entries, tuple(frame))
            placements[placement].append(Site(shape, column, cells))
    return placements, widths


def _with_taps(window: Window, table: WindowTable) -> Window:
    """The window, widened to show where each tap reads nothing, and where two read the same cell."""
    format = table.format
    step = 1 if format.answer.direction == "left-to-right" else -1
    cells, anchors = set(window.cells), set(window.anchors)
    for tap in table.taps:
        field = None if tap.field == ANSWER else format.fields[tap.field]
        if tap.end and field is not None:
            anchors.add(Anchor(tap.field, 2, "length"))
        elif tap.end or (tap.align, tap.mirrored) != ((field.align, field.mirrored) if field else ("left", False)):
            raise UnsupportedError("the taps of its table do not lie as its layout does")
        else:
            cells.add((field.name if field else ANSWER_SEGMENT, tap.offset * step + 1))
    edges = max(abs(offset) for _, offset in cells) + 2 if any(tap.end for tap in table.taps) else 0
    return Window(frozenset(cells), tuple(sorted(anchors)), max(window.radius, edges))


def _shapes(format: Format, window: Window) -> list[tuple[int, ...]]:
    """Lengths of the padded fields that between them show every view of the window, whatever the symbols."""
    answer = format.answer
    bare = Format(
        separators=("|",) * len(format.separators),
        fields=tuple(field.model_copy(update={"symbols": ("x",), "pad": field.pad and "x"}) for field in format.fields),
        answer=Answer(symbols=("x",), direction=answer.direction, width_of=answer.width_of, extra=answer.extra),
    )
    graph = ProblemGraph(bare, None, window.anchors, _EXPLORATION_LIMIT)
    witnesses, complete = find_witnesses(graph, window, _EXPLORATION_LIMIT)
    if not complete:
        raise TooManyError
    return [tuple(map(len, bare.split(witness.input))) for witness in witnesses]


def _prompt_cells(format: Format, lengths: Sequence[int]) -> Iterator[Cell | None]:
    """The cell at each position of a prompt, or None for a mark."""
    yield None
    for part, (field, length) in enumerate(zip(format.fields, lengths, strict=True)):
        yield from ((part, index) for index in range(length)[:: -1 if field.backwards else 1])
        yield None
