"""The search for the simplest passes and machine that explain a file. Counts bound its work, so results repeat."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Literal, NamedTuple

from rulebound.discovery.machines.checksums import solve_checksum
from rulebound.discovery.machines.coding import Coded, Pair, encode, find_tapes
from rulebound.discovery.machines.merging import MAX_WRITTEN, Merger, Table, run_table
from rulebound.discovery.machines.picks import Peeled, Pick, in_open_order, peel
from rulebound.discovery.machines.sorts import by_majority, sort_codes, treats_sorts_alike, with_symbols
from rulebound.discovery.machines.weighing import Weight, weigh, well_trodden, with_guesses
from rulebound.evidence.forms import GROWING_WIDTHS
from rulebound.progress import track
from rulebound.structure.example import Example
from rulebound.structure.transducer import Edge, Pass, Transducer

WORK = 12_000_000
"""How many steps rows may take in one search, through all the machines that are tried. Few rows get a share of it."""

MAX_THIN = 0.03
SPARE_LENGTH = 3
_MOST_EDGES = 8000
_SEARCHED_ROWS = 20_000
_SEARCHED_SYMBOLS = 200_000
_FIRST_ROWS = 5000
_FIRST_SYMBOLS = 60_000
_SHORTEST_LENGTHS = 12
_LONG_ROWS = 20
_LONGEST_TAPE = 300
_LEAST_WORK = 200_000
_LEAST_SHARE = 0.1
_ROWS_FOR_ALL_WORK = 4000


class Finding(NamedTuple):
    """A rule, the evidence for it, and the share of the rows that it takes for `wrong`.

    Many rows are as long as `longest`. If they have only a few lengths, the rule is `bounded` to those. The
    `unexplained` rows are those that it cannot read or gets wrong.
    """

    rule: Transducer
    weight: Weight
    longest: int
    bounded: bool
    wrong: float
    unexplained: frozenset[Example] = frozenset()

    @property
    def grows(self) -> bool:
        """Whether the longest rows still brought new states, as they would for a counter."""
        return not self.bounded and (self.weight.late > 0 or self.weight.reach > self.longest - SPARE_LENGTH)

    @property
    def settled(self) -> bool:
        return not self.grows and not self.weight.frail and self.weight.thin <= MAX_THIN

    @property
    def size(self) -> int:
        return sum(edge.rows > 0 for one in self.rule.passes for edge in one.edges)

    def unexplained_paths(self) -> list[set[tuple[int, Edge]] | None]:
        """For each readable row that the rule gets wrong, the edges that it takes, by pass; None if one is missing."""
        paths: list[set[tuple[int, Edge]] | None] = []
        for row in (row for row in self.unexplained if _can_read(self.rule, row)):
            runs = [one.steps(self.rule.tape.columns(row.input)) for one in self.rule.passes]
            path = {(number, step.edge) for number, steps in enumerate(runs) for step in steps or ()}
            paths.append(None if None in runs else path)
        return paths

    @property
    def rank(self) -> tuple[bool, float, int]:
        """Less is better."""
        return not self.settled, round(self.wrong, 2), self.size


class _Trial:
    """One way to read the rows and what peeling left of their outputs, and the machine being built for that."""

    def __init__(
        self, coded: Coded, peeled: Peeled, backwards: bool, turned: bool, tolerance: float, by_sorts: bool = False
    ) -> None:
        self.coded, self.peeled, self.turned, self.tolerance = coded, peeled, turned, tolerance
        self.direction: Literal["forwards", "backwards"] = "backwards" if backwards else "forwards"
        read, write = -1 if backwards else 1, -1 if turned else 1
        self.pairs = [(tape[::read], output[::write]) for tape, output in peeled.pairs]
        self.sorts = sort_codes(coded.names) if by_sorts else {}
        seen = self._seen(self.pairs)
        # So many rows have the same sorts that they outvote a wrong label.
        first, self._later = _shortest_first(by_majority(seen) if by_sorts and tolerance else seen)
        self.merger = Merger(first, 0.0 if by_sorts else tolerance)

    def _seen(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """The rows as the merger sees them."""
        return [(tape.translate(self.sorts), output.translate(self.sorts)) for tape, output in pairs]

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
        first, self._later = _shortest_first(well_trodden(self.merger.table(), self.pairs))
        self.merger = Merger(first)
        return True

    def finding(self, table: Table) -> Finding | None:
        of_sorts, table = table, with_symbols(table, self.pairs, self.sorts) if self.sorts else table
        right = [run_table(table, 0, tape) == output for tape, output in self.pairs]
        pairs = [pair for pair, fits in zip(self.pairs, right, strict=True) if fits]
        if not _could_be_noise(self.coded.pairs, pairs, self.tolerance):
            return None
        edges, weight = weigh(table, pairs, self.coded.names, least=1 + bool(self.tolerance))
        if self.sorts and treats_sorts_alike(edges):
            weight = weigh(of_sorts, self._seen(pairs), self.coded.names, least=1 + bool(self.tolerance))[1]
        if not self.tolerance and weight.reach:
            weight = weight._replace(late=self._late_states(pairs, 1 + max(edge.state for edge in edges)))
        edges = with_guesses(edges)
        if len(edges) > _MOST_EDGES or any(len(edge.writes) > MAX_WRITTEN for edge in edges):
            return None
        machine = Pass(direction=self.direction, turned=self.turned, edges=tuple(edges))
        kept = {tape[:: -1 if self.direction == "backwards" else 1] for tape, _ in pairs}
        peeled = self.peeled._replace(pairs=[pair for pair in self.peeled.pairs if pair[0] in kept])
        return _finding(self.coded, peeled, machine, weight)

    def _late_states(self, pairs: Sequence[Pair], states: int) -> int:
        """How many states fewer the machine has when it is inferred without the longest rows."""
        most = _longest(pairs) - SPARE_LENGTH
        short, later = _shortest_first(self._seen([pair for pair in pairs if len(pair[0]) <= most]))
        if not short or states > len(self.merger.edges) or not self.merger.done:
            return 0
        merger = Merger(short + later)
        while len(merger.edges) < states and not merger.done and not merger.failed:
            merger.advance()
        return states - len(merger.edges)


def find_machine(rows: Sequence[Example], tolerance: float = 0.0, work: int = WORK) -> Finding | None:
    """The best rule for these distinct rows, which are in random order. It may be one that they do not settle.

    With a `tolerance`, about that share of the rows may have wrong labels.
    """
    found = _search(rows, tolerance, work)
    if found is None:
        return None
    unexplained = _unexplained(found.rule, rows)
    if not tolerance and any(_can_read(found.rule, row) for row in unexplained):
        # A rare case may lie among the rows that the search left out.
        found = _search([*unexplained[: _FIRST_ROWS // 10], *rows], tolerance, work)
        unexplained = [] if found is None else _unexplained(found.rule, rows)
        if found is None or any(_can_read(found.rule, row) for row in unexplained):
            return None
    return found._replace(unexplained=frozenset(unexplained))


def _can_read(rule: Transducer, row: Example) -> bool:
    return len(rule.tape.cut(row.input)) == len(rule.tape.names) and all(map(str.strip, rule.tape.cut(row.input)))


def _unexplained(rule: Transducer, rows: Sequence[Example]) -> list[Example]:
    outputs = (" ".join(row.output.split()) if rule.spaced else row.output for row in rows)
    return [
        row
        for row, output in zip(rows, outputs, strict=True)
        if not _can_read(rule, row) or rule.answer(row.input) != output
    ]


def _search(rows: Sequence[Example], tolerance: float, work: int) -> Finding | None:
    work = int(work * min(1, max(_LEAST_SHARE, len(rows) / _ROWS_FOR_ALL_WORK)))
    rows = rows[:_SEARCHED_ROWS]
    rows = rows[: max(200, _SEARCHED_SYMBOLS * len(rows) // sum(len(row.input) + 1 for row in rows))]
    found: list[Finding] = []
    trials: list[_Trial] = []
    for tape, spaced in find_tapes(rows):
        if (coded := encode(tape, spaced, rows)) is None:
            continue
        peelings = [peel(coded, tolerance, constants_only=True)]
        if peelings[0].front or peelings[0].back:
            peelings.append(Peeled([], [], coded.pairs))
        if not tape.separators:
            peeled = peel(coded, tolerance)
            if not any(output for _, output in peeled.pairs) and (peeled.front or peeled.back):
                if _could_be_noise(coded.pairs, peeled.pairs, tolerance):
                    found.append(_finding(coded, peeled, None, Weight()))
                    if found[-1].settled:
                        return found[-1]
            elif peeled.pairs != peelings[0].pairs:
                peelings.append(peeled)
        has_sorts = not tape.separators and len(set(sort_codes(coded.names).values())) < len(coded.names) - 1
        trials += [
            _Trial(coded, one, *way, tolerance, by_sorts)
            for by_sorts in (True, False)[not has_sorts :]
            for one in peelings
            for way in _ways(coded, one)
        ]
    sums = [] if tolerance else list(_checksums(trials))
    found += sums
    work //= 4 if any(finding.settled for finding in sums) else 1
    # A rule on letters also explains the words that they spell, and goes on to words that the file lacks.
    letters, words = ([trial for trial in trials if trial.coded.tape.spaced == spaced] for spaced in (False, True))
    found += _race(letters, work // 2 if words else work)
    if not any(finding.settled for finding in found):
        found += _race(words, work // 2)
    return min(found, key=lambda finding: finding.rank, default=None)


def _ways(coded: Coded, peeled: Peeled) -> list[tuple[bool, bool]]:
    """Whether to read backwards, and whether to turn the output round."""
    if coded.tape.separators:
        return [(False, False)] if coded.tape.align == "left" else [(True, True), (False, False)]
    return [(False, False), (True, True), *[(True, False)] * any(len(output) > 1 for _, output in peeled.pairs)]


def _race(trials: Sequence[_Trial], work: int) -> list[Finding]:
    """Build all machines side by side. Once one is settled, the others share as much work again to end smaller."""
    found: list[Finding] = []
    running = [trial for trial in trials if not trial.merger.failed and trial.pairs]
    spent, size = 0, _MOST_EDGES
    with track("Finding a machine", work) as advance:
        while running and spent < work:
            trial = min(running, key=lambda trial: trial.cost)
            merger, before = trial.merger, trial.merger.work
            trial.advance()
            spent += merger.work - before
            advance(merger.work - before)
            if merger.done or merger.failed or merger.size > min(size, len(trial.pairs)):
                running.remove(trial)
            if merger.done and (finding := trial.finding(merger.table())):
                found.append(finding)
                if finding.settled:
                    work, size = min(work, spent + merger.work + _LEAST_WORK), min(size, finding.size)
                elif trial.start_again():
                    running.append(trial)
                    work += merger.work
    return found


def _checksums(trials: Sequence[_Trial]) -> Iterator[Finding]:
    for trial in (trial for trial in trials if not trial.sorts and not trial.coded.tape.separators):
        if (table := solve_checksum(trial.pairs, trial.coded.names)) and (finding := trial.finding(table)):
            yield finding


def _shortest_first(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The rows to infer a machine from, evenly of the shortest lengths; and the others, which only complete it."""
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


