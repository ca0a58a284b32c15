"""A run's folder: the files in it, their format, and claiming it for training without losing anything."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import filelock
import pydantic

from rulebound.analysis.certificate import Certificate
from rulebound.analysis.verdict import Verdict
from rulebound.errors import RuleboundError
from rulebound.files import PARTIAL_SUFFIX, read_json, read_versioned
from rulebound.settings import Settings
from rulebound.structure.clauses import ClauseLayout
from rulebound.structure.fixed import FixedLayout
from rulebound.structure.layout import ColumnLayout
from rulebound.structure.pieces import BoardLayout, ProductsLayout, SumsLayout
from rulebound.structure.relation import StoredRelation
from rulebound.structure.words import WordLayout
from rulebound.tasks.discovered import Discovered
from rulebound.tasks.task import Example, Task
from rulebound.training.loop import Round
from rulebound.training.recipe import Recipe
from rulebound.version import __version__

FORMAT_VERSION = 1

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
METRICS = "metrics.jsonl"
RESULTS = "results.json"
REPORT = "report.html"
CHECKPOINT = "checkpoint.safetensors"
LAYOUT = "layout.toml"
EXPORT = "model.onnx"
BOARD = "tensorboard"
_LOCK = ".lock"

StoredLayout = ColumnLayout | WordLayout | ClauseLayout | FixedLayout | BoardLayout | SumsLayout | ProductsLayout


class Config(Settings):
    """`config.json`. A run keeps its own layout and relations, so a task's later defaults cannot change it."""

    format_version: int
    written_by: str
    seed: int = pydantic.Field(ge=0, lt=2**63)
    recipe: Recipe
    vocabulary: tuple[str, ...]
    layout: StoredLayout = pydantic.Field(discriminator="kind")
    relations: tuple[StoredRelation, ...]
    examples: tuple[Example, ...] = ()

    @classmethod
    def new(cls, recipe: Recipe, seed: int, task: Task | None = None) -> Self:
        if task is None:
            recipe = recipe.completed()
            task = recipe.make_task()
        content = {
            "format_version": FORMAT_VERSION,
            "written_by": f"rulebound {__version__}",
            "seed": seed,
            "recipe": recipe,
            "vocabulary": task.vocabulary,
            "layout": task.layout,
            "relations": task.relations,
            "examples": task.excerpt() if isinstance(task, Discovered) else (),
        }
        return cls.parse(content, "The run's settings")

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / CONFIG
        if not folder.is_dir():
            raise RuleboundError(f"{folder}: {'a run is a folder, not a file' if folder.exists() else 'no such run'}.")
        if not path.exists():
            raise RuleboundError(f"{folder}: not a run; it has no {CONFIG}.")
        content = read_versioned(path, "run", FORMAT_VERSION)
        if "backend" in content:
            raise RuleboundError(f"{folder}: this is a compiled program, not a trained run. Use `rulebound psl run`.")
        return cls.parse(content, str(path))

    def make_task(self, place: str) -> Task:
        task = self.recipe.make_task(place)
        if isinstance(task, Discovered):
            if not self.examples or not isinstance(self.layout, ColumnLayout):
                raise RuleboundError(f"{place}: a run from a file needs `examples` and a layout of columns.")
            task.rows = self.examples
        elif type(task.layout) is not type(self.layout):
            raise RuleboundError(f"{place}: the task {self.recipe.task} cannot use a layout of {self.layout.kind}.")
        task.layout = self.layout
        task.relations = self.relations
        if task.vocabulary != self.vocabulary:
            raise RuleboundError(f"{place}: the vocabulary does not match the layout's format.")
        return task


class Feedback(Settings):
    """Declared supervision: the rounds, how many examples in them were counterexamples, and the scores before any."""

    rounds: list[Round]
    counterexamples_seen: int
    splits_before: dict[str, dict[str, int | float]]


class Results(Settings):
    """`results.json`: what training measured. It is written last, so it marks a run as finished."""

    steps: int
    examples_seen: int
    parameters: int
    train_cpu_seconds: float
    device: str
    ranks: int = 1
    splits: dict[str, dict[str, int | float]]
    certificate: Certificate
    feedback: Feedback | None = None
    verdict: Verdict | None = None
    analysis: dict[str, Any] = pydantic.Field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        content = {**self.model_dump(mode="json", exclude={"verdict"}), "certificate": self.certificate.to_dict()}
        return content if self.verdict is None else content | self.verdict.model_dump(mode="json")


def is_started(folder: Path) -> bool:
    return (folder / CONFIG).exists()


@contextmanager
def claim(folder: Path, *, resume: bool, overwrite: bool) -> Iterator[None]:
    """Lock a folder for one trainer. It must be new or empty, or hold a run that is to be resumed or replaced."""
    check_usable(folder, resume or overwrite)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise RuleboundError(f"{folder}: another process is training this run.") from None
    except OSError as error:
        raise RuleboundError(f"{folder}: cannot write here: {error.strerror}.") from error
    try:
        # Another trainer may have come and gone between the first check and the lock.
        check_usable(folder, resume or overwrite)
        for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
        if overwrite:
            # The settings stay until new ones replace them, so the folder is a run at every moment.
            for name in (RESULTS, REPORT, WEIGHTS, METRICS, CHECKPOINT, LAYOUT, EXPORT):
                (folder / name).unlink(missing_ok=True)
            for events in folder.glob(f"{BOARD}/events.out.tfevents.*"):
                events.unlink()
            with suppress(OSError):
                (folder / BOARD).rmdir()
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()


def check_usable(folder: Path, may_hold_run: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise RuleboundError(f"{folder}: this is a file, and a run needs a folder. Choose another --out.")
    if is_started(folder):
        if not may_hold_run:
            raise RuleboundError(
                f"{folder}: this folder is in use. Choose another --out, or pass --resume to go on with the run in it "
                f"or --overwrite to replace it."
            )
        # Other tools write a config.json and a model.safetensors too, and those must never be deleted.
        content = read_json(folder / CONFIG)
        if isinstance(content, dict) and {"format_version", "recipe"} <= content.keys():
            return
    if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise RuleboundError(f"{folder}: this folder holds files that are not a run. Choose another --out.")
