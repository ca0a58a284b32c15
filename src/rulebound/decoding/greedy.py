"""Greedy decoding, in ways that give the same tokens: plain, with a key-value cache, and by remembered contexts.

Each takes the coordinates of prompts followed by room for their answers, alike in every row but for the tokens, and
returns one token for each position from the prompt's last on. A row ends after `stop`.
"""

from dataclasses import replace

import torch

from rulebound.decoding.cached import MAX_DENSE_TOKENS as MAX_DENSE_TOKENS
from rulebound.decoding.cached import CachedDecoder, Locate, check_dense_length, rows_in_table
from rulebound.decoding.contexts import MAX_CONTEXT_SIZE, why_no_contexts
from rulebound.decoding.parts import runs_in_steps
from rulebound.decoding.remembering import RememberingDecoder, until
from rulebound.decoding.waves import decode_in_waves
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layout import Layout

TOKENS_PER_BATCH = 65_536
HINTS_NEED_COLUMNS = "index hints need the answer's columns in advance, so they need a built-in layout."
_PAIRS_PER_BATCH = 2**24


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
    check_causal(model)
    if locate is None and why_no_contexts(model) is None and runs_in_steps(model):
        remembering = RememberingDecoder(model, coordinates)
        if remembering.contexts.size <= MAX_CONTEXT_SIZE:
            if not waves:
                return remembering.decode(prompt_length, stop)
            written = decode_in_waves(remembering.contexts, remembering.indexes, coordinates, prompt_length)
            return [until(stop, row) for row in written.tolist()]
    if model.hints.count:
        if locate is not None:
            raise RuleboundError(HINTS_NEED_COLUMNS)
        coordinates, moved = model.hints.insert(coordinates)
        places = [*moved[0, prompt_length - 1 :].tolist(), coordinates.length]
        prompt_length = places.pop(0) + 1
        places = [place - prompt_length for place in places]
    rows = max(1, TOKENS_PER_BATCH // coordinates.length)
    answers = [
        answer
        for start in range(0, len(coordinates.tokens), rows)
        for answer in decode_cached(model, coordinates[start : start + rows, :], prompt_length, stop, locate=locate)
    ]
    return [model.hints.remove(answer, places) for answer in answers] if model.hints.count else answers


def check_causal(model: Transformer) -> None:
    if not model.settings.causal:
        raise RuleboundError("greedy decoding needs a causal model; set model.causal to true.")


def decode_plain(
    model: Transformer,
    coordinates: Coordinates,
    prompt_length: int,
    stop: int,
    *,
    locate: Locate | None = None,
    within_table: bool = False,
) -> list[list[int]]:
    """The reference: one dense forward pass over everything so far, for each token.

    A written token beyond the model's position table is an error, unless `within_table` asks to end its row there.
    """
    check_dense_length(coordinates.length, may_harden=False)
    tokens = torch.nn.functional.pad(coordinates.tokens, (0, 1))
    ends = torch.full((len(tokens),), prompt_length, device=tokens.device)
    everyone = torch.arange(len(tokens), device=tokens.device)
    with evaluating(model):
        for rows in everyone.split(max(1, _PAIRS_PER_BATCH // coordinates.length**2)):
            for length in range(prompt_length, coordinates.length + 1):
                written = tokens[rows, :length]
                so_far = replace(coordinates[rows, :length], tokens=written) if locate is None else locate(written)
                if within_table and length > prompt_length:
                    kept = rows.new_tensor(rows_in_table(model, so_far, length))
                    rows, so_far = rows[kept], so_far[kept, :]
                if len(rows):
                    tokens[rows, length] = chosen = model(so_far, sparse=False)[:, -1].argmax(-1)
                    ends[rows] = length + 1
                    rows = rows[chosen != stop]
                if not len(rows):
                    break
    return [row[prompt_length:end] for row, end in zip(tokens.tolist(), ends.tolist(), strict=True)]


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
    then located once it is written, and rows may differ in their coordinates. A model with a module or a relation of
    unknown behaviour is decoded plainly.
    """
    count, length = coordinates.tokens.shape
    if runs_in_steps(model):
        decoder = CachedDecoder(model, coordinates.to(model.device), [prompt_length] * count, layout or locate, sparse)
        return decoder.write(stop, [length - prompt_length + 1] * count)
    return decode_plain(model, coordinates, prompt_length, stop, locate=locate if layout is None else layout.locate)
