"""How far a set of embedding rows has collapsed. Each measure misleads alone, so they are reported together."""

import torch
from jaxtyping import Float
from torch import Tensor

from rulebound.errors import RuleboundError


def mean_cosine(rows: Float[Tensor, "count width"]) -> float:
    """Over all pairs, in time linear in the number of rows."""
    directions = torch.nn.functional.normalize(rows.double(), dim=1, eps=1e-300)
    pairs = len(rows) * (len(rows) - 1)
    return float((directions.sum(0).square().sum() - directions.square().sum()) / max(1, pairs))


def spread(rows: Float[Tensor, "count width"]) -> float:
    """The root mean square distance of the rows from their own mean."""
    return float((rows.double() - rows.double().mean(0)).square().sum(1).mean().sqrt())


@torch.no_grad()
def measure_collapse(rows: Float[Tensor, "count width"], used: Float[Tensor, "used width"]) -> dict[str, float]:
    """`cosine`, `centred_cosine`, `spread`, `spread_ratio` and `norm` of `rows`, beside rows that training `used`.

    Centring subtracts the used rows' mean. It finds rows that are small rather than aligned, and forgives an offset
    that all rows share.
    """
    if rows.ndim != 2 or used.ndim != 2 or rows.shape[1] != used.shape[1] or min(len(rows), len(used)) < 2:
        shapes = f"{tuple(rows.shape)} and {tuple(used.shape)}"
        raise RuleboundError(f"Give two matrices of one width, each with at least two rows; got {shapes}.")
    own = spread(rows)
    return {
        "cosine": mean_cosine(rows),
        "centred_cosine": mean_cosine(rows.double() - used.double().mean(0)),
        "spread": own,
        "spread_ratio": own / max(spread(used), 1e-300),
        "norm": float(rows.double().norm(dim=1).mean()),
    }
