"""Recipes: the settings of a model and its training, from TOML files and `--set`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator

from rulebound import psl
from rulebound.analysis.evaluation import draw_split
from rulebound.errors import RuleboundError, quote
from rulebound.files import is_file, read_toml
from rulebound.nn import cursor_prior
from rulebound.nn.attention import ChosenModelSettings, attention_keys
from rulebound.nn.cursor_prior import CursorSettings
from rulebound.nn.positions.schemes import SCHEMES, ChosenSettings, PositionScheme, PositionSettings, scheme_keys
from rulebound.nn.settings import ModelSettings
from rulebound.nn.symbols import SymbolSettings
from rulebound.psl.qkvl.tables import to_qkvl
from rulebound.psl.sources import is_folder
from rulebound.settings import Settings, suggest
from rulebound.structure.hints import Hints, hint_numbers
from rulebound.tasks.registry import is_imported, task_type
from rulebound.tasks.task import Task

DEFAULT = "default"
MAX_PARAMETERS = 2_000_000_000  # 32 GB with gradients and Adam's moments; more is likely a slip in a setting
BUNDLED = Path(__file__).parent.parent / "recipes"
FREE_ON_RESUME = (
    *("description", "teacher.program"),  # teacher.sha256 stands for the program
    *("training.compile", "training.graphs", "training.workers", "training.tensorboard"),
)

Rate = Annotated[float, Field(ge=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]


class PriorSettings(Settings):
    enabled: bool = False
    aims: tuple[tuple[str, ...], ...] = ()
    layer_aims: tuple[tuple[tuple[str, ...], ...], ...] = ()
    strength: float = Field(default=6.0, ge=0, le=1e6)
    variant: Literal["designed", "random", "merged-heads", "same-layers"] = "designed"
    keep: tuple[str, ...] = ()
    harden: bool = False
    harden_at: Share = 0.6


class TrainingSettings(Settings):
    steps: int = Field(default=1000, ge=0, le=10**9)
    batch_size: int = Field(default=32, ge=1, le=65536)
    rule: str = ""
    """The kind of rule that a coded task's model is hardened into after training, if any."""

    fit: Share = 0.0
    """Training ends soon after this share of fresh problems is right. At 0 it takes all its steps."""

    members: int = Field(default=1, ge=1, le=100)
    patience: int = Field(default=0, ge=0, le=10)
    average: Share = 0.0
    pool: int = Field(default=0, ge=0, le=10**7)
    tolerance: Share = 0.0
    optimiser: Literal["adam", "muon", "muon32"] = "adam"
    learning_rate: Rate = 0.01
    embedding_rate: Rate | None = None
    gate_rate: Rate = 0.1
    fast_null: bool = False
    muon_rate: Rate = 0.02
    weight_decay: Rate = 0.0
    embedding_decay: Rate = 0.0
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.95)
    clip: float = Field(default=1.0, gt=0)
    warmup: Share = 0.05
    hold: Share = 0.0
    decay: Literal["cosine", "linear"] = "cosine"
    final_rate: Share = 0.02
    sharpen: tuple[Share, Share] = (0.0, 0.0)
    precision: Literal["float32", "bfloat16"] = "float32"
    loops: bool = False
    """On one CPU thread, the layers that `training/compiled` knows run as compiled loops."""

    compile: bool = False
    draw: Literal["host", "device"] = "host"
    graphs: bool = False
    workers: int = Field(default=0, ge=0, le=64)
    tensorboard: bool = False
    threads: int = Field(default=1, ge=1, le=1024)
    log_every: int = Field(default=10, ge=1)
    checkpoint_seconds: float = Field(default=2.0, ge=0)


class TeacherSettings(Settings):
    program: str = ""
    """A PSL program's file, folder or bundled name. Without one there is no teacher."""

    weight: Rate = 1.0
    guide: Share = 0.0
    rounds: int = Field(default=1, ge=1, le=256)
    sha256: str = ""
    """Of the program's productions. It is filled in for a new run, so that no other program can resume it."""


class FeedbackSettings(Settings):
    rounds: int = Field(default=0, ge=0, le=1000)
    steps: int = Field(default=200, ge=1, le=10**9)
    share: Share = 0.25
    rate: Share = 0.5


class EvaluationSettings(Settings):
    lengths: tuple[Annotated[int, Field(ge=1, le=1_000_000)], ...] = (10, 20, 50, 100)
    count: int = Field(default=100, ge=1, le=1_000_000)
    on_device: bool = False


