"""A second rule that a file of two labels settles, and an input on which it answers otherwise.

Such files often make each "no" by one edit of a "yes". A checksum then fits every row, and is smaller than the stack
that was meant.
"""

from collections.abc import Sequence
from random import Random

from rulebound.discovery.machines.finding import Finding
from rulebound.discovery.machines.search import WORK, settled_further
from rulebound.errors import quote
from rulebound.structure.example import Example

_PROBES = 2000


def rival_warning(found: Finding, rows: Sequence[Example]) -> str:
    """Sentences for the `ok` of a plain, exact machine; none if every rival agrees with it on shuffled rows."""
    rule, random = found.rule, Random(0)
    if found.wrong or rule.needs or len({row.output for row in rows}) != 2:
        return ""
    fields = (rule.tape.fields(row.input) for row in rows[:_PROBES] if row not in found.unexplained)
    shuffled = {rule.tape.join([random.sample(field, len(field)) for field in row]) for row in fields}
    probes = sorted((text for text in shuffled if text == text.strip()), key=lambda text: (len(text), text))
    for rival in settled_further(rows, WORK // 3):
        for text in probes:
            own, other = rule.answer(text), rival.answer(text)
            if own is not None and other is not None and own != other:
                return (
                    f" The rows also settle a rule that needs {rival.needs}. It answers {quote(text)} with "
                    f"{quote(other)}, and this machine with {quote(own)}. If that rule is the right one, add such rows."
                )
    return ""
