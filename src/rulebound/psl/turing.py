"""Turing machines as PSL: with the table in a program's productions, or in a prompt for `turing-universal`.

In both, a cell is a square of the tape and a round of the loop is a step. Squares are linked by position, so a cell
that generation appends can extend either end of the tape.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import NamedTuple, Self

from rulebound.errors import RuleboundError, quote
from rulebound.files import read_text, split_lines
from rulebound.psl.backends.execution import MAX_TRACE_VALUES, Pass
from rulebound.psl.compiler import compile
from rulebound.psl.ir import STOP, Program
from rulebound.psl.sources import MAX_SOURCE_BYTES, Source
from rulebound.psl.syntax.parser import parse

CONSTRUCTIONS = ("fixed", "universal")
_AWAY = "AWAY"
_MARKERS = (";", "$")
_ENTRY = "(?:[0-9][LR][A-Z]|---)"
_COMPACT = re.compile(f"{_ENTRY}+(?:_{_ENTRY}+)*")
_UNIVERSAL = Path(__file__).parent / "programs" / "turing-universal.psl"
_FIXED = _UNIVERSAL.with_name("turing-fixed.template")

Tape = str | Sequence[str]
"""The squares with spaces between, or one by one as in `Halted.tape`."""


class Transition(NamedTuple):
    """One row of a table. `move` is L or R."""

    state: str
    read: str
    next: str
    write: str
    move: str


class Halted(NamedTuple):
    """Where a machine stopped. `tape` has the given squares and all others visited; `head` indexes it."""

    state: str
    tape: tuple[str, ...]
    head: int
    steps: int


@dataclass(frozen=True)
class TuringMachine:
    """A Turing machine that runs as a PSL program. Make one from its table with `parse` or `read`.

    Its tape is endless both ways. It starts on the first given square, and halts when no row of the table applies.
    """

    rows: tuple[Transition, ...]
    start: str
    blank: str

    def __post_init__(self) -> None:
        if not self.rows:
            raise RuleboundError("A Turing machine needs at least one row.")
        seen: set[tuple[str, str]] = set()
        for number, row in enumerate(self.rows, 1):
            _check_row(row, seen, f"row {number}")
        _check_names([self.start], [self.blank], "start and blank")

    @classmethod
    def read(cls, source: Source) -> Self:
        """Read a table from a file, or from a string in compact notation such as `1RB1LB_1LA1RH`."""
        if os.path.exists(source):  # noqa: PTH110 (unlike Path.exists, this takes a name of any length)
            return cls.parse(read_text(Path(source), MAX_SOURCE_BYTES), str(source))
        if isinstance(source, str) and _COMPACT.fullmatch(source):
            return cls.parse(source)
        raise RuleboundError(
            f"{quote(str(source), 200)} is neither a file nor a table in compact notation, such as 1RB1LB_1LA1RH."
        )

    @classmethod
    def parse(cls, text: str, name: str = "table") -> Self:
        """Read rows of `state read next write L|R`, or a line in compact notation. `#` starts a comment.

        The lines `start STATE` and `blank SYMBOL` are optional. Without them the machine starts in the first row's
        state, and the blank is `_` if the table has that symbol and `0` if not.
        """
        rows: list[Transition] = []
        seen: set[tuple[str, str]] = set()
        settings: dict[str, str] = {}
        start_place = name
        for number, line in enumerate(split_lines(text), 1):
            place, words = f"{name}, line {number}", line.partition("#")[0].split()
            if len(words) == 2 and words[0] in ("start", "blank"):
                if words[0] in settings:
                    raise RuleboundError(f"{place}: the {words[0]} is given twice.")
                _check_names([], words[1:], place)
                settings[words[0]] = words[1]
                start_place = place if words[0] == "start" else start_place
                continue
            for row in _rows_on_line(words, place):
                _check_row(row, seen, place)
                rows.append(row)
            if len(words) == 1:
                # In compact notation these hold even if the first entries are left out.
                settings = {"start": "A", "blank": "0", **settings}
        if not rows:
            raise RuleboundError(f"{name}: the table has no rows. A row is 'state read next write L|R'.")
        start = settings.get("start", rows[0].state)
        if all(row.state != start for row in rows):
            raise RuleboundError(f"{start_place}: no row is for the start state {quote(start)}.")
        has_underscore = any("_" in (row.read, row.write) for row in rows)
        return cls(tuple(rows), start, settings.get("blank", "_" if has_underscore else "0"))

    @property
    def states(self) -> list[str]:
        return list(dict.fromkeys([self.start, *(state for row in self.rows for state in (row.state, row.next))]))

    @property
    def symbols(self) -> list[str]:
        return list(dict.fromkeys([self.blank, *(symbol for row in self.rows for symbol in (row.read, row.write))]))

    def fixed_source(self) -> str:
        """A PSL program with one production for each row. Its prompt is the tape."""
        states, symbols = _constant_names("STATE", self.states), _constant_names("SYMBOL", self.symbols)
        return Template(read_text(_FIXED)).substitute(
            count="1 row" if len(self.rows) == 1 else f"{len(self.rows)} rows",
            constants="\n".join(
                f"    {name}: {_string(value)}," for value, name in (*states.items(), *symbols.items())
            ),
            start=states[self.start],
            blank=symbols[self.blank],
            rows="\n".join(
                f"    where state[N] == {states[row.state]} and symbol[N] == {symbols[row.read]}:\n"
                f"        after[N] = {states[row.next]}  symbol[N] = {symbols[row.write]}  move[N] = {row.move}"
                f"  state[N] = AWAY"
                for row in self.rows
            ),
        )

    def universal_prompt(self, tape: Tape = "") -> str:
        """The prompt that makes `turing-universal` run this machine. Spaces separate the squares of `tape`."""
        for marker in _MARKERS:
            if marker in (*self.states, *self.symbols):
                raise RuleboundError(
                    f"{quote(marker)} is punctuation in a prompt for turing-universal. Rename that state or symbol, "
                    f"or use the fixed construction."
                )
        table = (word for row in self.rows for word in (";", *row))
        return " ".join([*table, "$", self.start, self.blank, *self._squares(tape)])

    def run(
        self,
        tape: Tape = "",
        *,
        construction: str = "fixed",
        backend: str = "engine",
        max_steps: int = 1000,
        max_growth: int = 64,
    ) -> Halted:
        """Run the machine as a PSL program, and read the result from the program's registers.

        It is an error if the machine needs over `max_steps` steps, or over `max_growth` squares beyond those given.
        """
        if max_steps < 0 or max_growth < 0:
            raise RuleboundError(f"max_steps and max_growth must be at least 0; got {max_steps} and {max_growth}.")
        program, prompt = self._construct(construction, tape)
        length = len(prompt.split()) + max_growth + 1
        model = compile(program, backend, max_length=length if backend == "softmax" else None)
        # A plain run comes first, since a trace of a machine that never halts could outgrow its limit before ours.
        try:
            tokens = model.run(prompt, max_new_tokens=max_growth + 1, max_rounds=max_steps + 1, cache=False).split()
        except RuleboundError as error:
            if "has not settled" not in str(error):
                raise
            raise RuleboundError(
                f"The machine has not halted after max_steps={max_steps} steps. If it needs more, raise max_steps."
            ) from None
        if tokens[-1] != STOP:
            raise RuleboundError(
                f"The machine has not halted: its head left the tape after max_growth={max_growth} squares had been "
                f"added. If it needs more, raise max_growth."
            )
        try:
            return _read_halted(model.trace(prompt, max_new_tokens=len(tokens), max_rounds=max_steps + 1)[-1])
        except RuleboundError:
            raise RuleboundError(
                f"The machine halts, but its tape cannot be read: the run's trace exceeds the limit of "
                f"{MAX_TRACE_VALUES:,} register values."
            ) from None

    def _construct(self, construction: str, tape: Tape) -> tuple[Program, str]:
        if construction == "fixed":
            return parse(self.fixed_source(), "turing-fixed"), " ".join(self._squares(tape))
        if construction == "universal":
            # Not by its name, for which a file in the working directory could stand in.
            return parse(read_text(_UNIVERSAL), _UNIVERSAL.stem), self.universal_prompt(tape)
        raise RuleboundError(f"The construction must be fixed or universal, not {quote(construction)}.")

    def _squares(self, tape: Tape) -> list[str]:
        known = set(self.symbols)
        squares = tape.split() if isinstance(tape, str) else list(map(str, tape))
        for square in squares:
            if square not in known:
                raise RuleboundError(
                    f"The tape has {quote(square)}, which is not a symbol of the table. Put spaces between squares."
                )
        return squares or [self.blank]


def _rows_on_line(words: list[str], place: str) -> Iterator[Transition]:
    if len(words) == 5:
        yield Transition(*words)
    elif len(words) == 1 and _COMPACT.fullmatch(words[0]):
        yield from _compact_rows(words[0].split("_"), place)
    elif words:
        raise RuleboundError(
            f"{place}: expected 'state read next write L|R', 'start STATE', 'blank SYMBOL' or compact notation; "
            f"got {quote(' '.join(words))}."
        )


def _compact_rows(groups: list[str], place: str) -> Iterator[Transition]:
    """Group i is for the i-th letter. Its entry j, for the symbol j, is write, move and next, or `---` for no row."""
    count = len(groups[0]) // 3
    if len(groups) > 26 or count > 10:
        raise RuleboundError(f"{place}: compact notation has room for 26 states and 10 symbols. Write rows instead.")
    for number, group in enumerate(groups):
        state = chr(ord("A") + number)
        if len(group) != 3 * count:
            raise RuleboundError(f"{place}: state A has {count} entries, but state {state} has {len(group) // 3}.")
        for read in range(count):
            write, move, after = tuple(group[3 * read : 3 * read + 3])
            if write == "-":
                continue
            if int(write) >= count:
                raise RuleboundError(f"{place}: state {state} writes {write}, but the symbols are 0 to {count - 1}.")
            yield Transition(state, str(read), after, write, move)


def _check_row(row: Transition, seen: set[tuple[str, str]], place: str) -> None:
    _check_names([row.state, row.next], [row.read, row.write], place)
    if row.move not in ("L", "R"):
        raise RuleboundError(f"{place}: the move must be L or R, not {quote(row.move)}.")
    if (row.state, row.read) in seen:
        raise RuleboundError(f"{place}: state {quote(row.state)} has a row for {quote(row.read)} already.")
    seen.add((row.state, row.read))


def _check_names(states: Sequence[str], symbols: Sequence[str], place: str) -> None:
    if _AWAY in states:
        raise RuleboundError(f"{place}: {_AWAY} marks the squares that the head is not on. Rename that state.")
    for name in (*states, *symbols):
        if name.split() != [name] or not name.isprintable():
            raise RuleboundError(f"{place}: {quote(name)} cannot be a name; it must be one printable word.")


def _constant_names(prefix: str, values: list[str]) -> dict[str, str]:
    """The prefix keeps these apart from the program's own constants. A value that is no identifier gets a number."""
    return {
        value: f"{prefix}_{value}" if re.fullmatch("[A-Za-z0-9_]+", value) else f"{prefix}{number}"
        for number, value in enumerate(values)
    }


def _string(value: str) -> str:
    if "\\" in value:
        raise RuleboundError(
            f"{quote(value)} has a backslash, which PSL strings cannot escape. Rename that state or symbol, or use the "
            f"universal construction."
        )
    return '"' + value.replace('"', '\\"') + '"'


def _read_halted(last: Pass) -> Halted:
    """Follow the links from the head's square to both ends. Each round in which a square held a move was a step."""
    table = last.snapshots[-1].table
    ((head, state),) = ((cell, str(state)) for cell, state in enumerate(table["state"]) if state != _AWAY)

    def beyond(direction: str) -> list[int]:
        cells = [head]
        while (link := str(table[direction][cells[-1]])) != "NONE":
            cells.append(int(link) - 1)
        return cells[1:]

    left = beyond("left")
    tape = tuple(str(table["symbol"][cell]) for cell in (*reversed(left), head, *beyond("right")))
    moves = {one.round for one in last.snapshots if one.round and not {"L", "R"}.isdisjoint(one.table["move"])}
    return Halted(state, tape, len(left), len(moves))
