"""The distinct contexts in a pool of problems, on which a one-layer model trains in place of whole problems."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.structure.coordinates import NO_TARGET, PADDING, POSITION, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.pattern import KeyIndex
from rulebound.tasks.abilities import InColumns
from rulebound.tasks.task import Batch, Task

_SYMBOLS_PER_CHUNK = 50_000  # cut into contexts at once; bounds memory
_MAX_KEYS = 64  # with more, contexts hardly ever repeat, and a pool saves nothing


class DistinctContexts(NamedTuple):
    """Distinct pairs of a window and its target, and how often each occurs.

    A window is a query and the keys it is related to, cut out of a problem with their coordinates. A one-layer model
    gives it the same output as in the whole problem. `cells` has a token, a segment and the levels for each.
    """

    cells: Tensor  # (windows, keys + 1, 2 + levels), with the query last
    targets: Tensor
    counts: Tensor


class Pool:
    """Contexts weighted by the square root of their count, so that rare ones are learned and wrong labels stay rare."""

    def __init__(self, task: Task, examples: Sequence[Example], blind: bool) -> None:
        self._contexts = collect_contexts(task, examples, blind)
        self._bounds = self._contexts.counts.double().sqrt().cumsum(0)

    def draw(self, generator: torch.Generator, count: int) -> tuple[Tensor, Tensor]:
        points = torch.rand(count, generator=generator, dtype=torch.float64) * self._bounds[-1]
        chosen = torch.searchsorted(self._bounds, points)
        return self._contexts.cells[chosen].long(), self._contexts.targets[chosen]


def draw_contexts(shares: Sequence[tuple[Pool, int]], task: Task, generator: torch.Generator) -> Batch:
    """One batch, with so many contexts from each pool."""
    cells, targets = zip(*(pool.draw(generator, count) for pool, count in shares), strict=True)
    return Batch(as_coordinates(_stacked(cells), task), torch.cat(targets)[:, None])


def as_coordinates(cells: Tensor, task: Task) -> Coordinates:
    return Coordinates(cells[..., 0], cells[..., 1], cells[..., 2:], task.layout.segment_names, task.layout.level_names)


def collect_contexts(task: Task, examples: Sequence[Example], blind: bool) -> DistinctContexts:
    """With `blind` queries, windows that differ only in the query's own token count as one."""
    for relation in task.relations:
        if relation.reads is None or POSITION in relation.reads:
            needs = "may need" if relation.reads is None else "needs"
            raise RuleboundError(f"training.pool: {quote(relation.label)} {needs} the whole sequence. Set it to 0.")
    batch = task.batch_at_once if isinstance(task, InColumns) else task.batch
    chunks = [_distinct(*_cut(task, batch(chunk), blind)) for chunk in _chunks(examples)]
    cells = _stacked([windows.cells for windows, _ in chunks])
    targets, counts = (torch.cat([windows[part] for windows, _ in chunks]) for part in (1, 2))
    return _distinct(DistinctContexts(cells, targets, counts), np.concatenate([codes for _, codes in chunks]))[0]


def _chunks(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """The longest first. Where inputs of one length fill a chunk they are kept apart, as they often share a layout."""
    counts = Counter(len(example.input) for example in examples)
    groups = defaultdict(list)
    for example in sorted(examples, key=lambda example: -len(example.input) - len(example.output)):
        length = len(example.input)
        groups[length if counts[length] * length >= _SYMBOLS_PER_CHUNK else None].append(example)
    for ordered in groups.values():
        start = 0
        while start < len(ordered):
            end = start + max(1, _SYMBOLS_PER_CHUNK // sum(map(len, ordered[start])))
            yield ordered[start:end]
            start = end


def _cut(task: Task, batch: Batch, blind: bool) -> tuple[DistinctContexts, np.ndarray]:
    """Every window of a batch, and a hash of what the model can tell of each."""
    whole = batch.coordinates
    masked = len(task.relations)
    shared = all(relation.reads_layout_only for relation in task.relations) and whole.rows_share_layout()
    index = KeyIndex(task.relations, [True] * masked, whole[:1, :] if shared else whole, causal=True, complete=True)
    if index.width > _MAX_KEYS:
        raise RuleboundError(f"training.pool: a query has more than {_MAX_KEYS} related keys. Set it to 0.")
    queries = whole.positions(whole.length - batch.targets.shape[1])
    found, keys, _ = index.pattern(queries[None])
    assert keys is not None
    rows, columns = (batch.targets != NO_TARGET).nonzero().T
    found, keys, targets = (
        values.expand(len(batch.targets), *values.shape[1:])[rows, columns] for values in (found, keys, batch.targets)
    )
    queries = queries[columns]
    places = torch.cat([keys, queries[:, None]], 1)
    cells = torch.cat([whole.tokens[..., None], whole.segments[..., None], whole.levels], -1)[rows[:, None], places]

    kinds = cells[..., 0] * len(whole.segment_names) + cells[..., 1]
    seen = _scrambled(kinds[:, :-1] * (masked + 1) + found, 1) * (found != masked).numpy()
    codes = seen.sum(1) + _scrambled(targets, 2) + _scrambled(kinds[:, -1] * (not blind), 3)
    # A query that is its own key must not stand in its window twice.
    cells[:, :-1, 1].masked_fill_((found == masked) | (keys == queries[:, None]), PADDING)
    order = (cells[..., 1] != PADDING).int().argsort(dim=1, stable=True)
    cells = cells.gather(1, order[..., None].expand_as(cells))[:, -int((cells[..., 1] != PADDING).sum(1).max()) :]
    return DistinctContexts(cells.int(), targets, torch.ones_like(targets)), codes


def _scrambled(values: Tensor, salt: int) -> np.ndarray:
    """A 64-bit hash of each value, mixed well enough that sums of different sets differ."""
    mixed = values.numpy().astype(np.uint64) * np.uint64(4) + np.uint64(salt)
    for _ in range(3):
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))


def _distinct(windows: DistinctContexts, codes: np.ndarray) -> tuple[DistinctContexts, np.ndarray]:
    codes, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    counts = torch.zeros(len(codes), dtype=torch.long).index_add_(0, torch.from_numpy(inverse), windows.counts)
    return DistinctContexts(windows.cells[first], windows.targets[first], counts), codes


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    """Contexts of several sizes, padded on the left."""
    size = max(part.shape[1] for part in parts)
    stacked = parts[0].new_zeros(sum(map(len, parts)), size, parts[0].shape[2])
    stacked[..., 1] = PADDING
    for cells, part in zip(stacked.split(list(map(len, parts))), parts, strict=True):
        cells[:, size - part.shape[1] :] = part
    return stacked
