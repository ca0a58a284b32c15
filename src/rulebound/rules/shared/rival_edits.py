"""The search for short sequences of everyday edits that turn every input of a file into its output."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product, takewhile

from rulebound.rules.shared.portable.rivals import EDITS, Edits, Step
from rulebound.structure.example import Example

MAX_STEPS = 3  # a person would not call a longer rule simple
MAX_RIVALS = 12  # further ones are variants, and each costs time for every answer
_SAMPLE = 200  # rows that arguments are taken from
_PROBES = 4  # rows that prune the search
_LONGEST_PROBE = 200  # characters; every sequence of edits is run on these rows, so long ones are left out
_MARKS = 6  # the commonest marks serve as arguments
_AFFIXES = 6  # a longer list of prefixes is no rule but a table
_COUNTS = range(1, 13)
_CUT, _CASE, _REWRITE = range(3)  # edits are made in this order


def find_edits(rows: Sequence[Example]) -> tuple[Edits, ...]:
    """The shortest sequences that fit, and those of one step more. Every step of each is needed."""
    sample = [row for row in rows[:_SAMPLE] if len(row.input) + len(row.output) <= _LONGEST_PROBE]
    if not sample:
        return ()
    before = common_start(row.output for row in sample)
    after = common_start(row.output[len(before) :][::-1] for row in sample)[::-1]
    found = _search(rows, sample, "", "")
    if not found and (before or after):
        found = _search(rows, sample, before, after)
    return tuple(found)


def common_start(texts: Iterable[str]) -> str:
    alike = takewhile(lambda symbols: len(set(symbols)) == 1, zip(*texts, strict=False))
    return "".join(symbols[0] for symbols in alike)


def _search(rows: Sequence[Example], sample: Sequence[Example], before: str, after: str) -> list[Edits]:
    """Sequences that give each output but for the constants `before` and `after` it."""
    wrap = (("put {} before it and {} after it", before, after),) if before or after else ()
    sample = [Example(text, output.removeprefix(before).removesuffix(after)) for text, output in sample]
    # Rows that change most tell most edits apart.
    probes = sorted(sample, key=lambda row: len(row.output) - len(row.input))[:: 1 + len(sample) // _PROBES]
    wanted = [row.output for row in probes]
    needed = [_content(output).lstrip("0") for output in wanted]
    offered = list(_offered(sample))
    found: list[Edits] = []
    level: list[tuple[tuple[Step, ...], int, list[str]]] = [((), _CUT, [row.input for row in probes])]
    last = MAX_STEPS
    for depth in range(MAX_STEPS + 1):
        for steps in (steps for steps, _, texts in level if texts == wanted):
            if found and len(set(steps)) < depth:
                continue  # it does once for each of the rows' parts what a shorter rival does for any number
            shorter = (Edits(steps[:place] + steps[place + 1 :] + wrap) for place in range(depth))
            rival = Edits(steps + wrap)
            if _fits(rival, rows[:_SAMPLE]) and not any(_fits(one, rows) for one in shorter) and _fits(rival, rows):
                found.append(rival)
                last = min(last, depth + 1)
                if len(found) == MAX_RIVALS:
                    return found
        if depth == last:
            break
        grown = []
        for (steps, reached, texts), (stage, step) in product(level, offered):
            edit, arguments = EDITS[step[0]], step[1:]
            if stage < reached or (depth + 1 == last and edit(texts[0], *arguments) != wanted[0]):
                continue
            edited = [edit(text, *arguments) for text in texts]
            if all(map(_holds, edited, needed)):
                grown.append(((*steps, step), stage, edited))
        level = grown
    return found


def _fits(rival: Edits, rows: Iterable[Example]) -> bool:
    return all(rival.answer(text) == output for text, output in rows)


def _content(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _holds(text: str, content: str) -> bool:
    """No edit brings in a letter, or a digit but for leading zeros. So a text that has lost one is a dead end."""
    symbols = iter(text.casefold())
    return all(symbol in symbols for symbol in content)


def _offered(sample: Sequence[Example]) -> Iterator[tuple[int, Step]]:
    """Each edit that changes some row, with its stage."""
    old, new = _marks(row.input for row in sample), ["", *_marks(row.output for row in sample)]
    places = [(row, row.input.casefold().find(row.output.casefold())) for row in sample if row.output]
    prefixes = _affixes(row.input[:place] for row, place in places if place > 0)
    suffixes = _affixes(row.input[place + len(row.output) :] for row, place in places if place >= 0)
    lost = {len(row.input) - len(row.output) for row in sample}
    kept = {len(row.output) for row in sample}
    counts = [(str(count),) for count in _COUNTS]
    arguments: dict[int, dict[str, Sequence[Step]]] = {
        _CUT: {
            "remove a leading": prefixes,
            "remove a final": suffixes,
            "keep what": list(zip(old)),
            "drop the": [count for count in counts if int(count[0]) <= min(lost)],
            "keep the first": [(str(max(kept)),)] if 0 < max(kept) <= max(_COUNTS) else [],
            "keep the last": [(str(max(kept)),)] if 0 < max(kept) <= max(_COUNTS) else [],
        },
        _CASE: {"write in": [()], "capitalise": [()]},
        _REWRITE: {
            "keep the digits": [()],
            "keep the letters": [()],
            "keep each word's initial": [("",), (".",)],
            "join the words": list(zip(new)),
            "replace": [(one, other) for one, other in product(old, new) if one != other],
            "put {} between": list(zip(new[1:])),
            "strip the zeros": [()],
            "fill with zeros": [(str(min(kept)),)],
        },
    }
    for stage, by_start in arguments.items():
        for (start, choices), name in product(by_start.items(), EDITS):
            for choice in choices if name.startswith(start) else ():
                if any(EDITS[name](row.input, *choice) != row.input for row in sample):
                    yield stage, (name, *choice)


def _marks(texts: Iterable[str]) -> list[str]:
    """The commonest marks, alone and in runs such as `, `."""
    rows = Counter(
        mark for text in texts for mark in sorted({*re.findall(r"[\W_]+", text), *re.findall(r"[\W_]", text)})
    )
    return [mark for mark, _ in rows.most_common(_MARKS)]


def _affixes(removed: Iterable[str]) -> list[Step]:
    """What rows lose at one end, if that is one of a few constants; the longest first, so that it is tried first."""
    rows = Counter(filter(None, removed))
    if not rows or len(rows) > _AFFIXES or min(rows.values()) < 2:
        return []
    if len(rows) > 1 and len(set("".join(rows))) == 1:  # padding, whose lengths are no constants
        return []
    return [tuple(sorted(rows, key=lambda affix: (-len(affix), affix)))]
