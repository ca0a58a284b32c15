"""One way to read a file's rows, the transducer being built for it, and a race of many such trials."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain, compress, zip_longest
from typing import Literal, NamedTuple

from rulebound.progress import track
from rulebound.rules.transducer.search.coding import Coded, Pair, Table
from rulebound.rules.transducer.search.inferred import (
    SPARE_LENGTH,
    InferredTransducer,
    assemble,
    could_be_noise,
    longest_of,
)
from rulebound.rules.transducer.search.merging import (
    MAX_WRITTEN,
    Pace,
    StateMerger,
    as_early_as_it_can,
    in_lockstep,
    run_table,
    up_to_the_copy,
)
from rulebound.rules.transducer.search.picks import Peeled
from rulebound.rules.transducer.search.stores import NO_STORE, Store
from rulebound.rules.transducer.search.support import (
    MIN_SUPPORT,
    NOTHING_VOUCHED,
    Vouched,
    edge_support,
    well_supported,
    with_guesses,
)
from rulebound.rules.transducer.search.symbol_classes import (
    by_majority,
    class_codes,
    treats_classes_alike,
    with_other_cases,
    with_symbols,
)
from rulebound.rules.transducer.transducer import Pass

MAX_EDGES = 8000
_FEW_LABELS = 32
_FIRST_ROWS = 5000
_FIRST_SYMBOLS = 60_000
_SHORTEST_LENGTHS = 12
_LONGEST_TAPE = 300
_LEAST_WORK = 200_000


class Zeros(NamedTuple):
    """The transducer writes `extra` symbols more than it reads, and the zeros that it wrote last are then dropped."""

    code: str
    extra: int


class Trial:
    """One way to read the rows and what peeling left of their outputs, and the transducer being built for that."""

    def __init__(
        self,
        coded: Coded,
        peeled: Peeled,
        backwards: bool,
        turned: bool,
        tolerance: float,
        by_classes: bool = False,
        store: Store = NO_STORE,
        zeros: Zeros | None = None,
        pace: Pace | None = None,
    ) -> None:
        self.store, self.zeros = store, zeros
        self.coded, self.peeled, self.turned, self.tolerance = coded, peeled, turned, tolerance
        self.direction: Literal["forwards", "backwards"] = "backwards" if backwards else "forwards"
        self._plain = in_order(peeled.pairs, backwards, turned)
        self.pairs = [(store.marked(tape), output) for tape, output in self._plain]
        if zeros:
            self.pairs = [(tape, output.ljust(len(tape) + zeros.extra, zeros.code)) for tape, output in self.pairs]
        self.classes = class_codes(coded.names) if by_classes else {}
        seen = self.seen(self.pairs)
        # So many rows have the same symbol classes that they outvote a wrong label.
        first, self._later = _shortest_first(by_majority(seen) if by_classes and tolerance else seen)
        # A label that is written early leaves a stack's further states idle, so that no row can vouch for them.
        labels = store.kind == "stack" and len({output for _, output in self.pairs}) <= _FEW_LABELS
        self._merger = partial(StateMerger, store=store, labels=labels, pace=pace)
        self.merger = self._merger(first, 0.0 if by_classes else tolerance)

    def seen(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """The rows as the merger sees them."""
        return [(tape.translate(self.classes), output.translate(self.classes)) for tape, output in pairs]

    def paced(self) -> list["Trial"]:
        """The same reading under each pace that its outputs' lengths allow."""
        own = in_lockstep if all(len(tape) == len(output) for tape, output in self.pairs) else up_to_the_copy
        reading = self.coded, self.peeled, self.direction == "backwards", self.turned
        return [Trial(*reading, self.tolerance, bool(self.classes), pace=pace) for pace in (own, as_early_as_it_can)]

    @property
    def cost(self) -> int:
        """A wrong reading soon has many states, and so gets less of the work."""
        return self.merger.work * (len(self.merger.edges) + 2) ** 2

    def advance(self) -> None:
        if not self.merger.done:
            self.merger.advance()
        if self.merger.done and self._later:
            self.merger.add(self._later)
            self._later = []

    def start_again(self) -> bool:
        """Wrong labels can split a state in two. So infer once more, exactly, from the rows that it bears out."""
        if not self.merger.tolerance:
            return False
        first, self._later = _shortest_first(well_supported(self.merger.table(), self.pairs, self.store))
        self.merger = self._merger(first)
        return True

    def assess(self, table: Table, vouched: Vouched = NOTHING_VOUCHED) -> InferredTransducer | None:
        """The evidence for a table, which any learner may have made for the rows as they are `seen`."""
        of_classes, table = table, with_symbols(table, self.pairs, self.classes) if self.classes else table
        right = [run_table(table, 0, tape, self.store) == output for tape, output in self.pairs]
        pairs, plain = list(compress(self.pairs, right)), list(compress(self._plain, right))
        if not could_be_noise(self.coded.pairs, plain, self.tolerance):
            return None
        least = 1 + bool(self.tolerance)
        edges, support = edge_support(
            table, pairs, self.coded.names, least, self.store, NOTHING_VOUCHED if self.classes else vouched
        )
        if self.classes and treats_classes_alike(edges):
            support = edge_support(of_classes, self.seen(pairs), self.coded.names, least, vouched=vouched)[1]
        if (
            not self.tolerance
            and support.distinguishing_length
            and self.merger.done
            and of_classes == self.merger.table()
        ):
            support = support._replace(late_states=self._late_states(pairs, 1 + max(edge.state for edge in edges)))
        if self.store.kind:
            support = support._replace(
                depth=min(heapq.nlargest(MIN_SUPPORT, (self.store.depth(tape) for tape, _ in plain)))
            )
        else:
            edges = with_guesses(with_other_cases(edges))
        if len(edges) > MAX_EDGES or any(len(edge.writes) > MAX_WRITTEN for edge in edges):
            return None
        transducer = Pass(direction=self.direction, turned=self.turned, edges=tuple(edges), store=self.store.kind)
        if self.zeros:
            drops, least = self.coded.names[ord(self.zeros.code)][0], int(all(output for _, output in plain))
            transducer = transducer.model_copy(update={"drops": drops, "least": least})
        kept = {tape[:: -1 if self.direction == "backwards" else 1] for tape, _ in plain}
        peeled = self.peeled._replace(pairs=[pair for pair in self.peeled.pairs if pair[0] in kept])
        return assemble(self.coded, peeled, transducer, support)

    def _late_states(self, pairs: Sequence[Pair], states: int) -> int:
        """How many states fewer the transducer has when it is inferred without the longest rows."""
        most = longest_of(pairs) - SPARE_LENGTH
        short, later = _shortest_first(self.seen([pair for pair in pairs if len(pair[0]) <= most]))
        if not short or states > len(self.merger.edges):
            return 0
        merger = self._merger(short + later)
        while len(merger.edges) < states and not merger.done and not merger.failed:
            merger.advance()
        return states - len(merger.edges)


