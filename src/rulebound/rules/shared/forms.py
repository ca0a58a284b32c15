"""Gathering the forms of a file's rows. A form is kept only if a fresh row like them would hardly ever break it."""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from itertools import combinations
from typing import TypeVar

from rulebound.rules.shared.portable.forms import End, Forms, Texts, Widths, leading_run, longest_run, n_grams, order_of
from rulebound.structure.format import Symbols

GROWING_WIDTHS = 4
"""A field with fewer different widths than this is taken to have just those."""

MAX_NOVELTY = 0.005
"""The share of ordinary inputs that one check may doubt. About five checks apply, and a doubt costs an answer."""

LONGEST_N_GRAM = 8  # longer ones would store whole rows
NESTED_N_GRAM = 3  # nested inputs keep bringing new long n-grams as they get deeper
_FEW_ROWS = 300  # fewer rows miss a width between others by chance
_ROWS_WITH_TWO_ALIKE = 100  # among so many, a third digit alike is all but sure to occur
_SHORT = 4  # a field this short may be a special case, so the rows must show it

# An n-gram of three or more symbols counts if it stands this often on average, or less often with hardly any seen
# once. Otherwise an input of a few hundred symbols would be doubted by chance.
_REPEATS, _FEW_REPEATS, _NEW_INSIDE = 20, 6, 0.0001

_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase)
_MOST_OF_AN_ALPHABET = 13  # with half of its letters, a field is taken to allow them all
_RARE = 3  # where some letter stands no more often than this, another may be missing by chance

Seen = TypeVar("Seen", bound=Hashable)


def gather_forms(
    names: Sequence[str],
    inputs: Sequence[Sequence[Symbols]],
    outputs: Sequence[Symbols] | None,
    *,
    long: int,
    run: int,
    nested: bool = False,
) -> Forms:
    """`long` is the width from which a field shows that the rule holds at any, and `run` how far the rule looks."""
    columns = list(zip(*inputs, strict=True))
    names = [f"field {name}" for name in names] if len(names) > 1 else ["the input"]
    inside = NESTED_N_GRAM if nested else LONGEST_N_GRAM
    return Forms(
        widths=tuple(_widths(parts, long) for parts in columns),
        fields=tuple(gather_texts(*field, run=run, inside=inside) for field in zip(names, columns, strict=True)),
        answer=gather_texts("the answer", outputs, inside=0) if outputs else None,
        orders=tuple(tuple(sorted(set(map(order_of, *pair)))) for pair in combinations(columns, 2)),
    )


def gather_texts(
    name: str, parts: Sequence[Symbols], *, inside: int, ends: int = LONGEST_N_GRAM, run: int = 1, least: int = 1
) -> Texts:
    """N-grams of `least` symbols are always kept, and longer ones if the rows show nearly all that can occur."""
    size, kept = 0, Counter[tuple[str, ...]]()
    while size < inside:
        counts = Counter(n_gram for part in parts for n_gram in n_grams(part, size + 1))
        if size >= least and not _shows_nearly_all(counts, size + 1, len(parts)):
            break
        size, kept = size + 1, counts
    return Texts(
        name=name,
        spaced=not isinstance(parts[0], str),
        first=_end(parts, ends, run),
        last=_end([part[::-1] for part in parts], ends, run),
        size=size,
        inside=tuple(sorted({*kept, *(_missed_by_chance(kept) if size == 1 else ())})),
        longest_run=_longest_run(parts),
        lexical=_is_lexical(parts),
    )


def novelty(counts: Counter[Seen], rows: int) -> float:
    """The chance that a fresh row brings something new.

    Good and Turing estimate it from what was seen once. In a small file that is often nothing by luck, so what was
    seen twice counts half.
    """
    return sum(1 / count for count in counts.values() if count <= 2) / rows if counts else 1.0


def _widths(parts: Sequence[Symbols], long: int) -> Widths:
    counts = Counter(map(len, parts))
    seen = sorted(counts)
    grows = len(seen) >= GROWING_WIDTHS and seen[-1] >= long
    if grows and (len(parts) < _FEW_ROWS or novelty(counts, len(parts)) > MAX_NOVELTY):
        step = math.gcd(*(one - seen[0] for one in seen))
        # The shortest of many long rows is no limit, if few rows are as short.
        shorter = range(seen[0] - step, _SHORT, -step) if counts[seen[0]] <= _RARE else ()
        seen = [*sorted(shorter), *range(seen[0], seen[-1] + 1, step)]
    return Widths(tuple(seen), grows)


def _end(parts: Sequence[Symbols], most: int, run: int) -> End:
    size = 0
    while size < most:
        if novelty(Counter(part[: size + 1] for part in parts if len(part) > size), len(parts)) > MAX_NOVELTY:
            break
        size += 1
    lengths: dict[str, list[int]] = defaultdict(list)
    for part in filter(None, parts):
        lengths[part[0]].append(leading_run(part, run))
    runs = {symbol: max(own) for symbol, own in lengths.items()}
    if novelty(Counter({symbol: own.count(runs[symbol]) for symbol, own in lengths.items()}), len(parts)) > MAX_NOVELTY:
        run, runs = 1, dict.fromkeys(runs, 1)
    seen = tuple(sorted({tuple(part[:size]) for part in parts}))
    return End(size, run, seen, dict(sorted(runs.items())) if size else {})


def may_lack_letters(texts: Sequence[str]) -> bool:
    """Whether these texts have most of the English letters of some case, but not all, as a little natural text has."""
    symbols = set("".join(texts))
    return any(_MOST_OF_AN_ALPHABET <= len(symbols & set(alphabet)) < len(alphabet) for alphabet in _ALPHABETS)


def _is_lexical(parts: Sequence[Symbols]) -> bool:
    """Whether most words of three letters or more recur, as random strings over so many letters would not."""
    words = Counter(word for part in parts if isinstance(part, str) for word in re.findall("[a-z]{3,}", part.lower()))
    recurring = sum(count for count in words.values() if count > 1)
    return len(set("".join(words))) >= _MOST_OF_AN_ALPHABET and 2 * recurring > words.total()


def _longest_run(parts: Sequence[Symbols]) -> int:
    """Where few rows have two alike, none may have three by chance."""
    runs = Counter(map(longest_run, parts))
    return 3 if max(runs) == 2 and runs[2] < _ROWS_WITH_TWO_ALIKE else max(runs)


def _shows_nearly_all(counts: Counter[tuple[str, ...]], size: int, rows: int) -> bool:
    if novelty(counts, rows) > MAX_NOVELTY:
        return False
    repeats = counts.total() / len(counts)
    seen_once = sum(count == 1 for count in counts.values()) / counts.total()
    return size <= 2 or repeats >= _REPEATS or (repeats >= _FEW_REPEATS and seen_once <= _NEW_INSIDE)


def _missed_by_chance(counts: Counter[tuple[str, ...]]) -> Collection[tuple[str]]:
    """The rest of each alphabet whose rarest letters the rows barely show. The rule's own evidence decides on those."""
    missed = []
    for alphabet in _ALPHABETS:
        own = [counts[letter,] for letter in alphabet if (letter,) in counts]
        if len(own) >= _MOST_OF_AN_ALPHABET and min(own) <= _RARE:
            missed += [(letter,) for letter in alphabet]
    return missed
