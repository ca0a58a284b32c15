"""What a model does to each token alone: embeddings, the norm, the gated activation, and dropout."""

import math

from numpy import float32, ndarray, uint32

from rulebound.compiling import compiled
from rulebound.training.compiled.vectors import LANES, exp, first_lane, load, spread, store, total, with_sign

# The normal distribution's tail is its density times a polynomial in 1 / (1 + _TAIL_SCALE |x|), to within 1e-7
# (Abramowitz and Stegun 1964, 26.2.17).
_TAIL_SCALE = 0.2316419
_TAIL = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


@compiled()
def normalise(hidden: ndarray, gain: ndarray, epsilon: float, normed: ndarray, scales: ndarray) -> None:
    tokens, width = hidden.shape
    for row in range(tokens):
        squares = spread(0)
        for at in range(0, width, LANES):
            squares += load(hidden, row, at) * load(hidden, row, at)
        scales[row] = first_lane(total(squares))
    for row in range(tokens):
        scales[row] = float32(1) / math.sqrt(scales[row] / float32(width) + float32(epsilon))
    for row in range(tokens):
        for at in range(0, width, LANES):
            store(normed, row, at, load(hidden, row, at) * scales[row] * load(gain, 0, at))


@compiled()
def normalise_back(
    hidden: ndarray, gain: ndarray, scales: ndarray, of_normed: ndarray, of_hidden: ndarray, of_gain: ndarray
) -> None:
    """Add to the gradients of `hidden` and `gain`."""
    tokens, width = hidden.shape
    for row in range(tokens):
        scale, along = scales[row], spread(0)
        for at in range(0, width, LANES):
            share = load(of_normed, row, at) * load(hidden, row, at) * scale
            store(of_gain, 0, at, load(of_gain, 0, at) + share)
            along += share * load(gain, 0, at)
        along = total(along) * (scale / float32(width))
        for at in range(0, width, LANES):
            own = load(of_normed, row, at) * load(gain, 0, at) - load(hidden, row, at) * along
            store(of_hidden, row, at, load(of_hidden, row, at) + own * scale)


@compiled()
def _normal(values: ndarray) -> tuple[ndarray, ndarray]:
    """The standard normal distribution function of a vector, and its density."""
    density = exp(values * values * -0.5) * _PEAK_DENSITY
    inverse = 1 / (1 + with_sign(values, 1) * _TAIL_SCALE)
    tail = spread(0)
    for coefficient in _TAIL:
        tail = (tail + coefficient) * inverse
    return 0.5 + with_sign(0.5 - density * tail, values), density


@compiled()
def gate(inner: ndarray, gated: ndarray) -> None:
    """GELU of the first half of `inner`, times the second half."""
    tokens, width = gated.shape
    for row in range(tokens):
        for at in range(0, width, LANES):
            gates = load(inner, row, at)
            store(gated, row, at, gates * _normal(gates)[0] * load(inner, row, width + at))


@compiled()
def gate_back(inner: ndarray, of_gated: ndarray, of_inner: ndarray) -> None:
    tokens, width = of_gated.shape
    for row in range(tokens):
        for at in range(0, width, LANES):
            gates, incoming = load(inner, row, at), load(of_gated, row, at)
            below, density = _normal(gates)
            store(of_inner, row, at, incoming * load(inner, row, width + at) * (below + gates * density))
            store(of_inner, row, width + at, incoming * gates * below)


@compiled()
def draw_factors(seed: int, rate: float, factors: ndarray) -> None:
    """Dropout's factors, along one axis. Each is drawn by MurmurHash3's final mixing of its index and the seed."""
    least, factor = uint32(rate * 2**32), float32(1 / (1 - rate))
    for index in range(len(factors)):
        bits = uint32(uint32(index) * uint32(0x9E3779B1) + uint32(seed))
        bits = uint32((bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B))
        bits = uint32((bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
        factors[index] = factor if bits >= least else float32(0)


@compiled()
def add_chosen(table: ndarray, ids: ndarray, column: int, summed: ndarray) -> None:
    for row in range(len(ids)):
        chosen = ids[row, column]
        if not 0 <= chosen < len(table):
            raise IndexError("an ID is beyond its table")
        for at in range(0, table.shape[1], LANES):
            store(summed, row, at, load(summed, row, at) + load(table, chosen, at))


@compiled()
def add_to_chosen(added: ndarray, ids: ndarray, column: int, table: ndarray) -> None:
    """The `ids` must have passed `add_chosen`."""
    for row in range(len(ids)):
        for at in range(0, table.shape[1], LANES):
            store(table, ids[row, column], at, load(table, ids[row, column], at) + load(added, row, at))
