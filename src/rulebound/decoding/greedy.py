"""Greedy decoding, in ways that give the same tokens: plain, with a key-value cache, and by remembered contexts.

Each takes the coordinates of prompts followed by room for their answers, alike in every row but for the tokens, and
returns one token for each position from the prompt's last on. A row ends after `stop`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from rulebound.decoding.contexts import MAX_CONTEXT_SIZE, why_no_contexts
from rulebound.decoding.parts import unknown_parts
from rulebound.decoding.remembering import RememberingDecoder, until
from rulebound.decoding.waves import decode_in_waves
from rulebound.errors import RuleboundError
from rulebound.nn.attention import KeyValueCache
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layout import Layout

MAX_DENSE_TOKENS = 20_000
_TOKENS_PER_BATCH = 65_536
_CHUNK = 128
_PAIRS_PER_BATCH = 2**24

Locate = Callable[[Tensor], Coordinates]
"""Gives the coordinates of rows that are written up to some token."""


def decode(
    model: Transformer,
    coordinates: Coordinates,
    prompt_length: int,
    stop: int,
    waves: bool = False,
    *,
    locate: Locate | None = None,
) -> list[list[int]]:
    """Decode by the fastest way that is known to be exact for this model.

    `waves` suit an answer that looks far back at itself. Give `locate` if a token's coordinates may depend on what
    was written.
    """
    if not model.settings.causal:
        raise RuleboundError("greedy decoding needs a causal model; set model.causal to true.")
    if locate is None and why_no_contexts(model) is None and _runs_in_steps(model):
        remembering = RememberingDecoder(model, coordinates)
        if remembering.contexts.size <= MAX_CONTEXT_SIZE:
            if not waves:
                return remembering.decode(prompt_length, stop)
            written = decode_in_waves(remembering.contexts, remembering.indexes, coordinates, prompt_length)
            return [until(stop, row) for row in written.tolist()]
    hints = None if model.positions is None else model.positions.hints
    if hints is not None:
        if locate is not None:
            raise RuleboundError("index hints need the answer's columns in advance, so they need a built-in layout.")
        coordinates, moved = hints.insert(coordinates)
        places = [*moved[0, prompt_length - 1 :].tolist(), coordinates.length]
        prompt_length = places.pop(0) + 1
        places = [place - prompt_length for place in places]
    rows = max(1, _TOKENS_PER_BATCH // coordinates.length)
    answers = [
        answer
        for start in range(0, len(coordinates.tokens), rows)
        for answer in decode_cached(model, coordinates[start : start + rows, :], prompt_length, stop, locate=locate)
    ]
    return answers if hints is None else [hints.remove(answer, places) for answer in answers]


def _runs_in_steps(model: Transformer) -> bool:
    """Whether it is known that a new token leaves all that was computed for earlier ones as it was."""
    relations = () if model.prior is None else model.prior.relations
    return all(relation.reads is not None for relation in relations) and not unknown_parts(model)


@torch.no_grad()
def decode_plain(
    model: Transformer, coordinates: Coordinates, prompt_length: int, stop: int, *, locate: Locate | None = None
) -> list[list[int]]:
    """The reference: one dense forward pass over everything so far, for each token."""
    tokens = torch.nn.functional.pad(coordinates.tokens, (0, 1))
    for length in range(prompt_length, coordinates.length + 1):
        written = tokens[:, :length]
        so_far = replace(coordinates[:, :length], tokens=written) if locate is None else locate(written)
        tokens[:, length] = model(so_far, sparse=False)[:, -1].argmax(-1)
    return [until(stop, row) for row in tokens[:, prompt_length:].tolist()]


@torch.no_grad()
def decode_cached(
    model: Transformer,
    coordinates: Coordinates,
    prompt_length: int,
    stop: int,
    sparse: bool | None = None,
    *,
    layout: Layout | None = None,
    locate: Locate | None = None,
) -> list[list[int]]:
    """One step per token, reusing the keys and values of earlier ones.

    Give the `layout`, or a function to `locate` with, if a token's coordinates depend on what was written. Each is
    then located once it is written, rows may differ in their coordinates, and attention is dense. A model with a
    module or a relation of unknown behaviour is decoded plainly.
    """
    locate = locate if layout is None else layout.locate
    in_steps = _runs_in_steps(model)
    length = coordinates.length
    tokens = torch.nn.functional.pad(coordinates.tokens, (0, 1))

    def with_ids(located: Coordinates) -> Coordinates:
        ids = None if model.positions is None else model.positions.ids(located)
        return replace(located, tokens=tokens[:, : located.length], position_ids=ids)

    coordinates = with_ids(coordinates)
    may_be_sparse = in_steps and locate is None
    indexes = model.key_indexes(coordinates, sparse) if may_be_sparse else []
    if not indexes and length > MAX_DENSE_TOKENS:
        raise RuleboundError(
            f"this length makes {length:,} tokens, and a model that attends to all of them is limited to "
            f"{MAX_DENSE_TOKENS:,}.{' A hardened prior lifts the limit.' if may_be_sparse else ''}"
        )
    if not in_steps:
        rows = max(1, _PAIRS_PER_BATCH // length**2)
        batches = (coordinates[start : start + rows, :] for start in range(0, len(tokens), rows))
        return [row for batch in batches for row in decode_plain(model, batch, prompt_length, stop, locate=locate)]
    caches = [KeyValueCache(length) for _ in model.blocks]
    dtype = next(model.parameters()).dtype

    # If relations read the layout only, sparse patterns do not depend on the answer and are found a chunk ahead.
    ahead = _CHUNK if indexes and model.prior is not None and model.prior.reads_layout_only else 1

    @lru_cache(maxsize=len(caches))
    def mask(layer: int, start: int, end: int) -> tuple[Tensor, Tensor | None]:
        pattern = model.pattern(
            coordinates[:, :end], coordinates.positions(start, end), indexes[layer] if indexes else None
        )
        return model.bias(pattern, layer, dtype), pattern.keys

    def advance(start: int, end: int) -> Tensor:
        new = coordinates[:, start:end]
        hidden, angles = model.embed(new), model.angles(new)
        for layer, block in enumerate(model.blocks):
            first = end - 1 if layer == len(caches) - 1 else start
            chunk = first - first % ahead
            bias, keys = mask(layer, chunk, max(end, min(chunk + ahead, length)))
            bias = bias[:, :, first - chunk : end - chunk]
            if keys is not None:
                keys = keys[:, first - chunk : end - chunk].clamp(max=end - 1)  # masked slots may point further
            bias = model.with_distances(bias, coordinates[:, :end], first, keys, layer)
            hidden = block(hidden, slice(first - start, None), bias, keys, caches[layer], angles)
        return model.read(hidden)[:, -1].argmax(-1)

    for start in range(0, prompt_length, _CHUNK):
        chosen = advance(start, min(start + _CHUNK, prompt_length))
    tokens[:, prompt_length] = chosen
    stopped = chosen == stop
    with track("Decoding", length - prompt_length) as count:
        for position in range(prompt_length, length):
            if stopped.all():
                break
            if locate is not None:
                coordinates = with_ids(locate(tokens[:, : position + 1]))
            tokens[:, position + 1] = chosen = advance(position, position + 1)
            stopped |= chosen == stop
            count(1)
    return [until(stop, row) for row in tokens[:, prompt_length:].tolist()]
