"""A pass of a transducer as a graph of its states."""

from collections import defaultdict
from collections.abc import Sequence

from rulebound.blocks import Arrow, Block, Graph, Node, Text
from rulebound.rules.transducer.edge_groups import MARKS, EdgeGroup, group_edges, reads_all_alike
from rulebound.rules.transducer.transducer import END, Pass, Step

# These trade what a diagram shows against whether it can be read. The table under it has everything.
MAX_STATES = 26  # a ring of more states is taller than a screen
_MAX_LABELS = 26  # with more arrows, their labels hide the states
_LABEL_LINES = 6  # further groups of edges on an arrow are only counted
_READS_WIDTH = 8  # letters for what a line of a label reads
_WRITES_WIDTH = 18  # and for what it writes


def state_diagram(one: Pass, spaced: bool, steps: Sequence[Step], caption: str) -> list[Block]:
    """The diagram of a pass, in which the `steps` of a row are marked."""
    if one.states > MAX_STATES:
        return [Text(f"With {one.states} states, this machine is too large to draw.")]
    groups = group_edges(one, spaced)
    pairs: dict[tuple[int, int], list[EdgeGroup]] = defaultdict(list)
    endings: dict[int, list[str]] = defaultdict(list)
    for group in groups:
        if group.target is not None:
            pairs[group.state, group.target].append(group)
        elif group.edges[0].writes:
            when = f"end with {group.top}" if group.top else "end"
            endings[group.state].append(f"{when}: {_cut(group.writes)}{MARKS[group.support]}")
    taken: dict[tuple[int, int], list[str]] = defaultdict(list)
    for number, step in enumerate(steps, 1):
        if step.column != END:
            taken[step.edge.state, step.edge.target].append(str(number))

    crowded = len(pairs) > _MAX_LABELS
    arrows = [Arrow(None, 0, ["start"], "start")]
    for (state, target), own in pairs.items():
        lines = [_line(group, reads_all_alike(groups, state)) for group in own]
        hint, numbers = f"{state} to {target}: {'; '.join(lines)}", taken[state, target]
        if crowded:
            lines = [f"step {', '.join(numbers)}"] if numbers else []
        elif len(lines) > _LABEL_LINES:
            lines[_LABEL_LINES - 1 :] = [f"and {len(lines) - _LABEL_LINES + 1} more"]
        is_weak = all(group.support != "sure" for group in own)
        arrows.append(Arrow(state, target, lines, hint, dashed=is_weak, marked=bool(numbers)))
    arrows += [Arrow(state, None, lines, "; ".join(lines)) for state, lines in endings.items()]
    visited = {step.edge.state for step in steps}
    nodes = [Node(str(state), state in visited) for state in range(one.states)]
    blocks: list[Block] = [Graph(nodes, arrows, "state diagram", caption, crowded)]
    if crowded:
        note = "There are too many arrows to label. Only the steps of one input are marked; the table has every edge."
        blocks.append(Text(note, "note"))
    return blocks


def _line(group: EdgeGroup, alone: bool) -> str:
    line = group.reads(_READS_WIDTH, alone)
    if group.edges[0].writes:
        line += f" / {_cut(group.writes)}"
    if group.action:
        line += f", {group.action}"
    return line + MARKS[group.support]


def _cut(text: str) -> str:
    return text if len(text) <= _WRITES_WIDTH else f"{text[: _WRITES_WIDTH - 3]}..."
