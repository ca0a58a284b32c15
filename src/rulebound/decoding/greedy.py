"""Greedy decoding, in ways that give the same tokens: plain, with a key-value cache, and by remembered contexts.

Each takes the coordinates of prompts followed by room for their answers, alike in every row but for the tokens, and
returns one token for each position from the prompt's last on. A row ends after `stop`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch

from rulebound.decoding.cached import CachedDecoder, Locate, check_dense_length, rows_in_table
from rulebound.decoding.parts import runs_in_steps
from rulebound.decoding.remembering import remembering_decoder, until
from rulebound.decoding.waves import decode_in_waves
from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.structure.coordinates import Coordinates

TOKENS_PER_BATCH = 65_536  # over all rows that are decoded together; bounds the key-value cache
HINTS_NEED_COLUMNS = "index hints need the answer's columns in advance, so they need a built-in layout."
_PAIRS_PER_BATCH = 2**24  # of a query and a key in one dense pass: 64 MiB of scores for each head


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
    if locate is None and (remembering := remembering_decoder(model, coordinates)) is not None:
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


def write_reencoding(
    model: Transformer,
    choose: Callable[[dict[int, list[int]]], dict[int, int]],
    prompts: Sequence[list[int]],
    rooms: Sequence[int],
    groups: Iterable[Sequence[int]],
    ends: Callable[[int], bool] = lambda token: False,
) -> list[list[int]]:
    """Greedy decoding without a cache, which also suits a model to which a new token changes what earlier ones mean.

    `choose` runs the model on the unfinished rows of one of the `groups`, by their numbers, and gives their next
    tokens. A row is done if it gets none, after a token that `ends` it, or when it has used up its room.
    """
    written: list[list[int]] = [[] for _ in prompts]
    with evaluating(model):
        for group in groups:
            while group:
                chosen = choose({row: prompts[row] + written[row] for row in group})
                for row, token in chosen.items():
                    written[row].append(token)
                group = [row for row, token in chosen.items() if not ends(token) and len(written[row]) < rooms[row]]
    return written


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

    def choose(rows: dict[int, list[int]]) -> dict[int, int]:
        numbers, tokens = map(coordinates.tokens.new_tensor, (list(rows), list(rows.values())))
        so_far = replace(coordinates[numbers, : tokens.shape[1]], tokens=tokens) if locate is None else locate(tokens)
        if within_table and so_far.length > prompt_length:
            if not (kept := rows_in_table(model, so_far, so_far.length)):
                return {}
            numbers, so_far = numbers[kept], so_far[numbers.new_tensor(kept), :]
        return dict(zip(numbers.tolist(), model(so_far, sparse=False)[:, -1].argmax(-1).tolist(), strict=True))

    prompts = coordinates.tokens[:, :prompt_length].tolist()
    rooms = [coordinates.length - prompt_length + 1] * len(prompts)
    batches = torch.arange(len(prompts)).split(max(1, _PAIRS_PER_BATCH // coordinates.length**2))
    return write_reencoding(model, choose, prompts, rooms, [one.tolist() for one in batches], lambda one: one == stop)


def decode_cached(
    model: Transformer,
    coordinates: Coordinates,
    prompt_length: int,
    stop: int,
    sparse: bool | None = None,
    *,
    locate: Locate | None = None,
) -> list[list[int]]:
    """One step per token, reusing the keys and values of earlier ones.

    Give a function to `locate` with if a token's coordinates depend on what was written. Each is
    then located once it is written, and rows may differ in their coordinates. A model with a module or a relation of
    unknown behaviour is decoded plainly.
    """
    count, length = coordinates.tokens.shape
    if runs_in_steps(model):
        decoder = CachedDecoder(model, coordinates.to(model.device), [prompt_length] * count, locate, sparse)
        return decoder.write(stop, [length - prompt_length + 1] * count)
    return decode_plain(model, coordinates, prompt_length, stop, locate=locate)
