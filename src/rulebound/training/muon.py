"""Muon in float32. Torch's own orthogonalises in bfloat16, which many CPUs emulate at a tenth of the speed."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


class Muon32(torch.optim.Optimizer):
    """The update of `torch.optim.Muon` with its defaults. Matrices of one shape are orthogonalised together."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, momentum: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            shapes = defaultdict(list)
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                state = self.state[parameter]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                average = state["momentum_buffer"].lerp_(parameter.grad, 1 - group["momentum"])
                direction = parameter.grad.lerp(average, group["momentum"])
                tall = parameter.shape[0] > parameter.shape[1]
                shapes[tuple(sorted(parameter.shape))].append((parameter, tall, direction.T if tall else direction))
            for members in shapes.values():
                updates = _orthogonalised(torch.stack([direction for _, _, direction in members]))
                for (parameter, tall, _), update in zip(members, updates, strict=True):
                    rate = group["lr"] * max(1, parameter.shape[0] / parameter.shape[1]) ** 0.5
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.add_(update.T if tall else update, alpha=-rate)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations, which bring every singular value of each wide matrix near 1."""
    linear, cubic, quintic = _COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = torch.bmm(matrices, matrices.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
