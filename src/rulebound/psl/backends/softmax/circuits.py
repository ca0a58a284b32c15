"""From productions to ReLU units and attention scores over named residual dimensions.

Every dimension holds a small integer, most of them 0 or 1, and every weight is an integer, so nothing is ever rounded.
There are no biases. The dimension `cell` is 1 in every cell but the null one and serves as the constant, so the null
cell stays zero.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product

from rulebound.psl.backends.softmax.codes import Codes
from rulebound.psl.ir import Mask, Production, Ref, Term

CELL, NULL, INDEX, TOP, STOP = "cell", "null", "index", "top", "stop"
MAX_SEARCHES = 256  # attention blocks for one production; each inequality multiplies them by the bits of a code


@dataclass(frozen=True)
class Signal:
    """A weighted sum of dimensions, readable once `depth` feed-forward stages have run. Numbers stand for `cell`."""

    weights: dict[str, int]
    depth: int = 0

    def __add__(self, other: "Signal | int") -> "Signal":
        return total([self, Signal({CELL: other}) if isinstance(other, int) else other])

    def __mul__(self, factor: int) -> "Signal":
        return Signal({name: weight * factor for name, weight in self.weights.items()}, self.depth)

    def __sub__(self, other: "Signal | int") -> "Signal":
        return self + other * -1


def read(dimension: str) -> Signal:
    return Signal({dimension: 1})


def total(signals: Iterable[Signal]) -> Signal:
    weights: dict[str, int] = {}
    depth = 0
    for signal in signals:
        depth = max(depth, signal.depth)
        for name, weight in signal.weights.items():
            weights[name] = weights.get(name, 0) + weight
    return Signal(weights, depth)


def all_of(flags: Sequence[Signal]) -> Signal:
    """1 if every flag is 1, and at most 0 otherwise."""
    return total(flags) - (len(flags) - 1)


ONE = read(CELL)


@dataclass
class Head:
    """The score is the sum of query times key over `pairs`. Each value is added to the dimension that it is under."""

    mask: Mask
    pairs: list[tuple[Signal, Signal]]
    values: dict[str, Signal]


@dataclass
class Stage:
    """Attention, if there is a head; then ReLU units, each adding its output times a weight to one dimension."""

    head: Head | None = None
    units: list[tuple[Signal, str, int]] = field(default_factory=list)


class Circuit:
    """The stages of one production. They borrow scratch dimensions, and the last stage gives them back empty."""

    def __init__(self, codes: Codes, max_length: int) -> None:
        self.codes = codes
        self.max_length = max_length
        self.stages: list[Stage] = []
        self.scratch: list[str] = []
        self._shifted: dict[tuple[str, int], list[Signal]] = {}

    def add_production(self, production: Production) -> None:
        flags = [self._test(term) for term in production.tests_on("N")]
        values = [self._code(assignment.value) for assignment in production.assignments]
        if not production.is_local:
            pairs = [pair for negated in (False, True) for pair in production.comparisons(negated)]
            flags += [self._code(query)[0] for query, _ in pairs]
            copied = [
                bit
                for one, code in zip(production.assignments, values, strict=True)
                if isinstance(one.value, Ref)
                for bit in code
            ]
            fetched = iter(self._fetch(production, [ONE, *copied]))
            flags.append(next(fetched))
            values = [
                [next(fetched) for _ in code] if isinstance(one.value, Ref) else code
                for one, code in zip(production.assignments, values, strict=True)
            ]
        last = self._last_stage(production.is_local)
        for assignment, code in zip(production.assignments, values, strict=True):
            gate = all_of([*flags, code[0]]) - 1
            for dimension, bit in zip(self.codes.dimensions(assignment.target), code, strict=True):
                last.units += [(bit + gate, dimension, 1), (read(dimension) + gate, dimension, -1)]

    def add_stop(self, terms: Sequence[Term]) -> None:
        """Set the dimension `stop` in the cells that pass all terms."""
        passes = all_of([self._test(term) for term in terms])
        self._last_stage(True).units.append((passes, STOP, 1))

    def _last_stage(self, is_new: bool) -> Stage:
        if is_new or self.stages[-1].units:
            self.stages.append(Stage())
        self.stages[-1].units += [(read(name), name, -1) for name in self.scratch]
        return self.stages[-1]

    def _borrow(self) -> str:
        self.scratch.append(f"scratch{len(self.scratch)}")
        return self.scratch[-1]

    def _compute(self, *units: tuple[Signal, int]) -> Signal:
        """A new dimension that holds the weighted sum of these ReLU units. It must not be negative."""
        depth = max((signal.depth for signal, _ in units), default=0)
        self.stages += [Stage() for _ in range(depth + 1 - len(self.stages))]
        name = self._borrow()
        self.stages[depth].units += [(signal, name, weight) for signal, weight in units]
        return Signal({name: 1}, depth + 1)

    def _code(self, value: Ref | str) -> list[Signal]:
        if isinstance(value, str):
            code = self.codes.encode(value, self.codes.numbered())
            return [ONE * (code >> bit & 1) for bit in range(self.codes.bits + 2)]
        plain = [read(dimension) for dimension in self.codes.dimensions(value.register)]
        if value.shift and (value.register, value.shift) not in self._shifted:
            self._shifted[value.register, value.shift] = self._shift(plain, value.shift)
        return self._shifted[value.register, value.shift] if value.shift else plain

    def _shift(self, code: list[Signal], step: int) -> list[Signal]:
        """Binary counting: a bit flips when all lower ones are 1 (going up) or 0 (going down)."""
        _, is_numeral, *bits = code
        number = total(bit * (1 << place) for place, bit in enumerate(bits))
        unless_numeral = (ONE - is_numeral) * (2 << len(bits))

        def positive(signal: Signal, weight: int) -> list[tuple[Signal, int]]:
            return [(signal - unless_numeral, weight), (signal - unless_numeral - 1, -weight)]

        above_top = number - read(TOP)
        is_set = self._compute(
            *(positive(above_top * -1, 1) if step > 0 else positive(number, 1) + positive(above_top, -1))
        )
        shifted = [is_set, is_set]
        for place, bit in enumerate(bits):
            carries = [lower if step > 0 else ONE - lower for lower in bits[:place]]
            shifted.append(self._compute((bit, 1), (all_of([ONE - bit, *carries]), 1), (all_of([bit, *carries]), -1)))
        return shifted

    def _test(self, term: Term) -> Signal:
        """1 where a term that reads one cell holds, and 0 elsewhere."""
        left = self._code(term.left)
        if isinstance(term.right, Ref):
            right = self._code(term.right)
            differences = [first - second for first, second in zip(left[1:], right[1:], strict=True)]
            distance = self._compute(*((difference * sign, 1) for difference in differences for sign in (1, -1)))
            is_set = all_of([left[0], right[0]])
            matches = [is_set - distance]
        else:
            is_set = left[0]
            matches = [
                all_of([bit if wanted.weights[CELL] else ONE - bit for bit, wanted in zip(left, code, strict=True)])
                for code in map(self._code, dict.fromkeys(term.right))
            ]
        if term.negated:
            return self._compute((is_set, 1), *((match, -1) for match in matches))
        return self._compute(*((match, 1) for match in matches))

    def _fetch(self, production: Production, wanted: list[Signal]) -> list[Signal]:
        """Bring `wanted` from the chosen cell, or zeros if there is none.

        A cell scores twice its merit, which is 1 to the length, less a penalty above that for each failed test or
        unequal bit. The null cell scores 1. Differing somewhere is no such sum, so each inequality takes one search
        per bit, in which the null cell's score is raised to beat all but a better cell than the best so far.
        """
        penalty = 2 * self.max_length + 2
        merit = read(INDEX) if production.rightmost else ONE * (self.max_length + 1) - read(INDEX)
        equal, unequal = (
            [(self._code(query), self._code(key)) for query, key in production.comparisons(negated)]
            for negated in (False, True)
        )
        passes = [*map(self._test, production.tests_on("n")), *(key[0] for _, key in (*equal, *unequal))]
        same = [pair for query, key in equal for pair in zip(query[1:], key[1:], strict=True)]
        carried = [merit, *wanted] if unequal else wanted
        found = [self._borrow() for _ in carried]
        best = [self._borrow() for _ in carried] if unequal else found
        for different in product(*(zip(query[1:], key[1:], strict=True) for query, key in unequal)):
            # Two bits differ by q + k - 2qk, and agree by 1 less that.
            faults = total(
                [*(ONE - flag for flag in passes), *(key for _, key in same), *(ONE - key for _, key in different)]
            )
            pairs = [(ONE, merit * 2 + read(NULL) - faults * penalty)]
            pairs += [(query, (key * 2 - 1) * penalty) for query, key in same]
            pairs += [(query, (key * 2 - 1) * -penalty) for query, key in different]
            if unequal:
                pairs.append((read(best[0]), read(NULL) * 2))
            stage = Stage(Head(production.mask or "false", pairs, dict(zip(found, carried, strict=True))))
            self.stages.append(stage)
            for new, old in zip(found, best, strict=True) if unequal else ():
                unless_found = (ONE - read(found[1])) * penalty
                stage.units += [(read(old) - unless_found, old, -1), (read(new), old, 1), (read(new), new, -1)]
        return [read(name) for name in best[-len(wanted) :]]
