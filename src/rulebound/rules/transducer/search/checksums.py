"""Transducers that add up a number for each symbol and place, modulo some base: most check digits.

State merging needs short rows to see such a sum grow. This solves for the numbers instead, so rows of one length do.
"""

import math
from collections.abc import Sequence

import numpy as np

from rulebound.rules.transducer.search.coding import Pair, Table
from rulebound.rules.transducer.transducer import MAX_STATES, Column

_LONGEST_PERIOD = 12  # places after which the weights repeat: 2 for Luhn's digit, and 11 for ISBN-10
_MOST_UNKNOWNS = 300  # elimination takes time that is cubic in their number
_ROWS_PER_UNKNOWN = 3  # with as many rows as unknowns any labels have a solution, so further rows must check it


def solve_checksum(pairs: Sequence[Pair], names: Sequence[Column]) -> Table | None:
    """A transducer whose state is the place, modulo a period, and the sum so far; None if no such sum fits.

    Outputs must be the numbers below the base. One of them may be written in another way, as X is for 10.
    """
    outputs = sorted({output for _, output in pairs})
    base = len(outputs)
    if not 2 <= base <= MAX_STATES:
        return None
    texts = {output: "".join(names[ord(code)][0] for code in output) for output in outputs}
    numerals = {int(text): output for output, text in texts.items() if text.isdecimal() and len(text) < 4}
    others = [output for output in outputs if output not in numerals.values()]
    written = [numerals.get(value, others[0] if others else "") for value in range(base)]
    if sorted(written) != outputs:
        return None
    columns = sorted({column for rest, _ in pairs for column in rest})
    for period in range(1, min(MAX_STATES // base, _LONGEST_PERIOD) + 1):
        unknowns = period * (len(columns) + 1)
        if unknowns > _MOST_UNKNOWNS or _ROWS_PER_UNKNOWN * unknowns > len(pairs):
            return None
        some = pairs[: _ROWS_PER_UNKNOWN * unknowns + 50]
        counts = np.zeros((len(some), period, len(columns) + 1), dtype=np.int64)
        for row, (rest, _) in zip(counts, some, strict=True):
            np.add.at(row, (np.arange(len(rest) + 1) % period, np.array([*map(columns.index, rest), -1])), 1)
        sums = np.array([written.index(output) for _, output in some])
        if (numbers := _solve(counts.reshape(len(some), -1), sums, base)) is not None:
            return _transducer(numbers.reshape(period, -1).tolist(), columns, written)
    return None


def _solve(counts: np.ndarray, sums: np.ndarray, base: int) -> np.ndarray | None:
    """A solution of the equations modulo `base`, by elimination with the pivots that have an inverse."""
    system = (np.column_stack([counts, sums]) % base).astype(np.int16)
    invertible = np.array([math.gcd(value, base) == 1 for value in range(base)])
    unused = np.ones(len(system), dtype=bool)
    pivots = {}
    for unknown in range(counts.shape[1]):
        for row in np.flatnonzero(unused & invertible[system[:, unknown]])[:1]:
            pivot = system[row] * pow(int(system[row, unknown]), -1, base) % base
            touched = np.flatnonzero(system[:, unknown])
            system[touched] = (system[touched] - np.outer(system[touched, unknown], pivot)) % base
            system[row], unused[row], pivots[unknown] = pivot, False, row
    numbers = np.zeros(counts.shape[1], dtype=np.int64)
    numbers[list(pivots)] = system[list(pivots.values()), -1]
    return None if ((counts @ numbers - sums) % base).any() else numbers


def _transducer(numbers: list[list[int]], columns: Sequence[str], written: Sequence[str]) -> Table:
    base, period = len(written), len(numbers)
    return [
        {
            column: ("", (place + 1) % period * base + (total + number) % base)
            for column, number in zip(columns, own, strict=False)
        }
        | {"": (written[(total + own[-1]) % base], 0)}
        for place, own in enumerate(numbers)
        for total in range(base)
    ]
