"""A sheet as it stands, and a copy of it in which only some cells differ."""

import codecs
import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.cells import MAX_BYTES, Altered, cell_name, check_count
from rulebound.example_files.reader import find_delimiter, uses_quoting
from rulebound.example_files.sheets import read_sheet
from rulebound.example_files.tables import HEAD_ROWS, FileOptions, is_named
from rulebound.files import as_cell, decode_text, read_bytes

Changes = Mapping[int, Mapping[int, str]]
"""New texts, by the number of a row and the index of a column."""

_MOST_WORKBOOK_CELLS = 2_000_000  # a workbook is held in memory whole, at about 400 bytes a cell
_LOST_PARTS = re.compile(r"xl/(drawings/drawing|pivot|slicer|threadedComments|embeddings|vbaProject)")
_DECLARED = re.compile(r'(?i)"?sep=([^\w"])"?[,; \t]*')


def is_date(cell: str) -> bool:
    """Whether a workbook's cell holds a date or a time, which is read in the ISO form however it is shown."""
    return isinstance(cell, Altered) and bool(re.fullmatch(r"\d{4}-\d\d-\d\d|(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d", cell))


class Sheet(ABC):
    """`name` is for messages. Rows are numbered as a spreadsheet shows them."""

    name: str
    has_cells = False  # of its own, and not just delimiters in lines of text

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, Sequence[str]]]: ...

    def changed_rows(self, changes: Changes) -> Iterator[tuple[int, list[str]]]:
        """What we write stays text: a spreadsheet would take some for a formula."""
        width = 1 + max(map(max, changes.values()), default=-1)
        for number, cells in self.rows():
            row = [*cells, *[""] * (width - len(cells))] if cells[1:] else list(cells)
            for column, text in changes.get(number, {}).items():
                row += [""] * (column + 1 - len(row))
                row[column] = str(as_cell(text))
            yield number, row

    @abstractmethod
    def copy(self, changes: Changes, suffix: str) -> bytes:
        """The content of a new file with this suffix."""


def open_sheet(path: Path, options: FileOptions) -> Sheet:
    if path.suffix.lower() in (".xlsx", ".ods"):
        return Workbook(path, options.sheet)
    if options.sheet is not None:
        raise RuleboundError(f"{path}: --sheet is for .xlsx and .ods files.")
    return TextSheet(path, options)


class TextSheet(Sheet):
    def __init__(self, path: Path, options: FileOptions) -> None:
        self.name, raw = str(path), read_bytes(path, MAX_BYTES)
        self._text = decode_text(raw, self.name, windows_1252=True).rstrip("\x1a")
        check_count(self._text.count("\n"), path)
        # Excel takes a file without a byte-order mark for Windows-1252, so one that was not UTF-8 gets the mark.
        is_plain = not raw.startswith(codecs.BOM_UTF8) and raw.rstrip(b"\x1a") == self._text.encode()
        self._encoding = "utf-8" if is_plain else "utf-8-sig"
        head = [line.rstrip("\r\n") for line in islice(io.StringIO(self._text, newline=""), 1000)]
        lines = [line for line in head if line.strip(' \t,;"')]
        self._mark = _delimiter(lines, head, options, path)
        self._quotes = uses_quoting(lines, self._mark)
        self._ending = found[0] if (found := re.search("\r\n|\n|\r", self._text)) else "\n"

    def rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        csv.field_size_limit(MAX_BYTES)
        quoting: Any = csv.QUOTE_MINIMAL if self._quotes else csv.QUOTE_NONE
        reader = csv.reader(io.StringIO(self._text, newline=""), delimiter=self._mark, quoting=quoting, strict=True)
        try:
            yield from enumerate(reader, 1)
        except csv.Error:
            place = f"{self.name}, line {reader.line_num}"
            raise RuleboundError(f'{place}: a quotation mark is stray. Inside quotes, write "".') from None

    def copy(self, changes: Changes, suffix: str) -> bytes:
        if suffix == ".xlsx":
            return _as_workbook(self, changes)
        text = io.StringIO()
        if self._quotes:
            csv.writer(text, delimiter=self._mark, lineterminator=self._ending).writerows(
                row for _, row in self.changed_rows(changes)
            )
        for number, row in () if self._quotes else self.changed_rows(changes):
            if any(self._mark in cell for cell in row):
                raise RuleboundError(f"{self.name}, row {number}: its answer holds the delimiter. Write an .xlsx file.")
            text.write(self._mark.join(row) + self._ending)
        return text.getvalue().encode(self._encoding)


