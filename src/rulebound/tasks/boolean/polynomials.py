"""Polynomials and regions on the cube {-1, +1}^n, and their text."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from rulebound.errors import quote
from rulebound.structure.masks import Monomial

Polynomial = dict[Monomial, float]
_TERM = re.compile(r"([+-]?)((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)?((?:\*?x_?\d+)*)")


def parse_polynomial(text: str) -> Polynomial:
    """As in `x0*x1 - 1.25*x1*x2 + 3`. A square is 1. Malformed text raises `ValueError`."""
    polynomial: Polynomial = {}
    # A space between digits stays, and is an error: `x1 2` is not `x12`.
    rest = re.sub(r"(?<![\d.]) | (?![\d.])", "", " ".join(text.replace("\u2212", "-").split())).replace("+-", "-")
    while rest or not polynomial:
        term = _TERM.match(rest)
        if term is None or not (term[2] or term[3]) or (polynomial and not term[1]):
            raise ValueError(f"{quote(text)} is no polynomial such as 'x0*x1 - 1.5*x2': it fails at {quote(rest)}")
        factors = [int(index) for index in re.findall(r"\d+", term[3])]
        monomial = tuple(sorted(index for index in set(factors) if factors.count(index) % 2))
        polynomial[monomial] = polynomial.get(monomial, 0.0) + float(term[1] + (term[2] or "1"))
        if not math.isfinite(polynomial[monomial]):
            raise ValueError(f"the number {quote(term[2] or '')} is too large")
        rest = rest[term.end() :]
    return {monomial: value for monomial, value in polynomial.items() if value}


def monomial_text(monomial: Monomial) -> str:
    return "*".join(f"x{index}" for index in monomial) or "1"


def characters(points: Tensor, monomials: Iterable[Monomial]) -> Tensor:
    """Each monomial's value at each point."""
    return torch.stack([points[:, list(monomial)].prod(1) for monomial in monomials], 1).double()


def values(points: Tensor, polynomial: Polynomial) -> Tensor:
    terms = polynomial or {(): 0.0}
    return characters(points, terms) @ torch.tensor(list(terms.values()), dtype=torch.float64)


def cube(variables: int) -> Tensor:
    """All points. In point i, variable j is -1 if bit j of i is set."""
    return 1 - 2 * (torch.arange(2**variables)[:, None] >> torch.arange(variables) & 1)


class Region(NamedTuple):
    """Alternatives, each of conditions that a polynomial has some value."""

    alternatives: list[list[tuple[Polynomial, float]]]

    @property
    def variables(self) -> list[int]:
        monomials = (monomial for conditions in self.alternatives for terms, _ in conditions for monomial in terms)
        return sorted({index for monomial in monomials for index in monomial})

    def holds(self, points: Tensor) -> Tensor:
        met = [[(values(points, terms) - value).abs() < 1e-9 for terms, value in one] for one in self.alternatives]
        return torch.stack([torch.stack(conditions).all(0) for conditions in met]).any(0)

    def corners(self, variables: int) -> Tensor:
        """A point for each assignment of the region's own variables, in the order of `cube`. The others are 1."""
        points = torch.ones(2 ** len(self.variables), variables, dtype=torch.long)
        points[:, self.variables] = cube(len(self.variables))
        return points


def parse_region(text: str) -> Region:
    """As in `x0 = x1 = -1 or x2*x3 = 1 and x4 = 1`."""
    alternatives = []
    for alternative in re.split(r"\bor\b", text):
        conditions = []
        for condition in re.split(r"\band\b|,", alternative):
            try:
                *sides, last = map(parse_polynomial, re.split("==?", condition))
                if not sides or set(last) - {()}:
                    raise ValueError
            except ValueError:
                raise ValueError(
                    f"{quote(condition.strip())} is no condition such as 'x0*x1 = -1'. Set polynomials equal to a "
                    "number, and join the conditions with 'and' and 'or', without brackets"
                ) from None
            conditions += [(side, last.get((), 0.0)) for side in sides]
        alternatives.append(conditions)
    return Region(alternatives)