def _could_be_noise(pairs: Sequence[Pair], right: Sequence[Pair], tolerance: float) -> bool:
    """Whether the rows that a rule gets wrong are few, and as common among short rows as among long ones.

    A machine that stands in for a counter is wrong on the long ones.
    """
    wrong = Counter(len(tape) for tape, _ in pairs) - Counter(len(tape) for tape, _ in right)
    if not right or wrong.total() > (tolerance and 1 + tolerance * len(pairs)):
        return False
    lengths = Counter(len(tape) for tape, _ in pairs)
    rows = errors = 0
    for length in sorted(lengths):
        rows, errors = rows + lengths[length], errors + wrong[length]
        expected = wrong.total() * rows / len(pairs)
        if errors < expected - 2.5 * (expected * (1 - rows / len(pairs))) ** 0.5 - 1e-9:
            return False
    return True


def _finding(coded: Coded, peeled: Peeled, machine: Pass | None, weight: Weight) -> Finding:
    front, back, pairs = peeled
    passes = [*(_counted(pick, coded, pairs) for pick in front), *([machine] if machine else [])]
    passes += [_counted(pick, coded, pairs) for pick in back]
    weight = weight._replace(
        reach=max([weight.reach, *(pick.reach for pick in front + back)]),
        frail=weight.frail + in_open_order(front, pairs) + in_open_order(back, pairs),
    )
    bounded = len({len(tape) for tape, _ in pairs}) < GROWING_WIDTHS
    rule = Transducer(tape=coded.tape, passes=tuple(passes), spaced=coded.spaced)
    return Finding(rule, weight, _longest(pairs), bounded, 1 - len(pairs) / len(coded.pairs))


def _longest(pairs: Sequence[Pair]) -> int:
    """A length that many rows reach."""
    return sorted(len(tape) for tape, _ in pairs)[-min(_LONG_ROWS, 1 + len(pairs) // 8)]


def _counted(pick: Pick, coded: Coded, pairs: Sequence[Pair]) -> Pass:
    """A pick's pass, with the number of rows that take each edge."""
    plain = pick.build()
    runs = (plain.steps([coded.names[ord(code)] for code in tape]) or () for tape, _ in pairs)
    counts = Counter(edge for steps in runs for edge in {step.edge for step in steps})
    edges = tuple(edge._replace(rows=counts[edge], sure=counts[edge] > 0) for edge in plain.edges)
    return Pass.model_validate({**plain.model_dump(), "edges": edges})
