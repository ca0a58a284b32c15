"""Further rules that a file of two labels settles, beside the plain transducer that was found.

Such files often make each "no" by one edit of a "yes". A checksum then fits every row, and is smaller than the stack
that was meant.
"""

from collections.abc import Sequence
from random import Random

from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.transducer.search.search import WORK, settled_further
from rulebound.rules.transducer.transducer import Transducer
from rulebound.structure.example import Example

_PROBES = 2000  # shuffled rows, on which two different rules are all but sure to part


def find_rivals(found: InferredTransducer, rows: Sequence[Example]) -> list[Transducer]:
    """The first rule with a store or parts that fits all rows, and answers some shuffled row otherwise."""
    rule, random = found.rule, Random(0)
    if found.wrong or rule.needs or len({row.output for row in rows}) != 2:
        return []
    fields = (rule.tape.fields(row.input) for row in rows[:_PROBES] if row not in found.unexplained)
    shuffled = {rule.tape.join([random.sample(field, len(field)) for field in row]) for row in fields}
    probes = [text for text in shuffled if text == text.strip()]
    for rival in settled_further(rows, WORK // 3):
        if any(len({rule.answer(text), rival.answer(text)} - {None}) > 1 for text in probes):
            return [rival]
    return []
