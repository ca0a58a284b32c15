"""Draw the manual's pictures into docs/pictures, in about a minute: `.venv/bin/python scripts/draw_pictures.py`.

The machine and the accuracy are what `report --figures` writes for the tutorials' runs, made from the files on their
pages. The relation draws itself, and the layout is drawn from the coordinates that it gives a sum. `carriers.svg` is
not drawn here, since it takes 25 CPU minutes: it is the figure of `rulebound reproduce carriers`.
"""

import contextlib
import re
import runpy
import shutil
import tempfile
from pathlib import Path

import rulebound
from rulebound import Example, KeyIn, Offset, QueryIn
from rulebound.tasks.arithmetic.addition import Addition

DOCS = Path(__file__).resolve().parent.parent / "docs"
PICTURES = DOCS / "pictures"
SUM = Example("653+49", "702")
CELL, LEFT = 44, 72
COLOURS = {"a": "#cfe6f7", "b": "#d3efdf", "answer": "#fde3cd"}


def write_files_of(tutorial: str) -> None:
    page = (DOCS / tutorial).read_text()
    for name, text in re.findall(r"[Ss]ave this as\s+`([^`]+)`:\s+```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        Path(name).write_text(text)


def draw_machine() -> None:
    write_files_of("own-file.md")
    runpy.run_path("make_names.py")
    rulebound.report(rulebound.train("names.csv"), figures="machine")
    shutil.copyfile("machine/state-diagram.svg", PICTURES / "machine.svg")


def draw_accuracy() -> None:
    write_files_of("own-idea.md")
    methods, settings = ["restart", "rope", "stick-breaking"], {"data.max_length": 4}
    rulebound.compare("copy", methods=methods, seeds=[0, 1], settings=settings, out="compared", plugins="restart")
    shutil.copyfile("compared/figures/accuracy-by-length.svg", PICTURES / "accuracy.svg")


def draw_relation() -> None:
    task = Addition()
    relation = QueryIn("equals", "answer") & KeyIn("a", "b") & Offset(1)
    (PICTURES / "relation.svg").write_text(relation.draw(task.locate([SUM]), task.vocabulary))


def draw_layout() -> None:
    """The row with its segments and columns, and below it the digits sorted by column."""
    task = Addition()
    row = task.locate([SUM])
    tokens = [task.vocabulary[token] for token in row.tokens[0]]
    segments = [row.segment_names[segment] for segment in row.segments[0]]
    columns = row.levels[0, :, 0].tolist()

    def label(y: int, text: str, x: int = LEFT - 8) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="end" fill="#56606b">{text}</text>'

    def box(x: int, y: int, token: str, segment: str) -> str:
        colour = COLOURS.get(segment, "#eceff2")
        return (
            f'<rect x="{x + 2}" y="{y}" width="{CELL - 4}" height="26" rx="4" fill="{colour}"/>'
            f'<text x="{x + CELL // 2}" y="{y + 19}" font-size="16">{token}</text>'
        )

    parts = [label(28, "token"), label(53, "segment"), label(74, "column"), label(118, "column", LEFT + 5 * CELL - 8)]
    for place, (token, segment, column) in enumerate(zip(tokens, segments, columns, strict=True)):
        x = LEFT + place * CELL
        parts.append(box(x, 10, token, segment))
        parts.append(f'<text x="{x + CELL // 2}" y="53" font-size="10">{segment}</text>')
        parts.append(f'<text x="{x + CELL // 2}" y="74" font-weight="bold">{column}</text>')
        if segment in COLOURS:
            x = LEFT + (5 + max(columns) - column) * CELL
            parts.append(box(x, 128 + 30 * list(COLOURS).index(segment), token, segment))
            if segment == "answer":
                parts.append(f'<text x="{x + CELL // 2}" y="118" font-weight="bold">{column}</text>')
    parts += [label(146 + 30 * line, segment, LEFT + 5 * CELL - 8) for line, segment in enumerate(COLOURS)]
    width = LEFT + len(tokens) * CELL + 8
    (PICTURES / "layout.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="224" viewBox="0 0 {width} 224" '
        'font-family="sans-serif" font-size="13" text-anchor="middle" fill="#1b2229">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for draw in (draw_layout, draw_relation, draw_machine, draw_accuracy):
            draw()
