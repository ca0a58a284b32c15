"""The learners that take over where state merging has settled nothing, as happens when few rows are short.

No two long rows have the same rest, which is what merging compares. Each learner uses other evidence:

- `acceptors`: which symbols follow where in the rows of one label. It finds nested brackets, for which the others
  return a smaller transducer that fits the rows and is wrong beyond them.
- `cycles`: trying every small count and remainder, on which descent has no slope.
- `relaxation`: gradient descent on the labels. It finds forbidden n-grams and subsequences.
- `onward`: what rows write next. It is for outputs that are texts.

They allow no wrong labels, and their results are assessed like any other. A transducer for labels must also take fewer
bits to write down than the labels do, since some transducer fits any few rows.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, permutations
from statistics import median

from rulebound.rules.transducer.search.acceptors import infer_acceptor, with_sink
from rulebound.rules.transducer.search.arrays import Labelled
from rulebound.rules.transducer.search.coding import LONGEST_TAPE, Pair, Table
from rulebound.rules.transducer.search.cycles import find_cycle
from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.transducer.search.merging import StateMerger
from rulebound.rules.transducer.search.onward import CAUTIONS, infer_onward
from rulebound.rules.transducer.search.relaxation import relax
from rulebound.rules.transducer.search.support import Vouched
from rulebound.rules.transducer.search.trial import Trial

LONG = 10  # if most rows are shorter, merging had what it needs
MOST_COLUMNS = 40  # letters, digits and a few marks; every learner's tables grow with their number
_MOST_LABELS = 12  # holds a remainder modulo 12; more different outputs are taken for texts
_SYMBOLS = 60_000  # of rows that a learner reads, which bounds its time
_READINGS = 4  # of each kind that are tried, such as both directions on symbols and on classes
_LEAST_ROWS = 20  # as for any file; fewer labels have too few bits to vouch for a transducer
_CONCISE = 0.25  # a transducer with this share of its labels' bits cannot have learned them by heart
_COMPLETING_WORK = 200_000  # a right table lacks few edges, so one that needs more is given up


def search_long_rows(trials: Sequence[Trial]) -> list[InferredTransducer]:
    """What these learners find for the trials' readings, up to the first transducer that the rows settle."""
    # Words and symbol classes make for shorter tapes and fewer columns. A constant that was peeled off is no help here.
    ordered = sorted(trials, key=lambda trial: (not trial.coded.tape.spaced, trial.peeled.pairs != trial.coded.pairs))
    labelled: dict[tuple[str, ...], tuple[Trial, list[Pair]]] = {}
    written = []
    for trial in ordered:
        if len(pairs := _readable(trial)) < _LEAST_ROWS or trial.coded.tape.separators:
            continue
        if not has_labels(trial):
            written.append((trial, pairs))
        elif len({output for _, output in pairs}) > 1 and len(dict(pairs)) == len(set(pairs)):
            labelled.setdefault(tuple(tape for tape, _ in pairs), (trial, pairs))
    found = []
    for inferred in chain(_of_labels(list(labelled.values())[:_READINGS]), _of_texts(written[: 2 * _READINGS])):
        if inferred:
            found.append(inferred._replace(from_long_rows=True))
            if inferred.settled:
                break
    return found


def has_labels(trial: Trial) -> bool:
    return len({output for _, output in trial.pairs}) <= _MOST_LABELS


def _readable(trial: Trial) -> list[Pair]:
    """As many rows as the learners read, or none if they are not for these learners."""
    pairs = [pair for pair in trial.seen(trial.pairs) if len(pair[0]) <= LONGEST_TAPE]
    if not pairs or median(len(tape) for tape, _ in pairs) < LONG:
        return []
    if len({column for tape, _ in pairs for column in tape}) > MOST_COLUMNS:
        return []
    return pairs[: _SYMBOLS * len(pairs) // sum(len(tape) for tape, _ in pairs)]


def _of_labels(readings: Sequence[tuple[Trial, list[Pair]]]) -> Iterator[InferredTransducer | None]:
    """The acceptor comes first, since a mere count may fit too if each other row is one edit from a well-formed one."""
    arrays = [(trial, Labelled(pairs, trial.coded.names)) for trial, pairs in readings]
    for trial, rows in arrays:
        pairs = trial.seen(trial.pairs)
        labels = sorted({output for _, output in pairs})
        for label, other in permutations(labels) if len(labels) == 2 else ():
            if acceptor := infer_acceptor([tape for tape, output in pairs if output == label]):
                table, closed = with_sink(acceptor, pairs, label, other)
                if rows.share_of_bits(table) < 1:
                    yield trial.assess(table, Vouched(closed=closed))
    cycles = ((index, find_cycle(rows)) for index, (_, rows) in enumerate(arrays))
    for index, targets in chain(cycles, relax([rows for _, rows in arrays])):
        trial, rows = arrays[index]
        if targets is not None and (share := rows.share_of_bits(table := rows.table(targets))) < 1:
            yield _completed(trial, table, Vouched(concise=share <= _CONCISE))


def _of_texts(readings: Sequence[tuple[Trial, list[Pair]]]) -> Iterator[InferredTransducer | None]:
    for caution in CAUTIONS:
        for trial, pairs in readings:
            if table := infer_onward(pairs, caution):
                yield _completed(trial, table, Vouched())


def _completed(trial: Trial, table: Table, vouched: Vouched) -> InferredTransducer | None:
    """State merging adds what all rows need beyond a table: what is written at the end, and rare edges."""
    merger = StateMerger(trial.seen(trial.pairs), edges=table)
    merger.run(max_work=merger.work + _COMPLETING_WORK)
    return trial.assess(_minimal(merger.table()), vouched) if merger.done else None


def _minimal(table: Table) -> Table:
    """The transducer with one state for all that act alike (Moore's algorithm)."""
    classes = [0] * len(table)
    while True:
        acts = [sorted((column, text, classes[target]) for column, (text, target) in own.items()) for own in table]
        if (finer := [acts.index(own) for own in acts]) == classes:
            return [{column: (text, target) for column, text, target in own} for own in acts]
        classes = finer