def _delimiter(lines: list[str], head: list[str], options: FileOptions, path: Path) -> str:
    """Most rows may have no answer yet, so a header with the named columns counts before the rows do."""
    if not lines:
        raise RuleboundError(f"{path}: the file is empty.")
    declared = _DECLARED.fullmatch(lines[0])
    mark = "\t" if options.delimiter in ("tab", r"\t") else options.delimiter or (declared and declared[1])
    marks = (
        one
        for line in lines[:HEAD_ROWS]
        for one in "\t;,|"
        if is_named([cell.strip(' "') for cell in line.split(one)], options)
    )
    mark = mark or next(marks, None) or find_delimiter(lines, head, options, True, path)
    if len(mark) > 1 or mark in '"\r\n':
        raise RuleboundError(f"{path}: fill needs one character between cells, not {quote(mark)}. Give --delimiter.")
    return mark


class Workbook(Sheet):
    has_cells = True

    def __init__(self, path: Path, wanted: str | None) -> None:
        self._path = path
        self._title, self._rows = read_sheet(path, wanted)
        self.name = f"{path}, sheet {quote(self._title)}"
        check_count(sum(len(cells) for _, cells in self._rows), path, _MOST_WORKBOOK_CELLS, "cells for a workbook")

    def rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        filled = dict(self._rows)
        return ((number, filled.get(number, ())) for number in range(1, max(filled, default=0) + 1))

    def copy(self, changes: Changes, suffix: str) -> bytes:
        if suffix == self._path.suffix.lower() == ".xlsx":
            return self._edited(changes)
        for number, cells in self._rows:
            for column in (
                column for column, cell in enumerate(cells) if isinstance(cell, Altered) and not is_date(cell)
            ):
                raise RuleboundError(
                    f"{self.name}, cell {cell_name(column, number)}: it cannot be copied as it is shown. Save the "
                    f"sheet as CSV, or fill an .xlsx file into another."
                )
        if suffix == ".xlsx":
            return _as_workbook(self, changes)
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",").writerows(
            row for _, row in self.changed_rows(changes)
        )
        return text.getvalue().encode("utf-8-sig")

    def _edited(self, changes: Changes) -> bytes:
        import openpyxl  # only workbooks should pay for loading it

        with ZipFile(self._path) as archive:
            if any(map(_LOST_PARTS.match, archive.namelist())):
                raise RuleboundError(
                    f"{self._path}: a copy would lose its charts, pictures, pivot tables or macros. Write a .csv file, "
                    f"or fill a workbook that has only this sheet's cells."
                )
        book = openpyxl.load_workbook(self._path, rich_text=True)
        return _saved(book, book[self._title], changes)


def _as_workbook(sheet: Sheet, changes: Changes) -> bytes:
    import openpyxl

    cells = {number: dict(enumerate(row)) | dict(changes.get(number, {})) for number, row in sheet.rows()}
    check_count(sum(map(len, cells.values())), sheet.name, _MOST_WORKBOOK_CELLS, "cells for a workbook")
    book = openpyxl.Workbook()
    return _saved(book, book.active, cells)


def _saved(book: Any, table: Any, texts: Changes) -> bytes:
    from openpyxl.utils.exceptions import IllegalCharacterError

    for number, row in texts.items():
        for column, text in row.items():
            cell = table.cell(number, column + 1)
            try:
                cell.value = text or None
            except (AttributeError, IllegalCharacterError):
                raise RuleboundError(
                    f"Cell {cell.coordinate} is merged with another, or would hold a control code."
                ) from None
            # As text, so that neither this value nor one that is typed over it becomes a formula, a date or a number.
            cell.number_format = "@"
            if text:
                cell.data_type = "s"
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
