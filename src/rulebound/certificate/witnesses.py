"""The product of the problem graph with a window: a short, real problem for everything the window can show."""

from collections.abc import Hashable
from itertools import islice

from rulebound.certificate.problem_graph import ProblemGraph, Tile, Zone
from rulebound.certificate.receptive_field import MARKS, Window
from rulebound.structure.example import Example
from rulebound.structure.format import ANSWER_SEGMENT

_SAMPLE_WHEN_TOO_MANY = 20_000  # views; a sample cannot certify, so it need only be likely to refute


def find_witnesses(graph: ProblemGraph, window: Window, limit: int) -> tuple[list[Example], bool]:
    """Problems, shortest first, that between them show every view; and whether that was possible within `limit`.

    A view is what the window holds around one query, with the token that must follow. Every state of the graph is
    reachable and can be completed, so the views are exactly those along its paths of the window's length. Past the
    limit only a sample is returned, which can still refute a model.
    """
    offsets = [offset for _, offset in window.cells]
    complete = True
    paths: dict[tuple[int, tuple[int, ...]], tuple[Tile, ...]] = {
        (state, ()): prefix for state, prefix in graph.prefix.items()
    }
    for offset in range(min(*offsets, -window.radius), max(*offsets, window.radius, 1) + 1):
        moves = _distinct_moves(graph, window, offset)
        longer: dict[tuple[int, tuple[int, ...]], tuple[Tile, ...]] = {}
        for (state, view), path in paths.items():
            for (following, sight), tile in moves[state].items():
                if (key := (following, (*view, sight))) not in longer:
                    longer[key] = (*path, tile)
            if len(longer) > limit:
                complete = False
                limit = min(limit, _SAMPLE_WHEN_TOO_MANY)
                longer = dict(islice(longer.items(), 0, None, len(longer) // limit))
                break
        paths = longer
    views: dict[tuple[int, ...], tuple[Tile, ...]] = {}
    for (state, view), path in paths.items():
        views.setdefault(view, path + graph.suffix[state])
    problems = dict.fromkeys(Example(*graph.spell(path)) for path in views.values())
    return sorted(problems, key=lambda example: len(example.input)), complete


def _distinct_moves(graph: ProblemGraph, window: Window, offset: int) -> dict[int, dict[tuple[int, int], Tile]]:
    """For each state, one tile for each pair of a next state and what the window sees of the tile at this offset."""
    seen = {segment for segment, where in window.cells if where == offset}
    fields = [index for index, field in enumerate(graph.format.fields) if field.name in seen]
    sees_answer = ANSWER_SEGMENT in seen or offset == 1  # the target
    sees_edges = abs(offset) <= window.radius and window.radius > 0
    sees_zone = sees_edges or not seen.isdisjoint(MARKS)
    sights: dict[Hashable, int] = {}
    moves: dict[int, dict[tuple[int, int], Tile]] = {}
    for state, edges in graph.edges.items():
        moves[state] = {}
        for tile, following in edges:
            if offset == 0 and tile.zone not in (Zone.EQUALS, Zone.ANSWER):
                continue
            sight = (
                tuple(tile.cells[index] for index in fields),
                tile.answer if sees_answer else None,
                tile.zone if sees_zone else None,
                tuple(cell is None for cell in tile.cells) if sees_edges else None,
                tile.anchors if offset == 0 else None,
            )
            moves[state].setdefault((following, sights.setdefault(sight, len(sights))), tile)
    return moves
