"""Sparing the time that Python's collector and the C library's allocator take from work on many small things."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_KEPT_BYTES = 30 * 2**20  # glibc raises its thresholds only for blocks below 32 MiB


def keep_freed_memory() -> None:
    """Once glibc has freed a large block, it keeps smaller ones for the next arrays, and faults no new pages in."""
    bytes(_KEPT_BYTES)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a bounded search that makes millions of tuples. Each full collection would also visit all of torch."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
