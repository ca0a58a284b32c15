"""A task's examples as plain data, with the tokens and coordinates that a model is given."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.settings import suggest
from rulebound.structure.coordinates import PADDING
from rulebound.structure.example import Example
from rulebound.tasks.task import Split, Task

_ROWS_AT_ONCE = 32  # located together: few, so that output begins at once and padding stays small


def find_split(task: Task, name: str, usual_lengths: Sequence[int]) -> Split:
    """A split by name. A name that ends in a number asks for that length, or in AxB for those two sizes."""
    ending = re.search(r"[-_](\d{1,11})(?:x(\d{1,11}))?$", name)
    lengths = [int(size) for size in ending.groups() if size] if ending else usual_lengths[:1]
    splits = {split.name: split for split in task.splits(lengths)}
    if name not in splits:
        raise RuleboundError(f"There is no split named {quote(name)}.{suggest(name, splits)}")
    return splits[name]


def list_examples(task: Task, examples: Sequence[Example]) -> Iterator[dict[str, Any]]:
    for start in range(0, len(examples), _ROWS_AT_ONCE):
        some = examples[start : start + _ROWS_AT_ONCE]
        coordinates = task.locate(some)
        for row, example in enumerate(some):
            present = coordinates.segments[row] != PADDING
            yield {
                **example._asdict(),
                "tokens": [task.vocabulary[token] for token in coordinates.tokens[row, present].tolist()],
                "segments": [coordinates.segment_names[one] for one in coordinates.segments[row, present].tolist()],
                "levels": coordinates.levels[row, present, : coordinates.id_levels].T.tolist(),
            }
