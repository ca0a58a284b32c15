"""A machine's edges, grouped where they act alike, and as tables that a person can read."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from rulebound.blocks import Table
from rulebound.errors import quote
from rulebound.rules.transducer.transducer import COPY, END, OTHER, Column, Edge, Pass
from rulebound.rules.transducer.wording import list_columns, shortened, show_action, show_top
from rulebound.structure.format import text_of

Support = Literal["sure", "unsure", "guessed"]

MARKS: dict[Support, str] = {"sure": "", "unsure": "?", "guessed": "*"}
_MEANINGS: dict[Support, str] = {
    "unsure": "rows take it, but too few to settle where it leads",
    "guessed": "no row takes it",
}
_LONGEST_LIST = 30  # lines; about what a screen holds
_GRID_COLUMNS = 16  # a grid with more kinds of symbol is wider than a screen
_READS_WIDTH = 60  # letters for the symbols that a line reads; the rest are counted


class EdgeGroup(NamedTuple):
    """The edges of one state that write alike, lead to one state, and are equally well supported.

    With a counter or a stack, they also ask the same of its `top` and have one `action`. Both are in words.
    """

    edges: list[Edge]
    writes: str
    top: str = ""
    action: str = ""

    @property
    def state(self) -> int:
        return self.edges[0].state

    @property
    def target(self) -> int | None:
        return None if self.edges[0].reads == END else self.edges[0].target

    @property
    def support(self) -> Support:
        return support_of(self.edges[0])

    def reads(self, limit: int, alone: bool = False) -> str:
        """If the state has no edges for single symbols, the one for all others stands `alone`."""
        if self.edges[0].reads is OTHER:
            return "any symbol" if alone else "any other"
        columns = list_columns(edge.reads for edge in self.edges if edge.reads)
        symbols = shortened(columns, limit) if columns else "the end"
        return f"{symbols} with {self.top}" if self.top else symbols


def support_of(edge: Edge) -> Support:
    return "sure" if edge.sure else "unsure" if edge.rows else "guessed"


def group_edges(one: Pass, spaced: bool) -> list[EdgeGroup]:
    """By state; within a state the named symbols come first, then any other, then the end.

    What an edge writes is shown as it will stand in the answer, also in a pass that is turned.
    """
    groups: dict[tuple[int, int, str, int, Support, str, str], list[Edge]] = defaultdict(list)
    for edge in sorted(one.edges, key=lambda edge: (edge.state, _kind(edge), edge.top or "", edge.reads or ())):
        edge = edge._replace(writes=edge.writes[:: -1 if one.turned else 1])
        store = (
            show_top(one.store, edge.top) if one.store and edge.top is not None else "",
            show_action(edge, one.store),
        )
        groups[edge.state, _kind(edge), _writes(edge, spaced), edge.target, support_of(edge), *store].append(edge)
    # A symbol that happens to be the one which its neighbours write is stored as a copy.
    for key, edges in list(groups.items()):
        if len(edges) == 1 and edges[0].reads and COPY in edges[0].writes:
            literal = [edges[0].reads[0] if symbol is COPY else symbol for symbol in edges[0].writes]
            if (other := (*key[:2], quote(text_of(literal, spaced)), *key[3:])) in groups:
                groups[other] += groups.pop(key)
    return [EdgeGroup(edges, key[2], *key[-2:]) for key, edges in groups.items()]


def reads_all_alike(groups: Sequence[EdgeGroup], state: int) -> bool:
    return not any(group.edges[0].reads for group in groups if group.state == state)


def edge_table(one: Pass, spaced: bool, title: str) -> Table:
    """A line for each group. If that is long and there are few kinds of symbol, a line for each state instead."""
    groups = group_edges(one, spaced)
    if (
        len(groups) > _LONGEST_LIST
        and one.states > 2
        and not one.store
        and len(kinds := _kinds(groups)) <= _GRID_COLUMNS
    ):
        return _grid(one, groups, kinds, title)
    alone = [reads_all_alike(groups, state) for state in range(one.states)]
    rows = [
        [
            group.state,
            group.reads(_READS_WIDTH, alone[group.state]),
            group.writes,
            _then(group),
            count_span([edge.rows for edge in group.edges]),
            group.support,
        ]
        for group in groups
    ]
    note = "It starts in state 0. Rows: how many of your rows take the edge, for each of its symbols."
    note += "".join(f" {kind.capitalize()}: {_MEANINGS[kind]}." for kind in _weak(groups))
    return Table(title, ["state", "reads", "writes", "then", "rows", "evidence"], rows, note)


def _then(group: EdgeGroup) -> str:
    goes = "stop" if group.target is None else "stay" if group.target == group.state else f"go to {group.target}"
    return f"{group.action}, {goes}" if group.action else goes


def _kinds(groups: Sequence[EdgeGroup]) -> list[list[Column | None]]:
    """What edges read, sorted into kinds that act alike in every state."""
    members: dict[Column | None, list[int]] = defaultdict(list)
    for number, group in enumerate(groups):
        for edge in group.edges:
            members[edge.reads].append(number)
    kinds: dict[tuple[int, ...], list[Column | None]] = defaultdict(list)
    for reads in sorted(members, key=lambda reads: (reads == END, reads is OTHER, reads or ())):
        kinds[tuple(members[reads])].append(reads)
    return list(kinds.values())


def _grid(one: Pass, groups: Sequence[EdgeGroup], kinds: Sequence[Sequence[Column | None]], title: str) -> Table:
    cells: dict[tuple[int, Column | None], str] = {}
    for group in groups:
        goes = "" if group.target is None else f">{group.target}"
        writes = "" if goes and not group.edges[0].writes else group.writes
        text = f"{writes} {goes}".strip() + MARKS[group.support]
        cells.update(((edge.state, edge.reads), text) for edge in group.edges)
    rows = [
        [
            state,
            *(cells.get((state, kind[0]), "") for kind in kinds),
            count_span([edge.rows for edge in one.edges if edge.state == state and edge.rows] or [0]),
        ]
        for state in range(one.states)
    ]
    headings = [EdgeGroup([Edge(0, reads, (), 0) for reads in kind], "").reads(16) for kind in kinds]
    note = (
        "It starts in state 0. A cell has what the state writes on reading that column's symbols, and after > the next "
        "state. Rows: the fewest and the most of your rows that take one of the state's edges."
    )
    note += "".join(f" {MARKS[kind]} is {kind}: {_MEANINGS[kind]}." for kind in _weak(groups))
    return Table(title, ["state", *headings, "rows"], rows, note)


def _weak(groups: Sequence[EdgeGroup]) -> list[Support]:
    return [kind for kind in _MEANINGS if any(group.support == kind for group in groups)]


def _kind(edge: Edge) -> int:
    return 1 if edge.reads is OTHER else 2 if edge.reads == END else 0


def _writes(edge: Edge, spaced: bool) -> str:
    read = edge.reads[0] if edge.reads and len(edge.reads) == 1 else ""
    relative = {read.upper(): "upper case", read.lower(): "lower case", read: "copy", COPY: "copy"}
    pieces = []
    for is_relative, symbols in groupby(edge.writes, relative.__contains__):
        if is_relative:
            pieces += [relative[symbol] for symbol in symbols]
        else:
            pieces.append(quote(text_of(list(filter(None, symbols)), spaced)))
    return " + ".join(pieces) or "nothing"


def count_span(counts: Sequence[int]) -> str:
    return f"{min(counts):,} to {max(counts):,}" if min(counts) < max(counts) else f"{counts[0]:,}"
