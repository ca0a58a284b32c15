"""One row drawn as its layout lines it up, with the symbols that one answer symbol sees."""

from collections.abc import Sequence

from rulebound.blocks import Block, Cell, Code, Table, Text
from rulebound.rules.shared.description import MAX_SHOWN_SYMBOLS, SHOWN_SYMBOLS
from rulebound.rules.window.task import WindowTask
from rulebound.structure.example import Example
from rulebound.structure.format import ANSWER_SEGMENT
from rulebound.structure.pattern import dense_pattern


def draw_alignment(task: WindowTask, examples: Sequence[Example]) -> list[Block]:
    """The drawing of a row of moderate length with a varied answer, or nothing if all are too long."""
    format = task.layout.format

    def dullness(row: Example) -> tuple[int, int]:
        return sum(abs(len(part) - SHOWN_SYMBOLS) for part in format.read(row.input)), -len(set(row.output))

    example = min(examples, key=dullness)
    if task.length_of(example.input) > MAX_SHOWN_SYMBOLS:
        return []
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
            symbol = Code(task.vocabulary[located.tokens[0, place]])
            rows[segment][step * int(located.levels[0, place, 0])] = Cell(symbol, style=role)
    columns = sorted({column for cells in rows.values() for column in cells})
    first, *rest = ([name, *map(cells.get, columns)] for name, cells in rows.items())
    words = ["For the input ", Code(example.input), " the model writes ", Code(example.output), ". "]
    return [
        Text([*words, "To write the framed symbol, the model reads the shaded ones."]),
        Table("", first, rest, name="alignment", caption="Layout", style="alignment", form="sideways"),
    ]
