"""Which symbols of a file's inputs open and close, as brackets do."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, permutations

from rulebound.rules.transducer.transducer import Column

MAX_PAIRS = 8  # each kind multiplies the tops that a closing bracket can see
_USUAL = ("()", "[]", "{}", "<>")
_SAMPLE = 600  # rows in which every pair of symbols is tried
_LONGEST = 100  # longer rows cost more to try, and tell no more
_LEAST_ROWS = 5  # fewer balanced rows may be chance, whatever their share
_BALANCED = 1 / 3  # by chance, at most one in eight strings of four or more brackets is balanced


def likely_brackets(tapes: Sequence[str], names: Sequence[Column]) -> list[tuple[str, str]]:
    """Codes that open, and codes that close: those that many rows balance, and with them the usual brackets.

    The usual ones matter where the rule is to tell whether an input is balanced, and hardly any is.
    """
    sample = [tape for tape in tapes if len(tape) <= _LONGEST][:_SAMPLE]
    tallies = list(map(Counter, sample))
    balanced = Counter(
        (opening, closing)
        for tape, tally in zip(sample, tallies, strict=True)
        for opening, closing in permutations([code for code in tally if tally[code] > 1], 2)
        if tally[opening] == tally[closing] and _is_balanced(tape, opening, closing)
    )
    shares = {
        pair: count / sum(tally[pair[0]] + tally[pair[1]] >= 4 for tally in tallies)
        for pair, count in balanced.items()
        if count >= _LEAST_ROWS
    }
    seen = [pair for pair in sorted(shares, key=lambda pair: (-shares[pair], pair)) if shares[pair] >= _BALANCED]
    codes = {names[ord(code)][0]: code for tally in tallies for code in tally}
    usual = [(codes[pair[0]], codes[pair[1]]) for pair in _USUAL if set(pair) <= codes.keys()]
    sure = [pair for pair in seen if shares[pair] >= 0.9 * shares[seen[0]]]
    return list(dict.fromkeys(_apart(pairs) for pairs in (sure, seen, [*usual, *sure]) if pairs))


def _is_balanced(tape: str, opening: str, closing: str) -> bool:
    return min(accumulate((code == opening) - (code == closing) for code in tape)) >= 0


def _apart(pairs: Sequence[tuple[str, str]]) -> tuple[str, str]:
    """The first pairs that share no symbol."""
    opens = closes = ""
    for opening, closing in pairs:
        if {opening, closing}.isdisjoint(opens + closes) and len(opens) < MAX_PAIRS:
            opens, closes = opens + opening, closes + closing
    return "".join(sorted(opens)), "".join(sorted(closes))
