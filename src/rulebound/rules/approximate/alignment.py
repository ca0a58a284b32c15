"""Monotonic alignment of outputs with inputs, learned by expectation maximisation.

Each input symbol, and then the input's end, writes the next *chunk* of the output: none of its symbols, one, or a few.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

Pair = tuple[Sequence[str], Sequence[str]]
"""The symbols of an input and of its output."""

_ROUNDS = 6  # the prior already favours copying, so few are needed, and each is a pass over all cells
_LONGEST_CHUNK = 8  # symbols; a row that needs longer ones is shared out evenly
_CELLS_PER_BATCH = 1_000_000  # bounds memory
_CELLS_TO_LEARN_FROM = 5_000_000  # all are kept between rounds, so this bounds time and memory for a large file
_END = 0  # the code of the input's end
_HASH = 1_000_003  # a prime above the number of symbols, so that different chunks get different codes
_NEVER = -1e9  # a log probability that stands for none, and unlike -inf has a finite gradient

# How likely a chunk is before any counting: the symbol itself, another one, none, and each symbol past the first.
_SAME, _OTHER, _NOTHING, _FURTHER, _AT_END = map(math.log, (1, 0.1, 0.03, 0.02, 0.01))
_UNCOUNTED = math.log(1e-6)  # the prior's weight after counting, so that a new chunk is unlikely but possible
_LONGER = math.log(0.15)  # longer chunks can always explain rows better, so each symbol past the first keeps this cost


class _Lattice(NamedTuple):
    """Rows with inputs of one length. A cell is an input symbol that writes the `size` symbols up to an `end`."""

    rows: list[int]
    lengths: Int[Tensor, " rows"]
    readers: Int[Tensor, "rows symbols"]
    codes: Int[Tensor, "rows symbols ends sizes"]
    prior: Float[Tensor, "rows symbols ends sizes"]


class Aligner:
    """Learns how likely each chunk is for each input symbol, from the first of these pairs, up to a limit of work."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._ids: dict[str, int] = defaultdict(lambda: len(self._ids) + 1)
        needs = sorted(math.ceil(len(output) / (len(symbols) + 1)) for symbols, output in pairs)
        self._longest = min(_LONGEST_CHUNK, max(3, needs[len(needs) * 99 // 100] + 2))
        cells = sum((len(symbols) + 1) * (len(output) + 1) for symbols, output in pairs) * (self._longest + 1)
        lattices = list(self._lattices(pairs[: max(1, len(pairs) * _CELLS_TO_LEARN_FROM // cells)]))
        self._codes, kinds = torch.cat([one.codes.flatten() for one in lattices]).unique(return_inverse=True)
        places = [
            part.view_as(one.codes)
            for part, one in zip(kinds.split([one.codes.numel() for one in lattices]), lattices, strict=True)
        ]
        readers, sizes = torch.zeros_like(self._codes), torch.zeros_like(self._codes)
        for lattice, place in zip(lattices, places, strict=True):
            readers[place], sizes[place] = lattice.readers[..., None, None], torch.arange(self._longest + 1)
        self._counted: Tensor | None = None
        for _ in range(_ROUNDS):
            counts = torch.zeros(len(self._codes))
            for lattice, place in zip(lattices, places, strict=True):
                counts.index_add_(0, place.flatten(), _usage(self._scores(lattice, place), lattice.lengths).flatten())
            totals = torch.zeros(len(self._ids) + 1).index_add_(0, readers, counts).clamp(min=1e-9)
            self._counted = (counts / totals[readers]).clamp(min=1e-30).log() + _LONGER * (sizes - 1).clamp(min=0)

    def align(self, pairs: Sequence[Pair]) -> list[list[int]]:
        """For each pair, the size of the chunk that each input symbol writes in its best alignment, and the end's."""
        found = [_evenly(len(symbols) + 1, len(output)) for symbols, output in pairs]
        for lattice in self._lattices(pairs):
            place = torch.searchsorted(self._codes, lattice.codes).clamp_(max=len(self._codes) - 1)
            # Of equally likely alignments, as for a doubled letter, the one that writes latest always wins.
            lateness = torch.arange(place.shape[1])[:, None, None] * torch.arange(self._longest + 1)
            scores = self._scores(lattice, place).double() + 1e-5 * lateness
            used = _usage(scores, lattice.lengths, best_only=True).sum(2).argmax(2)
            for row, sizes in zip(lattice.rows, used.tolist(), strict=True):
                found[row] = sizes
        return found

    def _scores(self, lattice: _Lattice, place: Tensor) -> Tensor:
        if self._counted is None:
            return lattice.prior
        counted = self._counted[place].masked_fill_(self._codes[place] != lattice.codes, _NEVER)
        return torch.logaddexp(counted, lattice.prior + _UNCOUNTED)

    def _lattices(self, pairs: Sequence[Pair]) -> Iterator[_Lattice]:
        """Those of the pairs whose chunks can be short enough."""
        by_length = defaultdict(list)
        for row, (symbols, output) in enumerate(pairs):
            if len(output) <= self._longest * (len(symbols) + 1):
                by_length[len(symbols)].append(row)
        for length, rows in by_length.items():
            rows.sort(key=lambda row: -len(pairs[row][1]))
            while rows:
                count = 1 + _CELLS_PER_BATCH // ((length + 1) * (len(pairs[rows[0]][1]) + 1) * (self._longest + 1))
                yield self._lattice(pairs, rows[:count])
                rows = rows[count:]

    def _lattice(self, pairs: Sequence[Pair], rows: list[int]) -> _Lattice:
        chosen, ids = [pairs[row] for row in rows], self._ids
        width = len(chosen[0][1])
        readers = torch.tensor([[*map(ids.__getitem__, symbols), _END] for symbols, _ in chosen])
        lasts = torch.tensor([[0, *map(ids.__getitem__, output), *[0] * (width - len(output))] for _, output in chosen])
        # Overflow only scrambles a code further, and two chunks that shared one would merely be counted together.
        chunks = [torch.zeros_like(lasts)]
        for size in range(self._longest):
            chunks.append(chunks[-1] * _HASH + functional.pad(lasts, (size, 0))[:, : width + 1] + 1)
        reader = readers[..., None, None]
        codes = torch.stack(chunks, -1)[:, None] * _HASH + reader
        sizes = torch.arange(self._longest + 1)
        prior = torch.where(sizes == 0, _NOTHING, _OTHER + _FURTHER * (sizes - 1))
        prior = torch.where((sizes == 1) & (reader == lasts[:, None, :, None]), _SAME, prior)
        prior = torch.where(reader == _END, (prior + _AT_END) * (sizes > 0), prior)
        return _Lattice(rows, torch.tensor([len(output) for _, output in chosen]), readers, codes, prior)


def _usage(
    scores: Float[Tensor, "rows symbols ends sizes"], lengths: Int[Tensor, " rows"], best_only: bool = False
) -> Float[Tensor, "rows symbols ends sizes"]:
    """How likely each cell is to be in its row's alignment. That is the gradient of the row's log probability."""
    with torch.enable_grad():
        scores = scores.detach().requires_grad_()
        count, _, ends, sizes = scores.shape
        reached = scores.new_full((count, ends), _NEVER)
        reached[:, 0] = 0
        for own in scores.unbind(1):
            ways = functional.pad(reached, (sizes - 1, 0), value=_NEVER).unfold(1, sizes, 1).flip(2) + own
            reached = ways.max(2).values if best_only else ways.logsumexp(2)
        return torch.autograd.grad(reached.gather(1, lengths[:, None]).sum(), scores)[0]


def _evenly(parts: int, total: int) -> list[int]:
    return [total * (part + 1) // parts - total * part // parts for part in range(parts)]
