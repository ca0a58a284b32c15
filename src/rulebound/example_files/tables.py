"""Examples from delimited text: finding the header, the columns and the last row."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.delimiters import find_delimiter, split_line, split_rows
from rulebound.example_files.headers import Body, Cells, Kind, is_damaged_row
from rulebound.example_files.lines import HEAD_ROWS, MAX_FILE_BYTES, sample_lines, warn, warn_skipped
from rulebound.example_files.names import Wanted, choose_columns, fold, names_both

Row = tuple[int, Cells]

_FOOTER_ROWS = 10


def read_table(
    lines: list[str], comments: dict[int, str], wanted: Wanted, path: Path
) -> Iterator[tuple[int, str, str]]:
    """The line number, input and output of every example. A comment that is the header leaves `comments`."""
    csv.field_size_limit(MAX_FILE_BYTES)
    _restore_header(lines, comments)
    delimiter = _take_declared_delimiter(lines)
    sample = sample_lines(lines)
    if not sample:
        return
    delimiter = delimiter or find_delimiter(lines, sample, wanted, path)
    rows = ((line, [cell.strip() for cell in cells]) for line, cells in split_rows(lines, delimiter, path))
    head = list(islice((row for row in rows if any(row[1])), HEAD_ROWS))
    whole = (split_line(line, delimiter) for line in sample if line.count('"') % 2 == 0)
    body = Body([*(cells for _, cells in head), *whole], wanted)
    header, start = _find_header(head, body, lines, path)
    if start == len(head):
        return
    above = [cells for _, cells in head[:start]]
    body.rows = [cells for cells in body.rows if cells not in above]
    head = head[start:]
    first = head[0][0]
    last = _find_last_line(lines, first, delimiter, body, path)
    below = [split_line(line, delimiter) for line in sample_lines(lines[last:])]
    body.rows = [cells for cells in body.rows if cells not in below]
    names = header[1] if header else [""] * _usual_width(body.rows)
    if delimiter == "=" and len(names) > 2:
        raise _bad_row(path, first, lines, "expected one '=' between the input and the output")
    place = f"{path}, line {header[0] if header else first}"
    left, right = _choose(names, [row for row in head if row[0] <= last], body.rows, wanted, place)

    width = len(names)
    needed = max(left, right) + 1
    named = max([needed, *(index + 1 for index, name in enumerate(names) if name)])
    repeats = {fold(names[left]), fold(names[right])} if header else {"input", "output"}
    longest = max(map(len, repeats))
    for line, cells in split_rows(lines, delimiter, path):
        if not first <= line <= last:
            continue
        if len(cells) > width and "".join(cells[named:]).strip():
            raise _bad_row(path, line, lines, f"expected {width} cells (quote any that holds {delimiter!r})")
        problem, answer = (cells[left].strip(), cells[right].strip()) if len(cells) >= needed else ("", "")
        if not (problem and answer):
            if "".join(cells).strip():
                raise _bad_row(path, line, lines, "expected an input and an output")
        elif len(problem) > longest or problem.casefold() not in repeats or {fold(problem), fold(answer)} != repeats:
            yield line, problem, answer
        elif fold(problem) != (fold(names[left]) if header else "input"):
            raise _bad_row(path, line, lines, "expected the columns to keep their order")


def _bad_row(path: Path, line: int, lines: Sequence[str], problem: str) -> RuleboundError:
    return RuleboundError(f"{path}, line {line}: {problem}, not {quote(lines[line - 1])}. Fix or remove the row.")


def _restore_header(lines: list[str], comments: dict[int, str]) -> None:
    """NumPy writes its header as a comment, `# output,input`, and the order of the columns must not be lost."""
    first = next((number for number, line in enumerate(lines, 1) if line.strip()), 0)
    text = comments.get(first - 1, "").lstrip("#/ ")
    cells = re.split(r"[\t;,=]", text)
    if names_both(cells) and not names_both(re.split(r"[\t;,=]", lines[first - 1].replace('"', ""))):
        marks = set(re.findall(r"[\t;,=]", text))
        if len(marks) == 1 and marks.pop() in lines[first - 1]:
            lines[first - 2] = text
            del comments[first - 1]


def _take_declared_delimiter(lines: list[str]) -> str | None:
    """Excel's first line `sep=;`, which is then blanked."""
    index = next((index for index, line in enumerate(lines) if line.strip()), 0)
    declared = re.fullmatch(r'"?sep=([^\w"])"?[,; \t]*', lines[index], re.IGNORECASE)
    if declared is None:
        return None
    lines[index] = ""
    return declared[1]


