"""Reading a file of examples as people save them: text or a workbook, then rows, then checked cells."""

from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files import cells, rows
from rulebound.example_files.json_objects import JSON_START, json_records, pick_examples, xy_records
from rulebound.example_files.tables import FileOptions, read_table
from rulebound.structure.example import Example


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
        source, table = rows.read_sheet(path, sheet)
        found = read_table(table, options, source)
    elif sheet is not None:
        raise RuleboundError(f"{path}: --sheet is for .xlsx and .ods files.")
    elif suffix == ".xy":
        found = pick_examples(xy_records(rows.read_lines(path)), options, source)
    else:
        lines = rows.remove_comments(rows.read_lines(path), source)
        first = next(filter(str.strip, lines), "").lstrip()[:4096]
        if not delimiter and (JSON_START.match(first) or ("json" in suffix and first.startswith(("{", "[")))):
            found = pick_examples(json_records(lines, source), options, source)
        else:
            found = read_table(rows.split_text(lines, options, allow_empty, path), options, source)
    examples = {line: Example(problem, answer) for line, problem, answer in found}
    rows.check_count(len(examples), source)
    if not examples:
        raise RuleboundError(f"{source}: the file has no examples.")
    cells.clean_cells(examples, allow_empty, source)
    for side in (0, 1):
        cells.check_damage(examples, side, source)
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
