"""Cleaning cells, and refusing those that a spreadsheet has destroyed."""

import re
import warnings
from functools import partial
from unicodedata import normalize

from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.structure.example import Example

Cells = tuple[str, ...]
Rows = list[tuple[int, Cells]]
MAX_ROWS = 2_000_000  # all are held in memory; about twice what a sheet of Excel can have
MAX_BYTES = 256 * 2**20  # a file is read whole, and its cells take several times its size
DAMAGE = re.compile(r"(?P<rounded>-?\d(?:[.,]\d+)?E\+\d\d\d?)|#{3,}|#[A-Z][A-Z/0]+[?!]|#N/A|#NV|Err:5\d\d")
ADVICE = "Format the column as text before you put the values in, and save the file again."
_FEW_SLIPS = 2  # so many rows show no rule
warn = partial(warnings.warn, category=RuleboundWarning)


class Altered(str):
    """A sheet's cell that may not hold what was typed. That matters only in an input or an output."""


def clean_cells(examples: dict[int, Example], allow_empty: bool, source: str) -> None:
    """Tidy the inputs as `predict` does, and the outputs too unless the rule writes such spaces. Unwrap `="007"`."""
    spaced, own = [], 0
    for line, example in examples.items():
        text = "".join(example)
        if '="' in text or not (text.isascii() and text.isprintable()):
            if found := re.search(r"[\x00-\x08\n\r\x1b\ud800-\udfff\ufffd]", "".join(map(str.strip, example))):
                raise RuleboundError(f"{source}, line {line}: {found[0]!r} is a control code or a lost character.")
            cells = (one[2:-1].replace('""', '"') if re.fullmatch('="([^"]|"")*"', one) else one for one in example)
            example = examples[line] = Example(*(normalize("NFC", one.strip("\r\n\u200b\ufeff")) for one in cells))
        problem, answer = map(_tidied, example)
        if not (answer or allow_empty):
            raise RuleboundError(f"{source}, line {line}: expected an input and an output; the output is empty.")
        if answer != example.output:
            spaced.append(line)
            own += problem == example.input
        if problem != example.input:
            examples[line] = Example(problem, example.output)
    if spaced and own <= _FEW_SLIPS:
        warn(f"{source}, line {spaced[0]}: tidied the spaces of {quote(examples[spaced[0]].output)}, as in an input.")
        examples.update((line, Example(*map(_tidied, examples[line]))) for line in spaced)


def _tidied(cell: str) -> str:
    return cell.replace("\u00a0", " ").strip()


def check_damage(examples: dict[int, Example], source: str) -> None:
    """Refuse a spreadsheet's error in a column with no other `#`, and its rounded number in one of whole numbers."""
    for column in zip(*examples.values(), strict=True):
        suspects = {cell: found for cell in column if (found := DAMAGE.fullmatch(cell))}
        others = "".join(cell for cell in column if cell not in suspects) if suspects else ""
        are_numbers, has_mark = others.replace("-", "").isdecimal(), "#" in others
        for cell, found in suspects.items():
            if are_numbers if found["rounded"] else not has_mark:
                place = f"{source}, line {list(examples)[column.index(cell)]}"
                fix = ADVICE if found["rounded"] else "Fix the row. If it is meant, save the examples as JSON Lines."
                raise RuleboundError(f"{place}: a spreadsheet has put {quote(cell)} in the place of a value. {fix}")


def check_count(count: int, source: object, limit: int = MAX_ROWS, unit: str = "rows") -> None:
    if count > limit:
        raise RuleboundError(f"{source}: the file has more than the limit of {limit:,} {unit}. Use a part of it.")


def cell_name(column: int, line: int) -> str:
    return f"{chr(64 + column // 26).strip('@')}{chr(65 + column % 26)}{line}"
