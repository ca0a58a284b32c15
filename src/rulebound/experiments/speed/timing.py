"""Timing several cases fairly within one process, and their peak memory."""

import ctypes
import gc
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import TypeVar

LEAST_SECONDS = 1  # a quick case is repeated for so long, so that a busy machine slows all cases alike

Key = TypeVar("Key")
Result = TypeVar("Result")


def timed(
    cases: Mapping[Key, Callable[[], Result]], rounds: int = 3, clock: Callable[[], float] = time.process_time
) -> tuple[dict[Key, float], dict[Key, Result]]:
    """Each case's seconds per call, by default of the CPU, and its result. The median of rounds in turn is taken."""
    times = defaultdict(list)
    results = {}
    for _ in range(rounds):
        for key, work in cases.items():
            start, calls = clock(), 0
            while not calls or clock() - start < LEAST_SECONDS:
                results[key] = work()
                calls += 1
            times[key].append((clock() - start) / calls)
    return {key: median(seconds) for key, seconds in times.items()}, results


def peak_mib(work: Callable[[], object]) -> float | None:
    """How far one call raises the process's resident memory above its start. Only Linux with glibc can say."""
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the call could reuse freed memory unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except OSError:
        return None
    before = _peak()
    work()
    return (_peak() - before) / 1024


def _peak() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
