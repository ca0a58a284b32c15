"""Where a graph's circles, arrows and labels go, in pixels, with y growing downwards.

Graphviz is given sizes and no text, and only its coordinates are taken. So it needs no fonts, and the installed ones
cannot change a drawing.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pygraphviz import AGraph

from rulebound.blocks import Arrow, Graph

RADIUS = 19  # holds a number of two digits
_NODE_FONT, _LABEL_FONT = 14, 11  # pixels
_LETTER, _LINE = 6.7, 14  # the width of a letter and the height of a line in the labels' fixed-width font
_GAP = 26  # the shortest arrow, which still shows a line behind its head
_MARGIN = 6  # keeps thick lines inside the picture
_INK, _GREY, _FAINT, _MARKED, _MARKED_FILL = "#1b2229", "#56606b", "#c5ccd3", "#b04a00", "#fdf1e7"

Point = tuple[float, float]


class Curve(NamedTuple):
    points: list[Point]  # its start, and then three for each cubic Bézier segment
    head: list[Point]  # a triangle
    colour: str
    width: float
    arrow: Arrow


class Disc(NamedTuple):
    centre: Point
    fill: str
    colour: str


class Label(NamedTuple):
    """One line, centred on a point of its baseline."""

    place: Point
    text: str
    colour: str
    size: int
    weight: str


class Drawing(NamedTuple):
    width: float
    height: float
    curves: list[Curve]
    discs: list[Disc]
    labels: list[Label]


def _place(graph: Graph) -> tuple[AGraph, list[Any]]:
    """The graph with its positions, and its edge for each arrow. Graphviz takes sizes in inches, of 72 pixels."""
    # It leaves no room beside a loop for its label, so the columns are moved apart.
    loops = [_size(arrow.lines)[0] - 2 * RADIUS for arrow in graph.arrows if arrow.source == arrow.target]
    placed = AGraph(directed=True, strict=False, rankdir="LR", nodesep=0.3, ranksep=max([_GAP, *loops]) / 72)
    placed.node_attr.update(label="", shape="circle", fixedsize=True, width=2 * RADIUS / 72)
    for number in range(len(graph.nodes)):
        placed.add_node(number, pos=_in_ring(number, len(graph.nodes)))
    edges = []
    for number, arrow in enumerate(graph.arrows):
        (width, height), label = _size(arrow.lines), {}
        ends = [f"end {number}" if end is None else end for end in (arrow.source, arrow.target)]
        if arrow.source is None or arrow.target is None:  # its label stands at its loose end
            beside = (arrow.source or arrow.target or 0) - (0.5 if arrow.source is None else 0)
            place = _in_ring(beside, len(graph.nodes), RADIUS + _GAP + max(width, height) / 2)
            placed.add_node(f"end {number}", shape="box", width=width / 72, height=height / 72, pos=place)
        elif arrow.lines:
            label = {"label": f'<<table border="0"><tr><td width="{width}" height="{height}"></td></tr></table>>'}
        placed.add_edge(*ends, key=str(number), **label)
        edges.append(placed.get_edge(*ends, key=str(number)))
    # "dot" finds places for the nodes. With many arrows that is slow and tangled, so "nop" keeps those in the ring.
    placed.layout("nop" if graph.crowded else "dot")
    return placed, edges


def lay_out(graph: Graph) -> Drawing:
    placed, edges = _place(graph)
    left, bottom, right, top = map(float, placed.graph_attr["bb"].split(","))

    def point(text: str, down: float = 0) -> Point:
        x, y = map(float, text.removeprefix("e,").split(","))
        return round(x - left + _MARGIN, 1), round(top - y + _MARGIN + down, 1)

    drawing = Drawing(round(right - left) + 2 * _MARGIN, round(top - bottom) + 2 * _MARGIN, [], [], [])
    for arrow, edge in sorted(zip(graph.arrows, edges, strict=True), key=lambda pair: pair[0].marked):
        tip, *points = map(point, edge.attr["pos"].split())
        colour = _MARKED if arrow.marked else _FAINT if graph.crowded and not arrow.lines else _GREY
        drawing.curves.append(Curve(points, _head(points[-1], tip), colour, 2.4 if arrow.marked else 1, arrow))
        loose = [node.attr["pos"] for node, end in zip(edge, (arrow.source, arrow.target), strict=True) if end is None]
        for number, line in enumerate(arrow.lines, 1):
            place = point(loose[0] if loose else edge.attr["lp"], _LINE * (number - len(arrow.lines) / 2 - 0.25))
            drawing.labels.append(Label(place, line, _MARKED if arrow.marked else _INK, _LABEL_FONT, "normal"))
    for number, node in enumerate(graph.nodes):
        centre = placed.get_node(number).attr["pos"]
        drawing.discs.append(Disc(point(centre), *((_MARKED_FILL, _MARKED) if node.marked else ("#ffffff", _INK))))
        drawing.labels.append(Label(point(centre, _NODE_FONT / 3), node.label, _INK, _NODE_FONT, "bold"))
    return drawing


def _in_ring(place: float, count: int, outside: float = 0) -> str:
    """Clockwise from the left, in a ring that grows with the count until it fills a screen."""
    radius, angle = min(330, 110 + 20 * count) + outside, math.tau * place / count
    return f"{-1.25 * radius * math.cos(angle):.1f},{radius * math.sin(angle):.1f}"


def _size(lines: Sequence[str]) -> tuple[int, int]:
    """With a letter to spare."""
    return round(_LETTER * (1 + max(map(len, lines), default=0))), _LINE * max(1, len(lines))


def _head(base: Point, tip: Point) -> list[Point]:
    across, down = 0.4 * (tip[1] - base[1]), 0.4 * (base[0] - tip[0])
    return [tip, *((round(base[0] + side * across, 1), round(base[1] + side * down, 1)) for side in (1, -1))]
