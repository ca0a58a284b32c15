"""What only some tasks can do: write an answer in columns, or train the members of an ensemble."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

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


def in_columns(task: Task) -> InColumns:
    if not isinstance(task, InColumns):
        raise RuleboundError("this task does not write its answer in columns.")
    return task
