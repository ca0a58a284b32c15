"""Greedy decoding, three ways that give the same tokens: plain, with a key-value cache, and by remembered contexts.

Each takes the coordinates of prompts followed by room for their answers, alike in every row but for the tokens, and
returns one token for each position from the prompt's last on. A row ends after `stop`.
"""

from dataclasses import replace

import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.nn.attention import KeyValueCache
from rulebound.nn.contexts import MAX_CONTEXT_SIZE, Contexts, row_bytes, why_no_contexts
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.structure.coordinates import Coordinates

MAX_DENSE_TOKENS = 20_000
_TOKENS_PER_BATCH = 65_536
_PROMPT_CHUNK = 128
_LONGEST_STRETCH = 16_384


def decode(model: Transformer, coordinates: Coordinates, prompt_length: int, stop: int) -> list[list[int]]:
    """Decode by the fastest way that is exact for this model."""
    if not model.settings.causal:
        raise RuleboundError("greedy decoding needs a causal model; set model.causal to true.")
    if why_no_contexts(model) is None:
        remembering = RememberingDecoder(model, coordinates)
        if remembering.contexts.size <= MAX_CONTEXT_SIZE:
            return remembering.decode(prompt_length, stop)
    rows = max(1, _TOKENS_PER_BATCH // coordinates.length)
    return [
        answer
        for start in range(0, len(coordinates.tokens), rows)
        for answer in decode_cached(model, coordinates[start : start + rows, :], prompt_length, stop)
    ]


@torch.no_grad()
def decode_plain(model: Transformer, coordinates: Coordinates, prompt_length: int, stop: int) -> list[list[int]]:
    """The reference: one dense forward pass over everything so far, for each token."""
    tokens = torch.nn.functional.pad(coordinates.tokens, (0, 1))
    for length in range(prompt_length, coordinates.length + 1):
        so_far = replace(coordinates[:, :length], tokens=tokens[:, :length])
        tokens[:, length] = model(so_far, sparse=False)[:, -1].argmax(-1)
    return [_until(stop, row) for row in tokens[:, prompt_length:].tolist()]


@torch.no_grad()
def decode_cached(
    model: Transformer, coordinates: Coordinates, prompt_length: int, stop: int, sparse: bool | None = None
) -> list[list[int]]:
    """One step per token, reusing the keys and values of earlier ones."""
    length = coordinates.length
    tokens = torch.nn.functional.pad(coordinates.tokens, (0, 1))
    ids = None if model.positions is None else model.positions.ids(coordinates)
    coordinates = replace(coordinates, tokens=tokens[:, :length], position_ids=ids)
    indexes = model.key_indexes(coordinates, sparse)
    if not indexes and length > MAX_DENSE_TOKENS:
        raise RuleboundError(
            f"this length makes {length:,} tokens, and a model that attends to all of them is limited to "
            f"{MAX_DENSE_TOKENS:,}. A hardened prior lifts the limit."
        )
    caches = [KeyValueCache(length) for _ in model.blocks]

    def advance(start: int, end: int) -> Tensor:
        hidden = model.embed(coordinates[:, start:end])
        for layer, block in enumerate(model.blocks):
            first = end - 1 if layer == len(caches) - 1 else start
            queries = coordinates.positions(first, end)
            pattern = model.pattern(coordinates[:, :end], queries, indexes[layer] if indexes else None)
            # Masked slots may point past the cache's end.
            keys = None if pattern.keys is None else pattern.keys.clamp(max=end - 1)
            bias = model.bias(pattern, layer, hidden.dtype)
            hidden = block(hidden, slice(first - start, None), bias, keys, caches[layer])
        return model.read(hidden)[:, -1].argmax(-1)

    for start in range(0, prompt_length, _PROMPT_CHUNK):
        chosen = advance(start, min(start + _PROMPT_CHUNK, prompt_length))
    tokens[:, prompt_length] = chosen
    stopped = chosen == stop
    with track("Decoding", length - prompt_length) as count:
        for position in range(prompt_length, length):
            if stopped.all():
                break
            tokens[:, position + 1] = chosen = advance(position, position + 1)
            stopped |= chosen == stop
            count(1)
    return [_until(stop, row) for row in tokens[:, prompt_length:].tolist()]


class RememberingDecoder:
    """Runs the model once per distinct context, in large batches.

    A context includes earlier answer tokens, which are unknown at first. So the decoder guesses them, and sweeps over
    a stretch of the answer: a position whose context is remembered takes its token, and the other contexts are
    evaluated together for the next sweep. A changed token reopens the positions that see it. When none is open, every
    token is the model's choice given those before it, and that is what greedy decoding gives.
    """

    def __init__(self, model: Transformer, coordinates: Coordinates) -> None:
        self.coordinates = coordinates
        self.indexes = model.key_indexes(coordinates[:1, :], sparse=True)
        self.contexts = Contexts(model, coordinates.segment_names, [index.width for index in self.indexes])
        self._frames: dict[bytes, int] = {}
        self._choices: dict[tuple[int, ...], int] = {}

    def decode(self, prompt_length: int, stop: int) -> list[list[int]]:
        tokens = torch.nn.functional.pad(self.coordinates.tokens, (0, 1))
        length = self.coordinates.length
        stretch = max(1, min(_LONGEST_STRETCH, 16 * _LONGEST_STRETCH // self.contexts.size))
        with track("Decoding", len(tokens) * (length - prompt_length + 1)) as count:
            for start in range(prompt_length - 1, length, stretch):
                queries = self.coordinates.positions(start, min(start + stretch, length))
                positions, frame = self.contexts.frame(self.indexes, queries)
                for rows in tokens.split(max(1, stretch // len(queries))):
                    rows[:, queries + 1] = self._settle(rows, start, positions, frame)
                    count(len(rows) * len(queries))
        return [_until(stop, row) for row in tokens[:, prompt_length:].tolist()]

    def _settle(self, tokens: Tensor, start: int, positions: Tensor, frame: Tensor) -> Tensor:
        """The choices of the queries from `start` on, in each row. Queries are numbered through all the rows."""
        total = len(tokens) * len(positions)
        unknown = positions > start
        known = (frame + tokens[:, positions].masked_fill(unknown, 0)).flatten(0, 1)
        # The query whose choice an entry waits for; `total` is a spare one that always holds 0.
        row_starts = torch.arange(0, total, len(positions))[:, None, None]
        sources = (row_starts + positions - start - 1).masked_fill(~unknown, total).flatten(0, 1)
        waiting = unknown.any(0)
        # A frame is what is known of a context, and which entries the guesses in its key belong to.
        described = row_bytes(torch.cat([known, (sources < total).long() + waiting], dim=1))
        frames = [self._frames.setdefault(row, len(self._frames)) for row in described]
        waits_for = list(zip(*sources[:, waiting].T.tolist(), strict=True)) or [()] * total
        reach = int((torch.arange(len(positions))[:, None] + start + 1 - positions).masked_fill(~unknown, 0).max())

        choices = self._choices
        guesses = [int(tokens[0, start + 1])] * total + [0]
        guess = guesses.__getitem__
        is_open = bytearray(b"\1" * total + b"\0" * reach)
        reopen = b"\1" * reach
        while True:
            missing = {}
            query = is_open.find(1, 0, total)
            while query >= 0:
                context = (frames[query], *map(guess, waits_for[query]))
                choice = choices.get(context)
                if choice is None:
                    missing[context] = query
                else:
                    is_open[query] = 0
                    if choice != guesses[query]:
                        guesses[query] = choice
                        is_open[query + 1 : query + 1 + reach] = reopen
                query = is_open.find(1, query + 1, total)
            current = torch.tensor(guesses)
            if not missing:
                return current[:total].view(len(tokens), -1)
            asking = torch.tensor(list(missing.values()))
            chosen = self.contexts.logits(known[asking] + current[sources[asking]]).argmax(-1)
            choices.update(zip(missing, chosen.tolist(), strict=True))


def _until(stop: int, tokens: list[int]) -> list[int]:
    return tokens[: tokens.index(stop) + 1] if stop in tokens else tokens
