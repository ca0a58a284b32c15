"""Greedy decoding of answers of any length, from prompts of any lengths."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch

from rulebound.decoding.cached import CachedDecoder
from rulebound.decoding.greedy import HINTS_NEED_COLUMNS, TOKENS_PER_BATCH, check_causal, decode_plain
from rulebound.decoding.parts import runs_in_steps
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layout import Layout


def generate(
    model: Transformer, layout: Layout, prompts: Sequence[Sequence[int]], stop: int, limit: int | Sequence[int]
) -> list[list[int]]:
    """The tokens that the model writes after each prompt, up to and including `stop`.

    Prompts are not padded, and each is answered as it would be alone. `limit` is the most tokens to write, for all
    prompts or for each. An answer also ends, without `stop`, where it runs off the model's position table.

    The layout places each token once it is written. If it `advances`, and the model's prior is hardened and leaves
    each query a few keys, the time is linear in the length.
    """
    limits = [limit] * len(prompts) if isinstance(limit, int) else list(limit)
    cached = runs_in_steps(model)
    answers: list[list[int]] = [[] for _ in prompts]
    for batch, coordinates in prepared_batches(model, layout, prompts, limits, mixed=cached):
        lengths, most = [len(prompts[number]) for number in batch], [limits[number] for number in batch]
        if cached:
            written = CachedDecoder(model, coordinates, lengths, layout).write(stop, most, within_table=True)
        else:
            written = decode_plain(model, coordinates, lengths[0], stop, locate=layout.locate, within_table=True)
        for number, row in zip(batch, written, strict=True):
            answers[number] = row
    return answers


def prepared_batches(
    model: Transformer, layout: Layout, prompts: Sequence[Sequence[int]], limits: Sequence[int], mixed: bool
) -> Iterator[tuple[list[int], Coordinates]]:
    """The prompts' numbers in batches, each with its coordinates and room for its answers, on the model's device."""
    check_causal(model)
    if model.hints.count:
        raise RuleboundError(HINTS_NEED_COLUMNS)
    if len(limits) != len(prompts) or min(limits, default=1) < 1 or not all(map(len, prompts)):
        raise RuleboundError("decoding needs prompts of at least one token, and for each a limit of at least 1.")
    for batch in _batches([len(prompt) for prompt in prompts], limits, mixed):
        rows = [prompts[number] for number in batch]
        capacity = max(len(prompts[number]) + limits[number] - 1 for number in batch)
        coordinates = with_room(layout, rows, capacity).to(model.device)
        if model.positions is not None:
            model.positions.ids(coordinates[:, : max(map(len, rows))])  # refuses a prompt that is beyond the table
        yield batch, coordinates


def _batches(lengths: Sequence[int], limits: Sequence[int], mixed: bool) -> Iterator[list[int]]:
    """The prompts' numbers in batches, the shortest first. Unless they may be `mixed`, a batch's sizes are equal.

    Mixed rows advance together, so their lengths differ by no more than an answer may take anyway.
    """
    sizes = list(zip(lengths, limits, strict=True))
    batch: list[int] = []
    longest_answer = 0
    for number in sorted(range(len(sizes)), key=sizes.__getitem__):
        length, limit = sizes[number]
        if batch:
            alike = length - lengths[batch[0]] <= limit if mixed else sizes[number] == sizes[batch[0]]
            if not alike or (len(batch) + 1) * (length + max(longest_answer, limit)) > TOKENS_PER_BATCH:
                yield batch
                batch, longest_answer = [], 0
        batch.append(number)
        longest_answer = max(longest_answer, limit)
    if batch:
        yield batch


def with_room(layout: Layout, prompts: Sequence[Sequence[int]], capacity: int) -> Coordinates:
    """The prompts' coordinates, filled up to `capacity` on the right. The layout never sees the filling."""
    parts = [layout.locate(torch.tensor(list(alike))).padded(capacity, "right") for _, alike in groupby(prompts, len)]
    joined: dict[str, Any] = {name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0].tensors()}
    return replace(replace(parts[0], **joined), features=None)
