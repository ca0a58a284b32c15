"""Rows of tokens of unequal lengths as one tensor."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rulebound.structure.format import BOUNDARY
from rulebound.structure.layouts.words import BLANK

_TOKENS_PER_GROUP = 4096  # more make fewer calls, but more padding


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    """Rows filled up on the right with `$`."""
    tokens = np.full((len(rows), max(map(len, rows))), BOUNDARY, dtype=np.int64)
    for filled, row in zip(tokens, rows, strict=True):
        filled[: len(row)] = row
    return torch.from_numpy(tokens)


def flush_right(rows: Sequence[Sequence[int]], blank: int = BLANK) -> Tensor:
    """Padding on the left lets prompts of different lengths write their answers in step."""
    tokens = np.full((len(rows), max(map(len, rows))), blank, dtype=np.int64)
    for padded, row in zip(tokens, rows, strict=True):
        padded[-len(row) :] = row
    return torch.from_numpy(tokens)


def groups_by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices in groups of similar length, the longest first."""
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(waiting):
        end = start + max(1, _TOKENS_PER_GROUP // lengths[waiting[start]])
        yield waiting[start:end]
        start = end
