"""Made-up rows, which a run from a file stores in the place of the user's.

A report draws one of them, and exports and certificates are tried on them. So they must look like the file's rows.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from random import Random
from typing import NamedTuple

from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.file_task import FileTask, tidied
from rulebound.structure.example import Example
from rulebound.structure.format import MALFORMED
from rulebound.tasks.abilities import EnsembleTask

# With fewer symbols to draw from at a place, a made-up input could spell out a part of one row.
_FEWEST_AT_A_PLACE = 10
# Enough for a report to find a short one, and for splices of them to vary.
_ENOUGH = 10
_ROUNDS = 5  # of drawing; each runs the model, and a file that yields nothing by then has few possible inputs
_LETTERS = re.compile(r"([^\W\d_]+)")


class _Slot(NamedTuple):
    """Where a symbol stands in an input."""

    symbol_class: str
    run: int  # the number of its run of symbols of one class
    offset: int  # within that run


def made_up_rows(task: FileTask, model: Transformer) -> list[Example]:
    """Inputs that are in no row, with the model's answers.

    Only where the rows hold every input that could be made, as a table of a few codes does, is one of theirs taken.
    """
    known = {row.input for row in task.rows}
    rows: dict[str, Example] = {}
    for made in _rounds(task, Random("made up")):
        readable = list(filter(task.can_read, dict.fromkeys(map(tidied, made))))
        new = [text for text in readable if text and text not in known and text not in rows]
        rows |= {row.input: row for row in _answered(task, model, new)}
        if len(rows) >= _ENOUGH:
            break
    return list(rows.values()) or [min(task.rows, key=lambda row: (not row.input, len(row.input), row))]


def _rounds(task: FileTask, random: Random) -> Iterator[list[str]]:
    """Inputs with the lengths and the marks of some rows. Each other symbol is drawn alone, from those at its place.

    Later rounds draw the marks too, for rows that consist of nothing else.
    """
    words = {token for token in task.vocabulary if len(token) > 1 and not re.search(r"\s", token)}
    shared = Counter(word for row in task.excerpt() for word in set(_LETTERS.findall(row.input)))
    words |= {word for word, rows in shared.items() if rows >= _FEWEST_AT_A_PLACE}
    inputs = [_symbols(row.input, words) for row in task.excerpt()]
    for number in range(_ROUNDS):
        slots = [list(_slots(symbols, keeps_marks=number < 2)) for symbols in inputs]
        at_place: dict[_Slot, list[str]] = defaultdict(list)
        of_class: dict[str, list[str]] = defaultdict(list)
        for symbols, own in zip(inputs, slots, strict=True):
            for symbol, slot in zip(symbols, own, strict=True):
                at_place[slot].append(symbol)
                of_class[slot.symbol_class].append(symbol)
        pools = {slot: own for slot, own in at_place.items() if len(own) >= _FEWEST_AT_A_PLACE}
        yield ["".join(random.choice(pools.get(slot, of_class[slot.symbol_class])) for slot in own) for own in slots]


def _symbols(text: str, words: set[str]) -> list[str]:
    """Characters, but these `words` stay whole: the model's own tokens, and those that many rows share."""
    parts = (
        piece for part in re.split(r"(\s+)", text) for piece in ([part] if part in words else _LETTERS.split(part))
    )
    return [symbol for part in parts for symbol in ([part] if part in words else part)]


def _slots(symbols: list[str], keeps_marks: bool) -> Iterator[_Slot]:
    def class_of(symbol: str) -> str:
        if symbol.isspace():
            return symbol
        if len(symbol) > 1:
            return "word"
        if not keeps_marks:
            return "any"
        if symbol.isdigit():
            return "digit"
        if symbol.isalpha():
            return "capital" if symbol.isupper() else "letter"
        return symbol

    for run, (kind, members) in enumerate(groupby(symbols, class_of)):
        yield from (_Slot(kind, run, offset) for offset, _ in enumerate(members))


def _answered(task: FileTask, model: Transformer, inputs: list[str]) -> Iterator[Example]:
    """Those inputs whose answers are well formed, so that the model can read both as one row."""
    for row in map(Example, inputs, task.try_predict(model, inputs)):
        with suppress(RuleboundError):
            if MALFORMED in row.input or MALFORMED in task.vocabulary or not row.output.endswith(MALFORMED):
                if not isinstance(task, EnsembleTask):  # its targets need an alignment
                    task.target(row, task.encode(row.input)[1])
                yield row
