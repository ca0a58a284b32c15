"""The one form of a PSL program. The parser and the QKVL reader make it; every back end starts from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

Cell = Literal["N", "n"]
"""`N` is the cell being updated (the query) and `n` the cell it looks at (the key)."""

Mask = Literal["true", "false", "reverse"]
"""The values of `causal_attn`: n ranges over 1..N, over all cells, or over N..T."""

Role = Literal["symbol", "position", "output", "parse", "eop"]

STOP = "."
END_OF_PROMPT = "EOP"


@dataclass(frozen=True)
class Place:
    """Where something stands in the source, counted from 1. Line 0 means that there is no source."""

    line: int = 0
    column: int = 0


@dataclass(frozen=True)
class Ref:
    """A register, by its long name, in one of the two cells; moved by `shift` if it holds a numeral."""

    register: str
    cell: Cell
    shift: Literal[-1, 0, 1] = 0


@dataclass(frozen=True)
class Term:
    """One test. With an unset register on either side it is false, negated or not.

    `right` is a register, or the symbols that `left` must be among. `listed` records that they were written as a list
    and not as one constant, which changes only how the term is printed.
    """

    left: Ref
    right: Ref | tuple[str, ...]
    negated: bool = False
    listed: bool = field(default=False, compare=False)
    place: Place = field(default=Place(), compare=False)

    @property
    def refs(self) -> tuple[Ref, ...]:
        return (self.left, self.right) if isinstance(self.right, Ref) else (self.left,)

    @property
    def cells(self) -> set[Cell]:
        return {ref.cell for ref in self.refs}


@dataclass(frozen=True)
class Assignment:
    """Write a register of the chosen cell, or a symbol, into the register `target` of cell N."""

    target: str
    value: Ref | str
    place: Place = field(default=Place(), compare=False)


@dataclass(frozen=True)
class Production:
    """One layer. No target is assigned twice. A `mask` of None, where no directive came yet, acts as "false"."""

    terms: tuple[Term, ...]
    assignments: tuple[Assignment, ...]
    mask: Mask | None = None
    rightmost: bool = False
    place: Place = field(default=Place(), compare=False)
    last_line: int = field(default=0, compare=False)
    comment: str | None = field(default=None, compare=False)

    @property
    def is_local(self) -> bool:
        return all(term.cells == {"N"} for term in self.terms)

    def tests_on(self, cell: Cell) -> list[Term]:
        """The terms that read this cell alone."""
        return [term for term in self.terms if term.cells == {cell}]

    def comparisons(self, negated: bool) -> list[tuple[Ref, Ref]]:
        """The equalities, or the inequalities, between the two cells, each as (N's side, n's side)."""
        crossing = (term.refs for term in self.terms if len(term.cells) == 2 and term.negated == negated)
        return [(left, right) if left.cell == "N" else (right, left) for left, right in crossing]


@dataclass(frozen=True)
class Loop:
    """Repeat the body until a round changes nothing or, if there is an `until`, some cell passes all of its terms."""

    body: tuple[Production, ...]
    until: tuple[Term, ...] | None = None
    place: Place = field(default=Place(), compare=False)
    comment: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Program:
    """A parsed PSL program, as `parse` returns it and every back end reads it.

    Attributes:
        registers: Each register's long name with its short one, in the order of the residual stream.
        constants: Each constant's name with its symbol.
        roles: The long name of the register that has each role, such as `output`.
        steps: The productions and loops, in order.
        watch: The long names of the registers to display.
        name: What errors call the program, usually its path.
        source: Its text, if it has one.
    """

    registers: Mapping[str, str]
    constants: Mapping[str, str]
    roles: Mapping[Role, str]
    steps: tuple[Production | Loop, ...]
    watch: tuple[str, ...] = ()
    name: str = field(default="program", compare=False)
    source: str = field(default="", compare=False, repr=False)

    @property
    def productions(self) -> list[Production]:
        """Every production once, in source order. A production's index here is its layer number."""
        return [one for step in self.steps for one in (step.body if isinstance(step, Loop) else (step,))]

    @property
    def loops(self) -> list[Loop]:
        return [step for step in self.steps if isinstance(step, Loop)]

    def terms(self) -> Iterator[Term]:
        for production in self.productions:
            yield from production.terms
        for loop in self.loops:
            yield from loop.until or ()

    def symbols(self) -> list[str]:
        """The symbols that productions and loops mention, each once."""
        tested = [symbol for term in self.terms() if not isinstance(term.right, Ref) for symbol in term.right]
        values = [assignment.value for production in self.productions for assignment in production.assignments]
        return list(dict.fromkeys([*tested, *(value for value in values if isinstance(value, str))]))


def numeral(symbol: str) -> int | None:
    """The number that a symbol spells. Only plain spellings count, so `007`, `-1` and `1.0` are just symbols."""
    plain = symbol.isascii() and symbol.isdigit() and len(symbol) < 19 and (symbol[0] != "0" or len(symbol) == 1)
    return int(symbol) if plain else None
