"""The transducer that reads only the rows of one label, inferred from which symbols follow where.

Files of a formal language often hold well-formed rows with one label, and anything else with the other. The
well-formed ones then show the transducer, however long they are. This is ALERGIA (Carrasco and Oncina 1994), but two
states differ only if one never goes on in a way that the other often does. Mere shares depend on how rows were drawn.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from rulebound.rules.transducer.search.coding import Pair, Table

MAX_STATES = 40  # rows without a form keep bringing new states, so this ends a hopeless try early
_DEPTH = 4  # symbols ahead that two states are compared on
_SYMBOLS = 20_000  # of the rows that are counted; the others only add edges
_SURPRISE = math.log(5000)  # many ways to go on are compared, so one that is missing must be this unlikely
_CLOSED = 0.01  # the chance that the rows of an edge all have the other label by luck
_ANY = chr(0x10FFFF)  # the code of no column
_UNSEEN = 0.5  # is added to each count

Acceptor = list[dict[str, int]]  # for each state and column, the next state


def infer_acceptor(tapes: Sequence[str]) -> Acceptor | None:
    """A transducer with an edge for each step of these tapes and no others. None if it takes too many states."""
    edges: Acceptor = [{}]
    futures: list[Counter[str]] = [Counter()]
    waiting: dict[tuple[int, str], list[str]] = defaultdict(list)
    columns = len({column for tape in tapes for column in tape})

    def push(state: int, rest: str, counted: bool = True) -> None:
        for place, column in enumerate(rest):
            if counted:
                futures[state].update(_beginnings(rest[place : place + _DEPTH]))
            if column not in edges[state]:
                waiting[state, column].append(rest[place + 1 :])
                return
            state = edges[state][column]

    first = 1 + _SYMBOLS * len(tapes) // (1 + sum(map(len, tapes)))
    later = list(tapes[first:])
    for tape in tapes[:first]:
        push(0, tape)
    while waiting:
        state, column = max(waiting, key=lambda key: len(waiting[key]))
        rests = waiting.pop((state, column))
        own = Counter(beginning for rest in rests for beginning in _beginnings(rest[:_DEPTH]))
        alike = [other for other, future in enumerate(futures) if not _differ(own, future)]
        target = max(alike, key=lambda other: _likelihood(own, futures[other], columns), default=len(edges))
        if target == MAX_STATES:
            return None
        if target == len(edges):
            edges.append({})
            futures.append(Counter())
        edges[state][column] = target
        for rest in rests:
            push(target, rest)
        while later and not waiting:
            push(0, later.pop(), counted=False)
    return edges


def _beginnings(ahead: str) -> list[str]:
    """Each beginning of a text, and each that a symbol follows with a mark before it, which counts those."""
    return [key for size in range(len(ahead)) for key in (ahead[: size + 1], _ANY + ahead[:size])]


def _differ(first: Counter[str], second: Counter[str]) -> bool:
    """Whether a symbol follows some beginning in one, and chance does not explain that it never does in the other."""
    for one, other in ((first, second), (second, first)):
        for key, count in one.items():
            chances = 0 if key in other or key[0] == _ANY else other[_ANY + key[:-1]]
            if chances and surprise(count, one[_ANY + key[:-1]], chances) > _SURPRISE:
                return True
    return False


def surprise(count: int, among: int, others: int) -> float:
    """Less the log of the chance that `count` cases all fall `among` so many, and none among the `others`."""
    ways = math.lgamma(among + others + 1) - math.lgamma(among + others - count + 1)
    return ways - math.lgamma(among + 1) + math.lgamma(among - count + 1)


def _likelihood(own: Counter[str], future: Counter[str], columns: int) -> float:
    return sum(
        count * math.log((future[key] + _UNSEEN) / (future[_ANY + key[:-1]] + _UNSEEN * columns))
        for key, count in own.items()
        if key[0] != _ANY
    )


def with_sink(acceptor: Acceptor, pairs: Sequence[Pair], label: str, other: str) -> tuple[Table, set[tuple[int, str]]]:
    """The acceptor as a transducer whose missing edges lead to a sink, and the edges that are known to lead there.

    An edge is known to if so many rows take it that some would have had the `label`, as others in its state do.
    """
    sink = len(acceptor)
    table: Table = [{column: ("", target) for column, target in own.items()} for own in (*acceptor, {})]
    through: Counter[tuple[int, str]] = Counter()
    exits: Counter[tuple[int, str]] = Counter()
    for tape, output in pairs:
        state, visited = 0, {0}
        for column in tape:
            target = table[state].setdefault(column, ("", sink))[1]
            exits[state, column] += target == sink != state
            visited.add(state := target)
        table[state].setdefault("", (output, 0))
        through.update((state, output) for state in visited)
    closed = {(sink, column) for column in table[sink]}
    for (state, column), count in exits.items():
        if count and surprise(count, through[state, other], through[state, label]) > -math.log(_CLOSED):
            closed.add((state, column))
    return table, closed
