"""What the trainer, the evaluation and the commands need to know of a task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from rulebound.errors import InputError, RuleboundError
from rulebound.nn.transformer import ModelSettings, Transformer
from rulebound.settings import Settings
from rulebound.structure.coordinates import NO_TARGET, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.layout import Layout
from rulebound.structure.relation import Relation

TRAINING_SPLIT = "train"
"""The split of fresh draws from the training distribution, which shows whether a model fits it."""

VALIDATION_SPLIT = "validation"
"""The split on which settings may be chosen."""

LOSSES = {"mse": 0.01, "bits_per_byte": math.inf}
"""Metrics for which less is better, each with the most that counts as fitting the training data."""


class Batch(NamedTuple):
    """What a model reads, and the targets of its last positions: `targets.shape[1]` of them.

    With a `tolerance` a target's loss is -log(p + tolerance). That is bounded, so a wrong label can be given up on.
    """

    coordinates: Coordinates
    targets: Tensor
    tolerance: float = 0.0


@dataclass(frozen=True)
class Split:
    """A named set of test problems. Splits of one `family` differ only in `length`, and are plotted as one curve.

    One that is not `scored` only shows a kind of training row. Splits that are `drawn_as` one name share their seed.
    A problem with two `sizes` has the larger as its length.
    """

    name: str
    draw: Callable[[Random, int], list[Example]]
    family: str | None = None
    length: int | None = None
    scored: bool = True
    drawn_as: str | None = None
    sizes: tuple[int, int] | None = None


class Task(ABC):
    """Draws examples, turns them into batches, and says how a model is scored and how it answers."""

    settings_type: ClassVar[type[Settings]] = Settings
    """The keys of a recipe's `[data]` table."""

    recipe: ClassVar[Mapping[str, Any]] = {}
    """For a user's own task, the settings that differ from the general recipe, by the keys that `--set` takes."""

    family: ClassVar[str | None] = None
    """The task whose recipes this one shares, where it has none of that name."""

    layout: Layout
    relations: Sequence[Relation] = ()

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = self.settings_type() if settings is None else settings

    @property
    @abstractmethod
    def vocabulary(self) -> tuple[str, ...]: ...

    @abstractmethod
    def sample(self, random: Random, count: int) -> list[Example]:
        """One training batch. All randomness must come from `random`, so that a run can be resumed exactly."""

    def draw_batch(self, random: Random, count: int) -> Batch:
        """A task can skip the detour through text here."""
        return self.batch(self.sample(random, count))

    def check(self, settings: ModelSettings) -> None:
        """Refuse a model that cannot answer this task."""
        if not settings.causal:
            raise RuleboundError("model.causal: answers are written token by token, so the model must be causal.")

    def mask(self, settings: ModelSettings) -> Tensor | None:
        """The wanted pairs (layers, heads, queries, keys), if the task's prior is a full mask and not relations."""
        return None

    def construct(self, model: Transformer) -> None:
        """Set hand-built weights."""
        raise RuleboundError("model.start: only addition and multiplication-nx2 have constructed weights.")

    def derived(self) -> dict[str, Any]:
        """Settings that follow from the data's, by dotted key. They are worked out once, for a new run."""
        return {}

    def symbol_rows(self, model: Transformer) -> tuple[dict[str, nn.Embedding], range, range]:
        """The tables that hold arbitrary symbols, by side; the rows that training shows; and those it holds out."""
        return {}, range(0), range(0)

    def pool(self, random: Random, count: int) -> Sequence[Example]:
        """The problems that `training.pool` takes its windows from."""
        return [example for _ in range(0, count, 8) for example in self.sample(random, 8)][:count]

    @abstractmethod
    def splits(self, lengths: Sequence[int]) -> list[Split]:
        """The test splits at these lengths."""

    @abstractmethod
    def locate(self, examples: Sequence[Example]) -> Coordinates:
        """Whole examples, answers included, as padded tokens with their coordinates."""

    @abstractmethod
    def batch(self, examples: Sequence[Example]) -> Batch: ...

    @abstractmethod
    def make_ends(self, settings: ModelSettings) -> tuple[nn.Module, nn.Module]:
        """A new embedder and a new readout."""

    @abstractmethod
    def loss(self, model: Transformer, batch: Batch) -> Tensor: ...

    def loss_terms(self, batch: Batch) -> int:
        """How many terms `loss` is the mean of. Ranks that share a batch weight their parts by it."""
        return batch.targets.numel() if batch.targets.is_floating_point() else int((batch.targets != NO_TARGET).sum())

    @abstractmethod
    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        """The model's answers. A bad input raises `InputError` with its index."""

    @abstractmethod
    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        """Metrics by name. The first is the one that reports plot."""


def next_token_loss(model: Transformer, batch: Batch) -> Tensor:
    logits = model(batch.coordinates, last=batch.targets.shape[1])
    scores = logits.flatten(0, 1).log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    if batch.tolerance:
        scores = ((scores.exp() + batch.tolerance) / (1 + batch.tolerance)).log()
    return nn.functional.nll_loss(scores, batch.targets.flatten(), ignore_index=NO_TARGET)


@contextmanager
def blaming(index: int) -> Iterator[None]:
    """Attribute bad input to one of several inputs."""
    try:
        yield
    except RuleboundError as error:
        raise InputError(index, str(error)) from None
