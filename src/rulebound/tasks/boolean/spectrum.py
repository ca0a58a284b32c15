"""The spectrum of a model of a Boolean task, beside the target and the min-degree interpolator."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor

from rulebound.tasks.boolean.polynomials import Polynomial, Region, characters, cube, monomial_text, values

MAX_CUBE_VARIABLES = 15  # the bundled tasks' size; the model runs on all 2^n points
_SAMPLE = 8192  # points for a fit or an error: many times the number of coefficients
_LISTED = 40  # of the interpolator's largest coefficients: what a report's table can show
_ZERO = 1e-8  # anything smaller is taken for float64's rounding


def walsh_hadamard(table: Tensor) -> Tensor:
    """Along the first axis, from a function's values in the order of `cube` to its coefficients by bit mask."""
    size, result = len(table), table
    for bit in range(size.bit_length() - 1):
        low, high = result.reshape(size >> bit + 1, 2, -1).unbind(1)
        result = torch.stack([low + high, low - high], 1)
    return result.reshape(table.shape) / size


def degrees(variables: int) -> Tensor:
    return (cube(variables) < 0).sum(1)


def min_degree_interpolator(target: Polynomial, region: Region) -> Polynomial:
    """Of the functions that equal the target outside the region, that with least mass at each degree from the top.

    The target is a sum of monomials in free variables, each times a function of the region's own. Each of those
    functions is a problem of its own, and all are solved together.
    """
    own = region.variables
    tails: dict[tuple[int, ...], Tensor] = defaultdict(lambda: torch.zeros(2 ** len(own), dtype=torch.float64))
    for monomial, value in target.items():
        free = tuple(index for index in monomial if index not in own)
        tails[free][sum(1 << own.index(index) for index in monomial if index in own)] += value
    coefficients = torch.stack(list(tails.values()), 1)
    unseen = region.holds(region.corners(own[-1] + 1)).nonzero()[:, 0]
    # Orthonormal columns: the spectra of the changes that leave every seen value alone.
    changes = torch.zeros(len(coefficients), len(unseen), dtype=torch.float64)
    changes[unseen, torch.arange(len(unseen))] = len(coefficients) ** 0.5
    changes, degree = walsh_hadamard(changes), degrees(len(own))
    for top in reversed(range(len(own) + 1)):
        left, sizes, right = torch.linalg.svd(changes[degree == top], full_matrices=False)
        rank = int((sizes > _ZERO).sum())
        moves = changes @ right[:rank].T
        coefficients -= moves @ (left[:, :rank].T @ coefficients[degree == top] / sizes[:rank, None])
        changes -= moves @ right[:rank]

    def joined(free: tuple[int, ...], mask: int) -> tuple[int, ...]:
        return tuple(sorted((*free, *(index for bit, index in enumerate(own) if mask >> bit & 1))))

    return {
        joined(free, mask): round(float(column[mask]), 9)
        for free, column in zip(tails, coefficients.T, strict=True)
        for mask in (column.abs() > _ZERO).nonzero()[:, 0].tolist()
    }


def analyse_spectrum(
    outputs: Callable[[Tensor], Tensor],
    draw_points: Callable[[Random, int, bool], Tensor],
    target: Polynomial,
    region: Region,
    variables: int,
    groups: Sequence[Sequence[tuple[int, ...]]],
) -> dict[str, Any]:
    """The coefficients of a model's `outputs`, beside those of the `target` and of its interpolator outside `region`.

    They are exact on the whole cube. With more variables than that allows, the listed ones are fitted on a sample.
    `draw_points` gives seen or unseen points, and `groups` are the monomials that share a coefficient.
    """
    interpolator = min_degree_interpolator(target, region)
    largest = sorted(interpolator, key=lambda monomial: -abs(interpolator[monomial]))[:_LISTED]
    listed = sorted({*target, *largest}, key=lambda monomial: (len(monomial), monomial))
    profile = None
    if variables <= MAX_CUBE_VARIABLES:
        spectrum = walsh_hadamard(outputs(cube(variables)))
        profile = torch.bincount(degrees(variables), spectrum.square()).tolist()
        found = spectrum[[sum(1 << index for index in monomial) for monomial in listed]]
    else:
        points = 1 - 2 * torch.randint(2, (_SAMPLE, variables), generator=torch.Generator().manual_seed(0))
        found = _fit(characters(points, listed), outputs(points))
    learned = dict(zip(listed, found.tolist(), strict=True))

    # The leak is 0 for the interpolator and 1 for the target, measured on the monomials that the first replaces.
    replaced = [monomial for monomial in target if monomial not in interpolator]
    weight = sum(target[monomial] ** 2 for monomial in replaced)
    seen, unseen = (draw_points(Random(0), _SAMPLE, side) for side in (False, True))
    sums: list[list[tuple[int, ...]]] = [[()], *map(list, groups)]
    features = [torch.stack([characters(points, group).sum(1) for group in sums], 1) for points in (seen, unseen)]
    truth = values(unseen, target)
    least_squares = features[1] @ _fit(features[0], values(seen, target))
    return {
        "coefficients": [
            {
                "monomial": monomial_text(one),
                "learned": learned[one],
                "target": target.get(one, 0.0),
                "interpolator": interpolator.get(one, 0.0),
            }
            for one in listed
        ],
        "degree_profile": profile,
        "leak": sum(learned[monomial] * target[monomial] for monomial in replaced) / weight if replaced else None,
        "interpolator_unseen_mse": float((values(unseen, interpolator) - truth).square().mean()),
        "least_squares_unseen_mse": float((least_squares - truth).square().mean()),
    }


def _fit(features: Tensor, outputs: Tensor) -> Tensor:
    return torch.linalg.lstsq(features, outputs[:, None], driver="gelsd").solution[:, 0]
