"""Where a state diagram's circles, arrows and labels go. Points are complex numbers, with y growing downwards."""

import cmath
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rulebound.rules.transducer.edge_groups import MARKS, EdgeGroup, group_edges, reads_all_alike
from rulebound.rules.transducer.transducer import END, Pass, Step

MAX_STATES = 26
RADIUS = 19
_MOST_LABELS = 26
_LONGEST_CHAIN = 6
_LINES, _READS_WIDTH, _WRITES_WIDTH = 3, 8, 18
_LETTER, _LINE_HEIGHT = 6.7, 14
_LOOP, _MOST_BEND = 46, 56
_MARGIN = 8
_LABEL_PLACES = (0.5, 0.38, 0.62, 0.28, 0.72, 0.2, 0.8)


class Label(NamedTuple):
    centre: complex
    lines: list[str]

    @property
    def size(self) -> complex:
        return complex(_LETTER * max(map(len, self.lines)) + 6, _LINE_HEIGHT * len(self.lines) + 2)

    @property
    def corner(self) -> complex:
        return self.centre - self.size / 2


class Arrow(NamedTuple):
    """`path` and `head` are SVG. An arrow is `sure` if any of its edges is, and `taken` if the traced row takes one."""

    path: str
    head: str
    title: str
    label: Label | None
    sure: bool
    taken: bool


class Node(NamedTuple):
    """`ending` says what the state writes at the end of the input."""

    state: int
    centre: complex
    ending: Label | None
    visited: bool


class Diagram(NamedTuple):
    """If it is `crowded`, only the arrows of the traced row are labelled, with the numbers of its steps."""

    corner: complex
    size: complex
    nodes: list[Node]
    arrows: list[Arrow]
    crowded: bool


def draw_states(one: Pass, spaced: bool, steps: Sequence[Step]) -> Diagram | None:
    """The diagram of a pass with a row's `steps` in it, or None if it has too many states to read."""
    if one.states > MAX_STATES:
        return None
    groups = group_edges(one, spaced)
    pairs: dict[tuple[int, int], list[EdgeGroup]] = defaultdict(list)
    for group in groups:
        if group.target is not None:
            pairs[group.state, group.target].append(group)
    taken: dict[tuple[int, int], list[str]] = defaultdict(list)
    for number, step in enumerate(steps, 1):
        if step.column != END:
            taken[step.edge.state, step.edge.target].append(str(number))
    crowded = len(pairs) > _MOST_LABELS
    chain = one.states <= _LONGEST_CHAIN and all(abs(state - target) <= 1 for state, target in pairs)
    lines = {pair: [_line(group, reads_all_alike(groups, pair[0])) for group in own] for pair, own in pairs.items()}
    if crowded:
        shown = {pair: [f"step {', '.join(taken[pair])}"] if pair in taken else [] for pair in pairs}
    else:
        shown = {pair: _first(own, _LINES * (2 if chain else 1)) for pair, own in lines.items()}
    if chain:
        widest = max((Label(0j, own).size.real for own in shown.values()), default=0)
        centres, outwards = _in_a_row(one.states, 2 * widest + 30)
    else:
        centres, outwards = _in_a_ring(_ring_order(one, pairs, crowded))

    endings: dict[int, list[str]] = defaultdict(list)
    for group in (group for group in groups if group.target is None and group.edges[0].writes):
        when = f" with {group.top}" * bool(group.top)
        endings[group.state].append(f"end{when}: {_cut(group.writes)}{MARKS[group.support]}")
    nodes = []
    for state, centre in centres.items():
        ending = None
        if state in endings:
            side = -outwards[state] if chain else outwards[state]
            point = centre + side * RADIUS
            if not chain and (state, state) in pairs:
                # It goes beyond the loop, and beyond that loop's label.
                point = centre + side * _LOOP
                if shown[state, state]:
                    point = 2 * _beside(point, side, shown[state, state]).centre - point
            ending = _beside(point, side, endings[state])
        nodes.append(Node(state, centre, ending, any(step.edge.state == state for step in steps)))

    entry = -1 if chain else outwards[0] * cmath.rect(1, -0.8)
    tip = centres[0] + entry * RADIUS
    tail = tip + 30 * entry
    arrows = [Arrow(_path("L", tail, tip), _head(tip, -entry), "start", _beside(tail, entry, ["start"]), True, False)]
    boxes = [(centre, complex(2 * RADIUS, 2 * RADIUS)) for centre in centres.values()]
    boxes += [(label.centre, label.size) for label in (arrows[0].label, *(node.ending for node in nodes)) if label]
    for (state, target), own in sorted(pairs.items(), key=lambda pair: pair[0][0] != pair[0][1]):
        if state == target:
            path, head, label = _loop(centres[state], outwards[state], shown[state, target])
            boxes.append((centres[state] + outwards[state] * _LOOP * 0.7, complex(_LOOP, _LOOP) * 0.7))
        else:
            bend = 0.0 if (target, state) not in pairs else 0.04 if crowded else 0.2
            others = [centre for other, centre in centres.items() if other not in (state, target)]
            control = _control(centres[state], centres[target], bend, others)
            path, head, label = _curve(centres[state], control, centres[target], shown[state, target], boxes, chain)
        boxes += [(label.centre, label.size)] if label else []
        title = f"{state} to {target}: {'; '.join(lines[state, target])}"
        sure = any(group.support == "sure" for group in own)
        arrows.append(Arrow(path, head, title, label, sure, (state, target) in taken))

    corners = [centre + sign * size / 2 for centre, size in boxes for sign in (-1, 1)]
    low = complex(min(point.real for point in corners) - _MARGIN, min(point.imag for point in corners) - _MARGIN)
    high = complex(max(point.real for point in corners) + _MARGIN, max(point.imag for point in corners) + _MARGIN)
    return Diagram(low, high - low, nodes, sorted(arrows, key=lambda arrow: arrow.taken), crowded)


