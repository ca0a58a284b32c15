"""What the rows that a rule gets wrong have in common. Mistakes fall anywhere; a rule that was missed does not."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from rulebound.errors import quote
from rulebound.structure.example import Example

_LONGEST_NGRAM = 3  # characters or words; a longer trait shows in its parts
_LENGTHS = (*range(2, 16), *range(16, 64, 4), 64, 96, 128, 256)  # few, since each is one more trait to try
_ROWS = 5000  # are sampled, which gives a trait's share to about one point
_CHARACTERS = 300_000  # the same bound for long rows
_CHANCE = 0.001  # that mistakes show any of the traits so often
_RATIO = 5  # slips are somewhat commoner in long rows and in hard ones, but not so many times


def shared_trait(disputed: Sequence[Example], rows: Sequence[Example]) -> str | None:
    """A sentence on what most `disputed` rows have and far fewer of all `rows` do, unless chance may explain it.

    Each row has the rule's answer for its output. A wrong label then changes none of its traits.
    """
    wrong = list(dict.fromkeys(disputed))
    wrong = wrong[:: _stride(wrong)]
    counts = Counter(trait for row in wrong for trait in set(_traits(row)))
    common = {trait for trait, count in counts.items() if 2 * count > len(wrong)}
    shares = dict.fromkeys(common, 0.0)
    # A mistake may be made once for each line, or once for each input. The trait must stand out either way.
    for some in (rows, list(dict.fromkeys(rows))):
        sample = some[:: _stride(some)]
        having = Counter(trait for row in sample for trait in common.intersection(_traits(row)))
        shares = {trait: max(shares[trait], (having[trait] + 1) / (len(sample) + 1)) for trait in common}
    surprises = {trait: _surprise(counts[trait], len(wrong), shares[trait]) for trait in sorted(common)}
    best = max(surprises, key=surprises.__getitem__, default=None)
    if best is None or surprises[best] < math.log(len(counts) / _CHANCE):
        return None
    return f"In {counts[best] / len(wrong):.0%} of them {best}, as in {shares[best]:.0%} of all rows."


def _stride(rows: Sequence[Example]) -> int:
    return 1 + max(len(rows) // _ROWS, sum(len(row.input) + len(row.output) for row in rows) // _CHARACTERS)


def _surprise(count: int, among: int, share: float) -> float:
    """At least how unlikely so many are, as a negative log (Chernoff's bound). Zero if the odds are not far apart."""
    seen = count / among
    if seen * (1 - share) <= _RATIO * share * (1 - seen):
        return 0.0
    rest = (among - count) * math.log((1 - seen) / (1 - share)) if count < among else 0.0
    return count * math.log(seen / share) + rest


def _traits(row: Example) -> Iterator[str]:
    yield f"the rule answers {quote(row.output)}"
    for name, text in (("input", row.input), ("rule's answer", row.output)):
        for size in range(1, min(_LONGEST_NGRAM, len(text)) + 1):
            yield f"the {name} begins with {quote(text[:size])}"
            yield f"the {name} ends with {quote(text[-size:])}"
            ngrams = {text[start : start + size] for start in range(len(text) - size + 1)}
            yield from (f"the {name} holds {ngram!r}" for ngram in ngrams)
    words = row.input.split()
    for size in range(1, _LONGEST_NGRAM + 1) if len(words) > 1 else ():
        yield from (f"the input holds {' '.join(words[at : at + size])!r}" for at in range(len(words) - size + 1))
    length = len(row.input)
    yield f"the input has {length} characters"
    yield from (f"the input has at least {least} characters" for least in _LENGTHS if length >= least)
