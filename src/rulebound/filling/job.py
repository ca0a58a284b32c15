"""Which rows of a sheet are examples, and which are to be filled."""

import re
from collections.abc import Sequence
from itertools import islice
from unicodedata import normalize

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.cells import ADVICE, DAMAGE, Altered, cell_name
from rulebound.example_files.tables import (
    HEAD_ROWS,
    FileOptions,
    choose_columns,
    find_name,
    fold,
    header_signs,
    is_named,
)
from rulebound.files import as_cell
from rulebound.filling.sheet import Sheet, is_date
from rulebound.templates.pieces import Row
from rulebound.templates.search import find_template

DOUBT, CONFIDENCE = "doubt", "confidence"
ASKED, LEFT = "please answer: ", "left empty: "
_NOTE = re.compile(rf"({ASKED}|{LEFT}|guessed ['\"]).*", re.DOTALL)
_LOST = re.compile(r"[\x00-\x08\x1b\ud800-\udfff\ufffd]")


def guessed(answer: str) -> str:
    """How the note on a guess begins. While the cell still holds that guess, it is no example."""
    return f"guessed {answer!r}: "


class Job:
    """`known` and `open` are by row. A row whose input cells are all empty is neither."""

    def __init__(self, sheet: Sheet, options: FileOptions, columns: Sequence[str]) -> None:
        self.sheet = sheet
        head = [(number, tuple(map(_tidied, cells))) for number, cells in islice(sheet.rows(), HEAD_ROWS) if any(cells)]
        self.header, names = _header(head, options, sheet.name)
        self.width = max(len(cells) for _, cells in sheet.rows())
        # In a text file, a cell beyond the header means that a delimiter inside a cell has shifted the others.
        self._named = len(names) if self.header and not sheet.has_cells else self.width
        names = [*names, *[""] * (self.width - len(names))]
        self._doubts = [
            column for column, name in enumerate(names) if _is_called(name, DOUBT) and self._has_notes(column)
        ]
        rates = [
            column + 1 for column in self._doubts if names[column + 1 :] and _is_called(names[column + 1], CONFIDENCE)
        ]
        spare = [*self._doubts, *rates]
        if columns[1:] and options.output_column is None:
            raise RuleboundError("With several input columns, name the --output-column too.")
        first, self.output = choose_columns(names, options, sheet.name, spare)
        self.inputs = [first, *(find_name(name, names, "--input-column", sheet.name) for name in columns[1:])]
        if len({*self.inputs, self.output}) <= len(self.inputs):
            raise RuleboundError(f"{sheet.name}: a column is named twice among --input-column and --output-column.")
        self.names = names
        self.ending = f" [{names[self.output] or cell_name(self.output, 1)[:-1]}]"
        """Each note ends in its answer's column, so that filling another column leaves it alone."""
        own = next((column for column in self._doubts if self._has_notes(column, self.ending)), None)
        self.notes = {DOUBT: own, CONFIDENCE: own + 1 if own is not None and own + 1 in rates else None}
        self.known: dict[int, Row] = {}
        self.open: dict[int, tuple[str, ...]] = {}
        self.unreadable: dict[int, str] = {}
        self.stale: list[int] = []  # rows with a note of ours from an earlier round
        self._sort_rows()

    def _has_notes(self, column: int, ending: str = "") -> bool:
        """Whether an earlier round added this column. A user's own column of that name has other contents."""
        cells = (cells[column] for number, cells in self.sheet.rows() if number > self.header and cells[column:])
        return all(_NOTE.fullmatch(cell) and cell.endswith(ending) for cell in cells if cell)

    def _sort_rows(self) -> None:
        wanted, notes = [*self.inputs, self.output], self.notes[DOUBT]
        titles = [fold(self.names[column]) for column in wanted]
        for number, raw in self.sheet.rows():
            *cells, answer = texts = [_tidied(raw[column]) if column < len(raw) else "" for column in wanted]
            is_fence = len(raw) == 1 and raw[0].startswith("```")
            if (
                number <= self.header
                or not any(cells)
                or is_fence
                or (self.header and list(map(fold, texts)) == titles)
            ):
                continue
            if len(raw) > self._named and any(raw[self._named :]):
                raise RuleboundError(
                    f"{self.sheet.name}, row {number}: it has more cells than the header. Put a cell that holds the "
                    f"delimiter in quotes, or name the column."
                )
            answer = answer[1:] if answer[:1] == "'" and as_cell(answer[1:]) == answer else answer
            note = raw[notes] if notes is not None and notes < len(raw) else ""
            self.stale += [number] * bool(note)
            is_open = not answer or any(raw[at].startswith(guessed(answer)) for at in self._doubts if at < len(raw))
            read = (at for at in wanted[: len(wanted) - is_open] if at < len(raw))
            # A date's value is a sound input. As an answer it hides how it was typed, which is what is to be learned.
            damaged = next(
                (at for at in read if _is_damaged(raw[at]) and (at == self.output or not is_date(raw[at]))), None
            )
            if damaged is None and is_open:
                self.open[number] = tuple(cells)
            elif damaged is None:
                self.known[number] = Row(tuple(cells), answer)
            elif is_open:
                self.unreadable[number] = "its input is an error, a formula with no saved value or a rounded number"
            else:
                place = f"{self.sheet.name}, cell {cell_name(damaged, number)}"
                raise RuleboundError(f"{place}: {quote(raw[damaged], 60)} may not be what was typed. {ADVICE}")


def _header(head: Sequence[tuple[int, tuple[str, ...]]], options: FileOptions, place: str) -> tuple[int, Sequence[str]]:
    """The number of the header's row, which is 0 if there is none, and its names."""
    rows = [(number, cells) for number, cells in head if len(cells) > 1]
    if not rows:
        raise RuleboundError(f"{place}: expected a column of inputs and one for the answers. Give --delimiter.")
    if options.header is False:
        return 0, ()
    if named := next((row for row in rows if is_named(row[1], options)), None):
        return named
    first = next((row for row in rows if sum(map(bool, row[1])) > 1), rows[0])
    is_asked = any(name and not name.isdecimal() for name in options[:2])
    body = [cells for number, cells in rows if number > first[0] and sum(map(bool, cells)) > 1]
    if options.header or is_asked or DOUBT in first[1][2:] or header_signs(first[1], body) > 1:
        return first
    if len(first[1]) == 2 and (template := find_template([Row(cells[:1], cells[1]) for cells in body], branches=1)):
        return (0, ()) if template.answer(first[1][:1])[0] == first[1][1] else first
    raise RuleboundError(
        f"{place}, row {first[0]}: {quote(', '.join(first[1]))} may be a header or an example. "
        f"Give --header or --no-header."
    )


def _is_called(title: str, name: str) -> bool:
    return bool(re.fullmatch(rf"{name}( \d+)?", title))


def _tidied(cell: str) -> str:
    """As the reader of examples does, with `="007"` unwrapped."""
    cell = cell.strip()
    if not cell.isascii():
        cell = normalize("NFC", cell.replace("\u00a0", " ")).strip().strip("\u200b\ufeff")
    return cell[2:-1].replace('""', '"') if cell.startswith('="') and re.fullmatch('="([^"]|"")*"', cell) else cell


def _is_damaged(cell: str) -> bool:
    return isinstance(cell, Altered) or bool(DAMAGE.fullmatch(cell)) or bool(_LOST.search(cell))
