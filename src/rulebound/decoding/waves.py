"""Greedy decoding in waves: all the answer tokens whose contexts are complete are chosen at once."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.decoding.contexts import ENTRIES_PER_STRETCH, Contexts, row_bytes
from rulebound.progress import track
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.pattern import KeyIndex

_MAX_REMEMBERED = 2_000_000  # contexts; then all are forgotten, which bounds memory


def decode_in_waves(
    contexts: Contexts, indexes: Sequence[KeyIndex], coordinates: Coordinates, prompt_length: int
) -> Int[Tensor, "batch written"]:
    """One token for each position from the prompt's last on.

    A scratchpad of m rows and n columns, whose tokens see their own row and the one before, takes about m + n waves.
    """
    tokens = torch.nn.functional.pad(coordinates.tokens, (0, 1))
    choices: dict[bytes, int] = {}
    everything = coordinates.positions(prompt_length - 1)
    with track("Decoding", len(everything)) as advance:
        for queries in everything.split(max(1, ENTRIES_PER_STRETCH // contexts.size)):
            positions, frame = contexts.frame(indexes, queries)
            if contexts.model.settings.blind_queries and len(indexes) == 1:
                # Such a query does not read its own token, so it need not wait for it.
                positions[:, 0] = frame[:, 0] = 0
            for wave in _waves(positions, int(queries[0])):
                for some in wave.split(max(1, ENTRIES_PER_STRETCH // contexts.size // len(tokens))):
                    rows = (frame[some] + tokens[:, positions[some]]).flatten(0, 1)
                    tokens[:, queries[some] + 1] = _choose(contexts, rows, choices).view(len(tokens), -1)
                advance(len(wave))
    return tokens[:, prompt_length:]


def _waves(positions: Tensor, start: int) -> tuple[Tensor, ...]:
    """The queries, numbered from the one at `start`, in groups that wait only for earlier groups."""
    # Entry 0 stands for every token that is known already, and entry i for the choice of query i - 1.
    depths = [0]
    for sources in (positions - start).clamp(min=0).tolist():
        depths.append(1 + max(map(depths.__getitem__, sources)))
    ordered, order = torch.tensor(depths[1:]).sort(stable=True)
    return order.split(ordered.unique_consecutive(return_counts=True)[1].tolist())


def _choose(contexts: Contexts, rows: Tensor, choices: dict[bytes, int]) -> Tensor:
    if len(choices) > _MAX_REMEMBERED:
        choices.clear()
    keys = row_bytes(rows)
    if new := {key: number for number, key in enumerate(keys) if key not in choices}:
        choices.update(zip(new, contexts.logits(rows[list(new.values())]).argmax(-1).tolist(), strict=True))
    return torch.from_numpy(np.fromiter(map(choices.__getitem__, keys), np.int64, len(keys)))
