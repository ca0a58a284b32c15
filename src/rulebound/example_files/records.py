"""Examples from JSON Lines, JSON arrays and `.xy` files."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.lines import warn
from rulebound.example_files.names import PAIRS, Wanted, choose_columns, fold, names_both

_JSON_START = re.compile(r"""\s*(\[\s*)?(\{\s*["']\w|\[\s*"[^"]*"\s*,.*\]|[\[{]\s*$)""")
_SPACE = re.compile(r"\s*")
_GAP = re.compile(r"\s*,?\s*")


class _Object(list[tuple[str, object]]):
    """The members of a JSON object in order, with repeated keys kept."""


def is_json(lines: Sequence[str], path: Path) -> bool:
    first = next((line for line in lines if line.strip()), "")[:4096]
    is_named = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    return bool(_JSON_START.match(first)) or (is_named and first.lstrip().startswith(("{", "[")))


def read_records(lines: Sequence[str], wanted: Wanted, path: Path) -> Iterator[tuple[int, str, str]]:
    """The line number, input and output of every record. Numbers keep their spelling."""
    chosen: tuple[str, str] | None = None
    columns: dict[tuple[str, ...], tuple[int, int]] = {}
    header: tuple[str, ...] = ()
    for line, record in _number_values(lines, path):
        if isinstance(record, _Object) and record:
            keys, values = zip(*record, strict=True)
        elif isinstance(record, list) and record:
            values = tuple(record)
            if not columns and not header and all(isinstance(one, str) for one in values) and names_both(values):
                header = values
                continue
            keys = header if len(header) == len(values) else ("",) * len(values)
        else:
            raise RuleboundError(f"{path}, line {line}: expected an object with 'input' and 'output'.")
        if keys not in columns:
            left, right = columns[keys] = _choose(keys, chosen, wanted, f"{path}, line {line}")
            chosen = chosen or (keys[left], keys[right])
        left, right = columns[keys]
        if "annotation" in keys and _is_echo(values[keys.index("annotation")]):
            continue
        for index in (left, right):
            if not isinstance(values[index], str):
                raise RuleboundError(
                    f"{path}, line {line}: {quote(keys[index] or f'item {index + 1}')} must be text or a number. "
                    f'Write a list of symbols as one text, such as "do re mi".'
                )
        yield line, values[left].strip(), values[right].strip()


def _choose(keys: Sequence[str], chosen: tuple[str, str] | None, wanted: Wanted, place: str) -> tuple[int, int]:
    """Later records use the keys of the first, in whatever order they come, or else a well-known pair."""
    if chosen is not None and all(chosen):
        folded = set(map(fold, keys))
        if set(map(fold, chosen)) <= folded:
            wanted = Wanted(*chosen)
        elif wanted != Wanted() or not any(set(pair) <= folded for pair in PAIRS[:3]):
            raise RuleboundError(f"{place}: expected the keys {quote(chosen[0])} and {quote(chosen[1])}, as above.")
    left, right = choose_columns(keys, range(len(keys)), (), wanted, place)
    for key in (keys[left], keys[right]):
        if key and keys.count(key) > 1:
            raise RuleboundError(f"{place}: the key {quote(key)} is there twice.")
    return left, right


def _number_values(lines: Sequence[str], path: Path) -> Iterator[tuple[int, object]]:
    """Values by the line on which they start; by their position instead, if two start on one line."""
    text = "\n".join(lines)
    if re.search(r"[}\]][ \t]*,?[ \t]*[{\[]", text):
        starts = [line for line, _ in _values(text, path)]
        if len(set(starts)) < len(starts):
            warn(f"{path}: several records share a line, so 'line 3' in a message means the third record.")
            return enumerate((value for _, value in _values(text, path)), 1)
    return _values(text, path)


def _values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """The values of a text one after another, or the items of the array that it is."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_Object)
    array = re.match(r"\s*\[(?=\s*[\[{\]])", text)
    position = _skip(_SPACE, text, array.end() if array else 0)
    line, counted = 1, 0
    while True:
        line += text.count("\n", counted, position)
        counted = position
        if position == len(text):
            if array:
                raise RuleboundError(f"{path}, line {line}: the JSON array is not closed. Is the file cut short?")
            return
        if array and text[position] == "]" and _skip(_SPACE, text, position + 1) == len(text):
            return
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            content = text[position : position + 200].partition("\n")[0]
            reason = error.msg if isinstance(error, json.JSONDecodeError) else "nested too deeply"
            raise RuleboundError(f"{path}, line {line}: {quote(content)} is not JSON ({reason}).") from error
        yield line, value
        position = _skip(_GAP, text, end)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def read_xy(lines: Sequence[str], wanted: Wanted, path: Path) -> Iterator[tuple[int, str, str]]:
    """A prompt, a continuation and perhaps an annotation. Only tabs separate them; nothing is quoted."""
    left, right = choose_columns(("input", "output"), (0, 1), (), wanted, str(path))
    for line, content in enumerate(lines, 1):
        cells = [cell.strip() for cell in content.split("\t")]
        if not any(cells) or (len(cells) == 3 and _is_echo(cells.pop())):
            continue
        if len(cells) != 2:
            raise RuleboundError(f"{path}, line {line}: expected an input, a tab and an output, not {quote(content)}.")
        if [cell.lower() for cell in cells] != ["input", "output"]:
            yield line, cells[left], cells[right]


def _is_echo(annotation: object) -> bool:
    """Whether an annotation, an object or its JSON text, is `echo`, has that value or sets that key."""
    if isinstance(annotation, _Object):
        annotation = dict(annotation)
    if isinstance(annotation, str) and "echo" in annotation:
        with suppress(ValueError, RecursionError):
            annotation = json.loads(annotation)
    if isinstance(annotation, dict):
        return "echo" in annotation.values() or annotation.get("echo") not in (None, False, "", "0")
    return isinstance(annotation, str) and annotation.strip() == "echo"
