"""What the studies share: trials whose results are kept, and learning from rows as `train` does."""

import csv
import io
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rulebound.discovery.pipeline import learn
from rulebound.discovery.sources import Source
from rulebound.errors import NoRuleError, RuleboundError
from rulebound.experiments.claim import Options
from rulebound.files import read_json, write_atomically, write_json
from rulebound.rules.shared.file_task import file_task_of
from rulebound.rules.shared.rule import Prediction
from rulebound.runs.run import Run
from rulebound.structure.example import Example
from rulebound.sweeps.workers import run_all
from rulebound.training.recipe import DEFAULT

Job = TypeVar("Job")
Row = TypeVar("Row", list[Any], dict[str, Any])
Outcome = dict[str, Any]
"""What was measured in a trial, by the names of a table's columns. What could not be measured is left out."""


def measure_all(
    measure: Callable[[Job, Path], Row], folders: Mapping[Job, Path], options: Options, kind: type[Row]
) -> dict[Job, Row]:
    """Each job's row of a table. It is measured only if no attempt with these settings left it beside the job's folder.

    A row of another `kind` is from an earlier release, whose table had other columns.
    """
    rows = run_all(partial(_remembered, measure, dict(options.settings), kind), list(folders.items()), options.jobs)
    return dict(zip(folders, rows, strict=True))


def _remembered(measure: Callable[..., object], settings: dict[str, Any], kind: type, job: tuple[Any, Path]) -> Any:
    outcome = job[1].with_suffix(".json")
    known = read_json(outcome) if outcome.exists() else {"settings": None, "row": None}
    if not isinstance(known, dict) or known.keys() != {"settings", "row"}:
        raise RuleboundError(f"{outcome}: this exists and is not a result of this study. Choose another --out.")
    if known["settings"] != settings or not isinstance(known["row"], kind):
        write_json(outcome, {"settings": settings, "row": measure(*job)})
    return read_json(outcome)["row"]


def learn_source(source: Source, folder: Path, seed: int, options: Options, recipe: str = DEFAULT) -> Run:
    return learn(source.request(recipe, options.settings, seed, options.device), folder, resume=True, overwrite=False)


def learn_rows(
    rows: list[Example], folder: Path, seed: int, options: Options, allow_noise: bool = False, recipe: str = DEFAULT
) -> Run:
    """Write the rows as a file beside `folder`, and learn from that file as `train` does."""
    path, text = folder.with_suffix(".csv"), io.StringIO()
    csv.writer(text).writerows([Example._fields, *rows])
    if path.exists() and path.read_bytes() != text.getvalue().encode():
        raise RuleboundError(f"{path}: this exists already, with other rows. Choose another --out.")
    write_atomically(path, text.getvalue())
    return learn_source(Source(path, allow_noise=allow_noise), folder, seed, options, recipe)


def stopwatch(folder: Path) -> Callable[[Run | None], float]:
    """Starts counting the CPU seconds of learning into `folder`.

    A resumed run searches again, but keeps its training. That must count, even if a part then counts twice.
    """
    resumed, began = folder.exists(), time.process_time()
    return lambda run: time.process_time() - began + (run.results["train_cpu_seconds"] if run and resumed else 0)


def try_rows(
    rows: list[Example],
    folder: Path,
    seed: int,
    options: Options,
    allow_noise: bool = False,
    certify: bool = False,
    recipe: str = DEFAULT,
) -> tuple[Run | None, Outcome]:
    """The run, unless discovery refuses the rows, with the verdict and the seconds of learning and certifying."""
    seconds = stopwatch(folder)
    try:
        run = learn_rows(rows, folder, seed, options, allow_noise, recipe)
    except NoRuleError:
        return None, {"verdict": "refused", "CPU s": round(seconds(None), 1)}
    except RuleboundError as error:
        # A study's files are sound, so a complaint about one of their lines is a failure of discovery.
        if not str(error).startswith(f"{folder.with_suffix('.csv')}, line "):
            raise
        return None, {"verdict": "refused for a row", "CPU s": round(seconds(None), 1)}
    outcome = {key: run.results[key] for key in ("verdict", "hypothesis")}
    return run, outcome | {"certificate": run.certify().status if certify else None, "CPU s": round(seconds(run), 1)}


def answered(run: Run, tests: Sequence[Example]) -> list[tuple[Prediction, Example]]:
    """The tests that the run does not refuse for their form, each after its answer."""
    readable = [test for test in tests if file_task_of(run.task).can_read(test.input)]
    return list(zip(run.answers([test.input for test in readable]), readable, strict=True))


def count_doubts(run: Run, tests: Sequence[Example]) -> tuple[int, int, int, int]:
    """How many inputs are refused for their form, doubted, answered wrongly, and answered wrongly with no doubt."""
    answers = answered(run, tests)
    wrong = [one for one, test in answers if one.answer != test.output]
    doubted = sum(one.doubt is not None for one, _ in answers)
    return len(tests) - len(answers), doubted, len(wrong), sum(one.doubt is None for one in wrong)
