"""Teacher forcing: whether greedy decoding would write given answers, found without decoding.

It would exactly if each token is the likeliest after the right ones before it. This scores a model and never answers.
"""

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from rulebound.decoding.contexts import ENTRIES_PER_STRETCH
from rulebound.decoding.remembering import remembering_decoder
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates


def would_write(
    model: Transformer, coordinates: Coordinates, targets: Int[Tensor, "batch written"]
) -> Bool[Tensor, " batch"] | None:
    """For rows that share a layout. None unless the model's outputs are known to follow from small contexts."""
    if (decoder := remembering_decoder(model, coordinates)) is None:
        return None
    contexts, indexes = decoder.contexts, decoder.indexes
    right = torch.ones(len(targets), dtype=torch.bool)
    stretch = max(1, ENTRIES_PER_STRETCH // contexts.size // len(targets))
    everything = coordinates.positions(coordinates.length - targets.shape[1])
    for queries, wanted in zip(everything.split(stretch), targets.split(stretch, 1), strict=True):
        positions, frame = contexts.frame(indexes, queries)
        distinct, which = _distinct_rows((frame + coordinates.tokens[:, positions]).flatten(0, 1).numpy())
        chosen = contexts.logits(torch.from_numpy(distinct)).argmax(-1)[which]
        right &= (chosen.view_as(wanted) == wanted).all(1)
    return right


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` along an axis, which is many times slower. Columns are packed into one number while they fit."""
    codes, base = np.zeros(len(rows), dtype=np.int64), int(rows.max()) + 1
    for column in rows.T:
        if codes.max() >= 2**62 // base:
            codes = np.unique(codes, return_inverse=True)[1]
        codes = codes * base + column
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return rows[first], which
