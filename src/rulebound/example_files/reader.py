"""Reading a file of examples as people save them: text or a workbook, then numbered rows, then checked cells."""

import csv
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files import tables
from rulebound.example_files.cells import MAX_BYTES, Cells, Rows, check_count, check_damage, clean_cells
from rulebound.example_files.json_objects import ECHO, JSON_START, json_records, pick_examples
from rulebound.example_files.sheets import read_sheet
from rulebound.example_files.tables import HEAD_ROWS, FileOptions, header_signs, is_named, sample
from rulebound.files import decode_text, read_bytes
from rulebound.progress import announce
from rulebound.structure.example import Example

_ARROW = re.compile(r"-+>|=+>|[→⇒↦⟶]")
_MARKED = re.compile(r"\s*(```|(#|//)( |[^\t,;=|>→]*$))")  # not `#tag,3` or `#NAME?,3`
_VARIANT = re.compile(r"(?<=.)\(\d\)$")  # CMUdict numbers a word's further pronunciations
_LONGEST_PHONEME = 4  # characters, with its marks of stress and length
_LIKE_A_ROW = re.compile(r"\t|[,;](\S|$)|[=|→]|->")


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
    An input may be empty, and with `allow_empty` an output too. Cells stay text, and duplicates stay.
    """
    options, source = FileOptions(input_column, output_column, delimiter, header, sheet), str(path)
    is_table = (suffix := path.suffix.lower()) in (".xlsx", ".ods")
    if is_table:
        title, table = read_sheet(path, sheet)
        source = f"{path}, sheet {quote(title)}"
        found = tables.read_table(table, options, source)
    elif sheet is not None:
        raise RuleboundError(f"{path}: --sheet is for .xlsx and .ods files.")
    elif suffix == ".xy":  # a prompt, a continuation and perhaps an annotation, between tabs and never quoted
        split = ((line, text.split("\t", 2)) for line, text in enumerate(read_lines(path), 1) if text.strip())
        kept = [(line, list(map(str.strip, cells[:2]))) for line, cells in split if not ECHO.search("".join(cells[2:]))]
        found = pick_examples(kept, options, source)
    else:
        lines = remove_comments(read_lines(path), source)
        first = next(filter(str.strip, lines), "").lstrip()[:4096]
        if not delimiter and (JSON_START.match(first) or ("json" in suffix and first.startswith(("{", "[")))):
            found = pick_examples(json_records(lines, source), options, source)
        elif not delimiter and _is_lexicon(lines, suffix):
            announce(f"{source}: read as a lexicon: each line's first word is the input, and the rest its output.")
            words = ((line, text.split(None, 1)) for line, text in enumerate(lines, 1) if not text.startswith(";;;"))
            found = pick_examples(
                [(line, [_VARIANT.sub("", own[0]), " ".join(own[1:])]) for line, own in words if own], options, source
            )
        else:
            is_table = True
            found = tables.read_table(split_text(lines, options, allow_empty, path), options, source)
    examples = {line: Example(problem, answer) for line, problem, answer in found}
    check_count(len(examples), source)
    if not any(example.input for example in examples.values()):
        raise RuleboundError(f"{source}: the file has no examples{', or none with an input' if examples else ''}.")
    clean_cells(examples, allow_empty, source)
    if is_table:
        check_damage(examples, source)
    return examples


def _is_lexicon(lines: list[str], suffix: str) -> bool:
    """Whether lines are like `word W ER D`: with none of the usual delimiters, and a word followed by short ones."""
    some = [text for text in sample(lines) if text.strip() and not text.startswith(";;;")]
    entries = [text.split() for text in some if not re.search(r"[\t,;|=]|->", text) and not _ARROW.search(text)]
    is_spelled = [len(words) > 2 and max(map(len, words[1:])) <= _LONGEST_PHONEME for words in entries]
    return suffix not in (".csv", ".tsv") and len(entries) >= 0.95 * len(some) > 0 and 2 * sum(is_spelled) > len(some)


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
    text = decode_text(read_bytes(path, MAX_BYTES), str(path), windows_1252=True)
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").rstrip("\x1a")
    check_count(text.count("\n"), path, 10_000_000, "lines")
    return text.split("\n")


def remove_comments(lines: list[str], source: str) -> list[str]:
    """Blank the comments. Below the top, a line that starts like one and splits like a row may be an example."""
    marked = {index: lines[index].lstrip("#/ ") for index, line in enumerate(lines) if _MARKED.match(line)}
    top = next((index for index, line in enumerate(lines) if line.strip() and index not in marked), 0)
    is_json = JSON_START.match(lines[top][:4096])
    rows = [index for index, text in marked.items() if index > top and _LIKE_A_ROW.search(text) and not is_json]
    if rows and sum(lines[rows[0]].lstrip()[0] in line for line in lines) < max(len(rows) + 1, len(lines) / 10):
        place = f"{source}, line {rows[0] + 1}: {quote(lines[rows[0]])}"
        raise RuleboundError(f"{place} may be a comment or an example. Delete it, or put its first cell in quotes.")
    comments = Rows()
    for index, text in marked.items():
        if not is_json and is_named(re.split(r"[\t;,=|]", text)):
            lines[index] = text  # NumPy's header `# output,input`: the order of the columns must not be lost
        elif not (rows and _LIKE_A_ROW.search(text)):
            comments.append((index + 1, (lines[index],)))
            lines[index] = ""
    tables.warn_skipped(source, comments, "a comment")
    return lines


def split_text(lines: list[str], options: FileOptions, allow_empty: bool, path: Path) -> Rows:
    """Split at `--delimiter`, or at what Excel's first line `sep=;` declares, or at the one mark that fits."""
    csv.field_size_limit(MAX_BYTES)
    filled = [line for line in lines if line.strip(' \t,;"')]
    check_count(len(filled) - HEAD_ROWS, path)
    mark = "\t" if options.delimiter in ("tab", r"\t") else options.delimiter
    if filled and (declared := re.fullmatch(r'(?i)"?sep=([^\w"])"?[,; \t]*', filled[0])):
        mark, lines[lines.index(filled[0])] = mark or declared[1], ""
    mark = mark or find_delimiter(filled[:HEAD_ROWS] + sample(filled[HEAD_ROWS:]), lines, options, allow_empty, path)
    if re.search(r'["\r\n]', mark):
        raise RuleboundError(f"--delimiter cannot hold a quotation mark or a line break; got {quote(mark)}.")
    if not uses_quoting(filled, mark):
        return [(line, cells) for line, text in enumerate(lines, 1) if any(cells := _split(text, mark, quoting=False))]
    reader = csv.reader((f"{text}\n" for text in lines), delimiter=mark, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for row in reader:
            # A note may run over several lines, but lines that look like rows were swallowed by a stray mark.
            if reader.line_num > line and any(one.partition("\n")[2].count(mark) >= len(row) - 1 for one in row):
                raise csv.Error
            if any(cells := tuple(map(str.strip, row))):
                if '"' in (text := lines[line - 1]):  # spaces inside quotes belong to the cell
                    cells = tuple(one if '"' + one.replace('"', '""') + '"' in text else one.strip() for one in row)
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise RuleboundError(f'{path}, line {line}: a quotation mark is stray. Inside quotes, write "".') from None
    return rows


def uses_quoting(lines: list[str], mark: str) -> bool:
    """CSV does. Elsewhere quotes are text, unless they stand as a program puts them: on all cells, or where needed."""
    if mark in (",", ";", "=") or len(mark) > 1 or _ARROW.match(mark):
        return mark in (",", ";")
    edge = re.escape(mark)
    opening = re.compile(rf'(?:^|{edge}) *"(?:((?:[^"]|"")*+)"(?= *(?:{edge}|$)))?')
    quoted = [cell for line in lines if '"' in line for cell in opening.findall(line)]
    needed = sum(bool(re.search(rf'[",;]|{edge}|^ | $', cell)) for cell in quoted)
    is_all = any(re.fullmatch(rf'"[^"]*"({edge} *"[^"]*")+', line) for line in lines[:1] + lines[-1:])
    return is_all or 2 * needed >= len(quoted)


def _split(line: str, mark: str, quoting: bool = True) -> Cells:
    """One line's cells. Of several marks, the one with spaces around it separates, or the last `=` of `1+2==3`."""
    if mark == "=" or _ARROW.match(mark):
        found = re.fullmatch(rf'\s*"([^"]*)"\s*{re.escape(mark)}\s*"([^"]*)" *', line)
        found = found or (re.fullmatch(r"([^=]*+[=\s]*)=([^=]*)", line) if mark == "=" else None)
        cells = found.groups() if found else line.split(f" {mark} " if line.count(f" {mark} ") == 1 else mark)
        return tuple(map(str.strip, cells))
    with suppress(csv.Error):
        if quoting:
            return tuple(map(str.strip, next(csv.reader([line], delimiter=mark, skipinitialspace=True, strict=True))))
    return (line,) if mark in (",", ";") else tuple(map(str.strip, line.split(mark)))


def find_delimiter(some: list[str], lines: list[str], options: FileOptions, allow_empty: bool, path: Path) -> str:
    """The mark that splits most of `some` lines. Among rivals a header decides, then rows of one width, then a tab."""
    splits, ranks, is_csv = {}, {}, path.suffix.lower() == ".csv"
    arrows = [arrow for arrow, _ in Counter(_ARROW.findall("\n".join(some))).most_common(2)]
    for mark in [*"\t;,|=", *arrows]:
        rows = [row for line in some if len(row := _split(line, mark)) > 1 and sum(map(bool, row)) > 1 - allow_empty]
        splits[mark] = [row for row in rows if mark != "=" or (len(row) == 2 and not re.match('"?[,;>]', row[1]))]
    for mark, rows in splits.items():
        if rows and len(rows) >= 0.7 * max(map(len, splits.values())):
            is_even = max(Counter(map(len, rows)).values()) >= 0.9 * len(rows)
            has_header = len(rows[0]) in map(len, rows[1:]) and header_signs(rows[0], rows[1:]) > 0
            named = any(is_named(row, options) for row in rows[:HEAD_ROWS])
            ranks[mark] = (named, is_even, mark == "\t", mark in arrows and not is_csv, has_header)
    best = [mark for mark in ranks if ranks[mark] == max(ranks.values())] or [","]
    shared = [line for line in some if all(mark in line for mark in best)] or some
    usual = best[0] if is_csv else best[-1]  # `1,2=3` splits at its later mark, if that is usual
    if best[1:] and (best[1:] != ["="] or any(line.rfind(usual) < max(map(line.rfind, best)) for line in shared)):
        place = f"{path}, line {lines.index(shared[0]) + 1}"
        raise RuleboundError(f"{place}: {quote(shared[0])} is ambiguous: any of {best} splits it. Give --delimiter.")
    return usual
