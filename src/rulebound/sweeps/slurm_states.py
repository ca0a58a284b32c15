"""Telling from SLURM's accounting whether a job has ended. This module needs the extra slurm."""

import time
from collections.abc import Iterable
from typing import Any

from submitit import Job
from submitit.slurm.slurm import SlurmInfoWatcher

_ENDED = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY")
_ENDED_UNLESS_REQUEUED = ("NODE_FAIL", "PREEMPTED", "TIMEOUT")
_REQUEUE_SECONDS = 600  # a stopped job's time to be requeued, before it counts as ended
_POLL_SECONDS = 120  # the longest pause between calls of sacct, which load a database that all users share


class Watcher(SlurmInfoWatcher):
    """Lists the states in which a job has ended.

    submitit lists those in which it has not, so it gives up on one that is SUSPENDED, REQUEUE_HOLD or RESIZING, and
    waits for ever on one that was PREEMPTED and not requeued.
    """

    def __init__(self) -> None:
        super().__init__(delay_s=_POLL_SECONDS)
        self._stopped_at: dict[str, float] = {}

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        state = self.get_state(job_id, mode=mode).upper()  # may go on, as in "CANCELLED by 1000"
        if state.startswith(_ENDED_UNLESS_REQUEUED):
            return time.monotonic() - self._stopped_at.setdefault(job_id, time.monotonic()) >= _REQUEUE_SECONDS
        self._stopped_at.pop(job_id, None)
        return state.startswith(_ENDED)


def watch(jobs: Iterable[Job[Any]]) -> None:
    """Have these jobs, and no others of the process, ask a `Watcher` whether they are done."""
    watcher = Watcher()
    for job in jobs:
        job.watcher = watcher
        watcher.register_job(job.job_id)
