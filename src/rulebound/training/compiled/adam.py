"""AdamW's update of one parameter, and the length of a gradient. Each array has one axis."""

import math

from numpy import float32, ndarray

from rulebound.compiling import compiled


@compiled(fastmath={"reassoc", "contract"})
def squared_length(values: ndarray) -> float32:
    total = float32(0)
    for index in range(len(values)):
        total += values[index] * values[index]
    return total


@compiled()
def update(
    weight: ndarray,
    gradient: ndarray,
    mean: ndarray,
    square: ndarray,
    steps: ndarray,
    rate: float,
    decay: float,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    steps[0] += 1
    kept, first, second = float32(1 - rate * decay), float32(1 - betas[0]), float32(1 - betas[1])
    pace, spread = float32(rate / (1 - betas[0] ** steps[0])), float32(1 / (1 - betas[1] ** steps[0]))
    for index in range(len(weight)):
        mean[index] += (gradient[index] - mean[index]) * first
        square[index] += (gradient[index] * gradient[index] - square[index]) * second
        weight[index] = weight[index] * kept - pace * mean[index] / (
            math.sqrt(square[index] * spread) + float32(epsilon)
        )
