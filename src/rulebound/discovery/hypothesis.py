"""What discovery is asked, and what each kind of hypothesis about a file must give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rulebound.discovery.rows import distinct_rows
from rulebound.nn.transformer import Transformer
from rulebound.runs.train_run import Files
from rulebound.runs.verdict import Verdict
from rulebound.structure.example import Example
from rulebound.tasks.task import Task
from rulebound.training.recipe import Recipe

TRY_APPROXIMATE = "If the data has exceptions, pass --approximate for a model that is right as often as it can be."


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

    @cached_property
    def rows(self) -> list[Example]:
        return distinct_rows(self.examples, self.path)

    @cached_property
    def empty_lines(self) -> list[int]:
        """The lines with an input and no output. A machine may explain them; otherwise their labels are missing."""
        return [line for line, example in self.examples.items() if example.input and not example.output]


class Hypothesis(ABC):
    """A rule that may explain a file, with the recipe and the task on which a model learns it."""

    recipe: Recipe
    task: Task

    @abstractmethod
    def judge(self, model: Transformer) -> tuple[Verdict, Files]:
        """The verdict on the trained model, and what else its run must keep."""
