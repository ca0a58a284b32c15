"""What torchrun tells a process about its place among the others."""

import os


def launched_ranks() -> int:
    """How many processes were started together, or 1."""
    size = os.environ.get("WORLD_SIZE", "")
    return max(1, int(size)) if size.isdecimal() and {"RANK", "MASTER_ADDR"} <= os.environ.keys() else 1


def leads() -> bool:
    """Whether this is the process that prints and writes."""
    return launched_ranks() == 1 or os.environ["RANK"] == "0"
