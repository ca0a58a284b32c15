"""Inputs whose answers would settle an `unsure` verdict, as a file that the user can fill in."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from random import Random

from rulebound.files import as_cell
from rulebound.rules.shared.rule import QUESTIONS
from rulebound.structure.example import Example
from rulebound.structure.format import Form, Symbols

MOST_QUESTIONS = 40  # about as many as a person will answer by hand
_TRIES = 5000  # many splices are too short or known already, and this ends the search for more


def spliced(form: Form, fields: Sequence[Sequence[Symbols]], random: Random, longer: int = 0) -> Iterator[str]:
    """Inputs made of the rows' `fields`: each begins as one row does and ends as another.

    Every field is cut at a symbol that the two rows share, so that no two symbols meet which do not meet in some row.
    Rows are joined on until some field has at least `longer` symbols.
    """
    for _ in range(_TRIES):
        parts: list[list[str]] = [list(part) for part in random.choice(fields)]
        for _ in range(20):
            for part, other in zip(parts, random.choice(fields), strict=True):
                joints = [(at, on) for at, one in enumerate(part) for on, two in enumerate(other[:20]) if one == two]
                joints = [(at, on) for at, on in joints if at > on or not longer]
                if joints:
                    at, on = random.choice(joints)
                    part[at:] = other[on:]
            if max(map(len, parts)) >= longer:
                yield form.join(parts)
                break


def question_file(inputs: Iterable[str], rows: Sequence[Example]) -> tuple[dict[str, str], str]:
    """The file of the first new `inputs`, by its name, and a sentence about it for the verdict."""
    known = {row.input for row in rows}
    questions: dict[str, None] = {}
    for text in inputs:
        if text not in known and text == text.strip():
            questions[text] = None
        if len(questions) == MOST_QUESTIONS:
            break
    if not questions:
        return {}, ""
    table = io.StringIO()
    csv.writer(table).writerows([Example._fields, *((as_cell(text), "") for text in questions)])
    sentence = f" The run's {QUESTIONS} has {len(questions)} such inputs: fill in their outputs, and add them."
    return {QUESTIONS: table.getvalue()}, sentence
