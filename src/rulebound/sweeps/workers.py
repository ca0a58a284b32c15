"""Running jobs side by side, on local processes or on SLURM, so that one failure stops no other."""

import multiprocessing
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from rulebound.errors import RuleboundError, missing_extra
from rulebound.launch import follow_parent
from rulebound.progress import track
from rulebound.tasks.registry import users_code

Job = TypeVar("Job")
Result = TypeVar("Result")

ARRAY_SIZE = 1000
"""SLURM refuses an array of more than MaxArraySize jobs, which is 1,001 unless the site has changed it."""

MAX_TIMEOUTS = 100
"""How often a job that runs out of time is requeued. submitit's own 3 would end a run after four hours. Some bound is
needed, since a stage that saves nothing, such as scoring, may never fit into the time."""

_TIMEOUTS = "slurm_max_num_timeout"


@dataclass(frozen=True)
class Failure:
    reason: str


_KILLED = Failure("its process was killed or crashed, perhaps for lack of memory.")


@dataclass(frozen=True)
class Cluster:
    """`parameters` go to submitit's AutoExecutor, but for `cluster`, which names its kind, and `array_size`."""

    parameters: Mapping[str, Any]
    logs: Path


def run_all(work: Callable[[Job], Result], jobs: Sequence[Job], processes: int) -> list[Result]:
    """Every job's result. If any fails, the first failure is raised once all have ended."""
    results = []
    for outcome in try_all(work, jobs, processes):
        if isinstance(outcome, Failure):
            raise RuleboundError(outcome.reason)
        results.append(outcome)
    return results


def try_all(
    work: Callable[[Job], Result], jobs: Sequence[Job], processes: int, cluster: Cluster | None = None
) -> list[Result | Failure]:
    """With one process and no cluster, the jobs run in this one."""
    if processes < 1:
        raise RuleboundError(f"--jobs must be at least 1, not {processes}.")
    if cluster is not None:
        ending = _on_cluster(work, jobs, cluster)
    elif processes > 1:
        ending = _on_processes(work, jobs, processes)
    else:
        ending = ((number, _attempt(work, job)) for number, job in enumerate(jobs))
    outcomes = {}
    with track("Runs", len(jobs)) as advance:
        for number, outcome in ending:
            outcomes[number] = outcome
            advance(1)
    return [outcomes[number] for number in range(len(jobs))]


def _attempt(work: Callable[[Job], Result], job: Job) -> Result | Failure:
    try:
        with users_code("your code"):
            return work(job)
    except RuleboundError as error:
        return Failure(str(error))
    except Exception as error:  # a user's task, or a lack of memory, can raise anything
        return Failure(f"{type(error).__name__}: {error}")


def _on_processes(work: Callable[[Job], Any], jobs: Sequence[Job], processes: int) -> Iterator[tuple[int, Any]]:
    """Each process has a pool of its own, since one that dies breaks its whole pool."""
    context, before = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    waiting = list(enumerate(jobs))[::-1]
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[Any], tuple[int, ProcessPoolExecutor]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                used = bool(idle)
                pool = idle.pop() if used else ProcessPoolExecutor(1, context, follow_parent)
                number, job = waiting.pop()
                try:
                    busy[pool.submit(_attempt, work, job)] = number, pool
                except (BrokenProcessPool, BrokenPipeError):
                    if used:  # its process died between two jobs, which is no fault of this one
                        waiting.append((number, job))
                    else:
                        yield number, _KILLED
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                number, pool = busy.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    yield number, _KILLED
                else:
                    idle.append(pool)
                    yield number, future.result()
    finally:
        if busy:
            for child in set(multiprocessing.active_children()) - before:
                child.kill()
        for pool in idle:
            pool.shutdown()


class _Requeued:
    """A job that submitit submits again when SLURM preempts it or its time is up."""

    def __call__(self, work: Callable[[Job], Result], job: Job) -> Result | Failure:
        return _attempt(work, job)

    def checkpoint(self, *arguments: Any) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def _on_cluster(work: Callable[[Job], Any], jobs: Sequence[Job], cluster: Cluster) -> Iterator[tuple[int, Any]]:
    if find_spec("submitit") is None:
        raise missing_extra("--slurm", "slurm")
    parameters: dict[str, Any] = {"name": "rulebound", "timeout_min": 60, **cluster.parameters}
    kind = parameters.pop("cluster", "slurm")
    size = parameters.pop("array_size", ARRAY_SIZE)
    if type(size) is not int or size < 1:
        raise RuleboundError(f"[slurm]: array_size must be a whole number of at least 1, not {size!r}.")
    if type(timeouts := parameters.setdefault(_TIMEOUTS, MAX_TIMEOUTS)) is not int or timeouts < 0:
        raise RuleboundError(f"[slurm]: {_TIMEOUTS} must be a whole number of at least 0, not {timeouts!r}.")
    if kind not in ("slurm", "local"):
        raise RuleboundError(f'[slurm]: cluster must be "slurm" or "local", not {kind!r}.')
    if kind == "slurm" and shutil.which("sbatch") is None:
        raise RuleboundError('--slurm: there is no sbatch here. To rehearse, set cluster = "local" in [slurm].')
    if any(parameters.get(key, 1) != 1 for key in ("nodes", "tasks_per_node")):
        raise RuleboundError("[slurm]: each run is one task on one node. For a run on several, use torchrun.")
    # One array at a time, since SLURM also limits the jobs in its queue, by default to 10,000 for all users together.
    for start in range(0, len(jobs), size):
        yield from _in_array(work, dict(enumerate(jobs[start : start + size], start)), kind, parameters, cluster.logs)


def _in_array(
    work: Callable[[Job], Any], jobs: Mapping[int, Job], kind: str, parameters: Mapping[str, Any], logs: Path
) -> Iterator[tuple[int, Any]]:
    import submitit

    from rulebound.sweeps.slurm_states import watch

    # Only the constructor takes this one.
    timeouts = {f"{kind}_max_num_timeout": parameters[_TIMEOUTS]}
    try:
        # submitit passes jobs and results as pickles. In a new folder it can meet none but its own.
        executor = submitit.AutoExecutor(logs / uuid.uuid4().hex[:12], cluster=kind, **timeouts)
        executor.update_parameters(**{key: value for key, value in parameters.items() if key != _TIMEOUTS})
        submitted = executor.map_array(_Requeued(), [work] * len(jobs), jobs.values())
    except (NameError, TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise RuleboundError(f"[slurm]: {str(error).strip()[:600]}") from error
    numbers = {job.job_id: number for number, job in zip(jobs, submitted, strict=True)}
    left = dict(zip(jobs, submitted, strict=True))
    try:
        if kind == "slurm":
            watch(submitted)
        for job in submitit.helpers.as_completed(submitted, poll_frequency=10 if kind == "slurm" else 0.2):
            number = numbers[job.job_id]
            del left[number]
            yield number, Failure(f"its job failed; see {job.paths.stderr}.") if job.exception() else job.result()
    finally:
        for job in left.values():
            job.cancel(check=False)
