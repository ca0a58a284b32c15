"""A transducer as tables, as data and as the blocks of a report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rulebound.blocks import Block, Cell, Code, Table, Text
from rulebound.rules.transducer.edge_groups import edge_table, support_of
from rulebound.rules.transducer.state_diagram import state_diagram
from rulebound.rules.transducer.traced_row import step_table, trace_one
from rulebound.rules.transducer.transducer import END, OTHER, Edge, Pass, Transducer
from rulebound.rules.transducer.wording import describe_pass, describe_rule
from rulebound.structure.example import Example

_MAX_PASSES = 8  # each takes about a screen of the page
_MAX_LINES = 300  # of a table on the page, which must stay small

GIVES_AWAY = (
    "The machine was found by counting; gradient descent did not find it. The model was trained on every edge of that "
    "machine, and the layout moves its pointer over the input. Its answers come from its weights, which write the "
    "machine's states and symbols."
)
_KEY = (
    'A circle is a state. An arrow says what is read and, after a slash, what is written; "end" is what a state writes '
    "when the input is over. A ? marks an unsure edge and a * a guessed one, and an arrow with only such edges is "
    "dashed."
)


def describe_transducer(rule: Transducer, examples: Sequence[Example]) -> list[Block]:
    """The passes that count or remember come before those that only pick symbols, if not all can be shown."""
    example, traces = trace_one(rule, examples)
    key = [_KEY]
    if example is not None:
        answer = Code(example.output) or "an empty answer"
        key += [" The input ", Code(example.input), ", which gives ", answer, ", takes the thick arrows."]
    blocks: list[Block] = [*map(Text, describe_rule(rule)), Text(key)]
    tables = pass_tables(rule)
    for number in sorted(sorted(tables, key=lambda number: bool(rule.passes[number - 1].picks))[:_MAX_PASSES]):
        one, steps, title = rule.passes[number - 1], traces[number - 1], "".join(tables[number].title)
        heading = f"{title}: {describe_pass(one, rule.spaced)}" if len(tables) > 1 else title
        blocks += [Text(heading, "heading"), *state_diagram(one, rule.spaced, steps, heading)]
        if steps:
            blocks.append(step_table(one, rule.spaced, steps))
        blocks.append(replace(edge_listing(tables[number], "table", _MAX_LINES), title="Table", caption=title))
    if (left_out := len(tables) - _MAX_PASSES) > 0:
        words = [f"{left_out} further passes are left out; ", Code("rulebound explain --json"), " has them."]
        blocks.append(Text(words, "note"))
    return blocks


def edge_listing(table: Table, name: str, most_rows: int) -> Table:
    """A table of edges for a report, in which those that few rows vouch for stand out."""
    rows = [
        [Cell(str(value), style="weak") for value in row] if row[-1] in ("unsure", "guessed") else row
        for row in table.rows
    ]
    return replace(table, rows=rows).listing(name, most_rows)


def pass_tables(rule: Transducer) -> dict[int, Table]:
    """The table of each pass that reads the input, by its number from 1."""
    several = len(rule.passes) > 1
    return {
        number: edge_table(one, rule.spaced, f"Pass {number}" if several else "The machine")
        for number, one in enumerate(rule.passes, 1)
        if one.direction != "constant"
    }


def pass_as_dict(one: Pass, spaced: bool) -> dict[str, Any]:
    return {
        "words": describe_pass(one, spaced),
        "direction": one.direction,
        "turned": one.turned,
        "states": one.states,
        "drops": one.drops,
        "store": one.store,
        "edges": [_edge(edge, one.store is not None) for edge in one.edges],
    }


def _edge(edge: Edge, store: bool) -> dict[str, Any]:
    return {
        "state": edge.state,
        "reads": "other" if edge.reads is OTHER else list(edge.reads) or "end",
        "writes": list(edge.writes),
        "target": None if edge.reads == END else edge.target,
        "rows": edge.rows,
        "evidence": support_of(edge),
        **({"top": edge.top, "push": edge.push, "pop": edge.pop} if store else {}),
    }
