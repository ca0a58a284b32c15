"""What the trainer, the evaluation and the commands need to know of a task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rulebound.errors import InputError, RuleboundError, quote
from rulebound.nn.kernels import softmax_axis
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings
from rulebound.structure.coordinates import NO_TARGET, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.layout import Layout
from rulebound.structure.relation import Relation
from rulebound.tasks.machine import Machine

TRAINING_SPLIT = "train"
"""The split of fresh draws from the training distribution, which shows whether a model fits it."""

VALIDATION_SPLIT = "validation"
"""The split on which settings may be chosen."""

LOSSES = {"mse": 0.01, "bits_per_byte": math.inf}
"""Metrics for which less is better, each with the most that counts as fitting the training data."""

DenseDecoding = Literal["never", "unless hardened", "always"]

Item = TypeVar("Item")
Result = TypeVar("Result")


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

    def problems(self, count: int, seed: int) -> list[Example]:
        """They depend on the split's name and the seed alone, so every model meets the same ones."""
        return self.draw(Random(f"test/{self.drawn_as or self.name}/{seed}"), count)


class RowRead(NamedTuple):
    """One row, the text of its answer, and names for those tokens that the vocabulary does not name rightly."""

    coordinates: Coordinates
    answer: str
    names: Mapping[int, str] = {}


