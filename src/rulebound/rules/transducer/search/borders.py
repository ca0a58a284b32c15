"""Where a small transducer gives a label to far more inputs than the rows of that label show.

If one label's rows are well-formed and the other's are random, a few states tell them apart, and are wrong on inputs
that are nearly well-formed. The rows then also fit the larger transducer that reads just the well-formed ones. So that
transducer runs beside the small one, and an input on which they differ ends in a guess.
"""

import math
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from statistics import median

from rulebound.rules.transducer.search.acceptors import Acceptor, infer_acceptor, surprise
from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.transducer.search.long_rows import LONG, MOST_COLUMNS
from rulebound.rules.transducer.transducer import END, Column, Edge, Pass
from rulebound.structure.example import Example

_SURPRISE = math.log(1e6)  # every edge is tested, and a false border costs answers
_MOST_STATES = 32  # of both together; beyond it the small transducer stays as it is
_ROWS = 2000  # that are compared, which bounds the time for a large file

Writes = tuple[str | None, ...]


class _Left(IntEnum):
    """How an input has left the acceptor: over a `BORDER`, or by an edge that the rows may lack by `CHANCE`."""

    BORDER = -1
    CHANCE = -2


def with_borders(found: InferredTransducer, rows: Sequence[Example]) -> InferredTransducer:
    """The rule, with further states if the rows of one of its two labels never go a way that the others often do.

    The copies of an edge keep its count of rows.
    """
    rule = found.rule
    transducers = [one for one in rule.passes if one.direction != "constant"]
    if (
        not found.settled
        or found.wrong
        or rule.needs
        or len(transducers) != 1
        or len({row.output for row in rows}) != 2
    ):
        return found
    (transducer,) = transducers
    tapes = [
        transducer.order(rule.tape.columns(row.input))[:-1] for row in rows[:_ROWS] if row not in found.unexplained
    ]
    columns = sorted({column for tape in tapes for column in tape})
    if transducer.picks or len(columns) > MOST_COLUMNS or median(map(len, tapes)) < LONG:
        return found
    codes = {column: chr(code) for code, column in enumerate(columns)}
    by_label: dict[Writes, list[str]] = {}
    for tape in tapes:
        by_label.setdefault(_run(transducer, tape), []).append("".join(map(codes.__getitem__, tape)))
    if len(by_label) != 2:
        return found
    for label, other in (tuple(by_label), tuple(by_label)[::-1]):
        acceptor = infer_acceptor(by_label[label])
        if not acceptor or not (borders := _borders(acceptor, by_label[label], by_label[other])):
            continue
        steps = [{columns[ord(code)]: target for code, target in own.items()} for own in acceptor]
        if not _beside(transducer, steps, {(state, columns[ord(code)]) for state, code in borders}, label, other):
            continue
        # The label's rows have a form of their own. So any step out of it counts, though few others get that far.
        ends = {_end_of(acceptor, tape) for tape in by_label[label]}
        missing = {(state, column) for state, own in enumerate(steps) for column in columns if column not in own}
        missing |= {(state, END) for state in range(len(steps)) if state not in ends}
        if edges := _beside(transducer, steps, missing, label, other):
            both = Pass(direction=transducer.direction, turned=transducer.turned, edges=tuple(edges))
            passes = tuple(both if one is transducer else one for one in rule.passes)
            return found._replace(rule=rule.model_copy(update={"passes": passes}))
    return found


def _run(transducer: Pass, tape: Sequence[Column]) -> Writes:
    steps = transducer.steps(tape[:: -1 if transducer.direction == "backwards" else 1]) or ()
    return tuple(symbol for step in steps for symbol in step.written)


def _end_of(acceptor: Acceptor, tape: str) -> int:
    return reduce(lambda state, code: acceptor[state][code], tape, 0)


def _borders(acceptor: Acceptor, own: Sequence[str], others: Sequence[str]) -> list[tuple[int, str]]:
    """The missing edges that so many `others` take that chance does not explain why none of its `own` rows does."""
    visits = Counter[int](), Counter[int]()
    exits = Counter[tuple[int, str]]()
    for tapes, counts in zip((own, others), visits, strict=True):
        for tape in tapes:
            state = 0
            for code in tape:
                counts[state] += 1
                if code not in acceptor[state]:
                    exits[state, code] += 1
                    break
                state = acceptor[state][code]
    return [key for key, count in exits.items() if surprise(count, visits[1][key[0]], visits[0][key[0]]) > _SURPRISE]


def _beside(
    transducer: Pass, steps: Sequence[dict[Column, int]], borders: set[tuple[int, Column]], label: Writes, other: Writes
) -> list[Edge] | None:
    """The edges of both transducers together. None if they never differ, or take too many states.

    The label is written at the end, though the transducer may have written it as soon as it was decided.
    """
    states: list[tuple[int, Writes, int]] = [(0, (), 0)]
    edges, differ = [], False
    for number, (state, written, place) in enumerate(states):
        for edge in (edge for edge in transducer.edges if edge.state == state):
            text = written + edge.writes
            if edge.reads == END:
                beyond = text == label and (place == _Left.BORDER or (place, END) in borders)
                differ |= beyond
                edges.append(Edge(number, END, other, 0) if beyond else edge._replace(state=number, writes=text))
                continue
            if None in text or (text != label[: len(text)] and text != other[: len(text)]):
                continue  # a guess that no label could follow
            left = _Left.BORDER if (place, edge.reads) in borders else _Left.CHANCE
            onward = place if place < 0 else steps[place].get(edge.reads or END, left)
            target = (edge.target, text, onward if _can_end(transducer, edge.target, text, label) else _Left.CHANCE)
            if target not in states:
                states.append(target)
            edges.append(edge._replace(state=number, writes=(), target=states.index(target)))
        if len(states) > _MOST_STATES:
            return None
    return edges if differ else None


def _can_end(transducer: Pass, state: int, written: Writes, label: Writes) -> bool:
    """Whether some input leads on from a state to the label."""
    reached = [(state, written)]
    for at, text in reached:
        for edge in (edge for edge in transducer.edges if edge.state == at):
            more = text + edge.writes
            if edge.reads == END and more == label:
                return True
            if edge.reads != END and more == label[: len(more)] and (edge.target, more) not in reached:
                reached.append((edge.target, more))
    return False
