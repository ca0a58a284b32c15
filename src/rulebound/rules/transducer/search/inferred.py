"""What a search for a transducer finds: a rule, and whether the rows settle it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rulebound.rules.shared.forms import GROWING_WIDTHS
from rulebound.rules.shared.lengths import LONG_ROWS
from rulebound.rules.transducer.search.coding import Coded, Pair
from rulebound.rules.transducer.search.picks import Peeled, Pick, in_open_order
from rulebound.rules.transducer.search.support import Support
from rulebound.rules.transducer.transducer import Pass, Transducer
from rulebound.structure.example import Example

SPARE_LENGTH = 3  # rows so much shorter than the longest must show all states, as a counter gains one with each length
LEAST_DEPTH = 3  # depths 1 and 2 may be special cases, so rows must take a store this far and back
_RARE_STATE = 0.01  # with a store or parts, a distant state that fewer rows reach may hide a second count
_DEVIATIONS = 2.5  # by chance, rows up to a length lack so many standard deviations of mistakes under 1% of the time


class InferredTransducer(NamedTuple):
    """A rule, and the evidence for it."""

    rule: Transducer
    support: Support
    longest: int  # many rows are this long
    bounded: bool  # the rows have only a few lengths, and the rule vouches for no others
    wrong: float  # the share of the rows that it takes for mistakes
    unexplained: frozenset[Example] = frozenset()  # the rows that it cannot read or gets wrong
    from_long_rows: bool = False  # state merging did not find it

    @property
    def grows(self) -> bool:
        """Whether the longest rows still brought new states, as they would for a counter."""
        late = self.support.late_states > 0 or self.support.distinguishing_length > self.longest - SPARE_LENGTH
        hidden = self.support.rarest_state_share < _RARE_STATE and self.rule.needs is not None
        return not self.bounded and (late or hidden)

    @property
    def thins_out(self) -> bool:
        """Whether only some rows reach a state that lies far from the start, as they would the last of a count.

        Their share says nothing, since it is large wherever the symbols that count up are common.
        """
        return self.support.rarest_state_share < 1

    @property
    def shallow(self) -> bool:
        """Whether the rows fill a store too little to show that one depth is like another."""
        return self.rule.store is not None and self.support.depth < LEAST_DEPTH

    @property
    def settled(self) -> bool:
        return self.support.suffices and not self.grows and not self.shallow

    @property
    def size(self) -> int:
        return sum(edge.rows > 0 for one in self.rule.passes for edge in one.edges)

    @property
    def rank(self) -> tuple[bool, float, int]:
        """Less is better."""
        return not self.settled, round(self.wrong, 2), self.size


def can_read(rule: Transducer, row: Example) -> bool:
    parts = rule.tape.cut(row.input)
    return len(parts) == len(rule.tape.names) and (len(parts) == 1 or all(map(str.strip, parts)))


def could_be_noise(pairs: Sequence[Pair], right: Sequence[Pair], tolerance: float) -> bool:
    """Whether the rows that a rule gets wrong are few, and as common among short rows as among long ones.

    A transducer that stands in for a counter is wrong on the long ones.
    """
    wrong = Counter(len(tape) for tape, _ in pairs) - Counter(len(tape) for tape, _ in right)
    if not right or wrong.total() > (tolerance and 1 + tolerance * len(pairs)):
        return False
    lengths = Counter(len(tape) for tape, _ in pairs)
    rows = errors = 0
    for length in sorted(lengths):
        rows, errors = rows + lengths[length], errors + wrong[length]
        expected = wrong.total() * rows / len(pairs)
        if errors < expected - _DEVIATIONS * (expected * (1 - rows / len(pairs))) ** 0.5 - 1e-9:
            return False
    return True


def assemble(coded: Coded, peeled: Peeled, transducer: Pass | None, support: Support) -> InferredTransducer:
    front, back, pairs = peeled
    passes = [*(_counted(pick, coded, pairs) for pick in front), *([transducer] if transducer else [])]
    passes += [_counted(pick, coded, pairs) for pick in back]
    support = support._replace(
        distinguishing_length=max([support.distinguishing_length, *(pick.reach for pick in front + back)]),
        unsupported_states=support.unsupported_states + in_open_order(front, pairs) + in_open_order(back, pairs),
    )
    bounded = len({len(tape) for tape, _ in pairs}) < GROWING_WIDTHS
    rule = Transducer(tape=coded.tape, passes=tuple(passes), spaced=coded.spaced)
    return InferredTransducer(rule, support, longest_of(pairs), bounded, 1 - len(pairs) / len(coded.pairs))


def longest_of(pairs: Sequence[Pair]) -> int:
    """A length that many rows reach."""
    return sorted(len(tape) for tape, _ in pairs)[-min(LONG_ROWS, 1 + len(pairs) // 8)]


def _counted(pick: Pick, coded: Coded, pairs: Sequence[Pair]) -> Pass:
    """A pick's pass, with the number of rows that take each edge."""
    plain = pick.build()
    runs = (plain.steps([coded.names[ord(code)] for code in tape]) or () for tape, _ in pairs)
    counts = Counter(edge for steps in runs for edge in {step.edge for step in steps})
    edges = tuple(edge._replace(rows=counts[edge], sure=counts[edge] > 0) for edge in plain.edges)
    return Pass.model_validate({**plain.model_dump(), "edges": edges})
