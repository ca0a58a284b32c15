"""A run's folder: the files in it, and their format."""

from pathlib import Path
from typing import Any, Self

import pydantic

from rulebound.certificate.record import Certificate
from rulebound.errors import RuleboundError
from rulebound.files import read_versioned
from rulebound.rules import registry as _registry  # noqa: F401 (it registers the kinds' tasks and layouts)
from rulebound.rules.shared.rule import LAYOUT, PROGRAM, QUESTIONS
from rulebound.rules.shared.verdict import Verdict
from rulebound.runs.own_classes import as_stored, restored_layout, restored_relations, with_subclasses
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.layouts.stored import StoredLayout
from rulebound.structure.relation import StoredRelation
from rulebound.tasks.registry import import_task, is_imported
from rulebound.tasks.task import Task
from rulebound.training.callbacks import Stopped
from rulebound.training.loop import Round, Stop
from rulebound.training.recipe import Recipe
from rulebound.version import __version__

FORMAT_VERSION = 3
"""Version 2 added machines, ensembles and a file's evidence, and no longer stores a relation's subclass as its base.

Version 3 added checksums, and stores made-up rows where the earlier ones have rows of the user's.
"""

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
METRICS = "metrics.jsonl"
RESULTS = "results.json"
REPORT = "report.html"
CHECKPOINT = "checkpoint.safetensors"
EVIDENCE = "evidence.safetensors"
EXPORT = "model.onnx"
TENSORBOARD = "tensorboard"

EDITABLE_FILES = (LAYOUT, QUESTIONS, PROGRAM)
"""What a run writes for the user to change. Results have their hashes, so that an edit is never thrown away."""

RUN_FILES = (CONFIG, LAYOUT, EVIDENCE, QUESTIONS, PROGRAM, CHECKPOINT, METRICS, WEIGHTS, RESULTS, REPORT, EXPORT)
"""Every file that belongs to a run, in the order of writing. Any other file in its folder is the user's."""


class Config(Settings):
    """`config.json`. A run keeps its own layout and relations, so a task's later defaults cannot change it.

    A run from a file gets its `examples` when it is finished: see `made_up_rows`.
    """

    format_version: int
    written_by: str
    seed: int = pydantic.Field(ge=0, lt=2**63)
    recipe: Recipe
    vocabulary: tuple[str, ...]
    layout: StoredLayout
    relations: tuple[StoredRelation, ...]
    examples: tuple[Example, ...] = ()
    file: str = ""  # the name of the file of examples, without its folder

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
            **as_stored(task.layout, task.relations),
        }
        return cls.parse(content, "The run's settings")

    @classmethod
    def read(cls, folder: Path, task: str | type[Task] | None = None) -> Self:
        """`task` stands in for a user's task that the run names, whose module may have moved since."""
        path = folder / CONFIG
        if not folder.is_dir():
            raise RuleboundError(f"{folder}: {'a run is a folder, not a file' if folder.exists() else 'no such run'}.")
        if not path.exists():
            raise RuleboundError(f"{folder}: not a run; it has no {CONFIG}.")
        content = read_versioned(path, "run", FORMAT_VERSION)
        if "backend" in content:
            raise RuleboundError(f"{folder}: this is a compiled program, not a trained run. Use `rulebound psl run`.")
        # A task's module may register names that the run needs, so it is imported first.
        name = None if task is None or not _names_users_task(content) else import_task(task)
        config = cls.parse(content, str(path))
        if not is_imported(config.recipe.task):
            return config
        recipe = config.recipe.model_copy(update={"task": name or config.recipe.task})
        relations = config.relations
        if config.format_version == 1:
            relations = with_subclasses(relations, recipe.make_task(str(path)).relations)
        return config.model_copy(update={"recipe": recipe, "relations": relations})

    def make_task(self, place: str) -> Task:
        task = self.recipe.make_task(place)
        layout, relations = restored_layout(self.layout, task, place), restored_relations(self.relations, task, place)
        task.restore(layout, relations, self.examples, place)
        if task.vocabulary != self.vocabulary:
            raise RuleboundError(f"{place}: the vocabulary does not match the layout's format.")
        return task


def _names_users_task(content: dict[str, Any]) -> bool:
    recipe = content.get("recipe")
    return isinstance(recipe, dict) and is_imported(str(recipe.get("task")))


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
    stops: list[Stop] = pydantic.Field(default_factory=list)
    stopped: Stopped | None = None
    verdict: Verdict | None = None
    analysis: dict[str, Any] = pydantic.Field(default_factory=dict)
    files_sha256: dict[str, str] = pydantic.Field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        content = self.model_dump(mode="json", exclude={"verdict", "files_sha256"})
        content["certificate"] = self.certificate.to_dict()
        return content if self.verdict is None else content | self.verdict.model_dump(mode="json")


def is_started(folder: Path) -> bool:
    return (folder / CONFIG).exists()


def is_finished(folder: Path) -> bool:
    return (folder / RESULTS).exists()
