"""What becomes of symbols' embedding rows in training: they learn, stay frozen, or are drawn again."""

import math
import operator
from collections.abc import Iterable, Sequence
from random import Random
from typing import Literal, get_args

import torch
from pydantic import Field
from torch import Tensor, nn

from rulebound.errors import RuleboundError, quote
from rulebound.settings import Settings, suggest

Policy = Literal["trainable", "frozen", "reset", "temporary", "fresh"]


class SymbolSettings(Settings):
    policy: Policy = "trainable"
    every: int = Field(default=50, ge=1)
    until: int = Field(default=500, ge=0)
    norm: float = Field(default=1.0, gt=0)
    rank: int | None = Field(default=None, ge=1)


class SymbolRows:
    """Applies a policy to the rows `ids` of embedding or readout matrices. All other rows train as usual.

    `frozen` rows never change. `reset` draws them again `every` so many steps, `temporary` does so only `until` that
    step, and `fresh` after every step. A new row has a random direction and the length `norm`, by default the mean
    length of the rows at the start. Give both modules of an untied model; each gets the same directions.
    With `rank` a new row is 0 but for its first so many entries, which leaves the other dimensions free of its noise.

    A draw depends only on `seed` and the step. To resume, set `step` to the number of steps already taken, and give
    the same `norm` in both runs. With `last_step`, no reset comes so late that the model could not adapt to it.
    """

    def __init__(
        self,
        modules: nn.Module | Sequence[nn.Module],
        ids: Iterable[int] | Tensor,
        policy: str = "frozen",
        *,
        every: int = 50,
        until: int = 500,
        norm: float | None = None,
        rank: int | None = None,
        seed: int = 0,
        step: int = 0,
        last_step: int | None = None,
    ) -> None:
        if policy not in get_args(Policy):
            raise RuleboundError(f"There is no policy {quote(policy)}.{suggest(policy, get_args(Policy))}")
        if every < 1:
            raise RuleboundError(f"Resets must come every 1 or more steps, not {every}.")
        if norm is not None and not 0 < norm < math.inf:
            raise RuleboundError(f"The length of a new row must be positive and finite, not {norm}.")
        listed = [modules] if isinstance(modules, nn.Module | Tensor) else modules
        self.matrices = list({id(matrix): matrix for matrix in map(_matrix, listed)}.values())
        if not self.matrices:
            raise RuleboundError("Give at least one nn.Embedding or nn.Linear.")
        self.ids = torch.tensor(sorted(set(map(row_number, ids))), dtype=torch.long)
        size = min(len(matrix) for matrix in self.matrices)
        if not len(self.ids) or self.ids[0] < 0 or self.ids[-1] >= size:
            raise RuleboundError(f"Name at least one row, and only rows from 0 to {size - 1:,}.")
        if rank is not None and not 1 <= rank <= (width := min(matrix.shape[1] for matrix in self.matrices)):
            raise RuleboundError(f"The rank of new rows must be from 1 to their width, {width}, not {rank}.")
        self.policy, self.every, self.until, self.rank = policy, every, until, rank
        self.seed, self.step, self.last_step = seed, step, last_step
        self._kept = [matrix.detach()[self.ids].clone() for matrix in self.matrices]
        self._norms = [norm or float(rows.float().norm(dim=1).mean()) for rows in self._kept]

    def attach(self, optimiser: torch.optim.Optimizer) -> "SymbolRows":
        """Have the optimiser call `before_step` and `after_step` itself."""
        optimiser.register_step_pre_hook(lambda *_: self.before_step())
        optimiser.register_step_post_hook(lambda *_: self.after_step())
        return self

    def before_step(self) -> None:
        """Drop the gradients of rows that do not learn, and note the frozen ones as they are now."""
        if self.policy == "frozen":
            # A checkpoint may have been loaded since the last step, and its rows must not be overwritten.
            self._kept = [matrix.detach()[self.ids] for matrix in self.matrices]
        if self.policy in ("frozen", "fresh"):
            for matrix in self.matrices:
                if matrix.grad is not None and not matrix.grad.is_sparse:
                    matrix.grad[self.ids] = 0

    @torch.no_grad()
    def after_step(self) -> None:
        self.step += 1
        if self.policy == "frozen":
            # Weight decay and momentum move a row even without a gradient.
            for matrix, rows in zip(self.matrices, self._kept, strict=True):
                matrix[self.ids] = rows.to(matrix)
        elif self.resets_after(self.step):
            self.redraw()

    @property
    def last_reset(self) -> int:
        """The step after which the rows were last drawn, or 0."""
        return next((step for step in range(self.step, 0, -1) if self.resets_after(step)), 0)

    def resets_after(self, step: int) -> bool:
        if self.policy == "fresh":
            return True
        due = step % self.every == 0 and (self.last_step is None or step < self.last_step)
        return due and (self.policy == "reset" or (self.policy == "temporary" and step <= self.until))

    @torch.no_grad()
    def redraw(self) -> None:
        """Draw the rows anew, in place, so that tying and the optimiser's references survive.

        The optimiser keeps its moments. Zeroing them for some rows would defeat Adam's bias correction.
        """
        seed = Random(f"rows/{self.seed}/{self.step}").getrandbits(63)
        for index, (matrix, norm) in enumerate(zip(self.matrices, self._norms, strict=True)):
            width = matrix.shape[1]
            drawn = torch.randn(len(self.ids), self.rank or width, generator=torch.Generator().manual_seed(seed))
            drawn = nn.functional.pad(drawn, (0, width - drawn.shape[1]))
            self._kept[index] = norm * nn.functional.normalize(drawn, dim=1)
            matrix[self.ids] = self._kept[index].to(matrix)


def row_number(row: object) -> int:
    """Refuse what torch would silently round to another row: the entries of a mask, and fractions."""
    value = row.tolist() if hasattr(row, "tolist") else row
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise RuleboundError(
            f"Rows are named by whole numbers, not by {type(value).__name__}. For a mask, give mask.nonzero()[:, 0]."
        )
    return operator.index(value)


def _matrix(module: object) -> Tensor:
    weight = getattr(module, "weight", None)
    if not isinstance(weight, Tensor) or weight.ndim != 2:
        raise RuleboundError(f"Expected an nn.Embedding or an nn.Linear, not {type(module).__name__}.")
    learning = [one for one in getattr(module, "parameters", list)() if one.requires_grad and one.ndim > 1]
    if any(one is not weight for one in learning):
        raise RuleboundError(
            f"This {type(module).__name__} has a trainable part besides its weight, which would move the rows. For a "
            f"PEFT model, use SymbolCallback."
        )
    return weight
