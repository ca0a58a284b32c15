"""The search for the simplest passes and transducer that explain a file. Counts bound its work, so results repeat.

Picks are peeled off both ends of the outputs. For the rest, a checksum is solved for, and state merging runs on the
symbols and on their classes, in each direction. If that settles nothing, it runs with the length of each edge's output
fixed, then on words, and last come the learners for long rows. The settled rule with the fewest edges wins.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from rulebound.memory import collector_paused
from rulebound.rules.transducer.search.checksums import solve_checksum
from rulebound.rules.transducer.search.coding import coded_tapes
from rulebound.rules.transducer.search.further import kind_by_kind
from rulebound.rules.transducer.search.inferred import InferredTransducer, assemble, can_read, could_be_noise
from rulebound.rules.transducer.search.long_rows import has_labels, search_long_rows
from rulebound.rules.transducer.search.picks import Peeled, peel
from rulebound.rules.transducer.search.support import Support
from rulebound.rules.transducer.search.symbol_classes import class_codes
from rulebound.rules.transducer.search.trial import Trial, race
from rulebound.rules.transducer.transducer import Transducer
from rulebound.structure.example import Example

WORK = 12_000_000  # steps that rows may take in one search, through all transducers; it bounds the wait for a refusal
_SEARCHED_ROWS = 20_000  # every trial holds its own copy of them; all rows are checked afterwards
_SEARCHED_SYMBOLS = 200_000  # the same bound for long rows
_RARE_ROWS = 500  # of those that the result gets wrong, so many lead a second search
_LEAST_SHARE = 0.1  # of the work, for the smallest files
_ROWS_FOR_ALL_WORK = 4000  # fewer rows can settle only smaller rules, and get a share in proportion
_PACED_SHARE = 12  # with a pace, the right reading needs little work
_LEAST_PACED_WORK = 100_000  # so that a small file's share is still of use
_WORK_FOR_OTHER_LEARNERS = 1_000_000  # they take about as long as merging takes for so many steps


def find_transducer(
    rows: Sequence[Example], tolerance: float = 0.0, work: int = WORK, further: bool = False
) -> InferredTransducer | None:
    """The best rule for these distinct rows, which are in random order. It may be one that they do not settle.

    With a `tolerance`, about that share of the rows may have wrong labels. If `further`, the rule must strip zeros, cut
    the input into parts, or have a counter or a stack.
    """
    found = _best(rows, tolerance, work, further)
    if found is None:
        return None
    unexplained = _unexplained(found.rule, rows)
    if not tolerance and any(can_read(found.rule, row) for row in unexplained):
        # A rare case may lie among the rows that the search left out.
        found = _best([*unexplained[:_RARE_ROWS], *rows], tolerance, work, further)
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


@collector_paused()
def _best(rows: Sequence[Example], tolerance: float, work: int, further: bool) -> InferredTransducer | None:
    """The best result of the stages up to the first that settles a rule."""
    rows, work = _budget(rows, work)
    found: list[InferredTransducer] = []
    for results in (kind_by_kind if further else _plain_stages)(rows, tolerance, work):
        found += results
        if any(one.settled for one in results):
            break
    return min(found, key=lambda one: one.rank, default=None)


def _budget(rows: Sequence[Example], work: int) -> tuple[Sequence[Example], int]:
    work = int(work * min(1, max(_LEAST_SHARE, len(rows) / _ROWS_FOR_ALL_WORK)))
    rows = rows[:_SEARCHED_ROWS]
    return rows[: max(200, _SEARCHED_SYMBOLS * len(rows) // sum(len(row.input) + 1 for row in rows))], work


def _plain_stages(rows: Sequence[Example], tolerance: float, work: int) -> Iterator[list[InferredTransducer]]:
    trials: list[Trial] = []
    for coded in coded_tapes(rows):
        peelings = [peel(coded, tolerance, constants_only=True)]
        if peelings[0].front or peelings[0].back:
            peelings.append(Peeled([], [], coded.pairs))
        if not coded.tape.separators:
            peeled = peel(coded, tolerance)
            if not any(output for _, output in peeled.pairs) and (peeled.front or peeled.back):
                if could_be_noise(coded.pairs, peeled.pairs, tolerance):
                    yield [assemble(coded, peeled, None, Support())]
            elif peeled.pairs != peelings[0].pairs:
                peelings.append(peeled)
        classes = len(set(class_codes(coded.names).values()))
        modes = (True, False) if not coded.tape.separators and classes < len(coded.names) - 1 else (False,)
        for by_classes, peeled in product(modes, peelings):
            trials += [Trial(coded, peeled, way, tolerance, by_classes) for way in peeled.ways(coded.tape)]
    sums = [] if tolerance else list(_checksums(trials))
    if any(one.settled for one in sums):
        work //= 4  # merging could only find a smaller one
    # A rule on letters also explains the words that they spell, and goes on to words that the file lacks.
    letters, words = ([trial for trial in trials if trial.coded.tape.spaced == spaced] for spaced in (False, True))
    yield sums + race(letters, work // 2 if words else work)
    if not tolerance:
        texts = (trial for trial in letters if not trial.coded.tape.separators and not has_labels(trial))
        yield race([one for trial in texts for one in trial.paced()], max(work // _PACED_SHARE, _LEAST_PACED_WORK))
    yield race(words, work // 2)
    if not tolerance and work >= _WORK_FOR_OTHER_LEARNERS:
        yield search_long_rows(trials)


def _checksums(trials: Sequence[Trial]) -> Iterator[InferredTransducer]:
    for trial in (trial for trial in trials if not trial.classes and not trial.coded.tape.separators):
        if (table := solve_checksum(trial.pairs, trial.coded.names)) and (inferred := trial.assess(table)):
            yield inferred
