"""The interface of a kind of rule. Code outside `rules` knows rules by nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

from torch import Tensor

from rulebound.analysis.evaluation import warn_of_conflicts
from rulebound.blocks import Block, Table, Text
from rulebound.certificate.columns import ColumnProof
from rulebound.certificate.proof import Proof, UnsupportedError
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.rules.shared.description import describe_disputes
from rulebound.rules.shared.file_task import FileTask
from rulebound.rules.shared.rows import MIN_ROWS, distinct_rows
from rulebound.rules.shared.verdict import Verdict
from rulebound.structure.example import Example
from rulebound.tasks.bases.shaped import FORMAT_SETTINGS
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task
from rulebound.training.loop import Trainer
from rulebound.training.recipe import Recipe

TRY_APPROXIMATE = "If the data has exceptions, pass --approximate for a model that is right as often as it can be."

LAYOUT = "layout.toml"
QUESTIONS = "questions.csv"
PROGRAM = "template.psl"
Files = Mapping[str, str]
"""Those of `LAYOUT`, `QUESTIONS` and `PROGRAM` that a run writes for the user to read or edit, with their text."""

Paragraph = str | list[str]
"""A text to be wrapped, or several lines that stand together."""


@dataclass(frozen=True)
class Request:
    """A file's examples by line, and what the user asked for."""

    path: Path
    examples: dict[int, Example]
    recipe: Recipe
    settings: Mapping[str, Any]
    seed: int
    device: str
    layout: Path | None = None
    allow_noise: bool = False
    skip_bad_rows: bool = False
    dev: dict[int, Example] | None = None
    columns: int = 1  # joined into each input; `example_files.columns.split_cells` gives several back
    min_rows: int = MIN_ROWS  # that of the kind which is being tried

    @cached_property
    def rows(self) -> list[Example]:
        return distinct_rows(self.examples, self.path, self.min_rows)

    @cached_property
    def empty_lines(self) -> list[int]:
        """The lines with an input and no output. A machine may explain them; otherwise their labels are missing."""
        return [line for line, example in self.examples.items() if example.input and not example.output]


class Prediction(NamedTuple):
    """A model's answer, and why the rows that it learned from do not vouch for it, or None."""

    answer: str
    doubt: str | None


class Alternative(NamedTuple):
    """An answer, and the chance that it is right."""

    answer: str
    confidence: float


class Ranking(NamedTuple):
    """The best answer to an input, the doubt about it or None, its confidence, and the `top` answers from it on."""

    answer: str
    doubt: str | None
    confidence: float
    top: list[Alternative]


@dataclass(frozen=True)
class Stored:
    """A rule as its run keeps it: JSON and tensors, never code. `path` is the file that it was read from."""

    content: Any
    tensors: dict[str, Tensor] = field(default_factory=dict)
    path: Path = Path()


class Finished(NamedTuple):
    """A rule once its model is trained. One from a file has a verdict."""

    rule: "Rule"
    verdict: Verdict | None = None
    files: Files = MappingProxyType({})


class Candidate(Protocol):
    """A rule before its model is trained. One that needs nothing from training is its own candidate."""

    def task(self) -> Task: ...

    def recipe(self, base: Recipe) -> Recipe: ...

    def finish(self, model: Transformer) -> Finished:
        """After training: gather evidence, calibrate, or harden the model in place."""


@runtime_checkable
class Trains(Protocol):
    """A candidate whose model needs a trainer of its own."""

    def trainer(self, recipe: Recipe, task: Task, seed: int, *arguments: Any) -> Trainer:
        """The arguments are those of `Trainer`."""


@runtime_checkable
class Ranker(Protocol):
    """A rule that has several answers to an input, each with a confidence."""

    def rank(self, model: Transformer, inputs: Sequence[str], top: int) -> list[Ranking]: ...


