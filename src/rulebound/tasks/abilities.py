"""What only some tasks can do. Shared code asks for one of these abilities, and never for a task's class."""

from collections.abc import Hashable, Sequence
from random import Random
from typing import Any, Protocol, runtime_checkable

import torch

from rulebound.errors import RuleboundError
from rulebound.structure.example import Example
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.tasks.task import Batch, Task


@runtime_checkable
class InColumns(Protocol):
    """A task that writes its answer column by column under the input, as a certificate assumes."""

    def column_layout(self) -> ColumnLayout: ...

    def batch_at_once(self, examples: Sequence[Example]) -> Batch:
        """What `batch` gives, sooner."""

    def overridden_step(self) -> str | None:
        """A method between text and tokens that is not the plain one of columns."""

    def own_target(self, example: Example) -> list[int] | None:
        """The tokens that the model should write, or None if the layout's format alone fixes them."""

    def fits_training(self, example: Example) -> bool:
        """Whether a counterexample is no longer than training's problems, and so may be fed back."""


@runtime_checkable
class EnsembleTask(Protocol):
    """A task that several models answer together."""

    def member(self, number: int) -> Task:
        """The task as one member learns it."""

    def held_out_batches(self, member: int) -> list[Batch]:
        """Rows that a member does not train on, and by which it may stop."""


@runtime_checkable
class Codec(Protocol):
    """A task whose answers are written token by token. A prompt's *shape* is what the last three must know of it."""

    def encode(self, text: str) -> tuple[list[int], Hashable]: ...

    def room(self, shape: Any) -> int: ...

    def target(self, example: Example, shape: Any) -> list[int]: ...

    def read(self, written: list[int], shape: Any) -> str: ...


@runtime_checkable
class DrawsRows(Protocol):
    """A task whose training problems can be drawn as whole rows of tokens, on a generator's device."""

    @property
    def longest_on_device(self) -> int | None:
        """The longest problem of training, or None if `draw_rows` is not known to give what `draw` does."""

    def training_length(self, random: Random) -> int: ...

    def draw(self, random: Random, length: int) -> Example: ...

    def draw_rows(self, generator: torch.Generator, count: int, length: int) -> torch.Tensor: ...

    def batch(self, examples: Sequence[Example]) -> Batch: ...


def in_columns(task: Task) -> InColumns:
    if not isinstance(task, InColumns):
        raise RuleboundError("this task does not write its answer in columns.")
    return task
