"""Finding collapsed rows with no list of known ones, in a few passes over a matrix of any size."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rulebound.errors import RuleboundError
from rulebound.pretrained.matrices import Matrix

FLAG_BELOW = 0.25
"""A row is flagged within this distance of a cluster's centre, in units of the vocabulary's spread."""

_EXTREMES = 400  # suspects taken for each trait; comparing them all takes time in the square of their number
_HASHES, _BITS = 4, 24  # near copies share 24 random signs in one of 4 tries, and other rows seldom do
_HASHED, _PER_BUCKET = 300, 12  # the fullest buckets of a hash, and the rows taken from each: enough for a cluster
_ROUNDS = ((8, FLAG_BELOW), (1, 0.01))
"""A cluster is a row with this many neighbours within this distance. Fewer than nine rows must be all but equal."""
_LOOSE, _WIDEST, _GAP = (8, 0.55), 0.4, 2
"""A looser cluster counts if it stands apart: nine or more rows within a radius of up to `_WIDEST`, and no other
within `_GAP` times that."""
_MAX_CLUSTERS = 16  # of each kind; every row is measured against every centre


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
    tight, loose, densest = _centres((matrix.read(_suspects(matrix, mean)) - mean).double() / spread)

    def distances(rows: Tensor, centres: list[Tensor]) -> Tensor:
        return torch.cdist((rows - mean) / spread, torch.stack(centres).float())

    found = [(centre, FLAG_BELOW) for centre in tight]
    if loose:
        around = torch.cat([distances(rows, loose) for _, rows in matrix.chunks()]).T
        found += [(centre, radius) for centre, own in zip(loose, around, strict=True) if (radius := _gap_at(own))]
    centres, radii = zip(*(found or [(densest, 0.0)]), strict=True)
    counted = torch.ones(matrix.rows, dtype=torch.bool)
    counted[list(set_aside)] = False
    used, parts = Moments(matrix.width), []
    for ids, rows in matrix.chunks():
        scores, nearest = distances(rows, list(centres)).min(1)
        parts.append((scores, nearest, scores < torch.tensor(radii)[nearest]))
        used.add(rows[counted[ids[0] : ids[-1] + 1] & ~parts[-1][2]])
    scores, nearest, flagged = (torch.cat(part) for part in zip(*parts, strict=True))
    return Clusters(scores, nearest, flagged, used if used.count > 1 else everything)


def _gap_at(distances: Tensor) -> float:
    """A distance from a centre that lies in the gap around a cluster which stands apart, or 0."""
    ordered = distances.sort().values[_LOOSE[0] :]
    inner = ordered[:-1][(ordered[1:] >= _GAP * ordered[:-1]) & (ordered[:-1] < _WIDEST)]
    return float(inner[-1]) * (1 + _GAP) / 2 if len(inner) else 0.0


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


def _centres(suspects: Tensor) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """The centres of tight clusters, those of loose ones, and the densest place, by which rows can always be ranked."""
    distances = torch.cdist(suspects, suspects)
    free = torch.ones(len(suspects), dtype=torch.bool)
    tight: list[Tensor] = []
    loose: list[Tensor] = []
    densest = None
    for (neighbours, limit), centres in (*((one, tight) for one in _ROUNDS), (_LOOSE, loose)):
        nearest = torch.zeros(len(suspects), neighbours + 1, dtype=torch.long)
        stale = free.clone()
        while len(centres) < _MAX_CLUSTERS and free.sum() > neighbours:
            nearest[stale] = distances[stale].masked_fill_(~free, torch.inf).topk(neighbours + 1, largest=False).indices
            reach = distances.gather(1, nearest[:, -1:])[:, 0].masked_fill_(~free, torch.inf)
            best = reach.argmin()
            centre = suspects[nearest[best]].mean(0)
            densest = centre if densest is None else densest
            if reach[best] >= limit:
                break
            centres.append(centre)
            # The fringe of a cluster is not another one.
            free &= (suspects - centre).norm(dim=1) >= 2 * FLAG_BELOW
            stale = free & ~free[nearest].all(1)  # only rows that lost a neighbour need to look again
    return tight, loose, suspects[0] if densest is None else densest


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
