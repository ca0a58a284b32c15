"""Reading a file of examples."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.files import read_text, split_lines
from rulebound.tasks.task import Example

MAX_FILE_BYTES = 256 * 2**20
_KEYS = (("input", "output"), ("text", "label"), ("prompt", "continuation"))


def read_examples(path: Path, input_column: str | None = None, output_column: str | None = None) -> dict[int, Example]:
    """Examples by line number, from JSON Lines, two-column CSV, `input=output` text or an `.xy` file.

    Cells stay text. Rows annotated as `echo` are left out: they teach words, and pose no problem.
    """
    text = read_text(path, MAX_FILE_BYTES)
    first = text.lstrip()[:4096].partition("\n")[0]
    delimiter = next((mark for mark in "\t;," if mark in first), "=")
    if path.suffix.lower() == ".xy":
        rows = _xy_rows(text)
    else:
        rows = _json_rows(text, path) if first.startswith(("{", "[{")) else _table_rows(text, delimiter, path)
    examples: dict[int, Example] = {}
    for line, cells in rows:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or (not examples and [cell.lower() for cell in cells] == ["input", "output"]):
            continue
        if len(cells) != 2 or not all(cells):
            raise RuleboundError(f"{path}, line {line}: expected an input and an output, not {quote(str(cells))}.")
        examples[line] = Example(*cells)
    if not examples:
        raise RuleboundError(f"{path}: the file has no examples.")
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


def _table_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line:
                raise csv.Error
            yield line, cells
            line += 1
    except csv.Error:
        raise RuleboundError(f"{path}, line {line}: a quotation mark is stray or not closed.") from None


def _json_rows(text: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    for line, content in enumerate(split_lines(text), 1):
        if not content.strip():
            continue
        try:
            record = json.loads(content, parse_int=str, parse_float=str)
        except (ValueError, RecursionError) as error:
            raise RuleboundError(f"{path}, line {line}: {quote(content)} is not JSON.") from error
        pairs = ([record.get(key) for key in keys] for keys in _KEYS) if isinstance(record, dict) else ()
        cells: list[Any] | None = next((pair for pair in pairs if all(isinstance(cell, str) for cell in pair)), None)
        if cells is None:
            raise RuleboundError(
                f"{path}, line {line}: expected an object with 'input' and 'output' as text, or 'text' and 'label', "
                f"or 'prompt' and 'continuation'."
            )
        if not _is_echo(record.get("annotation")):
            yield line, cells


def _xy_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """A prompt, a continuation and perhaps an annotation. Only tabs separate them; nothing is quoted."""
    for line, content in enumerate(split_lines(text), 1):
        cells = content.split("\t")
        if len(cells) != 3 or not _is_echo(cells.pop()):
            yield line, cells


def _is_echo(annotation: object) -> bool:
    """Whether an annotation, an object or its JSON text, is `echo`, has that value or sets that key."""
    if isinstance(annotation, str) and "echo" in annotation:
        with suppress(ValueError, RecursionError):
            annotation = json.loads(annotation)
    if isinstance(annotation, dict):
        return "echo" in annotation.values() or annotation.get("echo") not in (None, False, "", "0")
    return isinstance(annotation, str) and annotation.strip() == "echo"
