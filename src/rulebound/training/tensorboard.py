"""A copy of the training log for TensorBoard."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rulebound.errors import missing_extra

Log = Callable[[Mapping[str, Any]], None]


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise missing_extra("training.tensorboard", "tensorboard")


@contextmanager
def tensorboard_log(folder: Path | None, first_step: int) -> Iterator[Log]:
    """Yields the function that logs an entry. Entries from `first_step` on replace those of an interrupted attempt."""
    if folder is None:
        yield lambda entry: None
        return
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(str(folder), purge_step=first_step, flush_secs=5)

    def log(entry: Mapping[str, Any]) -> None:
        for name, value in entry.items():
            if name != "step" and isinstance(value, int | float):
                writer.add_scalar(name, value, entry["step"])

    try:
        yield log
    finally:
        with suppress(OSError):  # metrics.jsonl has everything, so a full disk need not stop the run here
            writer.close()
