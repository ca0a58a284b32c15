"""Reading a caller's position IDs: they count the tokens, or they mark where each problem of a packed row begins."""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rulebound.errors import RuleboundError

_OTHER_MARKS = ("cu_seq_lens_q", "seq_idx")


class Piece(NamedTuple):
    """One problem of a packed batch."""

    row: int
    span: slice


def counted(mask: Tensor) -> Tensor:
    """Each token's place among those of its row that are no padding."""
    return (mask.long().cumsum(1) - 1).clamp(min=0)


def only_count(ids: Tensor, mask: Tensor) -> bool:
    """Whether the IDs of a row's last tokens are those that transformers would make itself."""
    ways = (counted(mask), torch.arange(mask.shape[1], device=mask.device)[None])
    new = slice(-ids.shape[-1], None)
    return any(bool(((ids == way[:, new]) | (mask[:, new] == 0)).all()) for way in ways)


def packed_pieces(arguments: dict[str, Any], mask: Tensor) -> list[Piece] | None:
    """The problems of a batch whose position IDs start again from 0 within a row. None if no row's do."""
    ids = arguments.get("position_ids")
    if ids is None:
        if any(arguments.get(name) is not None for name in _OTHER_MARKS):
            raise RuleboundError("A packed row needs position_ids that start from 0 at each problem.")
        return None
    ids, real = ids.expand_as(mask), mask != 0
    steps = (ids.diff(dim=1) != 1) & real[:, 1:] & real[:, :-1]
    if not steps.any():
        return None
    starts = real & torch.nn.functional.pad(steps | ~real[:, :-1], (1, 0), value=True)
    if ids[starts].any():
        raise RuleboundError(
            "These position_ids neither count the tokens nor start from 0 at each problem of a packed row. The layout "
            "places the tokens, so leave them out."
        )
    bounds = [[*row.nonzero()[:, 0].tolist(), len(row)] for row in starts]
    return [Piece(row, slice(*pair)) for row, own in enumerate(bounds) for pair in pairwise(own)]
