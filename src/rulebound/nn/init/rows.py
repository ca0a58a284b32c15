"""Embedding rows that start at right angles to each other."""

from collections.abc import Sequence

import torch
from torch import nn


@torch.no_grad()
def orthogonalise_rows(tables: Sequence[nn.Embedding]) -> None:
    """Make all rows of the tables that are as wide as the first orthogonal, or nearly so if there are too many.

    Each table keeps its scale.
    """
    weights = [table.weight for table in tables if table.embedding_dim == tables[0].embedding_dim]
    rows = nn.init.orthogonal_(torch.cat(weights)) if weights else torch.empty(0)
    for weight, own in zip(weights, rows.split(list(map(len, weights))), strict=False):
        weight.copy_(own * (weight.norm() / own.norm()))