def in_order(pairs: Sequence[Pair], backwards: bool, turned: bool) -> list[Pair]:
    """Each tape as it is read, and each output as it is written."""
    return [(tape[:: -1 if backwards else 1], output[:: -1 if turned else 1]) for tape, output in pairs]


def ways(coded: Coded, peeled: Peeled) -> list[tuple[bool, bool]]:
    """Whether to read backwards, and whether to turn the output round."""
    if coded.tape.separators:
        return [(False, False)] if coded.tape.align == "left" else [(True, True), (False, False)]
    return [(False, False), (True, True), *[(True, False)] * any(len(output) > 1 for _, output in peeled.pairs)]


def race(trials: Sequence[Trial], work: int) -> list[InferredTransducer]:
    """Build all transducers side by side. Once one is settled, the others share as much work again to end smaller."""
    found: list[InferredTransducer] = []
    running = [trial for trial in trials if not trial.merger.failed and trial.pairs]
    spent, size = 0, MAX_EDGES
    with track("Finding a machine", work) as advance:
        while running and spent < work:
            trial = min(running, key=lambda trial: trial.cost)
            merger, before = trial.merger, trial.merger.work
            trial.advance()
            spent += merger.work - before
            advance(merger.work - before)
            if merger.done or merger.failed or merger.size > min(size, len(trial.pairs)):
                running.remove(trial)
            if merger.done and (inferred := trial.assess(merger.table())):
                found.append(inferred)
                if inferred.settled:
                    work, size = min(work, spent + merger.work + _LEAST_WORK), min(size, inferred.size)
                elif trial.start_again():
                    running.append(trial)
                    work += merger.work
    return found


def _shortest_first(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The rows to infer a transducer from, evenly of the shortest lengths; and the others, which only complete it."""
    by_length = defaultdict(list)
    for pair in pairs:
        by_length[len(pair[0])].append(pair)
    groups = [by_length[length] for length in sorted(by_length) if length <= _LONGEST_TAPE]
    ordered = [pair for pair in chain(*zip_longest(*groups[:_SHORTEST_LENGTHS])) if pair]
    count = len(ordered)
    ordered += chain(*groups[_SHORTEST_LENGTHS:])
    first = ordered[: min(_FIRST_ROWS, max(count, _FIRST_ROWS // 3))]
    count = _FIRST_SYMBOLS * len(first) // (1 + sum(len(tape) for tape, _ in first))
    return first[:count], ordered[min(count, len(first)) :]
