"""`reproduce length-generalisation`: `compare` on six tasks, with the field's methods beside ours."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from rulebound.blocks import Table
from rulebound.errors import RuleboundError
from rulebound.experiments.claim import THREE_SEEDS, Options
from rulebound.sweeps.compare import Where, compare
from rulebound.sweeps.sweep import LOGS
from rulebound.sweeps.workers import Cluster

TASKS = ("copy", "reverse", "addition", "parity", "flip-flop", "recall")
METHODS = (
    *("rope", "alibi", "stick-breaking", "forget-gate", "cope", "threshold-relative", "scalable-softmax", "lstm"),
    *("coupled", "cursors"),
)
_WITHOUT_LAYOUT = ("flip-flop", "recall")  # and so without coupled IDs


def rivals(options: Options) -> list[Table]:
    """`--full` trains the coupling papers' own models instead."""
    if options.full:
        return []
    results = {task: compare_on(task, options) for task in TASKS}
    rows = [[name, *(_cell(results[task].get(name)) for task in TASKS)] for name in METHODS]
    pairs = [method["fitted"] for methods in results.values() for method in methods.values()]
    note = (
        f"Percent of whole answers at twice and at four times the training length, as the median over seeds. * marks a "
        f"method that did not fit, and so does not count as beaten; {sum(pairs)} of {len(pairs)} fitted. Each task's "
        f"folder has its report."
    )
    given = [[name, *(results[task].get(name, {}).get("given") for task in TASKS)] for name in METHODS]
    return [
        Table("Methods by task", ("method", *TASKS), rows, note),
        Table("What each was given", ("method", *TASKS), given),
    ]


def compare_on(task: str, options: Options) -> dict[str, Any]:
    methods = [name for name in METHODS if name != "coupled" or task not in _WITHOUT_LAYOUT]
    cluster = None if options.slurm is None else Cluster(options.slurm, options.folder / LOGS)
    where = Where(options.device, options.jobs, cluster)
    result = compare(task, methods, options.seeds or THREE_SEEDS, options.settings, options.folder / task, where)
    if result["failed"]:
        raise RuleboundError(f"{result['failed']} runs of {task} failed; {result['report']} says why.")
    return result["methods"]


def _cell(method: Mapping[str, Any] | None) -> str | None:
    if method is None:
        return None
    lengths = [split for split in method["splits"] if split.startswith("length-")][-2:]
    scores = (median(run["splits"][split]["exact_match"] for run in method["runs"]) for split in lengths)
    return " / ".join(f"{100 * score:.0f}" for score in scores) + ("" if method["fitted"] else " *")
