"""Finding what separates the cells of a row, when the cells may hold the other candidates."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.headers import Body, Cells, Kind
from rulebound.example_files.lines import HEAD_ROWS
from rulebound.example_files.names import Wanted

DELIMITERS = "\t;,="


def split_line(line: str, delimiter: str) -> Cells:
    """The cells of a line on its own; the whole line if its quotation marks do not fit the delimiter."""
    if delimiter == "=":
        return [cell.strip() for cell in _split_equation(line)]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def _split_equation(line: str) -> Cells:
    """Of several signs, the only one with spaces around it separates, or the last of a run: `1+2==3`."""
    if '"' in line and (quoted := re.fullmatch(r'\s*"([^"]*)"\s*=\s*("?)([^"]*)\2\s*', line)):
        return [quoted[1], quoted[3]]
    cells = line.split("=")
    if len(cells) > 2:
        if line.count(" = ") == 1 and " = = " not in line:
            return line.split(" = ")
        if not "".join(cells[1:-1]).strip():
            return line.rsplit("=", 1)
    return cells


def split_rows(lines: Sequence[str], delimiter: str, path: Path) -> Iterator[tuple[int, Cells]]:
    """Every row with the number of its first line. Cells keep their outer spaces."""
    if delimiter == "=":
        yield from enumerate(map(_split_equation, lines), 1)
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            # A note may run over several lines, but lines that look like rows were swallowed by a stray mark.
            if reader.line_num > line and _hides_rows(cells, delimiter):
                raise csv.Error
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise RuleboundError(
            f"{path}, line {line}: a quotation mark is stray or not closed. A cell that starts with one must end "
            f'with one, right before the delimiter; inside it, write "".'
        ) from None


def _hides_rows(cells: Cells, delimiter: str) -> bool:
    return any(part.count(delimiter) >= len(cells) - 1 for cell in cells for part in cell.split("\n")[1:])


def find_delimiter(lines: Sequence[str], sample: Sequence[str], wanted: Wanted, path: Path) -> str:
    """The candidate that splits most rows. Between rivals a header decides, then an even number of cells."""
    tables = {mark: [split_line(line, mark) for line in sample] for mark in DELIMITERS}
    counts = {mark: sum(_is_split(row, mark) for row in rows) for mark, rows in tables.items()}
    head = list(islice((line for line in lines if line.strip(' \t,;"')), HEAD_ROWS))
    if not any(counts.values()):
        if mark := next((mark for mark in DELIMITERS if any(mark in line for line in head)), None):
            return mark  # the rows are at fault, and the first will be named
        raise RuleboundError(
            f"{path}, line {lines.index(head[0]) + 1}: expected an input and an output, separated by a comma, a "
            f"semicolon, a tab or '=', not {quote(head[0])}."
        )
    rivals = [mark for mark in DELIMITERS if counts[mark] >= 0.7 * max(counts.values())]

    def rank(mark: str) -> tuple[bool, bool, bool, bool]:
        body = Body(tables[mark], wanted)
        rows = [row for row in (split_line(line, mark) for line in head) if _is_split(row, mark)]
        widths = Counter(map(len, body.rows))
        is_even = max(widths.values(), default=0) >= 0.9 * len(body.rows)
        has_header = bool(rows) and len(rows[0]) in widths and body.judge(rows[0]) is Kind.HEADER
        return any(map(body.is_named_header, rows)), is_even, has_header, mark == "\t"

    if len(rivals) > 1:
        ranks = {mark: rank(mark) for mark in rivals}
        rivals = [mark for mark in rivals if ranks[mark] == max(ranks.values())]
    if len(rivals) == 1:
        return rivals[0]
    shared = [line for line in sample if all(mark in line for mark in rivals)] or sample
    if len(rivals) == 2 and rivals[1] == "=":
        # `1,2=3` and `x=1,2`: the later mark separates, if the name of the file agrees.
        likely = rivals[0] if path.suffix.lower() == ".csv" else "="
        if all(line.rfind(likely) == max(map(line.rfind, rivals)) for line in shared):
            return likely
    headers = " or ".join(repr(f"input{mark}output") for mark in rivals)
    raise RuleboundError(
        f"{path}, line {lines.index(shared[0]) + 1}: {quote(shared[0])} is ambiguous: it can be split at "
        f"{' or at '.join(map(repr, rivals))}. Add a first line that shows which: {headers}."
    )


def _is_split(row: Cells, delimiter: str) -> bool:
    if delimiter == "=":
        # In `1+2=,3` the sign ends the input of a CSV row.
        return len(row) == 2 and all(row) and not re.match(r'"?[,;]', row[1])
    return sum(map(bool, row)) >= 2
