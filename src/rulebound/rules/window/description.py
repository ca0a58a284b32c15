"""A window as tables and as data."""

from typing import Any

from rulebound.blocks import Table
from rulebound.rules.transducer.description import pass_as_dict
from rulebound.rules.transducer.edge_groups import edge_table
from rulebound.rules.window.context_groups import context_table
from rulebound.rules.window.table import WindowTable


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
