"""Scoring a model on a task's test splits."""

from collections.abc import Sequence
from random import Random
from typing import Any

from rulebound.errors import InputError, RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.tasks.task import Example, Split, Task

Scores = dict[str, dict[str, Any]]
"""For each split, its metrics by name and `count`."""

MAX_SPLIT_SYMBOLS = 200_000_000


def draw_split(split: Split, count: int, seed: int) -> list[Example]:
    """A split's problems. They depend on its name and the seed alone, so every model meets the same ones."""
    if count < 1:
        raise RuleboundError(f"The count must be at least 1, not {count}.")
    if split.length is not None and split.length < 1:
        raise RuleboundError(f"A length must be at least 1, not {split.length}.")
    if count * max(split.length or 0, 100) > MAX_SPLIT_SYMBOLS:
        raise RuleboundError(
            f"{count:,} problems of the split {split.name} exceed the limit of {MAX_SPLIT_SYMBOLS:,} for count times "
            f"length. Ask for fewer or shorter ones."
        )
    return split.draw(Random(f"test/{split.name}/{seed}"), count)


def evaluate(model: Transformer, task: Task, lengths: Sequence[int], count: int, seed: int = 0) -> Scores:
    splits = task.splits(list(dict.fromkeys(lengths)))
    scores = {}
    with track("Evaluating", sum(split.length or 1 for split in splits)) as advance:
        # The longest goes first, so that a length the model cannot take is refused at once.
        for split in sorted(splits, key=lambda split: -(split.length or 0)):
            try:
                scores[split.name] = score(model, task, draw_split(split, count, seed))
            except InputError as error:
                raise RuleboundError(f"The split {split.name} cannot be evaluated: {error.reason}") from None
            advance(split.length or 1)
    return {split.name: scores[split.name] for split in splits}


def score(model: Transformer, task: Task, examples: Sequence[Example]) -> dict[str, Any]:
    return {**task.score(model, examples), "count": len(examples)}
