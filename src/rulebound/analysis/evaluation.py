"""Scoring a model on a task's test splits."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rulebound.errors import InputError, RuleboundError, RuleboundWarning, quote
from rulebound.example_files.columns import read_rows
from rulebound.example_files.pairs import Pairs
from rulebound.example_files.reader import check_consistent
from rulebound.example_files.tables import FILE_FLAGS, FileOptions
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.progress import track
from rulebound.structure.example import Example
from rulebound.tasks.task import LOSSES, Split, Task

Scores = dict[str, dict[str, Any]]
"""For each split, its metrics by name and `count`."""

RowCheck = Callable[[dict[int, Example], Path], None]
Scorer = Callable[[Sequence[Example]], dict[str, float]]
"""Answers some problems, by whatever means, and returns metrics by name."""

FITTED = 0.95
"""Below this median score on its training distribution, a recipe says nothing about generalisation."""

MAX_SPLIT_SYMBOLS = 200_000_000  # count times length; a split is held in memory whole


class DataFile(NamedTuple):
    """With `pairs`, the examples are in memory, and `path` only names them in messages."""

    path: Path
    options: FileOptions
    pairs: Pairs | None = None
    input_columns: Sequence[str] = ()


def data_file(
    data: str | os.PathLike[str] | Pairs | None, options: FileOptions, columns: Sequence[str] = ()
) -> DataFile | None:
    if data is None and options != FileOptions():
        raise RuleboundError(f"{FILE_FLAGS} need --data.")
    if isinstance(data, str | os.PathLike):
        return DataFile(Path(data), options, None, columns)
    return None if data is None else DataFile(Path("data"), options, data, columns)


def draw_split(split: Split, count: int, seed: int) -> list[Example]:
    """A split's problems, if the count and the length are within the limits."""
    if count < 1:
        raise RuleboundError(f"The count must be at least 1, not {count}.")
    if split.length is not None and split.length < 1:
        raise RuleboundError(f"A length must be at least 1, not {split.length}.")
    if count * max(split.length or 0, 100) > MAX_SPLIT_SYMBOLS:
        raise RuleboundError(
            f"{count:,} problems of the split {split.name} exceed the limit of {MAX_SPLIT_SYMBOLS:,} for count times "
            f"length. Ask for fewer or shorter ones."
        )
    return split.problems(count, seed)


def evaluate(model: Transformer, task: Task, lengths: Sequence[int], count: int, seed: int = 0) -> Scores:
    with evaluating(model):
        return _score_splits(partial(task.score, model), task, lengths, count, seed)


def fits(metric: str, value: float) -> bool:
    """Whether this score on the training distribution lets a model's other scores count."""
    return value <= LOSSES[metric] if metric in LOSSES else value >= FITTED


def warn_of_conflicts(examples: dict[int, Example], path: Path) -> None:
    """Rows that give one input two outputs cannot all be answered rightly."""
    try:
        check_consistent(examples, path)
    except RuleboundError as error:
        warnings.warn(str(error), RuleboundWarning, stacklevel=1)


def evaluate_as_asked(
    scorer: Scorer,
    task: Task,
    lengths: Sequence[int] | None,
    usual_lengths: Sequence[int],
    data: DataFile | None,
    count: int,
    seed: int,
    check_rows: RowCheck = warn_of_conflicts,
) -> Scores:
    """Score the file `data` as the split `data`; and the task's splits, unless a file but no length is given."""
    if lengths is not None and not (isinstance(lengths, Sequence) and all(isinstance(one, int) for one in lengths)):
        raise RuleboundError(f"The lengths must be a list of whole numbers, such as [50]; got {quote(repr(lengths))}.")
    if lengths and all(split.length is None for split in task.splits(lengths)):
        raise RuleboundError("--length: this task's problems have one size.")
    scores = {}
    if data is not None:
        examples = (task.read_file(data.path) if data.pairs is None else None) or _read_rows(data, task, check_rows)
        try:
            scores["data"] = _score(scorer, list(examples.values()))
        except InputError as error:
            raise RuleboundError(f"{data.path}, {list(examples)[error.index]}: {error.reason}") from None
    if lengths or data is None:
        scores |= _score_splits(scorer, task, lengths or usual_lengths, count, seed)
    return scores


def _read_rows(data: DataFile, task: Task, check_rows: RowCheck) -> dict[str, Example]:
    source = data.path if data.pairs is None else data.pairs
    examples = read_rows(source, data.options, data.input_columns, str(data.path), task.allows_empty_outputs)
    check_rows(examples, data.path)
    return {f"line {line}": example for line, example in examples.items()}


def _score_splits(scorer: Scorer, task: Task, lengths: Sequence[int], count: int, seed: int) -> Scores:
    splits = [split for split in task.splits(list(dict.fromkeys(lengths))) if split.scored]
    scores = {}
    with track("Evaluating", sum(split.length or 1 for split in splits)) as advance:
        # The longest goes first, so that a length the model cannot take is refused at once.
        for split in sorted(splits, key=lambda split: -(split.length or 0)):
            try:
                scores[split.name] = _score(scorer, draw_split(split, count, seed))
            except InputError as error:
                raise RuleboundError(f"The split {split.name} cannot be evaluated: {error.reason}") from None
            advance(split.length or 1)
    return {split.name: scores[split.name] for split in splits}


def _score(scorer: Scorer, examples: Sequence[Example]) -> dict[str, Any]:
    scores = scorer(examples)
    return {**scores, "count": scores.get("count", len(examples))}