class Rule(ABC):
    """Structure that was found in a file or learned on a task. The answers always come from the model."""

    kind: ClassVar[str]
    """The name under which the class is registered and its runs are stored."""

    tasks: ClassVar[Mapping[str, type[Task]]] = {}
    """The kind's own tasks, by the names that its recipes give."""

    min_rows: ClassVar[int] = MIN_ROWS
    """The fewest different rows in which it can be found."""

    max_columns: ClassVar[int] = 1
    """The most input columns that it takes."""

    is_exact: ClassVar[bool] = True
    """If not, no proof can apply, and a machine that is named for `certify` is not even imported."""

    withholds: ClassVar[bool] = True
    """Whether an answer in doubt is kept back unless the guess is asked for."""

    has_model: ClassVar[bool] = True
    """If not, a program answers, and the run's transformer is never trained or called."""

    module_holds: ClassVar[str] = "rule"
    """What `python_source` computes answers from: the `rule` or the `weights`."""

    @classmethod
    def find(cls, request: Request) -> Candidate | None:
        """A rule of this kind that explains a file, if there is one."""
        return None

    @classmethod
    def for_task(cls, task: Task) -> Candidate:
        """The rule that a model of a coded task will be hardened into."""
        raise RuleboundError(f"training.rule: a rule of the kind {cls.kind} is found in a file of examples.")

    @abstractmethod
    def task(self) -> Task: ...

    def recipe(self, base: Recipe) -> Recipe:
        """How a model learns a file. A coded task keeps the recipe that named this kind."""
        return base

    def finish(self, model: Transformer) -> Finished:
        return Finished(self)

    def doubts(self, answered: Sequence[Example]) -> list[str | None]:
        """For each input with the model's answer, why the rule does not vouch for it, or None."""
        return [None] * len(answered)

    def answer(self, model: Transformer, inputs: Sequence[str]) -> list[Prediction]:
        answers = self.task().answers(model, inputs)
        doubts = self.doubts([Example(text, answer) for text, (answer, _) in zip(inputs, answers, strict=True)])
        return [Prediction(answer, own or doubt) for (answer, own), doubt in zip(answers, doubts, strict=True)]

    def check_rows(self, examples: dict[int, Example], path: Path) -> None:
        """Warn of what is amiss with rows that are to be scored."""
        warn_of_conflicts(examples, path)

    def fixed_settings(self, keys: Collection[str]) -> Collection[str]:
        """Which of its task's settings an evaluation cannot change."""
        return FORMAT_SETTINGS

    def proofs(self, model: Transformer, reference: Machine | None) -> Iterator[Proof[Any]]:
        """Against the `reference`, or else this rule: at least one, narrowest first. Training checks the first.

        A kind whose model keeps to its task's columns yields `ColumnProof(self.task(), reference)`.
        """
        raise UnsupportedError(f"no proof covers a {self.kind} rule")

    def words(self, verdict: Verdict | None) -> list[str]:
        """The rule in a few plain sentences."""
        return [] if verdict is None else verdict.layout

    def tables(self, verdict: Verdict | None) -> list[Table]:
        """The rule as `explain` shows it."""
        return []

    def to_dict(self) -> dict[str, Any]:
        """What `explain --json` has beside the words and the tables."""
        return {}

    def describe(self, verdict: Verdict | None, examples: Sequence[Example]) -> list[Block]:
        """The rule as a report shows it, drawn on one of the `examples`, whose answers are not in doubt."""
        return [*map(Text, self.words(verdict)), *self.tables(verdict)]

    def describe_verdict(self, verdict: Verdict) -> list[Block]:
        """What a report shows under the verdict and its reason."""
        return describe_disputes(verdict)

    def will_doubt(self) -> str:
        """Which answers get a doubt, as the rest of a sentence that begins with "It will doubt"."""
        return (
            "an input with a shape, a length or a run of symbols that the rows do not show, an answer that needs a "
            "step which they leave open, and one on which another rule that fits them answers otherwise"
        )

    def gives_away(self) -> str:
        """What the model is told, and so did not learn."""
        return f"The model is given the structure of its {self.kind} rule."

    def shown_task(self, task: Task, answers: Callable[[list[str]], list[Prediction]]) -> Task:
        """The task whose examples a report draws. Of made-up rows, it keeps any whose answers are not withheld."""
        if not (isinstance(task, FileTask) and self.withholds):
            return task
        inputs = [row.input for row in task.excerpt() if task.can_read(row.input)]
        sure = {text for text, (_, doubt) in zip(inputs, answers(inputs), strict=True) if doubt is None}
        return task.keeping_rows(lambda row: row.input in sure) if sure else task

    def check_exportable(self) -> None:  # noqa: B027
        """Refuse to export a model that cannot answer by itself."""

    def check_graph(self) -> None:
        """Refuse to export as ONNX a model that is no fixed graph of operations."""
        self.check_exportable()

    def python_source(self, model: Transformer, docstring: Sequence[Paragraph]) -> str:
        """A module with `predict(text)` and `answer(text)` that needs NumPy at most."""
        raise RuleboundError(f"a {self.kind} rule cannot be written as Python. Use --to onnx.")

    @abstractmethod
    def save(self) -> Stored: ...

    @classmethod
    @abstractmethod
    def load(cls, stored: Stored, task: Task, model: Transformer) -> Self: ...


def proofs_of(
    rule: Rule | None, model: Transformer, task: Task, reference: Machine | None = None
) -> Iterator[Proof[Any]]:
    """A run's proofs, with or without a rule. A refusal is raised only once the first is asked for."""
    if rule is None:
        yield ColumnProof(task, reference)
    else:
        yield from rule.proofs(model, reference or task.machine)
