"""From a file to its lines: encodings, limits and comments."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.files import decode_text, read_bytes

MAX_FILE_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
MAX_LINES = 10_000_000
HEAD_ROWS = 50

_SAMPLE_ROWS = 1000
_SAMPLE_CHARACTERS = 500_000
_BINARY_STARTS = {
    b"PK\x03\x04": "a workbook (.xlsx, .ods) or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "a rich-text document",
    b"PAR1\x15": "a Parquet file",
}
_SAVE_AS_CSV = "Save the examples as CSV (UTF-8)."
_COMMENT_MARKS = ("#", "//", "```")
# A spreadsheet's `#NAME?` or `#####` in the first cell, or `#` as the name of an index column.
_CELL_LIKE_COMMENT = re.compile(r"#(?:[A-Z/0]+[?!]|N/A|#*) *[,;\t=].*[^\s,;]")


def read_lines(path: Path) -> list[str]:
    """The lines that an editor shows."""
    text = _decode(read_bytes(path, MAX_FILE_BYTES), path)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    count = text.count("\n")
    if count > MAX_LINES:
        raise RuleboundError(f"{path}: the file has more than the limit of {MAX_LINES:,} lines. Use a part of it.")
    # JSON may spread a row over several lines, so there the objects are counted.
    if count > MAX_ROWS and _count_rows(text) > MAX_ROWS + HEAD_ROWS:
        raise too_many_rows(path)
    if not text.isascii():
        text = text.replace("\n\ufeff", "\n")  # left by joining files
        if (place := text.find("\ufffd")) >= 0:
            line = text.count("\n", 0, place) + 1
            raise RuleboundError(
                f"{path}, line {line}: a character was lost in a change of encoding, and U+FFFD stands in its place. "
                f"Save the original again as UTF-8."
            )
    return text.rstrip("\x1a").split("\n")


def _decode(raw: bytes, path: Path) -> str:
    for start, kind in _BINARY_STARTS.items():
        if raw.startswith(start):
            raise RuleboundError(f"{path}: this is {kind}, not plain text. {_SAVE_AS_CSV}")
    binary = RuleboundError(f"{path}: this is a binary or damaged file, not plain text. {_SAVE_AS_CSV}")
    try:
        text = decode_text(raw, str(path))
    except RuleboundError:
        if re.search(rb"[\x01-\x08]", raw[:4096]) and not raw.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise binary from None
        raise
    if "\0" in text:
        raise binary
    return text


def _count_rows(text: str) -> int:
    if re.match(r'\s*\[?\s*\{\s*"', text):
        return min(text.count("{"), text.count("\n"))
    return sum(1 for _ in islice(re.finditer(r'[^\s,;"].*', text), MAX_ROWS + HEAD_ROWS + 1))


def too_many_rows(path: Path) -> RuleboundError:
    return RuleboundError(f"{path}: the file has more than the limit of {MAX_ROWS:,} rows. Use a part of it.")


def compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def sample_lines(lines: Sequence[str]) -> list[str]:
    """Lines from all over the file, in order, since the first rows of a sorted file are not typical."""
    filled = [line for line in lines if line.strip(' \t,;"')]
    size = sum(map(len, filled))
    wanted = max(20, min(_SAMPLE_ROWS, _SAMPLE_CHARACTERS * len(filled) // (size + 1)))
    return filled[:: len(filled) // wanted + 1]


def remove_comments(lines: list[str]) -> dict[int, str]:
    """Blank the comment lines and return them by number. A mark that the examples use as a symbol starts none."""
    marked = {index: line.lstrip() for index, line in enumerate(lines) if line.lstrip().startswith(_COMMENT_MARKS)}
    if not marked:
        return {}
    sample = sample_lines(lines)
    others = [line for line in sample if not line.lstrip().startswith(_COMMENT_MARKS)]
    alphabet = set("".join(others))
    symbols = tuple(
        mark
        for mark in _COMMENT_MARKS
        if sum(mark in line for line in others) > max(1, len(others) / 20)
        or sum(bool(re.match(rf"{mark}\S", line)) for line in sample) > len(sample) / 4
    )
    comments = {}
    for index, line in marked.items():
        is_prose = bool(re.match(r"(#|//) \w", line)) and bool(others) and len(set(line) - alphabet) > 3
        if is_prose or not (line.startswith(symbols) or _CELL_LIKE_COMMENT.match(line)):
            comments[index + 1] = line
            lines[index] = ""
    return comments


def warn(message: str) -> None:
    warnings.warn(message, RuleboundWarning, stacklevel=2)


def warn_skipped(path: Path, skipped: dict[int, str], kind: str) -> None:
    """One warning for all the lines of a kind, with the first few of them quoted."""
    if skipped:
        shown = ", ".join(f"line {line} ({quote(skipped[line])})" for line in sorted(skipped)[:3])
        more = f" and {len(skipped) - 3:,} more" if len(skipped) > 3 else ""
        warn(f"{path}: skipped as {kind}: {shown}{more}.")
