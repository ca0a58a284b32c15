"""A transducer as the values of an exported module."""

from collections.abc import Mapping, Sequence
from typing import Any

from rulebound.rules.shared.module_source import Code, literal
from rulebound.rules.shared.portable.forms import Place
from rulebound.rules.transducer.edge_groups import support_of
from rulebound.rules.transducer.transducer import COPY, END, OTHER, Pass, Transducer
from rulebound.structure.format import Form


def transducer_values(
    rule: Transducer, rivals: Sequence[Transducer] = (), templates: Mapping[int, tuple[Place, ...]] | None = None
) -> dict[str, Any]:
    return {
        "template": "transducer/module.py.jinja",
        "form": rule.tape,
        "rule": _values(rule),
        "rivals": list(map(_values, rivals)),
        "templates": templates or {},
    }


def _values(rule: Transducer) -> dict[str, Any]:
    return {
        "tape": rule.tape,
        "laying": rule.tape.model_dump(exclude=set(Form.model_fields)),
        "spaced": rule.spaced,
        "needs": rule.needs,
        "only_picks": rule.only_picks,
        "passes": [{**dict(one), "edges": _edges(one, one.store is not None)} for one in rule.passes],
    }


def _edges(one: Pass, stacked: bool) -> list[Code]:
    """A line for each set of edges that differ only in what they read."""
    alike: dict[tuple[Any, ...], list[object]] = {}
    for edge in sorted(one.edges, key=lambda edge: (edge.state, edge.reads == END, not edge.reads, edge.reads or ())):
        reads: object = Code("OTHER" if edge.reads is OTHER else "END")
        if edge.reads:
            reads = edge.reads if len(edge.reads) > 1 else edge.reads[0]
        target = None if edge.reads == END else edge.target
        stack = (edge.top, Code("POP") if edge.pop else edge.push) if stacked else ()
        alike.setdefault((edge.state, edge.writes, target, support_of(edge), edge.pop, stack), []).append(reads)
    lines = []
    for (state, writes, target, support, _, stack), read in alike.items():
        written = [Code("COPY") if symbol is COPY else symbol for symbol in writes]
        lines.append(Code(literal((state, read, written, target, support, *stack), indent=16)))
    return lines
