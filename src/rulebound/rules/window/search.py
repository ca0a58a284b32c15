"""The search for the few symbols that an answer symbol depends on.

A tap reads one symbol: of a field, in one of four alignments; a field's first or last; or of the answer. For each
reading of the rows, a beam search finds the set of taps with the least conflict, the most cover and the fewest taps.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby, product
from typing import NamedTuple

from rulebound.memory import collector_paused
from rulebound.progress import track
from rulebound.rules.shared.formats import Reading, blank_beside, find_readings
from rulebound.rules.window.collisions import Collisions, Score
from rulebound.rules.window.plan import Plan
from rulebound.rules.window.table import ANSWER, Tap
from rulebound.structure.example import Example
from rulebound.structure.format import Format

MAX_CONFLICT = 0.03  # a few wrong labels cause less; with more, the rule needs symbols that no tap reads
MAX_TAPS = 8  # a sum of three fields needs seven; with more, hardly any context of a file recurs
REACH = 4  # columns to each side; every further one adds taps to each field, and the search tries all pairs
_BEAM = 12  # sets of taps that are grown further; time grows in proportion
_SEARCHED_SYMBOLS = 12_000  # of the answers; every set of taps sorts them once, so they are few
_POLISHED_SYMBOLS = 60_000  # for the winner alone, since a tap that matters rarely shows only in more
_FULL_SEARCHES = 6  # readings of several fields that get a beam search of their own; the likeliest come first
_ENOUGH_COVER = 0.25  # no conflict means something only if a fair share of the contexts recur
_UNCOVERED_COST = 0.02  # against a conflict's 1, since enough taps avoid all conflict by making each context unique
_TAP_COST = 0.0002  # so a further tap must remove a conflict in 5,000 symbols

Taps = frozenset[Tap]


class ScoredPlan(NamedTuple):
    """A plan, and how well the rows bear it out."""

    plan: Plan
    score: Score
    clash: list[Example]  # two rows that contradict each other under it, if any do
    symmetric: bool  # it does not matter which field a column's symbols come from


class _Search:
    def __init__(self, reading: Reading, rows: Sequence[Example], limit: int) -> None:
        self.reading = reading
        self.table = Collisions(reading.format, rows, limit)
        self.offered = list(_offered(reading))
        answer = reading.format.answer
        self._natural = "right" if answer.pad is not None and answer.pad_side == "left" else "left"
        self._costs: dict[Taps, float] = {}

    def cost(self, taps: Taps) -> float:
        if taps not in self._costs:
            conflict, cover = self.table.score(taps)
            # Among equals: the alignment that the padding suggests, small offsets, and no mirror or earlier answer.
            oddity = sum(
                abs(tap.offset) + 0.5 * (tap.mirrored or tap.field == ANSWER or bool(tap.end))
                + 0.25 * (tap.align != self._natural)
                for tap in taps
            )  # fmt: skip
            cost = conflict + _UNCOVERED_COST * (1 - cover) + _TAP_COST * len(taps) + 1e-8 * oddity
            self._costs[taps] = cost + self.table.misfits / 10 + 1e-7 * _symbol_count(self.reading)
        return self._costs[taps]

    def best(self, sets: Iterable[Iterable[Tap]], count: int) -> list[Taps]:
        legal = {taps for taps in map(frozenset, sets) if _is_legal(taps)}
        return sorted(legal, key=lambda taps: (round(self.cost(taps), 11), sorted(taps)))[:count]

    def explore(self) -> Taps:
        """Small sets are tried exhaustively, since the taps of a sum are each useless alone. A beam grows them."""
        near = [tap for tap in self.offered if abs(tap.offset) <= 1]
        level = [tap for tap in near if not tap.offset and not tap.end]
        columns = self.best(product(*(list(taps) for _, taps in groupby(level, lambda tap: tap.field))), _BEAM)
        # A carry shows only once the whole neighbouring column is seen, with its answer.
        carries = [
            {*column, *(tap._replace(offset=side) for tap in column), Tap(ANSWER, side)}
            for column, side in product(columns, (-1, 1))
        ]
        winners = self.best([*columns, *carries], 1)
        if len(self.reading.zeros) > 1 and self.settles(winners[0]):
            return self.polish(winners[0])
        seeds = {1: combinations(self.offered, 1), 2: combinations(self.offered, 2), 3: combinations(near, 3)}
        beam: list[Taps] = []
        for size in range(1, MAX_TAPS + 1):
            grown = [taps | {tap} for taps in beam for tap in self.offered if tap not in taps]
            beam = self.best([*seeds.get(size, ()), *grown, *(taps for taps in columns if len(taps) == size)], _BEAM)
            winners += beam[:1]
            if min(map(self.cost, winners)) < _TAP_COST * (size + 1):
                break  # no larger set can cost less
        return self.polish(self.best(winners, 1)[0])

    def settles(self, taps: Taps) -> bool:
        conflict, cover = self.table.score(taps)
        return conflict == self.table.misfits == 0 and cover >= _ENOUGH_COVER

    def earns_its_pad(self, taps: Taps) -> bool:
        """Whether the rule really writes the symbol that is stripped as padding, as `100-99` writes two zeros.

        That a symbol never begins an answer is no evidence. If a blank explains the rows as well, the symbol is data.
        The one exception is the 0 of numbers.
        """
        format = self.reading.format
        symbols = format.answer.symbols
        if not self.reading.pads_with_zero or (format.answer.pad == "0" and "1" in symbols):
            return True
        blank = blank_beside(symbols)
        content = format.model_dump()
        content["answer"].update(symbols=(*symbols, blank), pad=blank, least=1)
        rival = Collisions(Format.model_validate(content), self.table.rows, _POLISHED_SYMBOLS)
        return rival.score(taps).conflict > self.table.score(taps).conflict

    def polish(self, taps: Taps) -> Taps:
        """Drop, add or swap single taps while that helps."""
        while True:
            kept = [taps - {tap} for tap in taps]
            if len(taps) < MAX_TAPS:
                kept.append(taps)
            (better,) = self.best([taps, *kept, *(some | {tap} for some in kept for tap in self.offered)], 1)
            if self.cost(better) > self.cost(taps) - 1e-10:
                return taps
            taps = better

    def adopt(self, taps: Taps) -> Taps:
        """Taps that were found under another reading of the same fields, where the other end may be the flush one."""
        own = {tap._replace(pad=""): tap for tap in self.offered}
        bare = [tap._replace(pad="") for tap in taps]
        extra = self.reading.format.answer.extra
        variants = [bare] + [
            [
                tap if tap.end or tap.field == ANSWER else tap._replace(align=align, offset=tap.offset + shift)
                for tap in bare
            ]
            for align in ("left", "right")
            for shift in (0, extra, -extra)
        ]
        return self.best((map(own.__getitem__, one) for one in variants if own.keys() >= set(one)), 1)[0]


@collector_paused()
def discover(rows: Sequence[Example]) -> ScoredPlan:
    """The best plan under any reading of these rows, which must be distinct and in random order."""
    readings = find_readings(rows)
    found: list[tuple[_Search, Taps]] = []
    explored = 0
    with track("Finding the layout", len(readings)) as advance:
        for reading in readings:
            leader, taps = min(found, key=lambda entry: entry[0].cost(entry[1]), default=(None, frozenset()))
            # A false zero can be free of conflict at the price of more taps, so its rivals are always tried.
            if leader and leader.reading.fits and leader.settles(taps) and not _rivals(leader.reading, reading):
                continue
            conflict = leader.table.score(taps).conflict if leader else 1.0
            search = _Search(reading, rows, _SEARCHED_SYMBOLS)
            if leader and conflict <= MAX_CONFLICT and leader.reading.format.fields == reading.format.fields:
                own = search.polish(search.adopt(taps))
            elif explored < _FULL_SEARCHES or len(reading.zeros) == 1:
                own = search.explore()
                explored += 1
            else:
                continue
            if search.earns_its_pad(own):
                found.append((search, own))
            else:
                explored -= 1
            advance(1)
    found.sort(key=lambda entry: entry[0].cost(entry[1]))
    (leader, taps), *others = found
    best = _finish(leader.reading, taps, rows)
    if best.score.conflict or not leader.reading.fits:
        # Rows as rare as 99 + 1 may be missing from the sample. They are no wrong labels if another reading has them.
        rivals = (_finish(one.reading, own, rows) for one, own in others if one.reading.fits and one.settles(own))
        return next((scored for scored in rivals if not scored.score.conflict), best)
    return best


def _finish(reading: Reading, taps: Taps, rows: Sequence[Example]) -> ScoredPlan:
    """A tap that matters rarely may show only in more rows."""
    search = _Search(reading, rows, _POLISHED_SYMBOLS)
    return assess(_plan(reading, taps if search.settles(taps) else search.polish(taps)), rows)


def _symbol_count(reading: Reading) -> int:
    return len({symbol for field in reading.format.fields for symbol in field.symbols})


def _rivals(first: Reading, second: Reading) -> bool:
    one, other = first.format.answer, second.format.answer
    if first.format.spaced and not second.format.spaced:
        # A rule on letters also explains the words they spell, and goes on to words that the file lacks.
        return other.pad is None and _symbol_count(second) < _symbol_count(first)
    alike = (first.format.fields, first.zeros) == (second.format.fields, second.zeros)
    return alike and second.pads_with_zero and other.model_copy(update={"pad": one.pad}) == one


def assess(plan: Plan, rows: Sequence[Example]) -> ScoredPlan:
    table = Collisions(plan, rows, 10 * _POLISHED_SYMBOLS)
    taps = plan_taps(plan)
    score = table.score(taps)
    return ScoredPlan(plan, score, table.clash(taps), table.score(taps, shared=True).conflict <= 1.5 * score.conflict)


def plan_taps(plan: Plan) -> list[Tap]:
    taps = [Tap(ANSWER, offset) for offset in plan.answer.offsets]
    for index, field in enumerate(plan.fields):
        taps += [Tap(index, offset, field.align, field.mirrored, field.pad or "") for offset in field.offsets]
        taps += [Tap(index, end=end) for end in field.ends]
    return taps


def _offered(reading: Reading) -> Iterator[Tap]:
    offsets = range(-REACH, REACH + 1)
    yield from (Tap(ANSWER, offset) for offset in offsets if 0 < abs(offset) < REACH)
    for field, zeros in enumerate(reading.zeros):
        yield from (Tap(field, end="first"), Tap(field, end="last"))
        for align in ("left", "right"):
            for mirrored, offset in product((False, True), offsets):
                pad = zeros.get("left" if (align == "right") != mirrored else "right", "")
                yield Tap(field, offset, align, mirrored, pad)


def _is_legal(taps: Taps) -> bool:
    """Each field lies one way, and the answer is seen on one side only."""
    ways = {(tap.field, tap.offset > 0 if tap.field == ANSWER else tap[2:4]) for tap in taps if not tap.end}
    return bool(taps) and len(ways) == len(dict(ways))


def _plan(reading: Reading, taps: Taps) -> Plan:
    content = reading.format.model_dump()
    for index, field in enumerate(content["fields"]):
        placed = sorted(tap for tap in taps if tap.field == index and not tap.end)
        field["ends"] = sorted(tap.end for tap in taps if tap.field == index and tap.end)
        field["offsets"] = [tap.offset for tap in placed]
        if placed:
            # Padding would hide a field's first symbol.
            pad = None if field["ends"] else placed[0].pad or None
            field.update(align=placed[0].align, mirrored=placed[0].mirrored, pad=pad)
    offsets = sorted(tap.offset for tap in taps if tap.field == ANSWER)
    direction = "right-to-left" if offsets and offsets[0] > 0 else "left-to-right"
    content["answer"].update(offsets=offsets, direction=direction)
    return Plan.model_validate(content)
