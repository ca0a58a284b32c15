"""A window as tables, as data and as the blocks of a report."""

from collections.abc import Sequence
from typing import Any

from rulebound.blocks import Block, Table, Text
from rulebound.rules.transducer.description import edge_listing, pass_as_dict
from rulebound.rules.transducer.edge_groups import edge_table
from rulebound.rules.window.alignment import draw_alignment
from rulebound.rules.window.context_groups import context_table
from rulebound.rules.window.table import WindowTable
from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example

_MAX_LINES = 100  # of a table on the page; the lines that most rows vouch for come first

GIVES_AWAY = (
    "The alignment and the window were found by counting, or given in a layout file; gradient descent did not find "
    "them. The answer's width is computed from the prompt. A hardened model is a learned finite-window rule on that "
    "alignment, provided that its open relations are bounded."
)


def describe_window(
    task: WindowTask, words: Sequence[str], tables: Sequence[Table], examples: Sequence[Example]
) -> list[Block]:
    machine = [edge_listing(table, "rule machine table", _MAX_LINES) for table in tables[:-1]]
    contexts = [table.listing("rule contexts table", _MAX_LINES) for table in tables[-1:]]
    return [*map(Text, words), *draw_alignment(task, examples), *machine, *contexts]


def window_tables(window: WindowTable) -> list[Table]:
    """The machine that the rows settled, if they did, and the contexts that they showed."""
    if window.machine is None:
        return [context_table(window)]
    way = window.format.answer.direction.replace("-", " ")
    title = f"The same rule as a machine, which reads the fields' columns from {way}"
    return [edge_table(window.machine, window.format.answer.spaced, title), context_table(window)]


def window_as_dict(window: WindowTable) -> dict[str, Any]:
    return {
        "taps": window.tap_names,
        "contexts": [{"reads": list(reading), **entry._asdict()} for reading, entry in window.entries.items()],
        "passes": [] if window.machine is None else [pass_as_dict(window.machine, window.format.answer.spaced)],
    }
