"""The forms that a file's rows have, whatever rule explains them: widths, orders of operands, ends and stretches."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby, takewhile
from typing import Annotated, Self

from pydantic import PlainSerializer

from rulebound.errors import quote
from rulebound.settings import Settings
from rulebound.structure.format import Symbols, text_of

Stretch = tuple[str, ...]
_IN_ORDER = PlainSerializer(sorted)  # so that equal rows give equal files

_LONGEST_STRETCH = 8
_NESTED_STRETCH = 3
GROWING_WIDTHS = 4
"""A field with fewer different widths than this is taken to have just those."""

_FEW_ROWS = 300
_LONGEST_GAP = 3
_DENSE_WIDTHS = 20
_NEW_PAIRS_AT_AN_END = 0.25
_NEW_AT_AN_END = 0.003
_NEW_PAIRS_INSIDE = 0.005
_NEW_INSIDE = 0.0001
"""So that an input of a few hundred symbols is seldom doubted by chance."""

_FEW_REPEATS = 6
_REPEATS_INSIDE = 20


class Widths(Settings):
    """The lengths that a field had. Longer ones are covered only if it `grows`."""

    seen: tuple[int, ...]
    grows: bool

    @classmethod
    def of(cls, parts: Sequence[Symbols], long: int, few: bool = False) -> Self:
        """Among `few` rows, a width that is missing between others means nothing."""
        seen = sorted(set(map(len, parts)))
        grows = len(seen) >= GROWING_WIDTHS and seen[-1] >= long
        if few and grows:
            seen = list(range(seen[0], seen[-1] + 1, math.gcd(*(one - seen[0] for one in seen))))
        return cls(seen=tuple(seen), grows=grows)

    def covers(self, width: int) -> bool:
        seen = self.seen
        if width in seen:
            return True
        if not self.grows or width < seen[0] or (width - seen[0]) % math.gcd(*(one - seen[0] for one in seen)):
            return False
        return width > min(seen[-1], _DENSE_WIDTHS)


class End(Settings):
    """How texts began, read from the end inwards: their outermost `size` symbols, and runs of up to `run` alike."""

    size: int
    run: int
    seen: Annotated[frozenset[Stretch], _IN_ORDER]
    runs: dict[str, int]

    @classmethod
    def of(cls, parts: Sequence[Symbols], run: int, few: bool = False) -> Self:
        """Among `few` rows, a new symbol or pair at an end is a surprise only if none was seen just once."""
        size = int(not few)
        while size < _LONGEST_STRETCH:
            counts = Counter(part[: size + 1] for part in parts if len(part) > size)
            if _novelty(counts) > (_NEW_PAIRS_AT_AN_END if size == 1 and not few else _NEW_AT_AN_END):
                break
            size += 1
        runs: dict[str, int] = {}
        for part in filter(None, parts):
            runs[part[0]] = max(runs.get(part[0], 0), _run(part, run))
        return cls(size=size, run=run, seen=frozenset(tuple(part[:size]) for part in parts), runs=runs)

    def unseen(self, part: Symbols) -> Symbols | None:
        if tuple(part[: self.size]) not in self.seen:
            return part[: self.size]
        if part and self.size and (run := _run(part, self.run)) > self.runs[part[0]]:
            return part[:run]
        return None


class Texts(Settings):
    """What stood in one field, or in the answer: at its two ends, and anywhere `inside` in stretches of `size`.

    `longest_run` is the most equal symbols that stood side by side.
    """

    name: str
    spaced: bool
    first: End
    last: End
    size: int
    inside: Annotated[frozenset[Stretch], _IN_ORDER]
    longest_run: int

    @classmethod
    def of(cls, name: str, parts: Sequence[Symbols], spaced: bool, run: int, inside: int, few: bool = False) -> Self:
        """A stretch of up to `inside` symbols is kept if the rows would have shown nearly all that can occur."""
        size, kept = 0, Counter[Symbols]()
        while size < inside:
            counts = Counter[Symbols](stretch for part in parts for stretch in _stretches(part, size + 1))
            if size and not _nearly_all(counts, size + 1):
                break
            size, kept = size + 1, counts
        return cls(
            name=name,
            spaced=spaced,
            first=End.of(parts, run, few),
            last=End.of([part[::-1] for part in parts], run, few),
            size=size,
            inside=frozenset(map(tuple, kept)),
            longest_run=max(map(_longest_run, parts)),
        )

    def doubt(self, part: Symbols) -> str | None:
        for end, verb, step in ((self.first, "begin", 1), (self.last, "end", -1)):
            if (unseen := end.unseen(part[::step])) is not None:
                shown = self._quoted(unseen[::step])
                if len(unseen) == len(part) < end.size:
                    return f"in no row is {self.name} {shown}"
                return f"in no row does {self.name} {verb} with {shown}"
        if self.size and (new := set(_stretches(part, self.size)) - self.inside):
            return f"in no row does {self.name} hold {self._quoted(min(new))}"
        # Two alike say nothing of three, but beyond that a run is more of the same.
        if self.size > (self.first.size < 1) and self.longest_run < 3 and _longest_run(part) > self.longest_run:
            return f"in no row does {self.name} hold one symbol {self.longest_run + 1} times running"
        return None

    def _quoted(self, symbols: Symbols) -> str:
        return quote(text_of(symbols, self.spaced))


class Forms(Settings):
    """`orders` has, for each pair of fields, how they compared: see `_order`."""

    widths: tuple[Widths, ...]
    fields: tuple[Texts, ...]
    answer: Texts | None
    orders: tuple[Annotated[frozenset[tuple[int, int]], _IN_ORDER], ...]

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        inputs: Sequence[Sequence[Symbols]],
        outputs: Sequence[Symbols] | None,
        *,
        long: int,
        run: int,
        sparing: bool = False,
        nested: bool = False,
    ) -> Self:
        """`long` is the width from which a field shows that the rule holds at any, and `run` how far the rule looks.

        If the rule has evidence of its own, it is `sparing`: a small file is not held to what it lacks by chance.
        Inputs that are `nested` keep bringing new long stretches, so only short ones count.
        """
        few = sparing and len(inputs) < _FEW_ROWS
        columns = list(zip(*inputs, strict=True))
        names = [f"field {name}" for name in names] if len(names) > 1 else ["the input"]
        spaced = [not isinstance(parts[0], str) for parts in (*columns, outputs or [""])]
        return cls(
            widths=tuple(Widths.of(parts, long, few) for parts in columns),
            fields=tuple(
                Texts.of(name, parts, words, run, inside=_NESTED_STRETCH if nested else _LONGEST_STRETCH, few=few)
                for name, parts, words in zip(names, columns, spaced, strict=False)
            ),
            answer=Texts.of("the answer", outputs, spaced[-1], 1, inside=0) if outputs else None,
            orders=tuple(frozenset(map(_order, *pair)) for pair in combinations(columns, 2)),
        )

    def doubt(self, fields: Sequence[Symbols], answer: Symbols) -> str | None:
        """What this input, or the model's answer to it, has that no row had."""
        for widths, texts, part in zip(self.widths, self.fields, fields, strict=True):
            if not widths.covers(len(part)):
                return f"in no row has {texts.name} {len(part):,} symbol{'s' * (len(part) != 1)}"
        for seen, pair in zip(self.orders, combinations(range(len(fields)), 2), strict=True):
            if (order := _order(*(fields[index] for index in pair))) not in seen:
                first, second = (self.fields[index].name for index in pair)
                return f"in no row is {first} {_in_words(*order)} {second}"
        parts = zip((*self.fields, self.answer), (*fields, answer), strict=True)
        doubts = (texts.doubt(part) for texts, part in parts if texts is not None)
        return next(filter(None, doubts), None)

    def blind_spot(self) -> str:
        """A sentence on which exceptions could still pass without a doubt."""
        ends = min(end.size for texts in self.fields for end in (texts.first, texts.last))
        inside = min(texts.size for texts in self.fields)
        ends = max(ends, inside)
        return (
            f"An exception that no row shows is noticed only if it lies within {ends} symbol{'s' * (ends > 1)} at an "
            f"end of the input, or {inside} elsewhere."
        )


