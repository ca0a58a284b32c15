"""A report's table as CSV and as LaTeX. In both, users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable
from unicodedata import normalize

from rulebound.blocks import Cell, Table, cell_of
from rulebound.errors import printable
from rulebound.files import as_cell

_ROWS_PER_FLOAT = 40  # a float cannot break, and this many rows fit a page
_LONG_CELL = 60  # letters; a longer text is wrapped, or the whole table would shrink to fit it
_COMMANDS = {
    **{letter: f"\\{letter}" for letter in "{}$&#_%"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after a row's end, these would be its arguments
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\N{DOWNWARDS ARROW}": r"$\downarrow$",
    "\N{RIGHTWARDS ARROW}": r"$\rightarrow$",
    "\N{OPEN BOX}": r"\textvisiblespace{}",
}
_KNOWN_LETTERS = "ßæøœłÆØŒŁ"
_KNOWN_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_DEFINITIONS = (
    "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
    r"\providecommand{\resizebox}[3]{#3}",
    r"\providecommand{\unicodeletter}[2]{\ifdefined\Umathcode#2\else{[U+#1]}\fi}",
)


def _grid(table: Table) -> tuple[list[str], list[list[Cell]]]:
    """Headings, and rows that are all as long. Each kind of note on a column's cells becomes a column after it."""
    headings = dict(enumerate(_heading(cell_of(column)) for column in table.columns))
    rows = [
        {
            (place, note): one
            for place, cell in enumerate(map(cell_of, row))
            for note, one in [("", cell), *cell.notes.items()]
        }
        for row in table.rows
    ]
    used = dict.fromkeys([*((place, "") for place in headings), *(key for row in rows for key in row)])
    keys = sorted(used, key=lambda key: (key[0], bool(key[1])))
    columns = [": ".join(filter(None, (headings.get(place), note))) for place, note in keys]
    return columns, [[row.get(key, Cell()) for key in keys] for row in rows]


def _heading(cell: Cell) -> str:
    notes = ", ".join(note.text for note in cell.notes.values())
    return f"{cell.text} ({notes})" if cell.text and notes else cell.text or notes


def as_csv(table: Table) -> str:
    """Numbers are exact and bare. Text is quoted, after an apostrophe if a spreadsheet could take it for a formula."""
    columns, rows = _grid(table)
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(cell.text) if cell.number is None else cell.number for cell in row] for row in rows)
    return text.getvalue()


def _inert(text: str) -> object:
    return as_cell(text.replace("\0", "\\x00"))


def as_latex(table: Table, name: str, caption: str) -> str:
    """Floats that need no package. They take the rules of booktabs, and with graphicx shrink to fit the line."""
    columns, rows = _grid(table)
    numeric = {place for row in rows for place, cell in enumerate(row) if cell.number is not None}
    kinds = "".join("r" if place in numeric else "l" for place in range(len(columns)))
    lines = []
    for start in range(0, len(rows) or 1, _ROWS_PER_FLOAT):
        words = escape_latex(f"{caption} (continued)" if start else caption)
        lines += [
            r"\begin{table}[htbp]",
            *_DEFINITIONS,
            r"\centering\small",
            rf"\caption{{{words}}}" + ("" if start else rf"\label{{tab:{name}}}"),
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{kinds}}}",
            r"\toprule",
            _line(columns),
            r"\midrule",
            *(_line(cell.text for cell in row) for row in rows[start : start + _ROWS_PER_FLOAT]),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _line(texts: Iterable[str]) -> str:
    return " & ".join(map(_cell, texts)) + r" \\"


def _cell(text: str) -> str:
    escaped = escape_latex(text)
    return escaped if len(text) <= _LONG_CELL else rf"\parbox[t]{{0.5\linewidth}}{{\raggedright {escaped}\strut}}"


def escape_latex(text: str) -> str:
    """LaTeX that prints this text. Line breaks and control characters are spelled out, as in Python."""
    escaped = "".join(map(_letter, printable(text).replace("\n", "\\n")))
    escaped = re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # two of these would be joined into a dash or a quote
    return re.sub(r"(?<![^ ]) ", r"{\\ }", escaped)


def _letter(letter: str) -> str:
    """pdfLaTeX stops at most letters beyond Latin, so it gets their numbers. XeLaTeX and LuaLaTeX get the letters."""
    if letter in _COMMANDS or letter.isascii():
        return _COMMANDS.get(letter, letter)
    is_accented = letter < "\u0180" and normalize("NFD", letter)[-1] in _KNOWN_ACCENTS
    return letter if is_accented or letter in _KNOWN_LETTERS else rf"\unicodeletter{{{ord(letter):04X}}}{{{letter}}}"
