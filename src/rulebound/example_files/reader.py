"""Reading a file of examples as people save them: text or a workbook, then numbered rows, then checked cells."""

import csv
import re
from collections import Counter
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook

from rulebound.errors import RuleboundError, quote
from rulebound.example_files import tables
from rulebound.example_files.cells import as_text, check_damage, clean_cells, warn
from rulebound.example_files.json_objects import ECHO, JSON_START, json_records, pick_examples
from rulebound.example_files.tables import HEAD_ROWS, Cells, FileOptions, Rows, header_signs, is_named, sample
from rulebound.files import decode_text, read_bytes
from rulebound.structure.example import Example

MAX_ROWS = 2_000_000
_MAX_BYTES = 256 * 2**20
_COMMENT = re.compile(r"(?!#(?:[A-Z/0]+[?!]|N/A|#*) *[,;\t=].*[^\s,;])\s*(#|//|```)")  # not `#NAME?,3` or `#,a,b`


def read_examples(
    path: Path,
    input_column: str | None = None,
    output_column: str | None = None,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    allow_empty: bool = False,
) -> dict[int, Example]:
    """Examples by line number, from CSV, JSON, `input=output` text, an `.xy` file or an `.xlsx` or `.ods` sheet.

    A column or a sheet is a name, or a number from 1. `header` says whether the first row names the columns.
    With `allow_empty`, an empty output is an example and not an error. Cells stay text, and duplicates stay.
    """
    options, source = FileOptions(input_column, output_column, delimiter, header, sheet), str(path)
    if (suffix := path.suffix.lower()) in (".xlsx", ".ods"):
        source, table = read_sheet(path, sheet)
        found = tables.read_table(table, options, allow_empty, source)
    elif sheet is not None:
        raise RuleboundError(f"{path}: --sheet is for .xlsx and .ods files.")
    elif suffix == ".xy":  # a prompt, a continuation and perhaps an annotation, between tabs and never quoted
        split = ((line, text.split("\t", 2)) for line, text in enumerate(read_lines(path), 1) if text.strip())
        kept = [(line, cells[:2]) for line, cells in split if not ECHO.search("".join(cells[2:]))]
        found = pick_examples(kept, options, source)
    else:
        lines = remove_comments(read_lines(path), source)
        first = next(filter(str.strip, lines), "").lstrip()[:4096]
        if not delimiter and (JSON_START.match(first) or ("json" in suffix and first.startswith(("{", "[")))):
            found = pick_examples(json_records(lines, source), options, source)
        else:
            found = tables.read_table(split_text(lines, options, allow_empty, path), options, allow_empty, source)
    examples = {line: Example(problem, answer) for line, problem, answer in found}
    check_count(len(examples), source)
    if not examples:
        raise RuleboundError(f"{source}: the file has no examples.")
    clean_cells(examples, allow_empty, source)
    for side in (0, 1):
        check_damage(examples, side, source)
    return examples


def check_consistent(examples: dict[int, Example], path: Path) -> None:
    """Refuse examples in which one input has two different outputs."""
    first_lines: dict[str, int] = {}
    for line, example in examples.items():
        first = first_lines.setdefault(example.input, line)
        if examples[first].output != example.output:
            raise RuleboundError(
                f"{path}, line {line}: the input {quote(example.input)} has the output {quote(example.output)}, but "
                f"{quote(examples[first].output)} on line {first}. Correct or remove one of the two rows."
            )


def read_lines(path: Path) -> list[str]:
    """The lines that an editor shows. Joining files leaves byte-order marks inside, and DOS leaves a Ctrl-Z."""
    text = decode_text(read_bytes(path, _MAX_BYTES), str(path), windows_1252=True)
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").rstrip("\x1a")
    check_count(text.count("\n"), path, 10_000_000, "lines")
    return text.split("\n")


def remove_comments(lines: list[str], source: str) -> list[str]:
    """Blank the comment lines. A mark that the examples use as a symbol starts none, unless other words follow it."""
    marked = {index: found[1] for index, found in enumerate(map(_COMMENT.match, lines)) if found}
    rows = sample([line for line in lines if line and not re.match(r"\s*(#|//) ", line)]) if marked else []
    # A mark is a symbol if it starts a quarter of the rows, or stands inside a fifth as many.
    uses = {mark: sum(5 if mark in row.lstrip(mark) else mark in row for row in rows) for mark in {*marked.values()}}
    alphabet, comments = set("".join(rows)), Rows()
    for index, mark in marked.items():
        text = lines[index].lstrip("#/ ")
        if is_named(re.split(r"[\t;,=]", text)):
            lines[index] = text  # NumPy's header `# output,input`: the order of the columns must not be lost
        elif uses[mark] <= len(rows) / 4 or (f"{mark} {text}" == lines[index] and len(set(text) - alphabet) > 3):
            comments.append((index + 1, (lines[index],)))
            lines[index] = ""
    tables.warn_skipped(source, comments, "a comment")
    return lines


