"""A workbook's sheet as rows of the text that it shows. Calamine gives the values, and drops how they are shown."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook

from rulebound.errors import RuleboundError
from rulebound.example_files.cells import MAX_BYTES, Altered, Rows, cell_name, check_count
from rulebound.example_files.tables import find_name

Shown = Iterator[tuple[str, str]]  # a cell's name, and what it shows
_BUILT_IN = {"0": "General", "1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "49": "General"}
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_sheet(path: Path, wanted: str | None) -> tuple[str, Rows]:
    """The name and the rows of the wanted sheet or else of the only one with several columns."""
    try:
        with ZipFile(path) as archive:
            check_count(sum(part.file_size for part in archive.infolist()), path, MAX_BYTES, "bytes when unpacked")
            with CalamineWorkbook.from_path(path) as book:
                names = [wanted] if wanted in book.sheet_names else book.sheet_names  # a name wins over a number
                if wanted is not None and wanted not in names:
                    names = [names[find_name(wanted, names, "--sheet", str(path))]]
                filled = {sheet.name: sheet for sheet in map(book.get_sheet_by_name, names) if sheet.width}
            if len(wide := [name for name, sheet in filled.items() if sheet.width > 1]) != 1:
                lack = f"but {names} has {'one column' if filled else 'no values'}"
                found = f"not {wide}. Give --sheet" if wide else lack
                raise RuleboundError(
                    f"{path}: expected one table, with a column of inputs and one of outputs, {found}."
                )
            shown = dict((_shown_in_ods if path.suffix.lower() == ".ods" else _shown_in_xlsx)(archive, wide[0]))
    except (OSError, LookupError, SyntaxError, BadZipFile, CalamineError) as error:
        raise RuleboundError(f"{path}: cannot read the workbook ({error}). Save it again, with no password.") from error
    values = enumerate(filled[wide[0]].to_python(skip_empty_area=False), 1)
    rows = [(n, tuple(_text(one, shown.get(cell_name(at, n))) for at, one in enumerate(row))) for n, row in values]
    return wide[0], [row for row in rows if "".join(row[1]).strip()]


def _text(value: object, shown: str | None) -> str:
    """Spreadsheets keep 15 digits of a number, and nothing of how a date was typed. A format may hide digits."""
    if isinstance(value, str):
        return value or (Altered(shown) if shown else "")
    plain = f"{Decimal(str(value)):f}" if isinstance(value, float) and 1e-15 <= abs(value) < 1 else str(value)
    text = plain.removesuffix(".0").upper()
    if not (isinstance(value, bool) or re.fullmatch(r"-?(0\.0*\d{1,14}|[\d.]{1,15})", text)):
        return Altered(text)
    digits = {re.sub(r"\D", "", one).strip("0") for one in (text, shown or text)}
    return shown or text if len(digits) == 1 and not re.search("[#?]", shown or "") else Altered(shown)


def _shown_in_xlsx(archive: ZipFile, name: str) -> Shown:
    """Errors, formulas with no saved result, and numbers with a format. Only formats like `$#,##0.00` are known."""
    book, links = (fromstring(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels"))
    ids = next(set(sheet.attrib.values()) for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name)
    part = {link.get("Id") in ids: link.attrib["Target"] for link in links}[True].lstrip("/").removeprefix("xl/")
    styles = fromstring(archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else "<none/>")
    codes = _BUILT_IN | {one.get("numFmtId"): one.attrib["formatCode"] for one in styles.iterfind("{*}numFmts/*")}
    formats = {
        str(n): codes.get(one.get("numFmtId", "0"), "?") for n, one in enumerate(styles.iterfind("{*}cellXfs/*"))
    }
    for _, row in iterparse(archive.open(f"xl/{part}")):
        if row.tag.endswith("}row"):
            for cell in row.iterfind("{*}c[@r]"):
                kind, value, code = cell.get("t", "n"), cell.findtext("{*}v"), formats.get(cell.get("s", "0"), "@")
                if kind == "e" or (cell.find("{*}f") is not None and (value is None or (kind, value) == ("n", ""))):
                    yield cell.attrib["r"], value or f"={cell.findtext('{*}f')}"
                elif kind == "n" and value and code.lower() not in ("general", "@"):
                    yield cell.attrib["r"], _formatted(float(value), code)
            row.clear()


def _formatted(number: float, code: str) -> str:
    plain = re.sub(r'[_*].|["\\]|\[\$|(-\w+)?\]', "", code.partition(";")[0] if number > 0 else code)
    if not (found := re.fullmatch(r"([$€£¥]? ?)(#,##)?(0+)(\.0+)?( ?[$€£¥]?)", plain)):
        return f"{number:.15g} as {code}?"
    before, grouped, whole, fraction, after = found.groups("")
    digits = f"{abs(number):0{len(whole + fraction)}{grouped[1:2]}.{len(fraction[1:])}f}"
    return f"{'-' if number < 0 else ''}{before}{digits}{after}".strip()


def _shown_in_ods(archive: ZipFile, name: str) -> Shown:
    """Such a file holds the text of each cell beside its value, and writes a run of equal rows or cells once."""
    tables = fromstring(archive.read("content.xml")).iter(f"{_TABLE}table")
    end = 1
    for row in next(table for table in tables if table.get(f"{_TABLE}name") == name).iter(f"{_TABLE}table-row"):
        lines, columns = range(end, end := end + int(row.get(f"{_TABLE}number-rows-repeated", 1))), range(0)
        for cell in row:
            columns = range(columns.stop, columns.stop + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
            texts = ["".join(paragraph.itertext()) for paragraph in cell.iterfind("{*}p")]
            if shown := "".join(texts) if texts else cell.get(f"{_TABLE}formula"):
                check_count(lines.stop * columns.stop, archive.filename, MAX_BYTES, "cells")
                yield from ((cell_name(column, line), shown) for line in lines for column in columns)
