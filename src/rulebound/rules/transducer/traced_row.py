"""One row traced through a transducer, step by step."""

from collections.abc import Sequence

from rulebound.blocks import Code, Table
from rulebound.errors import RuleboundError, quote
from rulebound.rules.shared.description import MAX_SHOWN_SYMBOLS, SHOWN_SYMBOLS
from rulebound.rules.transducer.transducer import END, Pass, Step, Transducer
from rulebound.rules.transducer.wording import show_column, show_top
from rulebound.structure.example import Example
from rulebound.structure.format import text_of


def trace_one(rule: Transducer, rows: Sequence[Example]) -> tuple[Example | None, list[list[Step]]]:
    """A short row that the rule explains and that takes many different edges, and its steps in each pass."""
    traces = {row: trace for row in rows if (trace := _trace(rule, row))}

    def dullness(row: Example) -> tuple[int, int]:
        edges = sum(len({(step.edge.state, step.edge.target) for step in steps}) for steps in traces[row])
        return max(0, max(map(len, traces[row])) - 1 - SHOWN_SYMBOLS), -edges

    example = min(traces, key=dullness, default=None)
    return example, [[] for _ in rule.passes] if example is None else traces[example]


def _trace(rule: Transducer, row: Example) -> list[list[Step]] | None:
    try:
        columns = rule.tape.columns(row.input)
    except RuleboundError:
        return None
    if len(columns) > MAX_SHOWN_SYMBOLS or rule.answer(row.input) != row.output:
        return None
    return [one.steps(columns) or [] for one in rule.passes]


def step_table(one: Pass, spaced: bool, steps: Sequence[Step]) -> Table:
    reads, writes = [], []
    for step in steps:
        read = "the end" if step.column == END else show_column(step.column)
        if one.store and step.edge.top is not None:
            read += f" with {show_top(one.store, step.edge.top)}"
        reads.append(Code(read))
        written = step.written[:: -1 if one.turned else 1]
        writes.append(Code(quote(text_of(written, spaced)) if written else ""))
    answer = text_of(one.finished([symbol for step in steps for symbol in step.written]), spaced)
    return Table(
        ["That input, step by step: this writes ", Code(answer) or "nothing"],
        ["Step", *map(str, range(1, len(steps) + 1))],
        [["In state", *(str(step.edge.state) for step in steps)], ["Reads", *reads], ["Writes", *writes]],
        name="traced row",
        style="tokens",
        form="sideways",
    )
