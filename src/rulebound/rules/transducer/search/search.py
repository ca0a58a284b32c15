"""The search for the simplest passes and transducer that explain a file. Counts bound its work, so results repeat."""

from collections.abc import Callable, Iterator, Sequence

from rulebound.rules.transducer.search.checksums import solve_checksum
from rulebound.rules.transducer.search.coding import encode, find_tapes
from rulebound.rules.transducer.search.further import kind_by_kind, search_further
from rulebound.rules.transducer.search.inferred import InferredTransducer, assemble, can_read, could_be_noise
from rulebound.rules.transducer.search.long_rows import has_labels, search_long_rows
from rulebound.rules.transducer.search.picks import Peeled, peel
from rulebound.rules.transducer.search.support import Support
from rulebound.rules.transducer.search.symbol_classes import class_codes
from rulebound.rules.transducer.search.trial import Trial, race, ways
from rulebound.rules.transducer.transducer import Transducer
from rulebound.structure.example import Example

WORK = 12_000_000
"""How many steps rows may take in one search, through all transducers that are tried. Few rows get a share of it."""

_SEARCHED_ROWS = 20_000
_SEARCHED_SYMBOLS = 200_000
_RARE_ROWS = 500
_LEAST_SHARE = 0.1
_ROWS_FOR_ALL_WORK = 4000
_PACED_SHARE = 12  # with a pace, the right reading needs little work
_LEAST_PACED_WORK = 100_000
_WORK_FOR_OTHER_LEARNERS = 1_000_000  # they take about as long as merging takes for so many steps


def find_transducer(
    rows: Sequence[Example], tolerance: float = 0.0, work: int = WORK, further: bool = False
) -> InferredTransducer | None:
    """The best rule for these distinct rows, which are in random order. It may be one that they do not settle.

    With a `tolerance`, about that share of the rows may have wrong labels. If `further`, the rule must strip zeros, cut
    the input into parts, or have a counter or a stack.
    """
    search = search_further if further else _search
    found = _bounded(search, rows, tolerance, work)
    if found is None:
        return None
    unexplained = _unexplained(found.rule, rows)
    if not tolerance and any(can_read(found.rule, row) for row in unexplained):
        # A rare case may lie among the rows that the search left out.
        found = _bounded(search, [*unexplained[:_RARE_ROWS], *rows], tolerance, work)
        unexplained = [] if found is None else _unexplained(found.rule, rows)
        if found is None or any(can_read(found.rule, row) for row in unexplained):
            return None
    return found._replace(unexplained=frozenset(unexplained))


def settled_further(rows: Sequence[Example], work: int) -> Iterator[Transducer]:
    """Every rule with a stack, a counter or parts that all these rows settle, and not only the first."""
    searched, work = _budget(rows, work)
    for results in kind_by_kind(searched, 0.0, work):
        yield from (one.rule for one in results if one.settled and one.rule.needs and not _unexplained(one.rule, rows))


def _unexplained(rule: Transducer, rows: Sequence[Example]) -> list[Example]:
    outputs = (" ".join(row.output.split()) if rule.spaced else row.output for row in rows)
    return [
        row
        for row, output in zip(rows, outputs, strict=True)
        if not can_read(rule, row) or rule.answer(row.input) != output
    ]


def _bounded(
    search: Callable[[Sequence[Example], float, int], list[InferredTransducer]],
    rows: Sequence[Example],
    tolerance: float,
    work: int,
) -> InferredTransducer | None:
    rows, work = _budget(rows, work)
    return min(search(rows, tolerance, work), key=lambda inferred: inferred.rank, default=None)


def _budget(rows: Sequence[Example], work: int) -> tuple[Sequence[Example], int]:
    work = int(work * min(1, max(_LEAST_SHARE, len(rows) / _ROWS_FOR_ALL_WORK)))
    rows = rows[:_SEARCHED_ROWS]
    return rows[: max(200, _SEARCHED_SYMBOLS * len(rows) // sum(len(row.input) + 1 for row in rows))], work


def _search(rows: Sequence[Example], tolerance: float, work: int) -> list[InferredTransducer]:
    found: list[InferredTransducer] = []
    trials: list[Trial] = []
    for tape, spaced in find_tapes(rows):
        if (coded := encode(tape, spaced, rows)) is None:
            continue
        peelings = [peel(coded, tolerance, constants_only=True)]
        if peelings[0].front or peelings[0].back:
            peelings.append(Peeled([], [], coded.pairs))
        if not tape.separators:
            peeled = peel(coded, tolerance)
            if not any(output for _, output in peeled.pairs) and (peeled.front or peeled.back):
                if could_be_noise(coded.pairs, peeled.pairs, tolerance):
                    found.append(assemble(coded, peeled, None, Support()))
                    if found[-1].settled:
                        return found
            elif peeled.pairs != peelings[0].pairs:
                peelings.append(peeled)
        has_classes = not tape.separators and len(set(class_codes(coded.names).values())) < len(coded.names) - 1
        trials += [
            Trial(coded, one, *way, tolerance, by_classes)
            for by_classes in (True, False)[not has_classes :]
            for one in peelings
            for way in ways(coded, one)
        ]
    sums = [] if tolerance else list(_checksums(trials))
    found += sums
    work //= 4 if any(inferred.settled for inferred in sums) else 1
    # A rule on letters also explains the words that they spell, and goes on to words that the file lacks.
    letters, words = ([trial for trial in trials if trial.coded.tape.spaced == spaced] for spaced in (False, True))
    found += race(letters, work // 2 if words else work)
    if not tolerance and not any(inferred.settled for inferred in found):
        texts = (trial for trial in letters if not trial.coded.tape.separators and not has_labels(trial))
        found += race([one for trial in texts for one in trial.paced()], max(work // _PACED_SHARE, _LEAST_PACED_WORK))
    if not any(inferred.settled for inferred in found):
        found += race(words, work // 2)
    if not tolerance and work >= _WORK_FOR_OTHER_LEARNERS and not any(inferred.settled for inferred in found):
        found += search_long_rows(trials)
    return found


def _checksums(trials: Sequence[Trial]) -> Iterator[InferredTransducer]:
    for trial in (trial for trial in trials if not trial.classes and not trial.coded.tape.separators):
        if (table := solve_checksum(trial.pairs, trial.coded.names)) and (inferred := trial.assess(table)):
            yield inferred
