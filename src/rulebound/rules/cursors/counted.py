"""A second opinion on a file: a machine over columns that counting finds without any gradient."""

from collections.abc import Sequence

from rulebound.errors import RuleboundError
from rulebound.rules.transducer.transducer import Pass
from rulebound.rules.window.as_transducer import window_as_transducer
from rulebound.rules.window.search import discover
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format

_ROWS = 5000  # enough to settle an adder's edges, and counted in seconds


class Counted(Settings):
    """No row has a field of several symbols that begins with `lead`."""

    format: Format
    machine: Pass
    lead: str | None = None


def count_rule(rows: Sequence[Example]) -> Counted | None:
    try:
        plan, score, *_ = discover(rows[:_ROWS])
        machine = None if score.conflict or plan.spaced else window_as_transducer(plan, rows[:_ROWS], cover=0.0)
        firsts = {part[0] for row in rows for part in plan.read(row.input) if part[1:]}
    except RuleboundError:  # no layout, or a row that it cannot read
        return None
    if machine is None:
        return None
    content = plan.model_dump(include=set(Format.model_fields))
    content["fields"] = [field.model_dump(include=set(Field.model_fields)) for field in plan.fields]
    content["answer"] = plan.answer.model_dump(include=set(Answer.model_fields))
    is_absent = "0" not in firsts and any("0" in field.symbols for field in plan.fields)
    return Counted(format=Format.model_validate(content), machine=machine, lead="0" if is_absent else None)
