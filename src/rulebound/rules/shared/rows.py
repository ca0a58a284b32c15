"""A file's rows, prepared for discovery, and messages that name them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from random import Random

from rulebound.errors import NoRuleError, RuleboundError, quote
from rulebound.structure.example import Example
from rulebound.structure.format import Format, symbols_of

MIN_ROWS = 20  # some rule fits any fewer rows, so they are no evidence
MAX_ROWS = 100_000  # that are searched and trained on, which bounds the time; the verdict checks all
MAX_SYMBOLS = 3_000_000  # the same bound for long rows
MAX_ROW_CHARACTERS = 10_000  # a longer row is more likely an unclosed quote than an example
_FEW_SLIPS = 2  # more rows that lack a separator are a form of their own
_FEW_LOOKS = 1000  # unreadable rows that are searched for slips, each against all the others


def distinct_rows(examples: dict[int, Example], path: Path, min_rows: int = MIN_ROWS) -> list[Example]:
    """Each row once, less those that repeats of their input outvote, shuffled alike whatever the file's order."""
    for line, example in examples.items():
        if len(example.input) + len(example.output) > MAX_ROW_CHARACTERS:
            raise RuleboundError(
                f"{path}, line {line}: the row exceeds the limit of {MAX_ROW_CHARACTERS:,} characters."
            )
    counts = Counter(examples.values())
    most = {row.input: count for row, count in reversed(counts.most_common()) if count > 1}
    rows = sorted(row for row, count in counts.items() if count >= most.get(row.input, 1))
    if len(rows) < min_rows:
        raise NoRuleError(f"Only {len(rows)} different examples. At least {min_rows} are needed.")
    Random("rows").shuffle(rows)
    rows = rows[:MAX_ROWS]
    return rows[: MAX_SYMBOLS * len(rows) // sum(len(row.input) + len(row.output) for row in rows)]


def fingerprint(rows: Sequence[Example]) -> str:
    return hashlib.sha256(repr([tuple(row) for row in rows]).encode()).hexdigest()


def unreadable_lines(format: Format, examples: dict[int, Example], path: Path, skip: bool) -> list[int]:
    """The lines whose input does not have the format. Unless they may be skipped, a slip among them is an error.

    A slip is an empty field, a symbol that no other row has, or one of very few rows that lack a separator. Any other
    such row may be a valid one that the format is too narrow for, and is left to the verdict.
    """
    reasons = {}
    for line, example in examples.items():
        try:
            format.read(example.input)
        except RuleboundError as error:
            reasons[line] = f"the input {error}"
    suspects = {line: examples[line].input for line in islice(reasons, 0 if skip else _FEW_LOOKS)}
    for line, text in suspects.items():
        parts = format.cut(text)
        lacking = len(parts) < len(format.fields) and len(reasons) <= _FEW_SLIPS
        reason = _stray(format, text, suspects.values())
        if reason or lacking or (len(parts) > 1 and not parts[-1].strip()):
            raise RuleboundError(
                f"{path}, line {line}: {reason or reasons[line]} Fix the row, or pass --skip-bad-rows."
            )
    return list(reasons)


def _stray(format: Format, text: str, unreadable: Iterable[str]) -> str | None:
    symbols = [symbol for part in format.cut(text) for symbol in symbols_of(part.strip(), format.spaced)]
    for symbol in [symbol for symbol in symbols if symbol not in format.vocabulary][:1]:
        if [other for other in unreadable if symbol in other] == [text]:
            return f"the input {quote(text)} has {quote(symbol)}, which is in no other row."
    return None


def name_lines(lines: Sequence[int], limit: int = 60) -> str:
    more = f" and {len(lines) - limit:,} more" if len(lines) > limit else ""
    return f"{'lines' if len(lines) > 1 else 'line'} {', '.join(map(str, lines[:limit]))}{more}"
