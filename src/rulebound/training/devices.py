"""The device that trains, and the number of CPU threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rulebound.errors import RuleboundError, quote
from rulebound.launch import launched_ranks


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and launched_ranks() > 1:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # each backend that is missing raises a type of its own
        raise RuleboundError(f"--device: {quote(name)} is not available here. Use cpu or auto.") from error
    return device


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use this many CPU threads for a while. Small models are fastest, and repeatable, on one."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
