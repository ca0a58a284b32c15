"""What reports say alike of every kind of rule."""

from rulebound.blocks import Block, Code, Facts, Table, Text, percent
from rulebound.rules.shared.verdict import Verdict

SHOWN_SYMBOLS = 7  # the length of the row that is drawn: long enough to show the rule, short enough to follow
MAX_SHOWN_SYMBOLS = 60  # a drawing of more would be several pages wide


def describe_disputes(verdict: Verdict) -> list[Block]:
    """How many rows an exact rule reproduces, and which it does not."""
    facts = {"Rows reproduced": f"{verdict.rows - len(verdict.disputed):,} of {verdict.rows:,}"}
    if verdict.twin_agreement is not None:
        shares = {
            "Held-out rows right": verdict.held_out,
            "Long inputs on which two models agree": verdict.twin_agreement,
            "Conflict": verdict.conflict,
            "Cover": verdict.cover,
        }
        facts |= {name: percent(share) for name, share in shares.items() if share is not None}
    note = (
        "This is evidence, not proof: an exception that the file never shows cannot be found in it. A certificate "
        "proves that the weights follow the inferred rule; only your rows vouch for that rule."
    )
    blocks: list[Block] = [Facts(facts), Text(note, "note")]
    if rows := [[row.line, *map(Code, (row.input, row.output, row.predicted))] for row in verdict.disputes]:
        title = f"Disputed rows: the first {len(rows)}" if len(rows) < len(verdict.disputed) else "Disputed rows"
        blocks.append(Table(title, ("Line", "Input", "Your output", "The model's"), rows, name="disputed rows"))
    return blocks