def _novelty(counts: Counter[Symbols]) -> float:
    """The chance that the next is a new one, by the share of those seen once (Good and Turing)."""
    return sum(count == 1 for count in counts.values()) / counts.total() if counts else 1.0


def _nearly_all(counts: Counter[Symbols], size: int) -> bool:
    """Whether these stretches are so well repeated that one more of their kind would be a surprise."""
    repeats = counts.total() / max(1, len(counts))
    if size == 2 and _novelty(counts) <= _NEW_PAIRS_INSIDE:
        return True
    return repeats >= _REPEATS_INSIDE or (repeats >= _FEW_REPEATS and _novelty(counts) <= _NEW_INSIDE)


def _stretches(part: Symbols, size: int) -> Iterator[Stretch]:
    return zip(*(part[start:] for start in range(size)), strict=False)


def _run(part: Symbols, most: int) -> int:
    return len(list(takewhile(part[0].__eq__, part[:most])))


def _longest_run(part: Symbols) -> int:
    return max((len(list(run)) for _, run in groupby(part)), default=0)


def _order(first: Symbols, second: Symbols) -> tuple[int, int]:
    """By how much the first is longer, up to a few symbols; and if by none, whether it sorts after the second."""
    gap = max(-_LONGEST_GAP, min(_LONGEST_GAP, len(first) - len(second)))
    return gap, 0 if gap or first == second else 1 if tuple(first) > tuple(second) else -1


def _in_words(gap: int, sign: int) -> str:
    if not gap:
        return ("equal to", "as long as and above", "as long as and below")[sign]
    symbols = f"{abs(gap)}{' or more' * (abs(gap) == _LONGEST_GAP)} symbol{'s' * (abs(gap) > 1)}"
    return f"{symbols} {'longer' if gap > 0 else 'shorter'} than"