class Task(ABC):
    """Draws examples, turns them into batches, and says how a model is scored and how it answers.

    Shared code calls the methods here, whose defaults promise nothing. What only some tasks can do is in `abilities`.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    """The keys of a recipe's `[data]` table."""

    recipe: ClassVar[Mapping[str, Any]] = {}
    """For a user's own task, the settings that differ from the general recipe, by the keys that `--set` takes."""

    family: ClassVar[str | None] = None
    """The task whose recipes this one shares, where it has none of that name."""

    general_recipes: ClassVar[str] = "custom"
    """The folder of bundled recipes from which a user's subclass starts."""

    takes_cursors: ClassVar[bool] = False
    """Whether the task has the recipe `cursors`."""

    from_file: ClassVar[bool] = False
    """Whether the problems are the rows of a user's file, and not drawn by code."""

    defers_certificate: ClassVar[bool] = False
    """Whether training leaves the certificate to `certify`, since it is known to take long and to prove nothing."""

    allows_empty_outputs: ClassVar[bool] = False
    """Whether a file's row without an output is an example, and not a forgotten label."""

    closing_word: ClassVar[str] = "."
    """What ends the answer of a pretrained model that is prompted with an input."""

    dense_decoding: ClassVar[DenseDecoding] = "never"
    """When answering attends to all tokens, and so is bound by the limit on their number."""

    size_names: ClassVar[tuple[str, str]] = ("first size", "second size")
    """What the two sizes of a split measure, if it has two."""

    gives_steps = True
    """Whether what is written before a `final_answer` is a scratchpad of the task's making. Reports say so."""

    layout: Layout
    relations: Sequence[Relation] = ()
    machine: Machine | None = None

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

    def _sample_singly(self, random: Random, count: int) -> list[Example]:
        """Problems of the training distribution that share nothing, as those of one batch may share a length."""
        return [self.sample(random, 1)[0] for _ in range(count)]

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

    def make_hinted_ends(self, settings: ModelSettings, hints: int) -> tuple[nn.Module, nn.Module]:
        """As `make_ends`, with rows for so many index hints after the vocabulary."""
        raise RuleboundError("positions.scheme: index hints name columns, and this task has none.")

    def sets_baseline(self, key: str, name: str) -> bool:
        """Whether a setting in a user's `recipe` also holds in the general recipe `name`, which has no prior."""
        return key.startswith("data.")

    def has_token_loss(self) -> bool:
        """Whether `loss` is known to be `next_token_loss`."""
        return False

    @abstractmethod
    def loss(self, model: Transformer, batch: Batch) -> Tensor: ...

    def loss_terms(self, batch: Batch) -> int:
        """How many terms `loss` is the mean of. Ranks that share a batch weight their parts by it."""
        return batch.targets.numel() if batch.targets.is_floating_point() else int((batch.targets != NO_TARGET).sum())

    @abstractmethod
    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        """The model's answers. A bad input raises `InputError` with its index."""

    def row_read(self, model: Transformer, text: str, answer: str | None) -> RowRead:
        """What a model reads for an input and the given `answer`, or else its own. The last token is never read."""
        answer = self.predict(model, [text])[0] if answer is None else answer
        return RowRead(self.locate([Example(text, answer)])[:1, :], answer)

    @abstractmethod
    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        """Metrics by name. The first is the one that reports plot."""

    def answers(self, model: Transformer, inputs: Sequence[str]) -> list[tuple[str, str | None]]:
        """Each of `predict`'s answers, with a doubt about the way in which the model came to it, or None."""
        return [(answer, None) for answer in self.predict(model, inputs)]

    def matches(self, answer: str, example: Example) -> bool:
        """Whether an answer is the example's output."""
        return answer == example.output

    def exact_match(self, answers: Sequence[str], examples: Sequence[Example]) -> dict[str, float]:
        """The score of these answers, whether they come from a model or from a program."""
        right = sum(self.matches(answer, example) for answer, example in zip(answers, examples, strict=True))
        return {"exact_match": right / len(examples)}

    def farthest_coordinates(self, examples: Sequence[Example]) -> Coordinates:
        """The coordinates that a model may meet when it answers such problems. A position table must hold them."""
        return self.batch(examples).coordinates

    def check_definition(self, name: str) -> None:
        """Meet the usual mistakes in a user's new task at once, where they can be put down to its `name`."""
        if not isinstance(getattr(self, "layout", None), Layout):
            raise RuleboundError(f"{name} must define layout as a rulebound.Layout.")
        relations: object = self.relations
        if not (isinstance(relations, Sequence) and all(isinstance(one, Relation) for one in relations)):
            raise RuleboundError(
                f"{name} must define relations as a list of instances of rulebound.Relation, such as "
                f"[KeyIn('input')], not {quote(repr(relations), 80)}."
            )
        for example in self._first_examples():
            if not (isinstance(example, Example) and all(isinstance(part, str) for part in example)):
                raise RuleboundError(f"{name} must draw an Example of two strings, not {quote(repr(example), 80)}.")

    def _first_examples(self) -> list[Example]:
        return [example for seed in range(10) for example in self.sample(Random(seed), 2)]

    def check_aims(self, aims: Sequence[Sequence[str]]) -> None:  # noqa: B027
        """Refuse heads that are aimed at relations which the data settings have taken away, and say which setting."""

    def restore(self, layout: Layout, relations: Sequence[Relation], rows: Sequence[Example], place: str) -> None:
        """Take the layout, the relations and the rows that the run at `place` stores, for the task's own."""
        if type(self.layout) is not type(layout):
            raise RuleboundError(f"{place}: this run's task cannot use a layout of {getattr(layout, 'kind', '')}.")
        self.layout, self.relations = layout, relations

    def answer_limit(self, text: str) -> int:
        """The most tokens that may be written for this input."""
        raise RuleboundError("this task does not write its answers token by token.")

    def read_file(self, path: Path) -> dict[str, Example] | None:
        """The examples, by their place, of a file in a format of the task's own. None for an ordinary file."""
        return None

    def analyse_model(self, model: Transformer) -> dict[str, Any]:
        """What can be said of a trained model beyond its scores."""
        return {}

    def short_examples(self) -> Iterator[Example]:
        """Problems on which a report may draw attention, the best first."""
        return self._examples_at((3, 2, 1))

    def _examples_at(self, lengths: Sequence[int]) -> Iterator[Example]:
        for length in lengths:
            splits = self.splits([length])
            split = next((split for split in splits if split.length == length), splits[0])
            with suppress(RuleboundError):
                yield split.problems(1, 0)[0]


def next_token_loss(model: Transformer, batch: Batch) -> Tensor:
    return token_loss(model(batch.coordinates, last=batch.targets.shape[1]), batch.targets, batch.tolerance)


def token_loss(logits: Tensor, targets: Tensor, tolerance: float) -> Tensor:
    axis, precision = softmax_axis(logits), torch.promote_types(logits.dtype, torch.float32)
    scores = logits.flatten(0, 1).transpose(axis, -1).log_softmax(axis, dtype=precision).transpose(axis, -1)
    if tolerance:
        scores = ((scores.exp() + tolerance) / (1 + tolerance)).log()
    return nn.functional.nll_loss(scores, targets.flatten(), ignore_index=NO_TARGET)


@contextmanager
def blaming(index: int) -> Iterator[None]:
    """Attribute bad input to one of several inputs."""
    try:
        yield
    except RuleboundError as error:
        raise InputError(index, str(error)) from None


def for_each(work: Callable[[Item], Result], inputs: Sequence[Item]) -> list[Result]:
    """The result for each input. A bad one raises `InputError` with its index."""
    results = []
    for index, one in enumerate(inputs):
        try:
            results.append(work(one))
        except RuleboundError as error:
            raise InputError(index, str(error)) from None
    return results
