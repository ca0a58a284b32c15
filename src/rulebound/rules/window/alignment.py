"""One row drawn as its layout lines it up, with the symbols that one answer symbol sees."""

from typing import NamedTuple

from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example
from rulebound.structure.format import ANSWER_SEGMENT
from rulebound.structure.pattern import dense_pattern

_LENGTH = 7
_MAX_COLUMNS = 60


class Cell(NamedTuple):
    text: str
    role: str  # "seen", "written" or ""


class Alignment(NamedTuple):
    example: Example
    rows: dict[str, list[Cell]]


def read_alignment(task: WindowTask) -> Alignment | None:
    """The drawing of a row of moderate length with a varied answer, or None if all are too long."""
    format = task.layout.format

    def dullness(row: Example) -> tuple[int, int]:
        return sum(abs(len(part) - _LENGTH) for part in format.read(row.input)), -len(set(row.output))

    example = min(task.rows, key=dullness)
    if task.length_of(example.input) > _MAX_COLUMNS:
        return None
    located = task.locate([example])
    segments = [located.segment_names[segment] for segment in located.segments[0].tolist()]
    answer = [place for place, segment in enumerate(segments) if segment == ANSWER_SEGMENT]
    written = answer[len(answer) // 2]
    found = dense_pattern(task.relations, located, located.positions(written - 1, written), causal=True).relations
    step = 1 if format.answer.direction == "left-to-right" else -1
    rows: dict[str, dict[int, Cell]] = {name: {} for name in (*(field.name for field in format.fields), ANSWER_SEGMENT)}
    for place, segment in enumerate(segments):
        if segment in rows:
            role = "written" if place == written else "seen" if found[0, 0, place] < len(task.relations) else ""
            rows[segment][step * int(located.levels[0, place, 0])] = Cell(
                task.vocabulary[located.tokens[0, place]], role
            )
    columns = sorted({column for cells in rows.values() for column in cells})
    return Alignment(example, {name: [cells.get(at, Cell("", "")) for at in columns] for name, cells in rows.items()})
