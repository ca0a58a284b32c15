"""AdamW and Muon, with as much of an optimiser's interface as the trainer needs.

Making any `torch.optim.Optimizer` imports the compiler, which takes longer than a small model's training.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor
from torch.optim.adamw import adamw

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # of the Newton-Schulz polynomial, as in torch.optim.Muon
_ITERATIONS = 5  # as in torch.optim.Muon
_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")
_EPSILON = 1e-8  # as in torch.optim.AdamW


def plain_arrays(*tensors: Tensor | None) -> list[ndarray] | None:
    """The memory of tensors on the CPU, if all are dense, contiguous and in float32."""
    plain = [one for one in tensors if one is not None and one.dtype == torch.float32 and one.layout == torch.strided]
    arrays = [one.numpy() for one in plain if one.is_contiguous()]
    return arrays if len(arrays) == len(tensors) else None


class AdamW:
    """Torch's fused AdamW, through its functional form. Each group has `params`, `lr` and `weight_decay`."""

    loops = False
    """A trainer may set this, for the loops of `training/compiled`."""

    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float]) -> None:
        self.param_groups, self.betas = groups, betas
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            used = [parameter for parameter in group["params"] if parameter.grad is not None]
            for parameter in (parameter for parameter in used if not self.state[parameter]):
                count = parameter.new_zeros((), dtype=torch.float32)
                zeros = (torch.zeros_like(parameter), torch.zeros_like(parameter), count)
                self.state[parameter].update(zip(_ADAM_STATE, zeros, strict=True))
            if self.loops:
                used = [parameter for parameter in used if not self._by_loops(parameter, group)]
            if not used:
                continue
            means, squares, steps = ([self.state[parameter][name] for parameter in used] for name in _ADAM_STATE)
            rates = {"lr": group["lr"], "weight_decay": group["weight_decay"]}
            usual: dict[str, Any] = {"beta1": self.betas[0], "beta2": self.betas[1], "eps": _EPSILON, "fused": True}
            gradients = [parameter.grad for parameter in used]
            adamw(used, gradients, means, squares, [], steps, **rates, **usual, amsgrad=False, maximize=False)

    def _by_loops(self, parameter: Tensor, group: dict[str, Any]) -> bool:
        """Update a plain parameter, and say whether this was one."""
        from rulebound.training.compiled import adam

        arrays = plain_arrays(parameter, parameter.grad, *map(self.state[parameter].__getitem__, _ADAM_STATE))
        if arrays is None:
            return False
        weight, gradient, mean, square, steps = (array.reshape(-1) for array in arrays)
        rates = float(group["lr"]), float(group["weight_decay"])
        adam.update(weight, gradient, mean, square, steps, *rates, self.betas, _EPSILON)
        return True


class Muon32:
    """The update of `torch.optim.Muon` with its defaults, but in float32: many CPUs only emulate its bfloat16.

    Matrices of one shape are orthogonalised together. A parameter may be a stack of matrices.
    """

    loops = False
    """A trainer may set this, for the loops of `training/compiled`."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, momentum: float) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": list(parameters), "lr": lr}]
        self.weight_decay, self.momentum = weight_decay, momentum
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        shapes = defaultdict(list)
        for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
            state = self.state[parameter]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(parameter)
            if self.loops and self._by_loops(parameter, state["momentum_buffer"], group["lr"]):
                continue
            average = state["momentum_buffer"].lerp_(parameter.grad, 1 - self.momentum)
            direction = parameter.grad.lerp(average, self.momentum)
            tall = parameter.shape[-2] > parameter.shape[-1]
            wide = direction.mT if tall else direction
            shapes[wide.shape].append((parameter, tall, wide))
        for members in shapes.values():
            directions = torch.stack([direction for _, _, direction in members])
            updates = _orthogonalised(directions.flatten(0, -3)).view_as(directions)
            for (parameter, tall, _), update in zip(members, updates, strict=True):
                parameter.mul_(1 - group["lr"] * self.weight_decay)
                parameter.add_(update.mT if tall else update, alpha=-group["lr"] * _rate_factor(parameter))

    def _by_loops(self, parameter: Tensor, average: Tensor, rate: float) -> bool:
        """Update a plain matrix of whole vectors, and say whether this was one."""
        from rulebound.training.compiled import muon, vectors

        arrays = plain_arrays(parameter, parameter.grad, average)
        if arrays is None or parameter.ndim != 2 or any(side % vectors.LANES for side in parameter.shape):
            return False
        weight, gradient, mean = arrays
        rates = self.momentum, 1 - rate * self.weight_decay, rate * _rate_factor(parameter)
        muon.update(weight, gradient, mean, rates, _COEFFICIENTS, _ITERATIONS)
        return True


def _rate_factor(matrix: Tensor) -> float:
    return max(1, matrix.shape[-2] / matrix.shape[-1]) ** 0.5


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations, which bring every singular value of each wide matrix near 1."""
    linear, cubic, quintic = _COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = torch.bmm(matrices, matrices.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
