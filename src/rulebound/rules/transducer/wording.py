"""A rule with hidden state, in plain words."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from rulebound.errors import quote
from rulebound.rules.transducer.transducer import BLANK, END, Column, Edge, Pass, Tape, Transducer
from rulebound.structure.format import text_of

_SHORTEST_RANGE = 3  # two symbols are no shorter as a range than as a list
_LISTED = 60  # characters of a list within a sentence, which keeps it to about two lines


def describe_rule(rule: Transducer) -> list[str]:
    """A sentence on the tape, and one on each pass."""
    passes = [describe_pass(one, rule.spaced) for one in rule.passes]
    stores = [_describe_store(one) for one in rule.passes if one.store]
    if len(passes) == 1:
        return [_describe_tape(rule.tape), f"The answer is {passes[0]}.", *stores]
    parts = (f"{number}. {words[0].upper()}{words[1:]}." for number, words in enumerate(passes, 1))
    joins = f"The answer joins {len(passes)} parts, each written by one pass:"
    return [_describe_tape(rule.tape), joins, *parts, *stores]


def describe_pass(one: Pass, spaced: bool) -> str:
    if one.direction == "constant":
        return f"the text {quote(text_of(list(filter(None, one.edges[0].writes)), spaced), 200)}"
    if one.picks:
        return f"a copy of {one.picks}"
    way = "left to right" if one.direction == "forwards" else "right to left"
    if one.store:
        states = f" and {one.states} states" if one.states > 1 else ""
        words = f"written by a machine with a {one.store}{states} that reads from {way}"
    elif one.states == 1:
        words = f"written by a machine without memory that reads from {way}"
    else:
        words = f"written by a machine that reads from {way} and remembers only which of {one.states} states it is in"
    if one.turned and any(edge.writes and edge.reads != END for edge in one.edges):
        words += ". What a step writes goes in front of what is there already"
    if one.drops is not None:
        words += f". Every {quote(one.drops)} at its {'start' if one.turned else 'end'} is stripped"
        if one.least:
            words += ", unless nothing else is left"
    return words


def _describe_store(one: Pass) -> str:
    def symbols(action: str) -> str:
        columns = {edge.reads for edge in one.edges if edge.reads and show_action(edge, one.store).startswith(action)}
        return shortened(list_columns(columns), _LISTED) or "nothing"

    if one.store == "stack":
        return (
            f"At {symbols('push')} it pushes that symbol with its state. At {symbols('pop')} it sees what is on top, "
            f"and pops it."
        )
    marks = "0, 1 and -1" if any(edge.push in ("1", "-1") for edge in one.edges) else "zero"
    floor = ", but not below zero" if all(_is_positive(edge.push) for edge in one.edges if edge.push) else ""
    return (
        f"The counter starts at zero, goes up at {symbols('count up')} and down at {symbols('count down')}{floor}. The "
        f"machine sees only how it compares with {marks}."
    )


def _is_positive(count: str) -> bool:
    return not count.startswith(("<", "-"))


def show_top(store: str, top: str) -> str:
    """What an edge asks of a counter or a stack."""
    if store == "counter":
        return f"count {top or 0}"
    state, _, symbol = top.partition(" ")
    return f"{show_symbol(symbol)} of state {state} on top" if top else "nothing on top"


def show_action(edge: Edge, store: str | None) -> str:
    """What an edge does to a counter or a stack, if anything."""
    if not edge.push and not edge.pop:
        return ""
    if store == "counter":
        return "count up" if _is_positive(edge.push or edge.top or "") != edge.pop else "count down"
    return "push" if edge.push else "pop"


def show_symbol(symbol: str) -> str:
    """A letter or a digit stands bare. Anything else is quoted, so that it is never taken for our own words."""
    if symbol == BLANK:
        return "blank"
    return symbol if len(symbol) == 1 and symbol.isalnum() else quote(symbol)


def show_column(column: Column) -> str:
    shown = ", ".join(map(show_symbol, column))
    return f"({shown})" if len(column) > 1 else shown


def list_columns(columns: Iterable[Column]) -> list[str]:
    """Columns in order, with a run of letters or digits in the last field as one item, such as `a to z`."""
    items: list[str] = []
    for _, numbered in groupby(enumerate(sorted(columns)), lambda entry: _run_key(*entry)):
        run = [column for _, column in numbered]
        if len(run) < _SHORTEST_RANGE:
            items += map(show_column, run)
        else:
            shown = ", ".join([*map(show_symbol, run[0][:-1]), f"{run[0][-1]} to {run[-1][-1]}"])
            items.append(f"({shown})" if len(run[0]) > 1 else shown)
    return items


def shortened(items: Sequence[str], limit: int) -> str:
    """As many items as fit in about `limit` characters, and the number of the others."""
    count = 1
    while count < len(items) and len(", ".join(items[: count + 1])) <= limit:
        count += 1
    shown = ", ".join(items[:count])
    return f"{shown} and {len(items) - count:,} more" if count < len(items) else shown


def _run_key(index: int, column: Column) -> tuple[Column, int | None]:
    last = column[-1]
    return (column[:-1], ord(last) - index) if len(last) == 1 and last.isalnum() else (column, None)


def _describe_tape(tape: Tape) -> str:
    unit = "word" if tape.spaced else "character"
    if not tape.separators:
        around = f" It has the form {quote(tape.form)}, and only a is read." if tape.prefix or tape.suffix else ""
        if tape.parts == 1:
            return f"The input is read one {unit} at a time.{around}"
        spare = "in the middle" if tape.middle else "at the end"
        folded = ", the second back to front," if tape.folded else ""
        return (
            f"The input is cut into {tape.parts} equal parts. They are written under each other{folded} and read one "
            f"column of {unit}s at a time. What is left over {spare} is added to the first.{around}"
        )
    lined = f"flush {tape.align}" if tape.anchor is None else f"lined up at {quote(tape.anchor)}"
    padding = f" and filled up with {quote(tape.pad)}" if tape.pad else ""
    order = " The order within a column does not matter, so it is sorted." if tape.unordered else ""
    return (
        f"Inputs have the form {quote(tape.form)}. The fields are written under each other, {lined}{padding}, and "
        f"read one column of {unit}s at a time.{order}"
    )