def _find_header(head: Sequence[Row], body: Body, lines: Sequence[str], path: Path) -> tuple[Row | None, int]:
    """The header, if there is one, and the index in `head` of the first example."""
    named = next((index for index, (_, cells) in enumerate(head) if body.is_named_header(cells)), None)
    kinds: list[Kind] = []
    if named is not None:
        body.rows = [cells for cells in body.rows if cells not in [row[1] for row in head[: named + 1]]]
        # Below several examples it is the header of a second file that was joined on.
        full = [cells for _, cells in head[:named] if sum(map(bool, cells)) >= 2]
        if sum(body.judge(cells) is Kind.EXAMPLE for cells in full) < 2:
            kinds = [Kind.PROSE] * named + [Kind.HEADER]
    if not kinds:
        kinds = _judge_top(head, body, lines, path)
    headers = [index for index, kind in enumerate(kinds) if kind is not Kind.PROSE]
    width = min((sum(map(bool, cells)) for cells in body.rows), default=2)
    chosen = next((index for index in reversed(headers) if index == named or len(head[index][1]) >= width), None)
    titles = {line: lines[line - 1] for index, (line, _) in enumerate(head[: len(kinds)]) if index != chosen}
    warn_skipped(path, titles, "a title")
    if chosen is None:
        return None, len(kinds)
    if kinds[chosen] is Kind.LIKELY_HEADER:
        line = head[chosen][0]
        warn(
            f"{path}, line {line}: took {quote(lines[line - 1])} for a header. If it is an example, put a header "
            f"with the names 'input' and 'output' above it."
        )
    return head[chosen], len(kinds)


def _judge_top(head: Sequence[Row], body: Body, lines: Sequence[str], path: Path) -> list[Kind]:
    """The kinds of the rows above the first example."""
    kinds: list[Kind] = []
    for index, (line, cells) in enumerate(head):
        # The next few rows may be titles too, and must not vouch for this one.
        nearby = [row[1] for row in head[: index + 1 + min(3, len(body.rows) // 10)]]
        kind = Body([row for row in body.rows if row not in nearby], body.wanted).judge(cells)
        if Kind.HEADER in kinds and kind is Kind.UNDECIDED:
            kind = Kind.LIKELY_EXAMPLE
        if kind is Kind.EXAMPLE and sum(map(bool, cells)) == 1:
            kind = Kind.UNDECIDED
        elif kind is Kind.UNDECIDED:
            raise RuleboundError(
                f"{path}, line {line}: {quote(lines[line - 1])} is ambiguous: it may be a header or an example. "
                f"Use the names 'input' and 'output' in its place, or in a new line above it."
            )
        elif kind is Kind.LIKELY_EXAMPLE:
            _warn_kept(path, line, lines)
        if kind in (Kind.EXAMPLE, Kind.LIKELY_EXAMPLE):
            break
        kinds.append(kind)
    # Titles stand above the header. An odd row below it is an example.
    headers = [index for index, kind in enumerate(kinds) if kind is Kind.HEADER]
    if headers and kinds[headers[-1] + 1 :]:
        del kinds[headers[-1] + 1 :]
        _warn_kept(path, head[len(kinds)][0], lines)
    # A lone cell that could be an input is a title only if a header follows; otherwise it is a row at fault.
    for index, kind in enumerate(kinds):
        if kind is Kind.UNDECIDED:
            if not {Kind.HEADER, Kind.LIKELY_HEADER} & set(kinds[index:]):
                return kinds[:index]
            kinds[index] = Kind.PROSE
    return kinds


def _warn_kept(path: Path, line: int, lines: Sequence[str]) -> None:
    warn(f"{path}, line {line}: took {quote(lines[line - 1])} for an example. If it is a header, remove it.")


def _find_last_line(lines: Sequence[str], first: int, delimiter: str, body: Body, path: Path) -> int:
    """The number of the last line above any footer, such as `Total,5000`."""
    below = ((line, split_line(lines[line - 1], delimiter)) for line in range(len(lines), first, -1))
    tail = list(islice((row for row in below if any(row[1])), _FOOTER_ROWS))
    nearby = [cells for _, cells in tail[: max(1, len(body.rows) // 4)]]
    rest = Body([cells for cells in body.rows if cells not in nearby], Wanted())
    footer = {}
    for line, cells in tail:
        text = next(filter(None, cells))
        kind = rest.judge(cells[: cells.index(text) + 1])
        if is_damaged_row(cells) or lines[line - 1].count('"') % 2 or kind is not Kind.PROSE:
            break
        footer[line] = lines[line - 1]
    warn_skipped(path, footer, "a footer")
    return min(footer, default=len(lines) + 1) - 1


def _usual_width(rows: Sequence[Cells]) -> int:
    widths = Counter(map(len, rows))
    return max(sorted(widths), key=widths.__getitem__, default=2)


def _choose(names: Cells, head: Sequence[Row], sample: Sequence[Cells], wanted: Wanted, place: str) -> tuple[int, int]:
    columns = range(len(names))
    filled = [index for index in columns if names[index] or any(any(cells[index : index + 1]) for cells in sample)]
    if len(filled) < 2:
        filled = list(columns)
    numbers = [int(cells[0]) for _, cells in head if re.fullmatch(r"[0-9]{1,9}", cells[0])]
    is_counter = len(numbers) == len(head) > 2 and numbers[0] < 2 and all(b == a + 1 for a, b in pairwise(numbers))
    # pandas leaves its index unnamed, and shuffling or filtering leaves it in any order.
    is_index = is_counter or (not names[0] and any(names))
    left, right = choose_columns(names, filled, [0] if is_index else [], wanted, place)
    if is_counter and not any(names) and left and wanted == Wanted() and len(filled) > 2:
        warn(f"{place}: took the first column for row numbers. To be sure, give --input-column and --output-column.")
    return left, right
