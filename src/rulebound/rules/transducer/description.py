"""A transducer as tables and as data."""

from typing import Any

from rulebound.blocks import Table
from rulebound.rules.transducer.edge_groups import edge_table, support_of
from rulebound.rules.transducer.transducer import END, OTHER, Edge, Pass, Transducer
from rulebound.rules.transducer.wording import describe_pass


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
