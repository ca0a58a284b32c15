"""Finding collapsed rows with no list of known ones, in three passes over a matrix of any size."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rulebound.errors import RuleboundError
from rulebound.pretrained.matrices import Matrix

FLAG_BELOW = 0.25
"""A row is flagged within this distance of a cluster's centre, in units of the vocabulary's spread."""

_EXTREMES = 400
_ROUNDS = ((8, FLAG_BELOW), (1, 0.01))
"""A cluster is a row with this many neighbours within this distance. Fewer than nine rows must be all but equal."""
_MAX_CLUSTERS = 16
_HASHES, _BITS, _PER_BUCKET, _HASHED = 4, 24, 12, 300


class Moments:
    """Sums from which the measures of `measure_collapse` follow, so that no set of rows need be in memory at once."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.total, self.directions = torch.zeros(2, width, dtype=torch.float64)
        self.squares = self.lengths = self.nonzero = 0.0

    def add(self, rows: Tensor) -> None:
        norms = rows.norm(dim=1)
        self.count += len(rows)
        self.total += rows.sum(0)
        self.directions += norms.reciprocal().nan_to_num(posinf=0) @ rows
        self.squares += float(norms.double().square().sum())
        self.lengths += float(norms.double().sum())
        self.nonzero += int((norms > 0).sum())

    @property
    def mean(self) -> Tensor:
        return self.total / max(1, self.count)

    @property
    def spread(self) -> float:
        return max(0.0, self.squares / max(1, self.count) - float(self.mean.square().sum())) ** 0.5

    @property
    def cosine(self) -> float:
        return (float(self.directions.square().sum()) - self.nonzero) / max(1, self.count * (self.count - 1))


class Clusters(NamedTuple):
    """Each row's distance to the nearest centre and which that is, and the rows neither flagged nor set aside."""

    scores: Tensor
    nearest: Tensor
    flagged: Tensor
    used: Moments


def find_clusters(matrix: Matrix, set_aside: Sequence[int]) -> Clusters:
    everything = Moments(matrix.width)
    for ids, rows in matrix.chunks():
        if not (finite := rows.sum(1).isfinite()).all():
            raise RuleboundError(
                f"{matrix.path}: row {ids[int(finite.int().argmin())]} of {matrix.name} is not finite."
            )
        everything.add(rows)
    mean, spread = everything.mean.float(), max(everything.spread, 1e-30)
    centres, found = _centres((matrix.read(_suspects(matrix, mean)) - mean).double() / spread)
    counted = torch.ones(matrix.rows, dtype=torch.bool)
    counted[list(set_aside)] = False
    used, closest = Moments(matrix.width), []
    for ids, rows in matrix.chunks():
        closest.append(torch.cdist((rows - mean) / spread, centres.float()).min(1))
        used.add(rows[counted[ids[0] : ids[-1] + 1] & (closest[-1].values >= FLAG_BELOW * found)])
    scores, nearest = (torch.cat(part) for part in zip(*closest, strict=True))
    return Clusters(scores, nearest, scores < FLAG_BELOW * found, used if used.count > 1 else everything)


def _suspects(matrix: Matrix, mean: Tensor) -> list[int]:
    """Rows that are extreme in some way, as untrained ones are, and rows that share a hash, as near copies do."""
    planes = torch.randn(matrix.width, _HASHES * _BITS, generator=torch.Generator().manual_seed(0))
    traits, hashes = [], []
    for _, rows in matrix.chunks():
        norms, centred = rows.norm(dim=1), rows - mean
        cosines, distances = rows @ functional.normalize(mean, dim=0) / norms.clamp(min=1e-30), centred.norm(dim=1)
        traits.append(torch.stack([cosines, -cosines, distances, -distances, -norms]))
        hashes.append(((centred @ planes > 0).view(-1, _HASHES, _BITS) * 2 ** torch.arange(_BITS)).sum(2))
    suspects = torch.cat(traits, 1).topk(min(_EXTREMES, matrix.rows)).indices.flatten().tolist()
    for codes in torch.cat(hashes).T:
        ordered, order = codes.sort(stable=True)
        sizes = ordered.unique_consecutive(return_counts=True)[1]
        starts = sizes.cumsum(0) - sizes
        crowded = [bucket for bucket in sizes.topk(min(_HASHED, len(sizes))).indices.tolist() if sizes[bucket] > 1]
        members = [order[starts[bucket] :][: min(_PER_BUCKET, int(sizes[bucket]))].tolist() for bucket in crowded]
        suspects += [row for bucket in members for row in bucket][: 2 * _HASHED]
    return sorted(set(suspects))


def _centres(suspects: Tensor) -> tuple[Tensor, bool]:
    """The clusters' centres; or, if there are none, the densest place, by which rows can still be ranked."""
    distances = torch.cdist(suspects, suspects)
    free = torch.ones(len(suspects), dtype=torch.bool)
    centres: list[Tensor] = []
    densest = None
    for neighbours, limit in _ROUNDS:
        while len(centres) < _MAX_CLUSTERS and free.sum() > neighbours:
            near = distances[free].masked_fill_(~free, torch.inf).topk(neighbours + 1, largest=False)
            best = near.values[:, -1].argmin()
            centre = suspects[near.indices[best]].mean(0)
            densest = centre if densest is None else densest
            if near.values[best, -1] >= limit:
                break
            centres.append(centre)
            # The fringe of a cluster is not another one.
            free &= (suspects - centre).norm(dim=1) >= 2 * FLAG_BELOW
    return torch.stack(centres or [suspects[0] if densest is None else densest]), bool(centres)


def measure(matrix: Matrix, ids: Sequence[int], used: Moments) -> dict[str, float | None]:
    """The measures of `measure_collapse`. Those over pairs are None for a single row."""
    own, centred = Moments(matrix.width), Moments(matrix.width)
    for _, rows in matrix.chunks(ids):
        own.add(rows.double())
        centred.add(rows.double() - used.mean)
    paired = {
        "cosine": own.cosine,
        "centred_cosine": centred.cosine,
        "spread_ratio": centred.spread / max(used.spread, 1e-30),
    }
    return {**(paired if own.count > 1 else dict.fromkeys(paired)), "norm": own.lengths / own.count}
