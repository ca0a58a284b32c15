"""Examples that are in memory already: pairs, a mapping, two columns, or a data frame."""

from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from numbers import Integral
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.cells import MAX_ROWS, check_count, clean_cells
from rulebound.example_files.tables import FileOptions, find_name
from rulebound.structure.example import Example

Pairs = Iterable[Any]
_LISTS = " Give two columns as (inputs, outputs), several answers as several pairs, and symbols joined by spaces."


def read_pairs(pairs: Pairs, options: FileOptions, source: str) -> dict[int, Example]:
    """Examples by their number from 1, cleaned as a file's are. A cell is text or a whole number."""
    if options._replace(input_column=None, output_column=None) != FileOptions():
        raise RuleboundError("delimiter, header and sheet are for a file, and these examples are in memory.")
    examples = {}
    for number, row in enumerate(islice(_rows(pairs, options, source), MAX_ROWS + 1), 1):
        cells = list(islice(row, 3)) if isinstance(row, Iterable) and not isinstance(row, str | Mapping) else []
        if len(cells) != 2:
            raise RuleboundError(f"{source}, line {number}: expected an input and an output, not {quote(repr(row))}.")
        for cell in cells:
            if isinstance(cell, bool) or not isinstance(cell, str | Integral):
                advice = _LISTS if isinstance(cell, Iterable) else ""
                problem = f"the {type(cell).__name__} {quote(repr(cell))} is not text or a whole number"
                raise RuleboundError(f"{source}, line {number}: {problem}.{advice}")
        examples[number] = Example(*map(str, cells))
    check_count(len(examples), source)
    if not examples:
        raise RuleboundError(f"{source}: there are no examples.")
    clean_cells(examples, True, source)
    return examples


def _rows(pairs: Any, options: FileOptions, source: str) -> Iterable[Any]:
    if hasattr(pairs, "columns"):
        return zip(*(pairs[column] for column in _two_columns(list(pairs.columns), options, source)), strict=True)
    if options != FileOptions():
        raise RuleboundError("input_column and output_column are for a file or a data frame.")
    if isinstance(pairs, Mapping):
        return pairs.items()
    if not isinstance(pairs, Iterable):
        raise RuleboundError(f"Expected a task, a file, or pairs of an input and an output, not {quote(repr(pairs))}.")
    if isinstance(pairs, tuple | list) and len(pairs) == 2 and all(map(_is_column, pairs)):
        if len(pairs[0]) != len(pairs[1]):
            raise RuleboundError(f"{source}: there are {len(pairs[0]):,} inputs but {len(pairs[1]):,} outputs.")
        return zip(*pairs, strict=True)
    return pairs


def _is_column(part: object) -> bool:
    return isinstance(part, Sized) and not isinstance(part, str) and len(part) > 2


def _two_columns(columns: list[Any], options: FileOptions, source: str) -> list[Any]:
    names = list(map(str, columns))
    wanted = {"input_column": options.input_column, "output_column": options.output_column}
    found = [None if name is None else find_name(str(name), names, key, source) for key, name in wanted.items()]
    if len(columns) != 2 and None in found:
        raise RuleboundError(f"{source}: of the columns {quote(', '.join(names), 200)}, name {' and '.join(wanted)}.")
    others = [place for place in range(len(columns)) if place not in found]
    return [columns[others.pop(0) if place is None else place] for place in found]
