"""Cleaning cells, and refusing those that a spreadsheet has rewritten."""

import re
import warnings
from decimal import Decimal
from functools import partial
from unicodedata import is_normalized, normalize

from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.structure.example import Example

_MONTH = r"(?i:jan|feb|fév|m[aä]r|mrz|a[pbv]r|ma[yi]|ju[nli]|aug|ago|aoû|se[pt]|o[ck]t|nov|d[eéi][cz]|ene)[^\W\d]{0,6}"
DAMAGE = re.compile(
    rf"""(?x)(?!\d*+(?:\+|$))(?:(?P<rounded_number>-?\d(?:[.,]\d+)?[Ee][+-]\d\d\d?)
    |(?P<error>\#{{3,}}|\#[A-Z][A-Z/0]+[?!]|\#N/A|\#NV|Err:5\d\d)
    |(?P<date>\d\d?(?:[-/ ]|\.\ ?){_MONTH}\.?(?:[-/ ]\d{{2,4}})?|{_MONTH}\.?[-/ ]\d{{2,4}}|\d\d?月\d\d?日
        |(?:\d\d?([-/.])\d\d?\4\d\d(?:\d\d)?|(?:19|20)\d\d[-/]\d\d?[-/]\d\d?)(?:[ T]\d\d?:\d\d(?::\d\d)?)?)
    |(?P<formatted_number>-?\d+\.0+|-?\d{{1,3}}(?:[,.'\ ]\d\d\d)+))"""
)
_LIKE = {"E": "[A-F]", "e": "[a-f]", "--": "-.*-", "//": "/.*/", "..": r"\..*\."}  # what vouches for a mark
ADVICE = "Format the column as text before you put the values in, and save the file again."
warn = partial(warnings.warn, category=RuleboundWarning)


class Altered(str):
    """A sheet's cell that may have lost what was typed. That matters only in an input or an output."""


def as_text(value: object) -> str:
    """The text of a sheet's cell. Spreadsheets keep 15 digits of a number, and nothing of how a date was typed."""
    plain = f"{Decimal(str(value)):f}" if isinstance(value, float) and 1e-15 <= abs(value) < 1 else str(value)
    text = value.strip() if isinstance(value, str) else plain.removesuffix(".0").upper()
    is_whole = isinstance(value, str | bool) or re.fullmatch(r"-?(0\.0*\d{1,14}|[\d.]{1,15})", text)
    return text if text and is_whole else Altered(text)


def clean_cells(examples: dict[int, Example], allow_empty: bool, source: str) -> None:
    """Unwrap Excel's `="007"`, and make a space or an accented letter one symbol however it was saved."""
    text = " ".join(map(" ".join, examples.values()))
    if not (is_composed := is_normalized("NFC", text)):
        warn(f"{source}: letters were joined with their accents (Unicode NFC).")
    if is_composed and text.isprintable() and not re.search('="|\ufffd', text) and all(map(all, examples.values())):
        return
    for line, example in examples.items():
        cells = (cell[2:-1].replace('""', '"') if re.fullmatch('="([^"]|"")*"', cell) else cell for cell in example)
        cells = (re.sub("[\u00a0\u2007\u202f]", " ", cell).strip("\u200b\ufeff").strip() for cell in cells)
        problem, answer = examples[line] = Example(*(normalize("NFC", cell) for cell in cells))
        if not (problem and (answer or allow_empty)):
            raise RuleboundError(f"{source}, line {line}: expected an input and an output; one is empty.")
        if found := re.search(r"[\x00-\x08\n\r\x1b\ud800-\udfff\ufffd]", problem + answer):
            raise RuleboundError(f"{source}, line {line}: {found[0]!r} is a control code or a lost character.")


def check_damage(examples: dict[int, Example], side: int, source: str) -> None:
    """Refuse a cell in a spreadsheet's form whose marks its column lacks. Only warn of a form that fills the column."""
    suspects = {line: found for line, example in examples.items() if (found := DAMAGE.fullmatch(example[side]))}
    others = [example[side] for line, example in examples.items() if line not in suspects] if suspects else []
    forms = {(str(found.lastgroup), re.sub(r"\d", "", found[0])): line for line, found in reversed(suspects.items())}
    for (kind, marks), line in sorted(forms.items(), key=lambda form: form[1]):
        needs = [_LIKE.get(one * marks.count(one), re.escape(one)) for one in set(marks)]
        if all(sum(map(bool, map(re.compile(need).search, others))) > len(others) / 100 for need in needs):
            continue
        doubt = f"{source}, line {line}: {quote(suspects[line][0])} is like a spreadsheet's {kind.replace('_', ' ')}."
        share = sum(found.lastgroup == kind for found in suspects.values()) / len(examples)
        if share < {"date": 0.9, "formatted_number": 0.1, "rounded_number": 1}.get(kind, 2):
            raise RuleboundError(f"{doubt} {ADVICE}")
        digits = {frozenset(re.findall("[1-9]", cell)) for cell in examples[line]}  # one set, if the rule reformats
        if len(digits) > 1 or len(set(examples[line])) == 1 or (side == 0 and kind != "date"):
            return warn(f"{doubt} So many cells have this form that they are read as they stand.")