def split_text(lines: list[str], options: FileOptions, allow_empty: bool, path: Path) -> Rows:
    """Split at `--delimiter`, or at what Excel's first line `sep=;` declares, or at the one mark that fits."""
    csv.field_size_limit(_MAX_BYTES)
    filled = [line for line in lines if line.strip(' \t,;"')]
    check_count(len(filled) - HEAD_ROWS, path)
    mark = "\t" if options.delimiter in ("tab", r"\t") else options.delimiter
    if filled and (declared := re.fullmatch(r'(?i)"?sep=([^\w"])"?[,; \t]*', filled[0])):
        mark, lines[lines.index(filled[0])] = mark or declared[1], ""
    mark = mark or _find_delimiter(filled[:HEAD_ROWS] + sample(filled[HEAD_ROWS:]), lines, options, allow_empty, path)
    if len(mark) != 1 or mark in '"\r\n':
        raise RuleboundError(f"--delimiter must be one character, such as ';', or the word tab; got {quote(mark)}.")
    if mark == "=":
        return [(line, cells) for line, text in enumerate(lines, 1) if any(cells := _split(text, mark))]
    reader = csv.reader((f"{text}\n" for text in lines), delimiter=mark, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for row in reader:
            # A note may run over several lines, but lines that look like rows were swallowed by a stray mark.
            if reader.line_num > line and any(one.partition("\n")[2].count(mark) >= len(row) - 1 for one in row):
                raise csv.Error
            if any(cells := tuple(map(str.strip, row))):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise RuleboundError(f'{path}, line {line}: a quotation mark is stray. Inside quotes, write "".') from None
    return rows


def _split(line: str, mark: str) -> Cells:
    """One line's cells. Of several `=`, the one with spaces around it separates, or the last of a run: `1+2==3`."""
    if mark == "=":
        found = re.fullmatch(r'\s*"([^"]*)"\s*=\s*"?([^"]*)"? *', line) or re.fullmatch(r"([^=]*+[=\s]*)=([^=]*)", line)
        return tuple(map(str.strip, found.groups() if found else line.split(" = " if line.count(" = ") == 1 else "=")))
    try:
        return tuple(map(str.strip, next(csv.reader([line], delimiter=mark, skipinitialspace=True, strict=True))))
    except csv.Error:
        return (line,)


def _find_delimiter(some: list[str], lines: list[str], options: FileOptions, allow_empty: bool, path: Path) -> str:
    """The mark that splits most of `some` lines. Among rivals a header decides, then rows of one width, then a tab."""
    splits, ranks = {}, {}
    for mark in "\t;,=":
        rows = [row for line in some if len(row := _split(line, mark)) > 1 and sum(map(bool, row)) > 1 - allow_empty]
        splits[mark] = [row for row in rows if mark != "=" or (len(row) == 2 and not re.match('"?[,;]', row[1]))]
    for mark, rows in splits.items():
        if rows and len(rows) >= 0.7 * max(map(len, splits.values())):
            is_even = max(Counter(map(len, rows)).values()) >= 0.9 * len(rows)
            has_header = len(rows[0]) in map(len, rows[1:]) and header_signs(rows[0], rows[1:]) > 0
            ranks[mark] = (any(is_named(row, options) for row in rows[:HEAD_ROWS]), is_even, has_header, mark == "\t")
    best = [mark for mark in ranks if ranks[mark] == max(ranks.values())] or [","]
    shared = [line for line in some if all(mark in line for mark in best)] or some
    usual = best[0] if path.suffix.lower() == ".csv" else best[-1]  # `1,2=3` splits at its later mark, if that is usual
    if best[1:] and (best[1:] != ["="] or any(line.rfind(usual) < max(map(line.rfind, best)) for line in shared)):
        place = f"{path}, line {lines.index(shared[0]) + 1}"
        raise RuleboundError(f"{place}: {quote(shared[0])} is ambiguous: any of {best} splits it. Give --delimiter.")
    return usual


def read_sheet(path: Path, wanted: str | None) -> tuple[str, Rows]:
    """The name for messages, and the rows, of the wanted sheet or else of the only one with several columns."""
    try:
        with ZipFile(path) as archive:
            check_count(sum(part.file_size for part in archive.infolist()), path, _MAX_BYTES, "bytes when unpacked")
        with CalamineWorkbook.from_path(path) as book:
            names = [wanted] if wanted in book.sheet_names else book.sheet_names  # a name wins over a number
            if wanted is not None and wanted not in names:
                names = [names[tables.find_name(wanted, names, "--sheet", str(path))]]
            filled = {sheet.name: sheet for sheet in map(book.get_sheet_by_name, names) if sheet.width}
    except (OSError, BadZipFile, CalamineError) as error:
        raise RuleboundError(f"{path}: cannot read the workbook ({error}). Save it again, with no password.") from error
    if len(wide := [name for name, sheet in filled.items() if sheet.width > 1]) != 1:
        found = f"not {wide}. Give --sheet" if wide else f"but {names} has {'one column' if filled else 'no values'}"
        raise RuleboundError(f"{path}: expected one table, with a column of inputs and one of outputs, {found}.")
    if len(filled) > 1:
        warn(f"{path}: read the sheet {quote(wide[0])}, the only one of {names} with several columns. See --sheet.")
    rows = enumerate((tuple(map(as_text, row)) for row in filled[wide[0]].to_python(skip_empty_area=False)), 1)
    return f"{path}, sheet {quote(wide[0])}", [row for row in rows if any(row[1])]


def check_count(count: int, source: object, limit: int = MAX_ROWS, unit: str = "rows") -> None:
    if count > limit:
        raise RuleboundError(f"{source}: the file has more than the limit of {limit:,} {unit}. Use a part of it.")
