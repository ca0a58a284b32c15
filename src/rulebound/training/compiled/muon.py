"""Muon's update of one matrix, as `training/updates.py` makes it."""

import math

from numpy import ndarray

from rulebound.compiling import compiled
from rulebound.training.compiled.products import empty, multiply
from rulebound.training.compiled.vectors import LANES, first_lane, load, spread, store, total


def update(
    weight: ndarray,
    gradient: ndarray,
    average: ndarray,
    rates: tuple[float, float, float],
    polynomial: tuple[float, float, float],
    iterations: int,
) -> None:
    """`rates` are the momentum, the share of the weight that stays, and the learning rate."""
    momentum, kept, rate = rates
    direction = empty(*weight.shape)
    _follow(gradient, average, momentum, direction)
    is_tall = weight.shape[0] > weight.shape[1]
    tall, side = empty(2, max(weight.shape), min(weight.shape)), min(weight.shape)
    tall[0] = direction if is_tall else direction.T
    _orthogonalise(tall, polynomial, iterations, empty(3, side, side))
    direction[...] = tall[iterations % 2] if is_tall else tall[iterations % 2].T
    _descend(weight, kept, direction, rate)


@compiled()
def _follow(gradient: ndarray, average: ndarray, momentum: float, direction: ndarray) -> None:
    """Update the average, and fill in Nesterov's direction with a norm of 1."""
    squares = spread(0)
    for row in range(gradient.shape[0]):
        for at in range(0, gradient.shape[1], LANES):
            own = load(gradient, row, at)
            mean = own + (load(average, row, at) - own) * momentum
            ahead = own + (mean - own) * momentum
            store(average, row, at, mean)
            store(direction, row, at, ahead)
            squares += ahead * ahead
    _descend(direction, 1 / max(math.sqrt(first_lane(total(squares))), 1e-7), direction, 0.0)


@compiled()
def _descend(weight: ndarray, kept: float, direction: ndarray, rate: float) -> None:
    for row in range(weight.shape[0]):
        for at in range(0, weight.shape[1], LANES):
            store(weight, row, at, load(weight, row, at) * kept - load(direction, row, at) * rate)


@compiled()
def _orthogonalise(tall: ndarray, coefficients: tuple[float, float, float], iterations: int, squares: ndarray) -> None:
    """Newton-Schulz iterations, each from one of the two matrices in `tall` into the other."""
    linear, cubic, quintic = coefficients
    _, rows, columns = tall.shape
    gram, factor, polynomial = squares[0], squares[1], squares[2]
    for iteration in range(iterations):
        matrix = tall[iteration % 2]
        multiply(matrix.T, matrix, gram, columns, rows)
        for row in range(columns):
            for at in range(0, columns, LANES):
                store(factor, row, at, load(gram, row, at) * quintic)
            factor[row, row] += cubic
        multiply(gram, factor, polynomial, columns, columns)
        for row in range(columns):
            polynomial[row, row] += linear
        multiply(matrix, polynomial, tall[1 - iteration % 2], rows, columns)