class Recipe(Settings):
    """Everything that decides a run, but for its seed. The keys of `data` belong to the task."""

    task: str
    name: str = DEFAULT
    description: str = ""
    data: dict[str, Any] = Field(default_factory=dict)
    model: ChosenModelSettings = ModelSettings()
    positions: ChosenSettings = PositionSettings()
    prior: PriorSettings = PriorSettings()
    symbols: SymbolSettings = SymbolSettings()
    training: TrainingSettings = TrainingSettings()
    cursors: CursorSettings = CursorSettings()
    teacher: TeacherSettings = TeacherSettings()
    feedback: FeedbackSettings = FeedbackSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        count = self.block_weights + self.positions.size * self.positions.kind.has_table * self.model.width
        if count > MAX_PARAMETERS:
            raise ValueError(f"a model of about {count:,} parameters exceeds the limit of {MAX_PARAMETERS:,}")
        if self.training.pool and not self.sees_windows:
            raise ValueError(
                "training.pool needs one layer, a prior and no position scheme; set it to 0, or compare schemes and "
                "depths from the recipe coupled or vanilla"
            )
        if self.training.fit and (self.training.members > 1 or self.training.rule or self.training.pool):
            raise ValueError("training.fit is for one model that trains on whole problems; set it to 0")
        if self.training.fit and (self.prior.harden or any(self.training.sharpen)):
            raise ValueError("training.fit may end training before it hardens or sharpens; set it to 0")
        if self.training.graphs and self.training.draw != "device":
            raise ValueError('training.graphs needs batches of fixed shapes; set training.draw to "device"')
        return self

    @property
    def block_weights(self) -> int:
        """About how many weights each token passes through."""
        model = self.model
        rows = 4 * model.heads * model.head_width + 3 * model.feed_forward * model.feed_forward_layers
        return model.layers * rows * model.width

    @property
    def sees_windows(self) -> bool:
        """Whether an output depends only on the keys that its query is related to."""
        return self.model.layers == 1 and self.prior.enabled and self.positions.scheme == "none"

    def make_task(self, place: str = "The recipe") -> Task:
        kind = task_type(self.task)
        return kind(kind.settings_type.parse(self.data, place, "data."))

    def updated(self, overrides: Mapping[str, Any], place: str = "--set") -> "Recipe":
        """A copy with dotted keys replaced, and with the task's defaults written out so that they cannot drift."""
        content = self.model_dump(mode="json")
        known = [key for key in Recipe.key_names() if "." in key]
        known += task_type(self.task).settings_type.key_names("data.")
        known += sorted({f"positions.{key}" for key in scheme_keys()}.difference(known))
        known += sorted({f"model.{key}" for key in attention_keys()}.difference(known))
        if not isinstance(overrides, Mapping):
            raise RuleboundError(
                f"Settings must be a dict such as {{'training.steps': 500}}, not {type(overrides).__name__}."
            )
        changes = flatten(overrides)
        if changes.get("positions.scheme", self.positions.scheme) != self.positions.scheme:
            content["positions"] = {key: content["positions"][key] for key in PositionSettings.model_fields}
        if changes.get("model.attention", self.model.attention) != self.model.attention:
            content["model"] = {key: content["model"][key] for key in ModelSettings.model_fields}
        for key, value in changes.items():
            if key not in known:
                if key.startswith("positions.") and isinstance(scheme := changes.get("positions.scheme"), str):
                    SCHEMES.find(scheme)  # a missing plug-in is the likelier cause
                raise RuleboundError(f"{place}: unknown setting {quote(key)}.{suggest(key, known)}")
            table, name = key.split(".", 1)
            content[table][name] = value
        recipe = Recipe.parse(content, place)
        return recipe.model_copy(update={"data": recipe.make_task(place).settings.model_dump(mode="json")})

    def completed(self) -> "Recipe":
        """With the settings that follow from the position scheme and from the task's data."""
        task = self.make_task()
        self.check_structure(task)
        data = task.settings.model_dump()
        unset = {f"data.{key}": value for key, value in self.positions.kind.format if data.get(key, "") is None}
        recipe = self.updated(unset | task.derived()).with_teacher_digest()
        return recipe.updated(recipe._room()) if self.positions.grow else recipe

    def with_teacher_digest(self) -> "Recipe":
        """A teacher counts by its productions, so that a changed program gets a new run and a moved one does not."""
        digest = ""
        if self.teacher.program:
            try:
                program = psl.compile(self.teacher.program).program
            except RuleboundError as error:
                raise RuleboundError(f"teacher.program: {error}") from None
            digest = hashlib.sha256(repr(to_qkvl(program)).encode()).hexdigest()
        return self.model_copy(update={"teacher": self.teacher.model_copy(update={"sha256": digest})})

    def check_structure(self, task: Task) -> None:
        """Refuse a scheme or a prior that needs what the task does not give."""
        kind = self.positions.kind
        if (kind.reads_levels or kind.hinted) and not task.layout.id_levels:
            plain = [name for name, other in SCHEMES.items() if not (other.reads_levels or other.hinted)]
            raise RuleboundError(
                f"positions.scheme: {self.positions.scheme} reads a layout's levels, and the task {self.task} has "
                f"none. Give the task a `layout`, or use one of {', '.join(plain)}."
            )
        if self.prior.enabled and not task.relations and task.mask(self.model) is None:
            raise RuleboundError(f"prior.enabled: a prior needs relations, and the task {self.task} has none.")

    def _room(self) -> dict[str, int]:
        """The table and the hints that the longest problems need, in training or in testing."""
        task, positions = self.make_task(), self.positions
        size, hints = positions.size, positions.hints
        if not positions.kind.has_table and not positions.kind.hinted:
            return {}
        with torch.random.fork_rng(devices=[]):
            scheme = PositionScheme(positions, task.layout.id_levels, self.model.width, heads=self.model.heads)
        longest = max((*self.evaluation.lengths, *(self.data.get(key, 0) for key in ("max_length", "max_operands"))))
        for split in task.splits([longest] if longest else []):
            coordinates = task.farthest_coordinates(draw_split(split, 1, 0))
            if positions.kind.hinted:
                hints = max(hints, int(hint_numbers(coordinates)[0].max()) + 1)
                coordinates = Hints(0, hints).insert(coordinates)[0]
            size = max(size, int(scheme.number(coordinates).max()))
        return {"positions.size": size, "positions.hints": hints}

    def with_data(self, overrides: Mapping[str, Any]) -> "Recipe":
        """Like `updated`, for a model that exists already: only the problems can change."""
        recipe = self.updated(overrides)
        for key in flatten(overrides):
            if not key.startswith("data."):
                raise RuleboundError(f"--set: only data.* settings apply to an evaluation, not {quote(key)}.")
        return recipe

    def flattened(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))


