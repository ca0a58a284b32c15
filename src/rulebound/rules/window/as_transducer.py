"""A small transducer for a window whose rows show only some of its contexts, as those of sums do.

Such a table answers few long inputs. If the window never looks ahead, what it sees of earlier columns often comes down
to a few states, like a carry. The rows can settle every edge of that transducer, and a certificate can then use it.
"""

from collections.abc import Sequence
from itertools import zip_longest

from rulebound.rules.shared.lengths import LONG_ROWS
from rulebound.rules.transducer.search.coding import Codes, Pair
from rulebound.rules.transducer.search.inferred import SPARE_LENGTH
from rulebound.rules.transducer.search.merging import StateMerger, run_table
from rulebound.rules.transducer.search.support import edge_support
from rulebound.rules.transducer.transducer import BLANK, END, Pass
from rulebound.rules.window.plan import Plan
from rulebound.structure.example import Example

_WORK = 400_000  # steps of merging; every window that is `ok` may pay this, so it is kept small
_MOST_STATES = 12  # holds the carry of a product with one digit; larger ones are seldom settled
_SYMBOLS = 30_000  # of rows that it is inferred from; all rows check it
_ENOUGH_COVER = 0.999  # a table with more already answers most inputs of a few hundred symbols


def window_as_transducer(plan: Plan, rows: Sequence[Example], cover: float) -> Pass | None:
    """A transducer that writes one symbol for each column, and the `extra` ones at the end; or None.

    The rows are in random order and fit the plan. It has only edges that they settle, and none of them contradicts it.
    None is sought if the table has all but a trace of the contexts, as the `cover` of its `Score` shows.
    """
    if cover >= _ENOUGH_COVER or not _reads_in_step(plan):
        return None
    codes = Codes()
    pairs = [_coded(plan, row, codes) for row in rows]
    first = pairs[: max(1, _SYMBOLS * len(pairs) // sum(len(tape) for tape, _ in pairs))]
    merger = StateMerger(first)
    merger.run(_MOST_STATES, max_work=_WORK + 1)
    if not merger.done:
        return None
    table = merger.table()
    edges, support = edge_support(table, first, list(codes), least=1)
    longest = sorted(len(tape) for tape, _ in first)[-min(LONG_ROWS, len(first))]
    settled = support.suffices and support.distinguishing_length <= longest - SPARE_LENGTH
    sure = tuple(edge for edge in edges if edge.sure)
    in_step = all(len(edge.writes) == (plan.answer.extra if edge.reads == END else 1) for edge in sure)
    if not settled or not in_step or any(run_table(table, 0, tape) not in (None, output) for tape, output in pairs):
        return None
    forwards = plan.answer.direction == "left-to-right"
    return Pass(direction="forwards" if forwards else "backwards", turned=not forwards, edges=sure)


def _reads_in_step(plan: Plan) -> bool:
    """Whether all fields start with the answer and end no later, and no column depends on a later one."""
    answer = plan.answer
    step = 1 if answer.direction == "left-to-right" else -1
    looks_back = all(not field.ends and all(offset * step <= 0 for offset in field.offsets) for field in plan.fields)
    flush = all(map(plan.starts_with_answer, plan.fields))
    return looks_back and flush and answer.extra >= 0 and (answer.width_of == "longest" or len(plan.fields) == 1)


def _coded(plan: Plan, row: Example, codes: Codes) -> Pair:
    """A row's columns and its padded answer, both in the order of writing."""
    fields = plan.split(row.input)
    parts = (
        part if plan.runs_with_answer(field) else part[::-1] for field, part in zip(plan.fields, fields, strict=True)
    )
    answer = plan.encode_answer(row.output, plan.width(list(map(len, fields))))
    return codes.pair(zip_longest(*parts, fillvalue=BLANK), map(plan.vocabulary.__getitem__, answer))
