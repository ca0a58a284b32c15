"""JSON records as people store them: one a line, spread over many lines, or in an array."""

import json
import re
from typing import Any

from rulebound.errors import RuleboundError
from rulebound.files import split_lines

_NOT_SPACE = re.compile(r"\S")


def read_records(text: str, source: str) -> dict[str, Any]:
    """The records by their place: `problem 3` if the text is one array, and otherwise the line where each starts."""
    text = "\n".join(split_lines(text))
    decoder = json.JSONDecoder()
    records: dict[str, Any] = {}
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            record, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise RuleboundError(f"{source}, line {line}: damaged or cut short ({json_fault(error)}).") from error
        except (ValueError, RecursionError) as error:
            raise RuleboundError(f"{source}, line {line}: not usable JSON ({error}).") from error
        if isinstance(record, list) and not records and not _NOT_SPACE.search(text, end):
            return {f"problem {number}": one for number, one in enumerate(record, 1)}
        place = f"line {line}"
        records[f"{place}, problem {len(records) + 1}" if place in records else place] = record
    return records


def json_fault(error: json.JSONDecodeError) -> str:
    return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
