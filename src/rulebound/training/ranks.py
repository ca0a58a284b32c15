"""The processes of one run under torchrun. Rank 0 decides and writes, and the others follow it."""

import atexit
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from rulebound.errors import RuleboundError
from rulebound.launch import launched_ranks

_PATIENCE = timedelta(hours=6)
"""The others wait while rank 0 certifies and evaluates."""


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
        # The backend's threads may still be freeing the last message. One that needs Python after it has shut down
        # aborts the process, and there is no way to join them.
        time.sleep(0.25)


@dataclass(frozen=True)
class Ranks:
    """With a `size` of 1 nothing is sent anywhere."""

    rank: int = 0
    size: int = 1
    carrier: str = "cpu"

    @classmethod
    def join(cls, device: torch.device) -> "Ranks":
        if launched_ranks() == 1:
            return cls()
        if device.type not in ("cpu", "cuda"):
            raise RuleboundError(f"--device: several ranks need cpu or cuda, not {device.type}.")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
            atexit.register(_leave)
        return cls(distributed.get_rank(), distributed.get_world_size(), str(device))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def decide(self, work: Callable[[], str | None]) -> str:
        """Do something on rank 0 alone. Every rank gets its text, or raises its error."""
        if self.size == 1:
            return work() or ""
        try:
            outcome = f"+{work() or ''}" if self.leads else ""
        except RuleboundError as error:
            outcome = f"-{error}"
        content = torch.tensor(list(outcome.encode(errors="surrogateescape")), dtype=torch.uint8, device=self.carrier)
        length = torch.tensor(len(content), device=self.carrier)
        distributed.broadcast(length, 0)
        content.resize_(int(length))
        distributed.broadcast(content, 0)
        outcome = bytes(content.tolist()).decode(errors="surrogateescape")
        if outcome.startswith("-"):
            raise RuleboundError(outcome[1:])
        return outcome[1:]

    def mean(self, value: Tensor) -> float:
        return self.means(value.reshape(1))[0]

    def means(self, values: Tensor) -> list[float]:
        if self.size > 1:
            values = values.detach().to(self.carrier, copy=True)
            distributed.all_reduce(values)
        return [value / self.size for value in values.tolist()]

    def align(self, model: nn.Module) -> None:
        """Take rank 0's weights, since unlike machines may round differently and then close different gates."""
        if self.size > 1:
            for tensor in model.state_dict().values():
                distributed.broadcast(tensor, 0)

    def wrap(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        # Some settings leave parameters without a gradient, as a sharpness of 0 does with queries and keys.
        # DistributedDataParallel warns at length if it then finds none, so it is given one.
        module.register_parameter("unused", nn.Parameter(torch.zeros(1, device=self.carrier)))
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Turn the loss of another rank into a message."""
        try:
            yield
        except RuntimeError as error:
            lost = isinstance(error, distributed.DistError) or "gloo" in str(error) if self.size > 1 else False
            if not lost:
                raise
            raise RuleboundError(f"Rank {self.rank} lost another rank. Repeat the command with --resume.") from error
