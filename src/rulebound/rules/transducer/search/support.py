"""How well a file's rows vouch for each edge and state of a transducer, and guesses for the edges that they lack."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

from rulebound.rules.transducer.search.coding import Pair, Table
from rulebound.rules.transducer.search.merging import run_table
from rulebound.rules.transducer.search.stores import NO_STORE, Store
from rulebound.rules.transducer.transducer import COPY, END, OTHER, Column, Edge

MIN_SUPPORT = 3  # rows against every other target of an edge; one or two could be wrong labels that were memorised
MAX_WEAK_ROW_SHARE = 0.03  # with more rows on edges that others do not confirm, rows were learned by heart
_WITNESSES = 600  # rows of an edge that are held against its rivals, the shortest first, which bounds the time
_OF_ONE_LENGTH = 100  # of those, so that many short rows leave room for the long ones that tell states apart
_ALIKE_SYMBOLS = 5  # a state must know so many symbols before "as most do" says anything of a new one
_STATES_WITH_OTHERS = 16  # in a larger transducer each symbol is likely to matter, so a new one gets no guess
_FAR = 3  # steps from the start; nearer states are flags as often as counts
_BUSY = 10  # rows, which are far more than a few wrong labels
_ROWS_FOR_EQUALS = 40  # if so many rows never tell two targets apart, they are taken to be equal under that stack

Behaviour = tuple[tuple[str | None, ...], int]


class Support(NamedTuple):
    """How well the examples determine a transducer."""

    distinguishing_length: int = 0  # rows this long tell all states apart
    unsupported_states: int = 0  # no incoming edge has MIN_SUPPORT rows
    weak_row_share: float = 0.0  # rows that take an unsure edge, or one that no other row takes
    late_states: int = 0  # are not inferred without the longest rows
    rarest_state_share: float = 1.0  # rows that reach the rarest state far from the start
    depth: int = 0  # several rows fill a store so far, and empty it again

    @property
    def suffices(self) -> bool:
        return not self.unsupported_states and self.weak_row_share <= MAX_WEAK_ROW_SHARE


class Vouched(NamedTuple):
    """What a learner knows of its transducer, beyond the rows that contradict each other target."""

    closed: Collection[tuple[int, str]] = ()  # edges that are known to lead to the sink, and so have no rivals
    concise: bool = False  # it is too small to hold rows by heart, so a busy edge is not weak, though it may be unsure


NOTHING_VOUCHED = Vouched()


def edge_support(
    table: Table,
    pairs: Sequence[Pair],
    names: Sequence[Column],
    least: int,
    store: Store = NO_STORE,
    vouched: Vouched = NOTHING_VOUCHED,
) -> tuple[list[Edge], Support]:
    """The edges that these rows take, all of which the transducer must get right, and the evidence for them.

    An edge is sure if at least `least` rows contradict every other state as its target.
    """
    visits: dict[tuple[int, str], list[tuple[int, str, str]]] = defaultdict(list)
    counts: Counter[tuple[int, str]] = Counter()
    paths = []
    for tape, output in sorted(pairs, key=lambda pair: len(pair[0])):
        state, path = 0, set()
        columns = store.columns(table, 0, tape)
        tape = "".join(columns)
        for place, column in enumerate(columns):
            seen = visits[state, column]
            crowded = len(seen) >= _OF_ONE_LENGTH and seen[-_OF_ONE_LENGTH][0] == len(tape)
            if (state, column) not in path and len(seen) < _WITNESSES and not crowded:
                seen.append((len(tape), tape[place + 1 :], output))
            path.add((state, column))
            written, state = table[state][column]
            output = output[len(written) :]
        counts.update(path)
        paths.append(path)
    states = sorted({state for state, _ in counts})
    used = [{column: edge for column, edge in own.items() if counts[state, column]} for state, own in enumerate(table)]
    against, rivals = {}, {}
    shown: dict[int, int] = {}
    for (state, column), rows in visits.items():
        target = table[state][column][1]
        is_free = column not in store.ends and column not in store.restarts and (state, column) not in vouched.closed
        others = [other for other in states if is_free and other != target]
        refutations = [_refuting(used, store, state, column, other, rows) for other in others]
        if not all(refutations):
            rivals[state, column] = [other for other, lengths in zip(others, refutations, strict=True) if not lengths]
        if store.kind == "stack" and len(rows) >= _ROWS_FOR_EQUALS:
            # States that differ under one stack can be equal under another, and then either is right.
            refutations = list(filter(None, refutations))
        against[state, column] = min([len(rows), *map(len, refutations)])
        if column not in store.ends and against[state, column] >= MIN_SUPPORT:
            length = max((lengths[0] for lengths in refutations), default=0)
            shown[target] = min(length, shown.get(target, length))
    weak = {key for key, count in counts.items() if count == 1 or against[key] < least}
    if vouched.concise:
        weak = {key for key in weak if counts[key] < _BUSY}
    support = Support(
        distinguishing_length=max((length for state, length in shown.items() if state), default=0),
        unsupported_states=len(set(states[1:]) - shown.keys()),
        weak_row_share=sum(not weak.isdisjoint(path) for path in paths) / len(paths),
        rarest_state_share=_rarest(used, paths),
    )
    if store is NO_STORE:
        _prefer_permutations(used, rivals, visits)
    edges = []
    for (state, column), count in sorted(counts.items()):
        written, target = used[state][column]
        plain = store.plain(column)
        writes = tuple(COPY if code == plain else names[ord(code)][0] for code in written)
        reads = names[ord(plain)] if plain else END
        edge = Edge(states.index(state), reads, writes, states.index(target), count, against[state, column] >= least)
        edges.append(store.completed(edge, column, states))
    return edges, support


def _rarest(table: Table, paths: Sequence[set[tuple[int, str]]]) -> float:
    """The least share of the rows that reach a state which no few steps lead to. States that count thin out so."""
    near = {0}
    for _ in range(_FAR - 1):
        near |= {target for state in near for _, target in table[state].values()}
    rows = Counter(state for path in paths for state in {state for state, _ in path} - near)
    return min(rows.values(), default=len(paths)) / len(paths)


def _prefer_permutations(
    table: Table, rivals: dict[tuple[int, str], list[int]], visits: dict[tuple[int, str], list[tuple[int, str, str]]]
) -> None:
    """Where the rows leave an edge's target open, and its column otherwise never leads two states to one, keep it so.

    Sums and products work that way. An edge that goes where most of its state's do is left. All stay unsure.
    """
    for state, column in [*rivals] * 2:  # one choice may free the way for another
        taken = [edges[column][1] for at, edges in enumerate(table) if column in edges and (at, column) not in rivals]
        also = [table[at][read][1] for at, read in rivals if read == column and at != state]
        written, target = table[state][column]
        usual = 2 * sum(other == target for _, other in table[state].values()) > len(table[state])
        if usual or len(set(taken)) < len(taken) or target not in taken + also:
            continue
        for other in sorted(set(rivals[state, column]) - set(taken), key=also.count):
            table[state][column] = (written, other)
            if all(run_table(table, state, column + rest) == output for _, rest, output in visits[state, column]):
                break
            table[state][column] = (written, target)


def _refuting(
    table: Table, store: Store, state: int, column: str, other: int, rows: Sequence[tuple[int, str, str]]
) -> list[int]:
    """The lengths of the first few rows that contradict `other` as an edge's target, whatever the edge then writes."""
    own = table[state][column]
    lengths: list[int] = []
    agreed: str | None = None
    gaps = 0
    table[state][column] = (own[0], other)
    for length, rest, output in rows:
        tail = run_table(table, other, rest, store)
        if tail is None:
            # The rival would need further edges. That tells against it only when it keeps happening.
            gaps += 1
            refutes = gaps >= MIN_SUPPORT
        else:
            head = output.removesuffix(tail)
            refutes = not output.endswith(tail) or agreed not in (None, head)
            agreed = agreed if refutes else head
        if refutes:
            lengths.append(length)
            if len(lengths) == MIN_SUPPORT:
                break
    table[state][column] = own
    return lengths


