"""Which counters are worth a trial. Many are screened on a few rows, where the right one needs hardly any states."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

from rulebound.rules.transducer.search.coding import Pair, Way
from rulebound.rules.transducer.search.merging import StateMerger
from rulebound.rules.transducer.search.stores import CounterStore
from rulebound.rules.transducer.search.symbol_classes import class_codes
from rulebound.rules.transducer.transducer import Column

_FREE_GROUPS = 5  # up to so many symbols or classes each add 1, -1 or 0 freely, which gives 243 choices
_PAIRED_SYMBOLS = 10  # one against another gives 90 choices; among more symbols, only marks are paired
_SAMPLE = 240  # rows for screening: few, since hundreds of counters are run on them
_SAMPLED_LENGTHS = 12  # the shortest, since short rows share their rests, which merging compares
_STATES = (1, 2, 3, 4, 6)  # all counters are run to each size in turn, so that a small one is met first
_KEPT = 4  # each gets two trials on all rows


class Screened(NamedTuple):
    way: Way
    counter: CounterStore
    merger: StateMerger


def likely_counters(
    pairs: Sequence[Pair], names: Sequence[Column], ways: Sequence[Way], tolerance: float, work: int
) -> list[Screened]:
    """Those with which the smallest transducers explain a sample of the rows. Larger are tried while `work` lasts."""
    lengths = sorted({len(tape) for tape, _ in pairs})[:_SAMPLED_LENGTHS]
    sample = [pair for pair in pairs if len(pair[0]) <= lengths[-1]][:_SAMPLE]
    samples = {way: way.ordered(sample) for way in ways}
    symbols = sorted({code for tape, _ in pairs for code in tape})
    running = []
    for counter, way in product(_counters(symbols, names), ways):
        marked = [(counter.marked(tape), output) for tape, output in samples[way]]
        work -= sum(len(tape) for tape, _ in marked) // 4
        if work <= 0:
            break
        running.append(Screened(way, counter, StateMerger(marked, tolerance, counter)))
    fitting: list[Screened] = []
    for states in _STATES:
        for one in running:
            before = one.merger.work
            one.merger.run(states, max_work=before + work)
            work -= one.merger.work - before
        if fitting := [one for one in running if one.merger.done and len(one.merger.edges) <= states + 1]:
            break
    return sorted(fitting, key=lambda one: (len(one.merger.edges), one.merger.size))[:_KEPT]


def _counters(symbols: Sequence[str], names: Sequence[Column]) -> Iterator[CounterStore]:
    """A signed counter is the same with all its steps turned round, so only one of the two is given."""
    seen = set()
    for steps in _steps(symbols, names):
        for signed in (False, True):
            if {1, -1} <= set(steps) and (steps, signed) not in seen:
                seen |= {(steps, signed), (tuple(-step if signed else step for step in steps), signed)}
                yield CounterStore(dict(zip(symbols, steps, strict=True)), signed)


def _steps(symbols: Sequence[str], names: Sequence[Column]) -> Iterator[tuple[int, ...]]:
    """What each symbol adds: one against another or against all, then every choice for a few symbols or classes."""
    marks = [code for code in symbols if len(symbols) <= _PAIRED_SYMBOLS or not names[ord(code)][0].isalnum()]
    for up, down in permutations(marks[:_PAIRED_SYMBOLS], 2):
        yield tuple((code == up) - (code == down) for code in symbols)
    for one, sign in product(marks or symbols, (1, -1)):
        yield tuple(sign if code == one else -sign for code in symbols)
    classes = class_codes(names) if len(symbols) > _FREE_GROUPS else {}
    groups = [code.translate(classes) for code in symbols]
    if len(kinds := sorted(set(groups))) <= _FREE_GROUPS:
        for choice in product((1, -1, 0), repeat=len(kinds)):
            yield tuple(choice[kinds.index(group)] for group in groups)
