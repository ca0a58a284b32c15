"""Making up inputs all of whose contexts are in a table: long ones for the second check, and counterexamples."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from rulebound.errors import RuleboundError
from rulebound.rules.shared.file_task import tidied
from rulebound.rules.window.table import ANSWER, Cell, Reading, WindowTable

_LEAST_TRIES, _TRIES_PER_COLUMN = 300, 30  # the search may be exponential; giving up loses one input, never soundness


class InputSearch:
    """Fills in one column after another with entries of the table, and goes back a bounded number of times."""

    def __init__(self, table: WindowTable, random: Random) -> None:
        self._table = table
        self._random = random
        self._by_pattern: dict[tuple[int, ...], dict[Reading, list[Reading]]] = {}
        self._entries = [(*reading, entry.writes) for reading, entry in table.entries.items()]

    def find(self, lengths: Sequence[int], column: int = 0, pinned: Mapping[Cell, str] | None = None) -> str | None:
        """An input with padded fields of these lengths and the `pinned` symbols, built outwards from `column`."""
        width = self._table.format.width(lengths)
        order = [*range(column, -1, -1), *range(column + 1, width)]
        symbols = dict(pinned or {})
        stack: list[Iterator[bool]] = []
        goes_on = True
        for _ in range(_LEAST_TRIES + _TRIES_PER_COLUMN * width if width > 0 else 0):
            if goes_on and len(stack) == width:
                return self._text(lengths, symbols)
            if goes_on:
                at = order[len(stack)]
                stack.append(self._choices([*self._table.cells(lengths, at), (ANSWER, at)], symbols))
            if not (goes_on := next(stack[-1], False)):
                stack.pop()
                if not stack:
                    break
        return None

    def _choices(self, cells: Sequence[Cell | None], symbols: dict[Cell, str]) -> Iterator[bool]:
        """Put each entry that fits into `symbols` in turn, and at last take it out again."""
        new = [(index, cell) for index, cell in enumerate(cells) if cell is not None and cell not in symbols]
        known = tuple(index for index, cell in enumerate(cells) if cell is None or cell in symbols)
        if known not in self._by_pattern:
            self._by_pattern[known] = defaultdict(list)
            for entry in self._random.sample(self._entries, len(self._entries)):
                if all(entry[index] is not None for index, _ in new):
                    self._by_pattern[known][tuple(entry[index] for index in known)].append(entry)
        fitting = self._by_pattern[known][tuple(cell and symbols[cell] for cell in map(cells.__getitem__, known))]
        start = self._random.randrange(len(fitting) or 1)
        for entry in (fitting[start - number] for number in range(len(fitting))):
            symbols.update((cell, str(entry[index])) for index, cell in new)
            if all(symbols[cell] == entry[index] for index, cell in new):
                yield True
        for _, cell in new:
            symbols.pop(cell, None)

    def _text(self, lengths: Sequence[int], symbols: Mapping[Cell, str]) -> str | None:
        """The text, without pads that the format would add, if `predict` reads it as these symbols."""
        format = self._table.format
        fields = [
            [symbols.get((part, index)) or self._random.choice(field.symbols) for index in range(length)]
            for part, (field, length) in enumerate(zip(format.fields, lengths, strict=True))
        ]
        stripped = [list(part) for part in fields]
        for field, part in zip(format.fields, stripped, strict=True):
            end = 0 if field.pad_side == "left" else -1
            while len(part) > 1 and part[end] == field.pad:
                del part[end]
        for text in map(format.join, (stripped, fields)):
            try:
                if text == tidied(text) and list(map(list, format.split(text))) == fields:
                    return text
            except RuleboundError:
                continue
        return None
