"""Decoding token by token, with the keys and values of earlier tokens in a cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.nn.prepared import Cache, LayerPattern, Prepared
from rulebound.nn.readouts import Readout
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.progress import track
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.growing_index import GrowingIndex
from rulebound.structure.layout import Layout
from rulebound.structure.pattern import KeyIndex, Pattern

MAX_DENSE_TOKENS = 20_000  # time grows with the square of the length, so beyond this a refusal beats the wait
_CHUNK = 128  # queries read at once; bounds the memory of a long prompt's attention

Locate = Callable[[Tensor], Coordinates]
"""Gives the coordinates of rows that are written up to some token."""


class CachedDecoder:
    """A causal model part of the way through some rows. The model must be one that `runs_in_steps`.

    `coordinates` hold each row's prompt from position 0 on, followed by room for its answer. All rows stand at one
    position, `length`. A row whose prompt is longer than that is still reading it while the others write.

    `layout` is a layout, or a function to locate with, that places each token once it is written. Without one the
    room must hold the answer's segments and levels already.

    A search calls `logits`, `reorder` and `append` in turn, under `evaluating`. `write` is the greedy one.
    """

    def __init__(
        self,
        model: Transformer,
        coordinates: Coordinates,
        prompt_lengths: Sequence[int],
        layout: Layout | Locate | None = None,
        sparse: bool | None = None,
    ) -> None:
        self.model, self.layout = model, layout
        self.prompt_lengths = list(prompt_lengths)
        self.length = min(prompt_lengths)
        if layout is None and model.positions is not None:
            coordinates = replace(coordinates, position_ids=model.positions.ids(coordinates))
        # Selecting rows by a tensor copies them, so the caller's are never written to.
        self.coordinates = coordinates[torch.arange(len(prompt_lengths)), :]
        self._cache = Cache(len(model.blocks), coordinates.length)
        self._cached = 0
        self._only_last = [first > 0 for first in model.first_queries(start=0, wanted=1)]
        self._dtype = next(model.parameters()).dtype
        self._needs_no_past = model.positions is None and not isinstance(model.readout, Readout)
        self._states = []
        if isinstance(layout, Layout) and layout.advances and coordinates.position_ids is None:
            rows = zip(coordinates.tokens, prompt_lengths, strict=True)
            self._states = [layout.prompt_state(row[:length].tolist()) for row, length in rows]
        self._sorted: list[KeyIndex] = []
        self._growing: list[GrowingIndex] = []
        self._ahead: dict[int, tuple[range, Pattern, Tensor]] = {}
        if layout is None:
            self._sorted = model.key_indexes(self.coordinates, sparse)
        elif (prior := model.prior) is not None and model.may_be_sparse(coordinates.length, sparse):
            layers = range(len(model.blocks))
            self._growing = [GrowingIndex(prior.relations, prior.open_relations(at), coordinates) for at in layers]
        if not self._sorted and not self._growing:
            check_dense_length(coordinates.length, may_harden=True)

    def write(self, stop: int, limits: Sequence[int], within_table: bool = False) -> list[list[int]]:
        """Each row's greedy answer, up to and including `stop`, of at most its limit of tokens.

        A token beyond the model's position table is an error, unless `within_table` asks to end its row there.
        """
        answers: list[list[int]] = [[] for _ in limits]
        unfinished = list(range(len(limits)))

        def keep(rows: list[int]) -> bool:
            if 0 < len(rows) < len(unfinished):
                self.reorder(rows)
            unfinished[:] = [unfinished[row] for row in rows]
            return bool(rows)

        with evaluating(self.model), track("Decoding", self.coordinates.length - self.length) as count:
            while unfinished:
                chosen = self.logits().argmax(-1).tolist()
                going = []
                for row, (number, token) in enumerate(zip(unfinished, chosen, strict=True)):
                    if self.length >= self.prompt_lengths[row]:
                        answers[number].append(token)
                        if token == stop or len(answers[number]) == limits[number]:
                            continue
                    going.append(row)
                if keep(going):
                    self.append([chosen[row] for row in going])
                    if within_table:
                        keep(rows_in_table(self.model, self.coordinates, self.length))
                    count(1)
        return answers

    def logits(self) -> Float[Tensor, "batch vocabulary"]:
        """Run the model on the tokens that it has not seen, and score the next one. Call this once for each length."""
        for start in range(self._cached, self.length, _CHUNK):
            outputs = self.model.compute(self._prepare(start, min(start + _CHUNK, self.length)), self._cache)
        self._cached = self.length
        return outputs[:, -1]

    def append(self, tokens: Sequence[int]) -> None:
        """Write one token in each row, and locate it. A row that is still in its prompt keeps its own."""
        position, self.length = self.length, self.length + 1
        writing = [row for row, length in enumerate(self.prompt_lengths) if length <= position]
        if not writing:
            return
        rows = slice(None) if len(writing) == len(tokens) else writing
        room = self.coordinates
        written = [tokens[row] for row in writing]
        room.tokens[rows, position] = written[0] if len(written) == 1 else room.tokens.new_tensor(written)
        if self._states and isinstance(self.layout, Layout):
            steps = [self.layout.locate_next(self._states[row], tokens[row]) for row in writing]
            for row, (state, _, _) in zip(writing, steps, strict=True):
                self._states[row] = state
            room.segments[rows, position] = room.segments.new_tensor([segment for _, segment, _ in steps])
            room.levels[rows, position] = room.levels.new_tensor([levels for _, _, levels in steps])
        elif self.layout is not None:
            # This is a layout's default way to locate the next token, for all rows at once.
            locate = self.layout.locate if isinstance(self.layout, Layout) else self.layout
            located = locate(room.tokens[rows, : self.length])
            room.segments[rows, position] = located.segments[:, -1]
            room.levels[rows, position] = located.levels[:, -1]
            if room.position_ids is not None and located.position_ids is not None:
                room.position_ids[rows, position] = located.position_ids[:, -1]

    def reorder(self, rows: Sequence[int]) -> None:
        """Go on with these rows, in this order. A row may be left out, or named several times."""
        index = self.coordinates.tokens.new_tensor(rows)
        self.coordinates = self.coordinates[index, :]
        self.prompt_lengths = [self.prompt_lengths[row] for row in rows]
        self._states = self._states and [self._states[row] for row in rows]
        self._cache.reorder(index)
        for growing in self._growing:
            growing.reorder(rows)
        self._sorted = self._sorted and self.model.key_indexes(self.coordinates, sparse=True)
        self._ahead.clear()

    def _prepare(self, start: int, end: int) -> Prepared:
        """The tokens from `start` to `end` as a batch, of which only the last output is wanted."""
        model = self.model
        # Where only the cache and the index know of earlier tokens, the new ones can stand for the whole.
        skipped = start if self._sorted and self._needs_no_past else 0
        so_far = self.coordinates[:, skipped:end]
        if model.positions is not None and so_far.position_ids is None:
            # An ID may depend on the whole prompt, also while only a part of that has been read.
            known = self.coordinates[:, : max(end, *self.prompt_lengths)]
            so_far = replace(so_far, position_ids=model.positions.ids(known)[:, :end])
        layers: list[LayerPattern] = []
        for layer, only_last in enumerate(self._only_last):
            first, bias = end - 1 if only_last else start, None
            if self._sorted:
                pattern, bias = self._from_sorted(layer, first, end)
            elif self._growing:
                pattern = self._growing[layer].extend(so_far, first)
                if pattern.keys is None:
                    check_dense_length(end, may_harden=False)
            elif not layers or first > start:
                pattern = model.pattern(so_far, so_far.positions(first), None)
            layers.append(LayerPattern(slice(first - start, None), pattern, bias))
        shared_ids = not self._sorted and not self._growing and model.shares_ids(so_far)
        return Prepared(so_far, tuple(layers), end - 1 - skipped, start - skipped, shared_ids)

    def _from_sorted(self, layer: int, first: int, end: int) -> tuple[Pattern, Tensor]:
        """A sparse pattern and its bias. If they do not depend on the answer, they are found a chunk ahead."""
        if layer not in self._ahead or end > self._ahead[layer][0].stop:
            assert self.model.prior is not None
            reach = min(first + _CHUNK, self.coordinates.length) if self.model.prior.reads_layout_only else end
            pattern = self._sorted[layer].pattern(self.coordinates.positions(first, reach)[None])
            self._ahead[layer] = range(first, reach), pattern, self.model.bias(pattern, layer, self._dtype)
        queries, (relations, keys, _), bias = self._ahead[layer]
        assert keys is not None
        part = slice(first - queries.start, end - queries.start)
        # Masked slots may point beyond the tokens that the cache holds.
        return Pattern(relations[:, part], keys[:, part].clamp(max=end - 1)), bias[:, :, part]


def rows_in_table(model: Transformer, coordinates: Coordinates, length: int) -> list[int]:
    """The rows in which the last of the first `length` tokens has position IDs that the model can read."""
    if model.positions is None or not model.positions.has_table:
        return list(range(len(coordinates.tokens)))
    so_far = coordinates[:, :length]
    ids = (model.positions.number(so_far) if so_far.position_ids is None else so_far.position_ids)[:, -1]
    return ((ids >= 0) & (ids <= model.positions.settings.size)).all(1).nonzero()[:, 0].tolist()


def check_dense_length(length: int, may_harden: bool) -> None:
    """Refuse a length at which attending to every token would take hours."""
    if length > MAX_DENSE_TOKENS:
        raise RuleboundError(
            f"this length makes {length:,} tokens, and a model that attends to all of them is limited to "
            f"{MAX_DENSE_TOKENS:,}.{' A hardened prior lifts the limit.' if may_harden else ''}"
        )
