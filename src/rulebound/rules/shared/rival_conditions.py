"""The search for simple tests that tell the few answers of a file apart, such as yes from no."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

from rulebound.rules.shared.portable.rivals import TESTS, Condition, Invariant, Step, number_in
from rulebound.rules.shared.rival_edits import common_start

ROWS_OF_A_LABEL = 20
"""With fewer, the rows of one answer pass some test by chance."""

_FAILING_SHARE = 0.2  # of the other rows, or a test is no property of the answer but of the file
_SAMPLE = 200  # rows that arguments are taken from
_LONGEST_CONSTANT = 40  # characters; finding a common factor takes time for each
_COUNTED_SYMBOLS = 4  # counts are compared only among so few symbols, as in formal languages
_LONGEST_NUMBER = 30  # nobody compares longer numbers with a constant


def find_conditions(inputs: Mapping[str, Sequence[str]]) -> tuple[tuple[Condition, ...], tuple[Invariant, ...]]:
    """For the inputs of each answer: the tests that decide between two answers, and those that only one implies."""
    conditions, invariants = [], []
    for label, own in inputs.items():
        others = [text for other, texts in inputs.items() if other != label for text in texts]
        for name, *arguments in _offered(own, others) if len(own) >= ROWS_OF_A_LABEL else ():
            if not all(TESTS[name](text, *arguments) for text in own):
                continue
            failing = sum(not TESTS[name](text, *arguments) for text in others)
            if failing == len(others) and len(inputs) == 2:
                (other,) = inputs.keys() - {label}
                conditions.append(Condition((name, *arguments), label, other))
            elif failing >= _FAILING_SHARE * len(others) and "at least" not in name:
                invariants.append(Invariant((name, *arguments), label))
    return tuple(conditions), tuple(invariants)


def _offered(own: Sequence[str], others: Sequence[str]) -> Iterator[Step]:
    """Tests that the inputs of one answer may all pass. Constants are the longest, and thresholds the roundest."""
    yield from ((name,) for name in TESTS if "{" not in name)
    if prefix := common_start(own)[:_LONGEST_CONSTANT]:
        yield "begins with {}", prefix
    if suffix := common_start(text[::-1] for text in own)[:_LONGEST_CONSTANT][::-1]:
        yield "ends with {}", suffix
    # One symbol is in all of a few dozen texts by chance, unless it is a mark.
    if len(factor := _common_factor(own)) > 1 or (factor and not factor.isalnum()):
        yield "holds {}", factor
    shortest = min(own, key=len)
    for word in sorted(set(re.findall(r"[^\W_]+", shortest[:_LONGEST_CONSTANT]))):
        yield "holds the word {}", word
    symbols = Counter("".join([*own[:_SAMPLE], *others[:_SAMPLE]]))
    for one, other in permutations(sorted(symbols), 2) if len(symbols) <= _COUNTED_SYMBOLS else ():
        yield "has more {} than {}", one, other
        if one < other:
            yield "has as many {} as {}", one, other
    yield "has {count} characters", str(len(shortest))
    yield "has at least {count} characters", str(len(shortest))
    numbers = [[number_in(text) for text in texts] for texts in (own, others)]
    if all(number is not None and number.adjusted() < _LONGEST_NUMBER for some in numbers for number in some):
        high, low = ([number for number in some if number is not None] for some in numbers)
        for digits in range(_LONGEST_NUMBER, -1, -1):
            if max(low) < (least := int(min(high)) // 10**digits * 10**digits):
                yield "has a number of at least {count}", str(least)
                break


def _common_factor(texts: Sequence[str]) -> str:
    """The longest string that all the texts hold."""
    shortest, longest = min(texts, key=len)[: _LONGEST_CONSTANT * 10], ""
    for start in range(len(shortest)):
        for stop in range(start + len(longest) + 1, min(len(shortest), start + _LONGEST_CONSTANT) + 1):
            if not all(shortest[start:stop] in text for text in texts):
                break
            longest = shortest[start:stop]
    return longest
