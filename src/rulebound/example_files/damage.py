"""Cells that a spreadsheet has rewritten, found by being unlike the rest of their column."""

import re
from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.lines import warn

_MONTH = (
    r"(?i:jan|feb|fév|m[aä]r|mrz|a[pbv]r|ma[yi]|ju[nli]|aug|ago|aoû|se[pt]|o[ck]t|nov|d[eéi][cz]|ene)[^\W\d]{0,6}\.?"
)
_SUSPECT = re.compile(
    rf"""(?P<rounded>-?\d(?:[.,]\d+)?[Ee][+-]\d\d\d?)
    |(?P<error>\#{{3,}}|\#[A-Z][A-Z/0]+[?!]|\#N/A|\#NV|Err:5\d\d)
    |(?P<date>\d\d?(?:[-/ ]|\.\ ?){_MONTH}(?:[-/ ]\d{{2,4}})?|{_MONTH}[-/ ]\d{{2,4}}|\d\d?月\d\d?日
        |(?:\d\d?([-/.])\d\d?\4\d\d(?:\d\d)?|(?:19|20)\d\d[-/]\d\d?[-/]\d\d?)(?:[ T]\d\d?:\d\d(?::\d\d)?)?)
    |(?P<formatted>-?\d+\.0+|-?\d{{1,3}}(?:[,.'\ ]\d\d\d)+)""",
    re.VERBOSE,
)
_DESCRIPTIONS = {
    "rounded": "a long number that a spreadsheet has rounded",
    "error": "a spreadsheet's error mark",
    "date": "something that a spreadsheet has turned into a date",
    "formatted": "a number that a spreadsheet has formatted",
}
# Above this share of a column, a form is taken for the task's own: there are tasks about dates and about grouping.
_OWN_SHARE = {"date": 0.9, "formatted": 0.1}
_ADVICE = "Format the column as text before you put the values in, and save the file again."


# Most cells fail this at once, which spares a large file the long pattern.
_MAYBE_SUSPECT = re.compile(r"\d{0,4}+[-.,/'\ 月]|\d[Ee][+-]|\d++\.|#|[^\W\d]{3,9}+[-./ :]")


def has_damaged_form(cell: str) -> bool:
    return bool(_SUSPECT.fullmatch(cell))


def check_column(cells: Sequence[str], lines: Sequence[int], side: str, path: Path) -> None:
    """Refuse the first cell that has the form of spreadsheet damage and marks that the other cells lack."""
    maybe = compress(range(len(cells)), map(_MAYBE_SUSPECT.match, cells))
    suspects = {index: str(match.lastgroup) for index in maybe if (match := _SUSPECT.fullmatch(cells[index]))}
    if not suspects:
        return
    kinds = list(suspects.values())
    own = {kind for kind, share in _OWN_SHARE.items() if kinds.count(kind) > share * len(cells)}
    step = (len(cells) - len(suspects)) // 2000 + 1
    others = list(islice((cell for index, cell in enumerate(cells) if index not in suspects), 0, None, step))
    if not others:
        own |= {kind for index, kind in suspects.items() if kind == "rounded" or not cells[index].strip("#")}
    judged: set[tuple[str, str]] = set()
    doubts = []
    for index, kind in suspects.items():
        marks = re.sub(r"\d", "", cells[index])
        if (kind, marks) in judged:
            continue
        judged.add((kind, marks))
        if not all(_is_common(mark, marks.count(mark), others) for mark in set(marks)):
            message = f"{path}, line {lines[index]}: the {side} {quote(cells[index])} looks like {_DESCRIPTIONS[kind]}."
            if kind not in own:
                raise RuleboundError(f"{message} {_ADVICE}")
            doubts.append(message)
    if doubts:
        warn(f"{doubts[0]} So many {side}s have this form that they are read as they stand.")


def _is_common(mark: str, count: int, others: Sequence[str]) -> bool:
    """Whether other cells have the mark too. Any hexadecimal letter speaks for `E`; a date needs both its dashes."""
    if mark in "Ee":
        pattern = re.compile("[A-F]" if mark == "E" else "[a-f]")
        found = sum(bool(pattern.search(cell)) for cell in others)
    else:
        found = sum(cell.count(mark) >= (count if mark in "-/." else 1) for cell in others)
    return found > len(others) / 100
