"""JSON as people store it: one record a line, spread over many lines, or in an array."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.cells import MAX_ROWS, check_count, warn
from rulebound.example_files.tables import FileOptions, announce_columns, choose_columns, is_named
from rulebound.files import split_lines

JSON_START = re.compile(r"""\s*(\[\s*)?(\{\s*["'][\w\\#"]|\[\s*"[^"]*"\s*,.*\]|[\[{]\s*$)""")
ECHO = re.compile(r"""^\s*"?echo"?\s*$|[:,]\s*["']echo["']\s*[,})]|["']echo["'][:,]\s*["']?(?i:true|[1-9])""")
_ARRAY = re.compile(r"\s*\[(?=\s*[\[{\]])")
_NEXT = re.compile(r"[^\s,]")


def _values(text: str, source: str, **hooks: Any) -> Iterator[tuple[int, Any]]:
    """Each value of a text, or each item of the array that it is, with its line, which `json.loads` cannot give."""
    decoder, array = json.JSONDecoder(**hooks), _ARRAY.match(text)
    line, start, end = 1, 0, array.end() if array else 0
    while found := _NEXT.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        if array and text[start] == "]" and not _NEXT.search(text, start + 1):
            return
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise RuleboundError(f"{source}, line {line}: damaged or cut short ({json_fault(error)}).") from error
        yield line, value
    if array:
        raise RuleboundError(f"{source}, line {line}: the JSON array is not closed. Is the file cut short?")


def read_records(text: str, source: str) -> dict[str, Any]:
    """The records by their place: `problem 3` if the text is one array, and otherwise the line where each starts."""
    records: dict[str, Any] = {}
    for number, (line, record) in enumerate(_values("\n".join(split_lines(text)), source), 1):
        place = f"problem {number}" if _ARRAY.match(text) else f"line {line}"
        records[f"{place}, problem {number}" if place in records else place] = record
    return records


def json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    return f"not usable JSON: {error}"


def json_records(lines: list[str], source: str) -> list[tuple[int, Any]]:
    """Numbered records, in which numbers keep their spelling and an object is a tuple of pairs, with repeated keys."""
    check_count(sum(line.startswith(("{", "[")) for line in lines) - 1, source)  # one may be a header or open an array
    values = _values("\n".join(lines), source, parse_int=str, parse_float=str, object_pairs_hook=tuple)
    records = list(islice(values, MAX_ROWS + 2))
    check_count(len(records) - 1, source)
    if len(dict(records)) == len(records):
        return records
    warn(f"{source}: several records share a line, so 'line 3' means the third.")
    return list(enumerate((record for _, record in records), 1))


def pick_examples(records: list[tuple[int, Any]], options: FileOptions, source: str) -> Iterator[tuple[int, str, str]]:
    """The line, input and output of every object or list. Those annotated as `echo` are left out."""
    header, columns = ["input", "output"], dict[tuple[str, ...], list[int]]()
    for line, record in records:
        place = f"{source}, line {line}"
        if not (record and isinstance(record, tuple | list)):
            raise RuleboundError(f"{place}: expected an object with 'input' and 'output'.")
        if isinstance(record, list) and (record == header or (not columns and is_named(list(map(str, record))))):
            header = list(map(str, record))
            continue
        names = header if len(header) == len(record) else [""] * len(record)
        keys, values = zip(*record, strict=True) if isinstance(record, tuple) else (tuple(names), record)
        left, right = columns[keys] = (known := columns.get(keys)) or choose_columns(keys, options, place)
        if not known and len(columns) == 1:
            announce_columns(source, keys, left, right)
        if not known and keys[left] and not is_named(keys):
            options = FileOptions(keys[left], keys[right])  # unfamiliar keys keep their meaning in another order
        if "annotation" not in keys or not ECHO.search(str(values[keys.index("annotation")])):
            cells = [json.dumps(one) if isinstance(one, bool) else one for one in (values[left], values[right])]
            if not all(isinstance(cell, str) for cell in cells):
                raise RuleboundError(f"{place}: {quote(keys[left])} and {quote(keys[right])} must be text or numbers.")
            yield line, cells[0], cells[1]
