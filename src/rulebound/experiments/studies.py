"""What every reproduction is given and gives back, and running its jobs side by side."""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rulebound.progress import track

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Options:
    full: bool
    seeds: Sequence[int] | None
    folder: Path
    settings: Mapping[str, Any]
    device: str
    jobs: int


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""


def run_all(work: Callable[[Job], Result], jobs: Sequence[Job], processes: int) -> list[Result]:
    results = []
    with track("Runs", len(jobs)) as advance:
        if processes == 1 or not jobs:
            for job in jobs:
                results.append(work(job))
                advance(1)
            return results
        with multiprocessing.get_context("spawn").Pool(min(processes, len(jobs))) as pool:
            for result in pool.imap(work, jobs):
                results.append(result)
                advance(1)
    return results
