"""The two hand-built models of Cho et al. (2024), as weights of the one transformer.

A position embedding holds the codes of its ID and of the next few. A *matching* head gives `$` the same score as a
true match, so it splits its weight evenly among the matches and `$`, and a miss falls wholly on `$`.
"""

from collections.abc import Sequence

from torch import Tensor

from rulebound.nn.init.wiring import Terms, Wiring, scaled
from rulebound.nn.transformer import Transformer


def construct_addition(model: Transformer, vocabulary: Sequence[str], published_format: bool) -> None:
    """One layer with two heads. The carry is read off the last digit written, so no chain is ever followed."""
    wiring = Wiring(model, vocabulary, published_format, shifts=2)
    here, above = wiring.codes
    (next_sum,) = wiring.match(0, above, here, [3 * wiring.digit])
    column, emptiness = wiring.match(0, here, here, [4 * wiring.digit, 2 * wiring.flag("$")])
    # a + b - c is 9 or 10 if this column carries, and -1 or 0 if not.
    total = next_sum + (column - 2 * wiring.digit) / 10 + 0.05 * wiring.one
    # The share of `$` is 2/3 at `=`, 1/2 inside the answer, and 1 on its last digit, which has no operands.
    _answer(wiring, 0, 0, total, 2, [(100.0, emptiness - 5 / 6 * wiring.one)])


def construct_nx2(model: Transformer, vocabulary: Sequence[str], published_format: bool) -> None:
    """Two layers: the first marks the digits of B and gives those of A a key, the second fetches and multiplies."""
    wiring = Wiring(model, vocabulary, published_format, shifts=5)
    one, codes, opening, times = wiring.one, wiring.codes, wiring.flag("$"), wiring.flag("*")
    # A cannot see `*` yet, and in the answer `*` and `=` cancel.
    marks = [wiring.match(0, codes[place], codes[0], [2 * (times - wiring.flag("="))])[0] for place in (1, 2)]
    (after_a,) = wiring.attend(0, one[None], (2 * times + opening)[None], [times])
    key = wiring.compute(0, 0, [[(1.0, bit - 2 * after_a), (-1.0, -bit - 2 * after_a)] for bit in codes[1]])

    units, tens = (wiring.attend(1, one[None], mark[None], [wiring.digit])[0] for mark in marks)
    # The digits of A from the column being written downwards, and 1 or 1/2 for whether each is missing.
    fetched = [wiring.match(1, code, key, [2 * wiring.digit, opening]) for code in codes]
    digits = [digit for digit, _ in fetched]
    rows = wiring.compute(
        1, 0, [_product(one, digits[i], units) + _product(one, digits[i + 1], tens) for i in range(4)]
    )

    def place(row: int, power: int) -> Terms:
        return [term for limit in range(power, 163, power) for term in _reaches(one, rows[row], limit)]

    def column(row: int) -> Terms:
        """The units of one row, the tens of the next and the hundreds of the one after."""
        own = [(1.0, rows[row]), *scaled(-10.0, place(row, 10))]
        return [*own, *place(row + 1, 10), *scaled(-10.0, place(row + 1, 100)), *place(row + 2, 100)]

    current, previous = wiring.compute(1, 1, [column(0), column(1)])
    excess = previous - wiring.digit
    (carry,) = wiring.compute(1, 2, [_reaches(one, excess, 5) + _reaches(one, excess, 15)])
    missing = sum((share for _, share in fetched[:3]), -2.75 * one)
    _answer(wiring, 1, 3, current + carry, 3, [(100.0, missing)])


def _reaches(one: Tensor, value: Tensor, limit: int) -> Terms:
    """1 if a value near a whole number is at least `limit`, and else 0."""
    return [(2.0, value - (limit - 0.75) * one), (-2.0, value - (limit - 0.25) * one)]


def _product(one: Tensor, first: Tensor, second: Tensor) -> Terms:
    """For a whole x, the sum of relu(x - t) over t >= 1 is x(x - 1)/2. A product is a difference of three of those."""
    parts = ((1.0, first + second, 18), (-1.0, first, 9), (-1.0, second, 9))
    return [(sign, value - knot * one) for sign, value, largest in parts for knot in range(1, largest)]


def _answer(wiring: Wiring, layer: int, depth: int, total: Tensor, decades: int, end: Terms) -> None:
    """Write the units of `total`, or `$` where `end` is positive."""

    def equals(value: int) -> Terms:
        return _reaches(wiring.one, total, value) + scaled(-1.0, _reaches(wiring.one, total, value + 1))

    logits = [[term for decade in range(decades) for term in equals(digit + 10 * decade)] for digit in range(10)]
    wiring.read_out("0123456789$", wiring.compute(layer, depth, [*logits, end]))
