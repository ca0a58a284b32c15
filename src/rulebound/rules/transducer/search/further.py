"""Rules beyond a plain transducer: with zeros stripped, on the parts of one field, or with a stack or a counter.

Each kind only changes what state merging is shown, and the first kind whose transducer the rows settle is kept. Zeros
are for sums that are written lowest digit first: the outputs are filled up to one width. Stacks get most of the work,
since each state has edges for every top.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, product

from rulebound.rules.shared.formats import find_zeros
from rulebound.rules.transducer.search.coding import Coded, coded_tapes, encode
from rulebound.rules.transducer.search.counters import likely_counters
from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.transducer.search.merging import MAX_WRITTEN
from rulebound.rules.transducer.search.nesting import likely_brackets
from rulebound.rules.transducer.search.picks import Peeled, peel
from rulebound.rules.transducer.search.stores import MAX_COLUMNS, CounterStore, StackStore
from rulebound.rules.transducer.search.trial import Trial, Zeros, race
from rulebound.structure.example import Example

# Ways to cut one field, as settings of `Tape`: halves, with a middle, folded as for a palindrome, and thirds.
_CUTS = (
    {"parts": 2},
    {"parts": 2, "middle": True},
    {"parts": 2, "middle": True, "folded": True},
    {"parts": 2, "folded": True},
    {"parts": 3},
)

Reading = tuple[Coded, Peeled]


def kind_by_kind(rows: Sequence[Example], tolerance: float, work: int) -> Iterator[list[InferredTransducer]]:
    tapes = list(coded_tapes(rows))
    whole = [coded for coded in tapes if not coded.tape.separators]
    # Spaces between words are no part of a rule that counts or halves them.
    whole = [coded for coded in whole if coded.tape.spaced] or whole
    small = [(coded, _peeled(coded, tolerance)) for coded in whole if len(coded.names) <= MAX_COLUMNS]
    kinds = (
        (_with_zeros(tapes, tolerance), work // 12),
        (_with_brackets(small, tolerance), work // 2),
        (_with_counters(small, tolerance, work // 4), work // 12),
        (_in_parts(whole, rows, tolerance), work // 12),
    )
    return (race(list(trials), share) for trials, share in kinds)


def _peeled(coded: Coded, tolerance: float) -> Peeled:
    """Without the marks that all outputs begin or end with. A digit that also stands inside them is no mark."""
    peeled = peel(coded, tolerance, constants_only=True)
    inside = Counter(chain.from_iterable(set(output) for _, output in peeled.pairs))
    marks = "".join(code for code in map(chr, range(len(coded.names))) if inside[code] <= tolerance * len(coded.pairs))
    return peel(coded, tolerance, constants_only=True, among=marks)


def _with_zeros(tapes: Sequence[Coded], tolerance: float) -> Iterator[Trial]:
    """A zero is common inside the outputs, and hardly ever written last."""
    for coded in tapes:
        peeled = _peeled(coded, tolerance)
        excesses = sorted(len(output) - len(tape) for tape, output in peeled.pairs)
        extra = max(0, excesses[-1])
        for way in peeled.ways(coded.tape) if excesses[0] < extra <= MAX_WRITTEN else ():
            for code in find_zeros([output for _, output in way.ordered(peeled.pairs)], "right")[:1]:
                yield Trial(coded, peeled, way, tolerance, zeros=Zeros(code, extra))


def _with_brackets(readings: Sequence[Reading], tolerance: float) -> Iterator[Trial]:
    for coded, peeled in readings:
        for opens, closes in likely_brackets([tape for tape, _ in coded.pairs], coded.names):
            for afresh, way in product((True, False), peeled.ways(coded.tape)):
                store = StackStore(*((closes, opens) if way.backwards else (opens, closes)), coded.names, afresh)
                yield Trial(coded, peeled, way, tolerance, store=store)


def _with_counters(readings: Sequence[Reading], tolerance: float, work: int) -> Iterator[Trial]:
    for coded, peeled in readings:
        ways = peeled.ways(coded.tape)
        for one in likely_counters(peeled.pairs, coded.names, ways, tolerance, work // len(readings)):
            for store in (one.counter, CounterStore(one.counter.steps, one.counter.signed, sees_one=True)):
                yield Trial(coded, peeled, one.way, tolerance, store=store)


def _in_parts(tapes: Sequence[Coded], rows: Sequence[Example], tolerance: float) -> Iterator[Trial]:
    seen = []
    for whole in tapes:
        for cut in _CUTS:
            if (coded := encode(whole.tape.model_copy(update=cut), whole.spaced, rows)) and coded.pairs not in seen:
                seen.append(coded.pairs)
                peeled = _peeled(coded, tolerance)
                yield from (Trial(coded, peeled, way, tolerance) for way in peeled.ways(coded.tape))
