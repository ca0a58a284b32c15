"""A run's rule in words, as tables and as data."""

from typing import Any

from rulebound.errors import RuleboundError
from rulebound.runs.run import Run


def explain_run(run: Run) -> dict[str, Any]:
    """What `explain --json` prints."""
    if (rule := run.rule) is None:
        raise RuleboundError(
            f"{run.path}: this run learned the task {run.settings['task']}, whose rule is written in code, so there is "
            f"no inferred rule to explain. `rulebound report` shows what its model reads, and `rulebound certify` "
            f"checks it."
        )
    results = run.results
    if run.task.from_file and run.verdict is None:
        raise RuleboundError(f"{run.path}: results.json has no verdict, though the run is from a file. Train it again.")
    return {
        "run": results["run"],
        "hypothesis": results.get("hypothesis", rule.kind),
        **{key: results.get(key) for key in ("verdict", "reason", "rows")},
        "certificate": results["certificate"]["status"],
        "changed": run.is_changed,
        "words": rule.words(run.verdict),
        "tables": [table.to_dict() for table in rule.tables(run.verdict)],
        **rule.to_dict(),
    }
