"""The forms that a file's rows have, whatever rule explains them: widths, orders of operands, ends and n-grams."""

import math
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby, takewhile

from rulebound.errors import quote
from rulebound.structure.format import Symbols, text_of

NGram = tuple[str, ...]

LONGEST_GAP = 3  # a carry or a borrow seldom tells larger differences in length apart
DENSE_WIDTHS = 20  # beyond this, rows are too thinly spread for a missing width to mean anything


@dataclass(frozen=True)
class Widths:
    """The lengths that a field had. Longer ones are covered only if it `grows`."""

    seen: tuple[int, ...]
    grows: bool

    def covers(self, width: int) -> bool:
        seen = self.seen
        if width in seen:
            return True
        if not self.grows or width < seen[0] or (width - seen[0]) % math.gcd(*(one - seen[0] for one in seen)):
            return False
        return width > min(seen[-1], DENSE_WIDTHS)


@dataclass(frozen=True)
class End:
    """How texts began, read from the end inwards: their outermost `size` symbols, and runs of up to `run` alike."""

    size: int
    run: int
    seen: tuple[NGram, ...]
    runs: dict[str, int]

    @cached_property
    def _seen(self) -> frozenset[NGram]:
        return frozenset(self.seen)

    def unseen(self, part: Symbols) -> Symbols | None:
        if tuple(part[: self.size]) not in self._seen:
            return part[: self.size]
        if part and self.size and (run := leading_run(part, self.run)) > self.runs[part[0]]:
            return part[:run]
        return None


@dataclass(frozen=True)
class Texts:
    """What stood in one field, or in the answer: at its two ends, and anywhere `inside` in n-grams of `size`."""

    name: str
    spaced: bool
    first: End
    last: End
    size: int
    inside: tuple[NGram, ...]
    longest_run: int  # the most equal symbols that stood side by side
    lexical: bool = False  # the texts reuse words of a language, so their n-grams show only which words were met

    @cached_property
    def _inside(self) -> frozenset[NGram]:
        return frozenset(self.inside)

    def unseen(self, part: Symbols, any_word: bool = False) -> str | None:
        """What `part` has that no row had, as the rest of a sentence that begins with "in no row".

        If the rule is known to treat `any_word` alike, a new word of the English alphabet is nothing new.
        """
        if any_word and self.lexical:
            strange = set(part).difference(string.ascii_letters, *self.inside) if self.size else set()
            return f"does {self.name} hold {quote(min(strange))}" if strange else None
        for end, verb, step in ((self.first, "begin", 1), (self.last, "end", -1)):
            if (unseen := end.unseen(part[::step])) is not None:
                shown = self._quoted(unseen[::step])
                if len(unseen) == len(part) < end.size:
                    return f"is {self.name} {shown}"
                return f"does {self.name} {verb} with {shown}"
        if self.size and (new := set(n_grams(part, self.size)) - self._inside):
            return f"does {self.name} hold {self._quoted(min(new))}"
        # Two alike say nothing of three, but beyond that a run is more of the same. A few rows lack any run by chance.
        has_many_rows = self.size > 1 or (self.size and self.first.size)
        if has_many_rows and self.longest_run < 3 and longest_run(part) > self.longest_run:
            return f"does {self.name} hold one symbol {self.longest_run + 1} times running"
        return None

    def _quoted(self, symbols: Symbols) -> str:
        return quote(text_of(symbols, self.spaced))


@dataclass(frozen=True)
class Forms:
    """`orders` has, for each pair of fields, how they compared: see `order_of`."""

    widths: tuple[Widths, ...]
    fields: tuple[Texts, ...]
    answer: Texts | None
    orders: tuple[tuple[tuple[int, int], ...], ...]

    def doubt(self, fields: Sequence[Symbols], answer: Symbols, any_word: bool = False) -> str | None:
        """What this input, or the model's answer to it, has that no row had."""
        for widths, texts, part in zip(self.widths, self.fields, fields, strict=True):
            if not widths.covers(len(part)):
                return f"in no row has {texts.name} {len(part):,} symbol{'s' * (len(part) != 1)}"
        for seen, pair in zip(self.orders, combinations(range(len(fields)), 2), strict=True):
            if (order := order_of(*(fields[index] for index in pair))) not in seen:
                first, second = (self.fields[index].name for index in pair)
                return f"in no row is {first} {_order_in_words(*order)} {second}"
        for known, part in zip((*self.fields, self.answer), (*fields, answer), strict=True):
            if known is not None and (unseen := known.unseen(part, any_word)):
                return f"in no row {unseen}"
        return None


@dataclass(frozen=True)
class Place:
    """What stood at one place of the inputs of one width: always this `symbol`, or else these classes of symbol."""

    symbol: str | None
    sorts: tuple[str, ...]


def misplaced(templates: dict[int, tuple[Place, ...]], part: Symbols) -> str | None:
    """A doubt about a symbol that stands where no row of that width had its like."""
    for number, (place, symbol) in enumerate(zip(templates.get(len(part), ()), part, strict=False), 1):
        if place.symbol not in (None, symbol) or symbol_class(symbol) not in place.sorts:
            return f"in no row is symbol {number} of the input {quote(symbol)}"
    return None


def symbol_class(symbol: str) -> str:
    return "digit" if symbol.isdigit() else "letter" if symbol.isalpha() else symbol


def n_grams(part: Symbols, size: int) -> Iterator[NGram]:
    return zip(*(part[start:] for start in range(size)), strict=False)


def leading_run(part: Symbols, most: int) -> int:
    return len(list(takewhile(part[0].__eq__, part[:most])))


def longest_run(part: Symbols) -> int:
    return max((len(list(run)) for _, run in groupby(part)), default=0)


def order_of(first: Symbols, second: Symbols) -> tuple[int, int]:
    """By how much the first is longer, up to a few symbols; and if by none, whether it sorts after the second."""
    gap = max(-LONGEST_GAP, min(LONGEST_GAP, len(first) - len(second)))
    if gap or first == second:
        return gap, 0
    return 0, 1 if tuple(first) > tuple(second) else -1


def _order_in_words(gap: int, sign: int) -> str:
    if not gap:
        return ("equal to", "as long as and above", "as long as and below")[sign]
    symbols = f"{abs(gap)}{' or more' * (abs(gap) == LONGEST_GAP)} symbol{'s' * (abs(gap) > 1)}"
    return f"{symbols} {'longer' if gap > 0 else 'shorter'} than"
