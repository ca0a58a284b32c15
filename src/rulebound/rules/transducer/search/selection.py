"""Which of a file's transducers to believe: a plain one, one that reaches further, or one that allows mistakes."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple

from rulebound.rules.transducer.search.inferred import InferredTransducer, can_read
from rulebound.rules.transducer.search.search import WORK, find_transducer
from rulebound.rules.transducer.search.support import MIN_SUPPORT
from rulebound.rules.transducer.transducer import END, Transducer, Transition
from rulebound.structure.example import Example

_EDGES_PER_MISTAKE = 2  # a real mistake costs an exact transducer at least so many edges, to learn it by heart
_RARE_ROW_SHARE = 0.05  # all rare transitions together have so few rows that chance seldom puts a mistake there
_CROWDING = 20  # mistakes crowd at an edge if they are so many times commoner there than in the whole file


class Search(NamedTuple):
    """The arguments of `find_transducer`."""

    tolerance: float  # the share of rows that may be wrong
    work: int
    further: bool = False  # with zeros, a counter, a stack or parts


# Tried in order. A tolerance lets many more edges fit, so each gets only a part of the work.
NOISY_SEARCHES = (
    Search(tolerance=0.05, work=WORK // 3),
    Search(tolerance=0.15, work=WORK // 6),
    Search(tolerance=0.05, work=WORK // 2, further=True),
)


class TransducerSearches:
    """The searches of one file's rows. None is run twice."""

    def __init__(self, rows: Sequence[Example]) -> None:
        self._find = cache(partial(find_transducer, rows))

    def settled(self, work: int) -> InferredTransducer | None:
        """A plain transducer that all rows settle."""
        found = self._find(0.0, work)
        return found if found and found.settled else None

    def simplest(self, work: int) -> InferredTransducer | None:
        """A plain transducer for all rows, unless a rule that reaches further is settled where it is not, or smaller.

        A plain one can stand in for a counter as far as the rows go, and then thins out. So a smaller counter wins even
        if the rows are too shallow to settle it. And a count modulo some number can stand in for a stack, so what only
        the learners for long rows found gives way to any further rule that is settled.
        """
        plain = self._find(0.0, work)
        if plain and plain.settled and not plain.thins_out and not plain.from_long_rows:
            return plain
        further = self._find(0.0, work, further=True)
        if further is None or not (further.settled or further.shallow):
            return plain
        if plain is None or further.size < plain.size or (plain.from_long_rows and further.settled):
            return further
        return min(plain, further, key=lambda found: found.rank)

    def nearly_settled(self, exact: InferredTransducer | None) -> InferredTransducer | None:
        """One that all rows settle but for scattered mistakes. `exact` is the best that fits those too."""
        for search in NOISY_SEARCHES:
            if (noisy := self._find(*search)) and noisy.settled and not has_pattern(noisy, exact):
                return noisy
        return None


def has_pattern(noisy: InferredTransducer, exact: InferredTransducer | None) -> bool:
    """Whether the rows that a transducer takes for mistakes must follow a rule of their own.

    They do if they cost another transducer only a few edges, if most take the edges that fewest rows do, as the rows
    beyond a counter's last state would, or if most take edges where mistakes crowd together.
    """
    paths = [noisy.rule.path(row.input) for row in noisy.unexplained if can_read(noisy.rule, row)]

    def taking(transitions: set[Transition]) -> int:
        return sum(not path.is_whole or not transitions.isdisjoint(path.transitions) for path in paths)

    if exact is not None:
        is_cheap = exact.size - noisy.size < _EDGES_PER_MISTAKE * len(noisy.unexplained)
        if is_cheap or 2 * taking(_rare_transitions(noisy.rule)) > len(paths):
            return True
    mistakes = Counter(transition for path in paths if path.is_whole for transition in path.transitions)
    crowded = {
        (number, edge)
        for (number, edge), count in mistakes.items()
        if count >= edge.rows or (count >= 2 and count >= _CROWDING * noisy.wrong * (count + edge.rows))
    }
    return taking(crowded) >= MIN_SUPPORT and 2 * taking(crowded) > len(paths)


def _rare_transitions(rule: Transducer) -> set[Transition]:
    transitions = [(number, edge) for number, one in enumerate(rule.passes) for edge in one.edges]
    transitions.sort(key=lambda transition: transition[1].rows)
    rows = sum(edge.rows for edge in rule.passes[0].edges if edge.reads == END)
    totals = accumulate(edge.rows for _, edge in transitions)
    return {one for one, total in zip(transitions, totals, strict=True) if total <= _RARE_ROW_SHARE * rows}
