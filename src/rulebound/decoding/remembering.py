"""Greedy decoding that runs the model once for each distinct context."""

from array import array
from collections.abc import Iterable, MutableSequence
from itertools import pairwise, product

import torch
from torch import Tensor

from rulebound.decoding.contexts import MAX_CONTEXT_SIZE, Contexts, row_bytes, why_no_contexts
from rulebound.decoding.parts import runs_in_steps
from rulebound.nn.transformer import Transformer
from rulebound.progress import track
from rulebound.structure.coordinates import Coordinates

_LONGEST_STRETCH = 16_384  # queries settled together; more make larger batches, but longer sweeps
_LARGEST_TABLE = 8192  # contexts evaluated ahead under every guess, of which most may never occur
_FRAME_BITS = 32  # a context's key has its frame's number in these low bits, and its guesses above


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
        return [until(stop, row) for row in tokens[:, prompt_length:].tolist()]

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


def remembering_decoder(model: Transformer, coordinates: Coordinates) -> RememberingDecoder | None:
    """None unless the model's outputs are known to follow from small contexts."""
    if why_no_contexts(model) is not None or not runs_in_steps(model):
        return None
    decoder = RememberingDecoder(model, coordinates)
    return decoder if decoder.contexts.size <= MAX_CONTEXT_SIZE else None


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


def until(stop: int, tokens: list[int]) -> list[int]:
    return tokens[: tokens.index(stop) + 1] if stop in tokens else tokens
