"""One way to read a file's rows, the transducer being built for it, and a race of many such trials."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain, compress, zip_longest
from operator import itemgetter
from typing import NamedTuple

from rulebound.progress import track
from rulebound.rules.transducer.search import inferred, merging, support, symbol_classes
from rulebound.rules.transducer.search.coding import LONGEST_TAPE, Coded, Pair, Table, Way
from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.transducer.search.picks import Peeled
from rulebound.rules.transducer.search.stores import NO_STORE, Store
from rulebound.rules.transducer.transducer import Pass

MAX_EDGES = 8000  # the model trains on every edge, so this bounds its size and steps
_FEW_LABELS = 32  # so few different outputs are labels, which a stack writes only at the end
_FIRST_ROWS = 5000  # that states are inferred from; every choice of a target costs time for each of them
_FIRST_SYMBOLS = 60_000  # the same bound for long rows
_SHORTEST_LENGTHS = 12  # these take turns among the first rows, so that no length crowds out the others
_LEAST_WORK = 200_000  # what the other trials may still spend on a smaller rule, however quick the first was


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
        way: Way,
        tolerance: float,
        by_classes: bool = False,
        store: Store = NO_STORE,
        zeros: Zeros | None = None,
        pace: merging.Pace | None = None,
    ) -> None:
        self.store, self.zeros = store, zeros
        self.coded, self.peeled, self.way, self.tolerance = coded, peeled, way, tolerance
        self._plain = way.ordered(peeled.pairs)
        self.pairs = [(store.marked(tape), output) for tape, output in self._plain] if store.kind else self._plain
        if zeros:
            self.pairs = [(tape, output.ljust(len(tape) + zeros.extra, zeros.code)) for tape, output in self.pairs]
        self.classes = symbol_classes.class_codes(coded.names) if by_classes else {}
        seen = self.seen(self.pairs)
        # So many rows have the same symbol classes that they outvote a wrong label.
        first, self._later = _shortest_first(symbol_classes.by_majority(seen) if by_classes and tolerance else seen)
        # A label that is written early leaves a stack's further states idle, so that no row can vouch for them.
        labels = store.kind == "stack" and len({output for _, output in self.pairs}) <= _FEW_LABELS
        self._merger = partial(merging.StateMerger, store=store, labels=labels, pace=pace)
        self.merger = self._merger(first, 0.0 if by_classes else tolerance)

    def seen(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """The rows as the merger sees them."""
        if not self.classes:
            return pairs
        return [(tape.translate(self.classes), output.translate(self.classes)) for tape, output in pairs]

    def paced(self) -> list["Trial"]:
        """The same reading under each pace that its outputs' lengths allow."""
        same_lengths = all(len(tape) == len(output) for tape, output in self.pairs)
        paces = merging.in_lockstep if same_lengths else merging.up_to_the_copy, merging.as_early_as_it_can
        return [Trial(self.coded, self.peeled, self.way, self.tolerance, bool(self.classes), pace=one) for one in paces]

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
        first, self._later = _shortest_first(support.well_supported(self.merger.table(), self.pairs, self.store))
        self.merger = self._merger(first)
        return True

    def assess(self, table: Table, vouched: support.Vouched = support.NOTHING_VOUCHED) -> InferredTransducer | None:
        """The evidence for a table, which any learner may have made for the rows as they are `seen`."""
        names, store, as_seen = self.coded.names, self.store, table
        if self.classes:
            table = symbol_classes.with_symbols(table, self.pairs, self.classes)
        right = [merging.run_table(table, 0, tape, store) == output for tape, output in self.pairs]
        pairs, plain = list(compress(self.pairs, right)), list(compress(self._plain, right))
        if not inferred.could_be_noise(self.coded.pairs, plain, self.tolerance):
            return None
        least = 2 if self.tolerance else 1  # where labels may be wrong, one row rules out nothing
        known = support.NOTHING_VOUCHED if self.classes else vouched
        edges, evidence = support.edge_support(table, pairs, names, least, store, known)
        if self.classes and symbol_classes.treats_classes_alike(edges):
            _, evidence = support.edge_support(as_seen, self.seen(pairs), names, least, vouched=vouched)
        merged_exactly = not self.tolerance and self.merger.done and as_seen == self.merger.table()
        if merged_exactly and evidence.distinguishing_length:
            evidence = evidence._replace(late_states=self._late_states(pairs, 1 + max(edge.state for edge in edges)))
        if store.kind:
            deepest = heapq.nlargest(support.MIN_SUPPORT, (store.depth(tape) for tape, _ in plain))
            evidence = evidence._replace(depth=min(deepest))
        else:
            edges = support.with_guesses(symbol_classes.with_other_cases(edges))
        if len(edges) > MAX_EDGES or any(len(edge.writes) > merging.MAX_WRITTEN for edge in edges):
            return None
        own = Pass(direction=self.way.direction, turned=self.way.turned, edges=tuple(edges), store=store.kind)
        if self.zeros:
            drops, least = names[ord(self.zeros.code)][0], int(all(output for _, output in plain))
            own = own.model_copy(update={"drops": drops, "least": least})
        kept = {tape for tape, _ in self.way.ordered(plain)}
        peeled = self.peeled._replace(pairs=[pair for pair in self.peeled.pairs if pair[0] in kept])
        return inferred.assemble(self.coded, peeled, own, evidence)

    def _late_states(self, pairs: Sequence[Pair], states: int) -> int:
        """How many states fewer the transducer has when it is inferred without the longest rows."""
        most = inferred.longest_of(pairs) - inferred.SPARE_LENGTH
        short, later = _shortest_first(self.seen([pair for pair in pairs if len(pair[0]) <= most]))
        if not short or states > len(self.merger.edges):
            return 0
        merger = self._merger(short + later)
        merger.run(max_states=states - 1)
        return states - len(merger.edges)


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
            if merger.done and (result := trial.assess(merger.table())):
                found.append(result)
                if result.settled:
                    work, size = min(work, spent + merger.work + _LEAST_WORK), min(size, result.size)
                elif trial.start_again():
                    running.append(trial)
                    work += merger.work
    return found


def _shortest_first(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The rows to infer a transducer from, evenly of the shortest lengths; and the others, which only complete it."""
    by_length = defaultdict(list)
    for pair in pairs:
        by_length[len(pair[0])].append(pair)
    groups = [by_length[length] for length in sorted(by_length) if length <= LONGEST_TAPE]
    ordered = list(filter(None, chain.from_iterable(zip_longest(*groups[:_SHORTEST_LENGTHS]))))
    count = len(ordered)
    ordered += chain(*groups[_SHORTEST_LENGTHS:])
    first = ordered[: min(_FIRST_ROWS, max(count, _FIRST_ROWS // 3))]
    count = _FIRST_SYMBOLS * len(first) // (1 + sum(map(len, map(itemgetter(0), first))))
    return first[:count], ordered[min(count, len(first)) :]
