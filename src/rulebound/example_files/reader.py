"""Reading a file of examples as people save them. The stages are in `rulebound.tasks.reading`."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.damage import check_column
from rulebound.example_files.lines import (
    MAX_ROWS,
    compose,
    read_lines,
    remove_comments,
    too_many_rows,
    warn,
    warn_skipped,
)
from rulebound.example_files.names import Wanted
from rulebound.example_files.records import is_json, read_records, read_xy
from rulebound.example_files.tables import read_table
from rulebound.structure.example import Example

_EXCEL_TEXT = re.compile(r'="((?:[^"]|"")*)"')
_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")  # no-break spaces look like any other
_UNUSABLE = re.compile(r"[\x00-\x08\n\r\x1b\ud800-\udfff]")


def read_examples(
    path: Path,
    input_column: str | None = None,
    output_column: str | None = None,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> dict[int, Example]:
    """Examples by line number, from CSV, JSON Lines, a JSON array, `input=output` text or an `.xy` file.

    A column is a header name or JSON key in any case, or a number from 1. Cells stay text, and duplicates stay.
    Rows annotated as `echo` are left out: they teach words, and pose no problem.
    """
    examples: dict[int, Example] = {}
    for line, problem, answer in _read_rows(path, Wanted(input_column, output_column)):
        examples[line] = Example(problem, answer)
        if len(examples) > MAX_ROWS:
            raise too_many_rows(path)
    if not examples:
        raise RuleboundError(f"{path}: the file has no examples.")
    if not _is_plain(examples):
        _clean(examples, path)
    lines = list(examples)
    for index, side in enumerate(Example._fields):
        check_column([example[index] for example in examples.values()], lines, side, path)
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


def _read_rows(path: Path, wanted: Wanted) -> Iterator[tuple[int, str, str]]:
    lines = read_lines(path)
    if path.suffix.lower() == ".xy":
        yield from read_xy(lines, wanted, path)
        return
    comments = remove_comments(lines)
    if is_json(lines, path):
        yield from read_records(lines, wanted, path)
    else:
        yield from read_table(lines, comments, wanted, path)
    warn_skipped(path, comments, "a comment")


def _is_plain(examples: dict[int, Example]) -> bool:
    """Whether no cell needs cleaning. One look at all the text is much faster than a look at each cell."""
    text = " ".join(chain.from_iterable(examples.values()))
    return all(map(all, examples.values())) and text.isprintable() and '="' not in text and compose(text) == text


def _clean(examples: dict[int, Example], path: Path) -> None:
    """Unwrap Excel's `="007"` and compose accents, so that a letter is one symbol however it was saved."""
    composed = []
    for line, (problem, answer) in examples.items():
        cells = [_unwrap(cell).translate(_SPACES).strip("\u200b\ufeff").strip() for cell in (problem, answer)]
        for side, cell in zip(Example._fields, cells, strict=True):
            if not cell:
                raise RuleboundError(f"{path}, line {line}: the {side} is empty. Fix or remove the row.")
            if _UNUSABLE.search(cell):
                raise RuleboundError(
                    f"{path}, line {line}: the {side} {quote(cell)} has a line break or a control code. "
                    f"Remove it, or look for a stray quotation mark."
                )
        examples[line] = Example(*map(compose, cells))
        if list(examples[line]) != cells:
            composed.append(line)
    if composed:
        warn(f"{path}, line {composed[0]}: here and below, letters were joined with their accents (Unicode NFC).")


def _unwrap(cell: str) -> str:
    wrapped = _EXCEL_TEXT.fullmatch(cell)
    return wrapped[1].replace('""', '"') if wrapped else cell
