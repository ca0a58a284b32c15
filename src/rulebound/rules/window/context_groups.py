"""A window's contexts, grouped where they write alike, as a table that a person can read."""

from collections import defaultdict
from heapq import nlargest

from rulebound.blocks import Table
from rulebound.rules.transducer.edge_groups import count_span
from rulebound.rules.transducer.wording import list_columns, shortened, show_symbol
from rulebound.rules.window.table import WindowTable

_CELL_WIDTH = 30  # letters; several such columns must fit a terminal
_MOST_CONTEXTS = 2000  # grouping more takes long, and gives more lines than anybody reads
_MOSTLY_COPIED = 0.6  # if this share of contexts write what one tap reads, lines that say so merge and are fewer
_FEW_SYMBOLS = 3  # with no more answer symbols than this, a tap agrees with the answer by chance

Box = tuple[frozenset[str | None], ...]
"""The symbols of each tap. It stands for every context that they combine to."""


def context_table(window: WindowTable) -> Table:
    """The lines that most rows vouch for come first. Of very many contexts, only the commonest are listed."""
    names = window.tap_names
    entries = dict(nlargest(_MOST_CONTEXTS, window.entries.items(), key=lambda item: item[1].rows))
    copies = [sum(reading[tap] == entry.writes for reading, entry in entries.items()) for tap in range(len(names))]
    varied = len({entry.writes for entry in entries.values()}) > _FEW_SYMBOLS
    copied = copies.index(max(copies)) if varied and max(copies) >= _MOSTLY_COPIED * len(entries) else None
    lines: dict[tuple[Box, str], list[int]] = {}
    for reading, (writes, rows) in entries.items():
        is_copy = copied is not None and reading[copied] == writes
        shown = f"the symbol {names[copied or 0]}" if is_copy else show_symbol(writes)
        lines[tuple(frozenset([symbol]) for symbol in reading), shown] = [rows]
    for tap in reversed(range(len(names))):
        lines = _merged(lines, tap)
    ordered = sorted(lines.items(), key=lambda line: -sum(line[1]))
    table = [[*map(_symbols, box), writes, count_span(counts)] for (box, writes), counts in ordered]
    listed = f"the commonest {len(entries):,} are" if len(entries) < len(window.entries) else "all are"
    note = (
        f"An answer symbol follows from its context, the symbols in the table's first columns. Your rows show "
        f"{len(window.entries):,} contexts, and {listed} in the table; the model fills in any others. Its last column "
        f"says how many rows show each context of a line."
    )
    return Table("The window", [*names, "writes", "rows"], table, note)


def _merged(lines: dict[tuple[Box, str], list[int]], tap: int) -> dict[tuple[Box, str], list[int]]:
    """Join the lines that differ only in what one tap reads."""
    alike: dict[tuple[Box, Box, str], list[tuple[frozenset[str | None], list[int]]]] = defaultdict(list)
    for (box, writes), counts in lines.items():
        alike[box[:tap], box[tap + 1 :], writes].append((box[tap], counts))
    return {
        ((*before, frozenset(symbol for symbols, _ in members for symbol in symbols), *after), writes): [
            count for _, counts in members for count in counts
        ]
        for (before, after, writes), members in alike.items()
    }


def _symbols(symbols: frozenset[str | None]) -> str:
    named = list_columns((symbol,) for symbol in symbols if symbol is not None)
    return shortened(["nothing", *named] if None in symbols else named, _CELL_WIDTH)