def _recipe_files(task: str) -> dict[str, Path]:
    kind = task_type(task)
    folders = [kind.general_recipes] if is_imported(task) else [kind.family or task, task]
    if kind.takes_cursors:
        folders.append(cursor_prior.KIND)
    return {path.stem: path for folder in folders for path in (BUNDLED / folder).glob("*.toml")}


def recipe_names(task: str) -> list[str]:
    return sorted(_recipe_files(task), key=lambda name: (name != DEFAULT, name))


def usable_recipes(task: str) -> list[Recipe]:
    """A family's recipe `prior` serves only those of its tasks that have relations."""
    recipes = (bundled_recipe(task, name) for name in recipe_names(task))
    return [recipe for recipe in recipes if recipe.name != "prior" or recipe.make_task().relations]


def bundled_recipe(task: str, name: str = DEFAULT) -> Recipe:
    paths = _recipe_files(task)
    if name not in paths:
        raise RuleboundError(f"The task {task} has no recipe named {quote(name)}.{suggest(name, recipe_names(task))}")
    recipe = read_recipe(paths[name], task)
    if not is_imported(task):
        return recipe
    return recipe.updated(_own_settings(recipe.make_task(), name, recipe.prior.enabled), f"{task}.recipe")


def _own_settings(task: Task, name: str, with_prior: bool) -> dict[str, Any]:
    """What a user's task changes in the general recipe `name`. One with a prior gets a head for each relation."""
    own = flatten(task.recipe)
    if name == cursor_prior.KIND:
        return {key: value for key, value in own.items() if key.startswith(("data.", "evaluation.", "cursors."))}
    if with_prior:
        aims = own.get("prior.aims", [[relation.label] for relation in task.relations])
        return {"model.heads": max(1, len(aims)), "prior.aims": aims, **own}
    return {key: value for key, value in own.items() if task.sets_baseline(key, name)}


def read_recipe(path: Path, task: str | None = None) -> Recipe:
    """Read a TOML file. With `base = "NAME"` it gives only what differs from that bundled recipe of its task.

    A `task` stands in for the one that the file names.
    """
    content = read_toml(path, "recipe")
    if "grid" in content or "seeds" in content:
        raise RuleboundError(f"{path}: this is a sweep. Run it with `rulebound sweep`.")
    base = content.pop("base", None)
    heading = {key: content.pop(key) for key in ("task", "name", "description") if key in content}
    recipe = Recipe.parse({"name": path.stem, **heading, **({"task": task} if task else {})}, str(path))
    if base is not None:
        own = {"name": recipe.name, "description": recipe.description}
        recipe = bundled_recipe(recipe.task, str(base)).model_copy(update=own)
    return recipe.updated(with_program_beside(path, flatten(content)), str(path))


def with_program_beside(path: Path, changes: dict[str, Any]) -> dict[str, Any]:
    """The settings of the file at `path`, whose teacher's program is first looked for in the same folder."""
    if isinstance(name := changes.get("teacher.program"), str) and name:
        program = path.parent / name
        if is_file(program) or is_folder(program):
            return changes | {"teacher.program": str(program)}
    return changes


def flatten(content: Mapping[str, Any]) -> dict[str, Any]:
    flat = {}
    for key, value in content.items():
        flat.update(
            {f"{key}.{name}": inner for name, inner in value.items()} if isinstance(value, dict) else {key: value}
        )
    return flat
