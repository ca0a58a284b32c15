"""By how much the right token must lead, so that no rounding can change the answer."""

import torch
from torch import Tensor

LEAST_MARGIN = 0.01
ROUNDING_FACTOR = 100
"""The margin must also be this many times the largest difference between the logits and their float64 values."""


def margins_of(logits: Tensor, precise: Tensor, targets: Tensor) -> tuple[Tensor, float]:
    """By how much the target leads in each row of logits, and the largest rounding error of any of them."""
    logits, targets = logits.double(), targets[:, None]
    # Weights so large that the logits overflow count as failing by a wide margin.
    rounding = float((logits - precise).abs().nan_to_num(1e30, 1e30).max())
    margins = logits.gather(1, targets)[:, 0] - logits.scatter(1, targets, -torch.inf).amax(1)
    return margins.nan_to_num(-1e30, -1e30, -1e30), rounding


def required_margin(rounding: float) -> float:
    return max(LEAST_MARGIN, ROUNDING_FACTOR * rounding)
