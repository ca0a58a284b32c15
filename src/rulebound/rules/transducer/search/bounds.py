"""What the rows settle of a transducer whose inputs cannot be longer than they are."""

from collections.abc import Sequence

from rulebound.rules.shared.lengths import looks_bounded
from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.transducer.transducer import END, MAX_STATES, Column, Edge, Pass
from rulebound.structure.example import Example


def within_bounds(found: InferredTransducer, rows: Sequence[Example]) -> InferredTransducer:
    """For a bounded field, the rule that vouches for no longer inputs, and so need not have stopped growing."""
    rule = found.rule
    tapes = [rule.tape.columns(row.input) for row in rows if row not in found.unexplained]
    if rule.needs or not looks_bounded(list(map(len, tapes))):
        return found
    passes = tuple(_with_last_states(one, tapes) for one in rule.passes)
    runs = ([step.edge for one in passes for step in one.steps(tape) or ()] for tape in tapes)
    weak_row_share = sum(any(edge.rows == 1 or not edge.sure for edge in edges) for edges in runs) / len(tapes)
    support = found.support._replace(weak_row_share=min(weak_row_share, found.support.weak_row_share))
    return found._replace(rule=rule.model_copy(update={"passes": passes}), support=support, bounded=True)


def _with_last_states(one: Pass, tapes: Sequence[Sequence[Column]]) -> Pass:
    """No row shows where an edge leads that only last symbols take. So it leads to a state that reads only the end."""
    inner = {step.edge for tape in tapes for step in (one.steps(tape) or ())[:-2]}
    last = [edge for edge in one.edges if edge.rows and edge.reads != END and not edge.sure and edge not in inner]
    ends = {edge: end.writes for edge in last if (end := one.edge(edge.target, END))}
    states = {writes: state for state, writes in enumerate(dict.fromkeys(ends.values()), one.states)}
    if one.picks or one.states + len(states) > MAX_STATES:
        return one
    edges = [edge._replace(target=states[ends[edge]], sure=True) if edge in ends else edge for edge in one.edges]
    for writes, state in states.items():
        edges.append(Edge(state, END, writes, 0, sum(edge.rows for edge in ends if ends[edge] == writes), sure=True))
    return Pass.model_validate({**one.model_dump(), "edges": edges})