def _in_a_row(count: int, distance: float) -> tuple[dict[int, complex], dict[int, complex]]:
    """Each state's centre, and the direction in which it has room."""
    return {state: complex(max(170, distance) * state) for state in range(count)}, dict.fromkeys(range(count), -1j)


def _in_a_ring(order: Sequence[int]) -> tuple[dict[int, complex], dict[int, complex]]:
    outwards = {state: -cmath.rect(1, math.tau * place / len(order)) for place, state in enumerate(order)}
    height = min(330, 110 + 20 * len(order))
    return {state: complex(1.25 * height * way.real, height * way.imag) for state, way in outwards.items()}, outwards


def _ring_order(one: Pass, pairs: dict[tuple[int, int], list[EdgeGroup]], crowded: bool) -> list[int]:
    """States that lead to each other stand side by side where they can, so that few arrows cross."""
    order = [0]
    while rest := [state for state in range(one.states) if state not in order]:
        order.append(next((state for state in rest if (order[-1], state) in pairs and not crowded), rest[0]))
    return order


def _loop(centre: complex, way: complex, lines: list[str]) -> tuple[str, str, Label | None]:
    left, right = (way * cmath.rect(1, turn) for turn in (-0.42, 0.42))
    tip, reach = centre + right * RADIUS, _LOOP * 1.35
    path = _path("C", centre + left * RADIUS, centre + left * reach, centre + right * reach, tip)
    return path, _head(tip, -right), _beside(centre + way * (_LOOP + 2), way, lines) if lines else None


def _control(start: complex, end: complex, bend: float, others: Sequence[complex]) -> complex:
    """The point that an arrow bends towards: by `bend` to its left, or else so that it passes the other states."""
    left = (end - start) * -1j
    controls = [(start + end) / 2 + left / abs(left) * min(bend * abs(left), _MOST_BEND)]
    controls += [(start + end) / 2 + left * share for share in (0.3, -0.4)]

    def is_clear(control: complex) -> bool:
        points = [_along(start, control, end, step / 10) for step in range(1, 10)]
        return all(abs(point - other) > RADIUS + 8 for point in points for other in others)

    return next(filter(is_clear, controls), controls[0])


def _along(start: complex, control: complex, end: complex, share: float) -> complex:
    return (1 - share) ** 2 * start + 2 * share * (1 - share) * control + share**2 * end


def _curve(
    start: complex, control: complex, end: complex, lines: list[str], boxes: list[tuple[complex, complex]], beside: bool
) -> tuple[str, str, Label | None]:
    """An arrow, with its label on or `beside` it, where that covers least of the `boxes`."""
    left = (end - start) * -1j / abs(end - start)
    start, end = (point + RADIUS * (control - point) / abs(control - point) for point in (start, end))
    label = None
    if lines:
        points = [_along(start, control, end, share) for share in _LABEL_PLACES]
        choices = [] if beside else [Label(point, lines) for point in points]
        choices += [_beside(point, left, lines) for point in points]
        label = min(choices, key=lambda choice: sum(_overlap(choice, *box) for box in boxes))
    return _path("Q", start, control, end), _head(end, (end - control) / abs(end - control)), label


def _overlap(label: Label, centre: complex, size: complex) -> float:
    room, apart = (label.size + size) / 2, label.centre - centre
    return max(0, room.real + 4 - abs(apart.real)) * max(0, room.imag + 2 - abs(apart.imag))


def _beside(point: complex, way: complex, lines: list[str]) -> Label:
    """A label that lies wholly beyond a point, in this direction."""
    half = Label(0j, lines).size / 2
    scale = 1 / max(abs(way.real), abs(way.imag))
    return Label(point + 3 * way + scale * complex(half.real * way.real, half.imag * way.imag), lines)


def _head(tip: complex, way: complex) -> str:
    return " ".join(map(_point, (tip, tip - way * (10 + 4j), tip - way * (10 - 4j))))


def _path(kind: str, start: complex, *points: complex) -> str:
    return f"M{_point(start)} {kind}{' '.join(map(_point, points))}"


def _point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _line(group: EdgeGroup, alone: bool) -> str:
    writes = f" / {_cut(group.writes)}" if group.edges[0].writes else ""
    return f"{group.reads(_READS_WIDTH, alone)}{writes}{f', {group.action}' * bool(group.action)}{MARKS[group.support]}"


def _first(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[: most - 1], f"and {len(lines) - most + 1} more"]


def _cut(text: str) -> str:
    return text if len(text) <= _WRITES_WIDTH else f"{text[: _WRITES_WIDTH - 3]}..."
