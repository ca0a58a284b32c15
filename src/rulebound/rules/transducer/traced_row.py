"""What a report shows of a machine: each pass as a table and a diagram, with one input traced through."""

from collections.abc import Sequence
from typing import NamedTuple

from rulebound.blocks import Table
from rulebound.errors import RuleboundError, quote
from rulebound.rules.transducer.description import pass_tables
from rulebound.rules.transducer.state_diagram import Diagram, draw_states
from rulebound.rules.transducer.transducer import END, Pass, Step, Transducer
from rulebound.rules.transducer.wording import describe_pass, show_column, show_top
from rulebound.structure.example import Example
from rulebound.structure.format import text_of

_LENGTH, _LONGEST = 7, 60
_MOST_PASSES = 8


class ShownStep(NamedTuple):
    state: int
    reads: str
    writes: str


class ShownPass(NamedTuple):
    """`written` is this pass's part of the traced row's answer."""

    words: str
    table: Table
    diagram: Diagram | None
    states: int
    steps: list[ShownStep]
    written: str


class ShownMachine(NamedTuple):
    example: Example | None
    passes: list[ShownPass]
    left_out: int


def show_machine(rule: Transducer, rows: Sequence[Example]) -> ShownMachine:
    """The passes that count or remember come before those that only pick symbols, if not all can be shown."""
    runs = {row: taken for row in rows if (taken := _run(rule, row))}

    def dullness(row: Example) -> tuple[int, int]:
        edges = sum(len({(step.edge.state, step.edge.target) for step in steps}) for steps in runs[row])
        return max(0, max(map(len, runs[row])) - 1 - _LENGTH), -edges

    example = min(runs, key=dullness, default=None)
    tables = pass_tables(rule)
    passes = []
    for number in sorted(sorted(tables, key=lambda number: bool(rule.passes[number - 1].picks))[:_MOST_PASSES]):
        one, steps = rule.passes[number - 1], [] if example is None else runs[example][number - 1]
        written = one.finished([symbol for step in steps for symbol in step.written])
        passes.append(
            ShownPass(
                describe_pass(one, rule.spaced),
                tables[number],
                draw_states(one, rule.spaced, steps),
                one.states,
                [_shown(step, rule.spaced, one) for step in steps],
                text_of(written, rule.spaced),
            )
        )
    return ShownMachine(example, passes, len(tables) - len(passes))


def _run(rule: Transducer, row: Example) -> list[list[Step]] | None:
    """The steps of each pass, if the row is short enough to show and the rule explains it."""
    try:
        columns = rule.tape.columns(row.input)
    except RuleboundError:
        return None
    if len(columns) > _LONGEST or rule.answer(row.input) != row.output:
        return None
    return [one.steps(columns) or [] for one in rule.passes]


def _shown(step: Step, spaced: bool, one: Pass) -> ShownStep:
    reads = "the end" if step.column == END else show_column(step.column)
    if one.store and step.edge.top is not None:
        reads += f" with {show_top(one.store, step.edge.top)}"
    written = step.written[:: -1 if one.turned else 1]
    return ShownStep(step.edge.state, reads, quote(text_of(written, spaced)) if written else "")