def well_supported(table: Table, pairs: Sequence[Pair], store: Store) -> list[Pair]:
    """The rows that a transducer gets right by edges which other such rows take too."""
    paths = {}
    for tape, output in pairs:
        if run_table(table, 0, tape, store) == output:
            columns = store.columns(table, 0, tape)
            states = accumulate(columns[:-1], lambda state, column: table[state][column][1], initial=0)
            paths[tape, output] = set(zip(states, columns, strict=True))
    counts = Counter(chain(*paths.values()))
    return [pair for pair, path in paths.items() if all(counts[edge] >= MIN_SUPPORT for edge in path)]


def with_guesses(edges: Sequence[Edge]) -> list[Edge]:
    """The edges, and a guess for each missing one that has a like. No guess is sure, so its answers are doubted.

    Two columns are alike if they act alike in every state where both were seen. Of one field, a symbol that no row has
    is taken to act as most symbols do, or else to be copied.
    """
    known: dict[Column, dict[int, Behaviour]] = defaultdict(dict)
    by_state: dict[int, dict[Column, Behaviour]] = defaultdict(dict)
    for edge in edges:
        if edge.reads and edge.sure:
            known[edge.reads][edge.state] = by_state[edge.state][edge.reads] = (edge.writes, edge.target)
    taken = {(edge.state, edge.reads) for edge in edges}
    guesses = []
    for state, own in by_state.items():
        kinds = Counter(tuple(known[column].items()) for column in own)
        for column in [column for column in known if (state, column) not in taken]:
            votes: Counter[Behaviour] = Counter()
            for kind, count in kinds.items():
                shared = [known[column][other] == acts for other, acts in kind if other in known[column]]
                if shared and all(shared):
                    votes[dict(kind)[state]] += count * len(shared)
            guesses += [Edge(state, column, *acts) for acts, _ in votes.most_common(1)]
        if len(next(iter(own))) == 1 and len(own) >= _ALIKE_SYMBOLS and len(by_state) <= _STATES_WITH_OTHERS:
            ((writes, count),) = Counter(writes for writes, _ in own.values()).most_common(1)
            ((target, _),) = Counter(target for _, target in own.values()).most_common(1)
            guesses.append(Edge(state, OTHER, writes if 2 * count > len(own) else (COPY,), target))
    return [*edges, *guesses]
