"""Greedy decoding, in ways that give the same tokens: plain, with a key-value cache, and by remembered contexts.

Each takes the coordinates of prompts followed by room for their answers, alike in every row but for the tokens, and
returns one token for each position from the prompt's last on. A row ends after `stop`.
"""

from array import array
from collections.abc import Callable, Iterable, MutableSequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, product

import torch
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.nn.attention import KeyValueCache
from rulebound.nn.contexts import MAX_CONTEXT_SIZE, Contexts, row_bytes, why_no_contexts
from rulebound.nn.parts import unknown_parts
from rulebound.nn.transformer import Transformer
from rulebound.nn.waves import decode_in_waves
from rulebound.progress import track
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layout import Layout

MAX_DENSE_TOKENS = 20_000
_TOKENS_PER_BATCH = 65_536
_CHUNK = 128
_LONGEST_STRETCH = 16_384
_LARGEST_TABLE = 8192
_FRAME_BITS = 32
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
            return [_until(stop, row) for row in written.tolist()]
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
    return [_until(stop, row) for row in tokens[:, prompt_length:].tolist()]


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
        self._tabulated: set[int] = set()
        self._choices: dict[int, int] = {}

    def decode(self, prompt_length: int, stop: int) -> list[list[int]]:
        tokens = torch.nn.functional.pad(self.coordinates.tokens, (0, 1))
        length = self.coordinates.length
        stretch = max(1, min(_LONGEST_STRETCH, 16 * _LONGEST_STRETCH // self.contexts.size))
        with track("Decoding", len(tokens) * (length - prompt_length + 1)) as count:
            for start, end in pairwise([*range(prompt_length - 1, length, stretch), length]):
                queries = self.coordinates.positions(start, end)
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
        awaited, which = _awaited(positions, unknown)
        which = which.repeat(len(tokens), 1)
        # The queries whose choices a query waits for; `total` is a spare one that always holds 0.
        row_starts = torch.arange(0, total, len(positions))[:, None, None]
        sources = (row_starts + awaited - start - 1).masked_fill(awaited < 0, total).flatten(0, 1)
        # A frame is what is known of a context, and where in it the guesses go.
        frames = [self._frames.setdefault(row, len(self._frames)) for row in row_bytes(torch.cat([known, which], 1))]
        self._tabulate(frames, known, which, sources.shape[1] - 1)

        waits_for = list(zip(*sources[:, 1:].T.tolist(), strict=True)) or [()] * total
        reach = int((torch.arange(len(positions))[:, None] + start + 1 - awaited).masked_fill(awaited < 0, 0).max())
        guesses = array("q", [int(tokens[0, start + 1])]) * total + array("q", [0])
        current = torch.frombuffer(guesses, dtype=torch.long)  # the same memory
        is_open = bytearray(b"\1" * total + b"\0" * reach)
        while missing := self._sweep(frames, waits_for, guesses, is_open):
            asking = torch.frombuffer(array("q", missing.values()), dtype=torch.long)
            self._remember(missing, known[asking] + current[sources[asking]].gather(1, which[asking]))
        return current[:total].view(len(tokens), -1)

    def _sweep(
        self, frames: list[int], waits_for: list[tuple[int, ...]], guesses: MutableSequence[int], is_open: bytearray
    ) -> dict[int, int]:
        """Close each open query whose context is remembered. Returns the other contexts, each with a query."""
        total = len(frames)
        reopen = b"\1" * (len(is_open) - total)
        choices, vocabulary = self._choices, self.contexts.vocabulary
        missing = {}
        query = is_open.find(1, 0, total)
        while query >= 0:
            code = 0
            for source in waits_for[query]:
                code = code * vocabulary + guesses[source]
            context = code << _FRAME_BITS | frames[query]
            choice = choices.get(context)
            if choice is None:
                missing[context] = query
            else:
                is_open[query] = 0
                if choice != guesses[query]:
                    guesses[query] = choice
                    is_open[query + 1 : query + 1 + len(reopen)] = reopen
            query = is_open.find(1, query + 1, total)
        return missing

    def _tabulate(self, frames: list[int], known: Tensor, which: Tensor, slots: int) -> None:
        """With few frames, evaluate them under every guess. Sweeps would find a long carry's contexts one by one."""
        vocabulary = self.contexts.vocabulary
        examples = {frame: query for query, frame in enumerate(frames) if frame not in self._tabulated}
        if not 0 < len(examples) * vocabulary**slots <= min(_LARGEST_TABLE, 4 * len(frames)):
            return
        fillings = known.new_tensor([(0, *filling) for filling in product(range(vocabulary), repeat=slots)])
        contexts = [code << _FRAME_BITS | frame for code in range(len(fillings)) for frame in examples]
        queries = list(examples.values())
        self._remember(contexts, (known[queries] + fillings[:, which[queries]]).flatten(0, 1))
        self._tabulated.update(examples)

    def _remember(self, contexts: Iterable[int], rows: Tensor) -> None:
        self._choices.update(zip(contexts, self.contexts.logits(rows).argmax(-1).tolist(), strict=True))


def _awaited(positions: Tensor, unknown: Tensor) -> tuple[Tensor, Tensor]:
    """For each query, the distinct positions it waits for, and for each entry which of them it is.

    The positions fill the last slots of a row, so a frame also tells how many slots its guesses are coded in.
    Slot 0, which known entries point to, and unused slots hold -1.
    """
    ordered, order = positions.masked_fill(~unknown, -1).sort(dim=1)
    ranks = (ordered.diff(dim=1, prepend=ordered.new_full((len(ordered), 1), -1)) > 0).cumsum(1)
    slots = int(ranks.max())
    ranks += (ranks > 0) * (slots - ranks[:, -1:])
    awaited = ordered.new_full((len(ordered), slots + 1), -1).scatter_(1, ranks, ordered)
    return awaited, torch.empty_like(ranks).scatter_(1, order, ranks)


def _until(stop: int, tokens: list[int]) -> list[int]:
    return tokens[: tokens.index(stop) + 1] if stop in tokens else tokens
