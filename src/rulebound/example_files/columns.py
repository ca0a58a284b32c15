"""Examples from a file or from memory, whose input may be in several columns. Those are joined into one text."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.pairs import Pairs, read_pairs
from rulebound.example_files.reader import read_examples
from rulebound.example_files.tables import FileOptions
from rulebound.structure.example import Example

Examples = str | os.PathLike[str] | Pairs
ColumnNames = str | Sequence[str] | None

MAX_COLUMNS = 16  # of inputs; a search's time grows with them
_BETWEEN = "|"  # not a tab, which beside an empty first or last cell would be stripped from an input


def column_names(given: ColumnNames, most: int) -> tuple[str, ...]:
    """The input columns that the user named, if a rule can take so many."""
    names = () if given is None else tuple(given) if isinstance(given, list | tuple) else (str(given),)
    if len(names) > most:
        limit = "one column" if most == 1 else f"at most {most} columns"
        raise RuleboundError(
            f"--input-column takes {limit}, not {', '.join(map(quote, names))}. Join them in the file."
        )
    return names


def join_cells(cells: Sequence[str]) -> str:
    """One input, such as `Ada|Lovelace`. A cell with a bar or a quotation mark is quoted as in CSV."""
    text = io.StringIO()
    csv.writer(text, delimiter=_BETWEEN).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def split_cells(text: str) -> list[str]:
    """The reverse of `join_cells`."""
    try:
        return next(csv.reader([text], delimiter=_BETWEEN, strict=True))
    except csv.Error:
        raise RuleboundError(f'{quote(text)} has a stray quotation mark or line break. In quotes, write "".') from None


def cells_of(text: str, columns: int) -> list[str]:
    """The cells of an input that must have so many. That of one column is never split."""
    cells = [text] if columns == 1 else [cell.strip() for cell in split_cells(text)]
    if len(cells) != columns:
        raise RuleboundError(f"{quote(text)} has {len(cells)} cells, and the rows had {columns}, with | between them.")
    return cells


def read_rows(
    examples: Examples, options: FileOptions, columns: Sequence[str], name: str, allow_empty: bool = True
) -> dict[int, Example]:
    """Examples by line. Several `columns` replace the one of the `options`. Messages give pairs this `name`."""
    if len(columns) < 2:
        if isinstance(examples, str | os.PathLike):
            return read_examples(Path(examples), **options._asdict(), allow_empty=allow_empty)
        return read_pairs(examples, options, name)
    if options.output_column is None:
        raise RuleboundError("With several input columns, name the --output-column too.")
    parts = [read_rows(examples, options._replace(input_column=column), (), name, allow_empty) for column in columns]
    if uneven := {line for part in parts for line in part.keys() ^ parts[0].keys()}:
        place = examples if isinstance(examples, str | os.PathLike) else name
        raise RuleboundError(f"{place}, line {min(uneven)}: only some input columns read as an example. Fix the row.")
    return {
        line: Example(join_cells([part[line].input for part in parts]), row.output) for line, row in parts[0].items()
    }
