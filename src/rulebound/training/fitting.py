"""Training until a model fits: a check on fresh problems of the training lengths, and a short end to the schedule."""

from collections.abc import Sequence

from rulebound.nn.transformer import Transformer, evaluating
from rulebound.structure.coordinates import NO_TARGET
from rulebound.tasks.task import Batch

CHECK_EVERY = 50  # steps; a check costs about as much as three
CHECKED_BATCHES = 12  # each may have one length, so several are needed to meet most lengths
_COOLING = 0.3  # of the steps so far. A model that has only just fitted is noisy, and a falling rate settles it.


def share_right(model: Transformer, batches: Sequence[Batch]) -> float:
    """The share of rows whose every token is right, which are those that greedy decoding gets right."""
    right = rows = 0
    with evaluating(model):
        for coordinates, targets, _ in batches:
            chosen = model(coordinates, last=targets.shape[1]).argmax(-1).to(targets.device)
            right += int(((chosen == targets) | (targets == NO_TARGET)).all(1).sum())
            rows += len(targets)
    return right / rows


def last_step(fitted_at: int | None, steps: int) -> int:
    return steps if fitted_at is None else min(steps, fitted_at + max(CHECK_EVERY, round(_COOLING * fitted_at)))


def cooled(step: int, fitted_at: int | None, steps: int) -> float:
    """The factor on the schedule's rate."""
    return (
        1.0 if fitted_at is None else (last_step(fitted_at, steps) - step) / (last_step(fitted_at, steps) - fitted_at)
    )
