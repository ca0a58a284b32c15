"""Beam search: a model's likeliest answers to each prompt, with their log probabilities."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rulebound.decoding.cached import CachedDecoder, rows_in_table
from rulebound.decoding.generation import prepared_batches
from rulebound.decoding.parts import runs_in_steps
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layout import Layout

Allowed = Callable[[Coordinates], Bool[Tensor, "batch vocabulary"]]
"""Which tokens may follow each of some rows."""


class Beam(NamedTuple):
    """Tokens written after a prompt, and their log probability."""

    score: float
    tokens: tuple[int, ...]


def search(
    model: Transformer,
    layout: Layout,
    prompts: Sequence[Sequence[int]],
    stop: int,
    limits: Sequence[int],
    allowed: Allowed,
    *,
    width: int,
    margin: float,
    cached: bool = True,
) -> list[list[Beam]]:
    """For each prompt up to `width` answers, the best first. A beam is dropped when it falls `margin` behind another.

    Probabilities are among the `allowed` tokens. An answer lacks `stop` if it met its limit or the end of the model's
    position table. Unless `cached`, each token takes a plain pass over all before it.
    """
    cached = cached and runs_in_steps(model)
    found: list[list[Beam]] = [[] for _ in prompts]
    with evaluating(model):
        for batch, coordinates in prepared_batches(model, layout, prompts, limits, mixed=cached):
            lengths = [len(prompts[number]) for number in batch]
            decoder = (CachedDecoder if cached else _Uncached)(model, coordinates, lengths, layout)
            live = [(number, Beam(0.0, ())) for number in batch]
            while live:
                logits = decoder.logits().float()
                scores = logits.masked_fill(~allowed(decoder.coordinates[:, : decoder.length]), -torch.inf)
                best = scores.log_softmax(-1).topk(min(width, scores.shape[1]))
                rivals: dict[int, list[tuple[Beam, int]]] = defaultdict(list)
                for row, ((number, beam), values, tokens) in enumerate(
                    zip(live, best.values.tolist(), best.indices.tolist(), strict=True)
                ):
                    if decoder.length < len(prompts[number]):
                        rivals[number].append((beam, row))
                        continue
                    rivals[number] += [
                        (Beam(beam.score + value, (*beam.tokens, token)), row)
                        for rank, (value, token) in enumerate(zip(values, tokens, strict=True))
                        if not rank or value >= values[0] - margin
                    ]
                live, rows = [], []
                for number, own in rivals.items():
                    own = sorted([*own, *((beam, -1) for beam in found[number])], reverse=True)[:width]
                    found[number] = []
                    for beam, row in (one for one in own if not one[0].score < own[0][0].score - margin):
                        if row < 0 or beam.tokens[-1:] == (stop,) or len(beam.tokens) == limits[number]:
                            found[number].append(beam)
                        else:
                            live.append((number, beam))
                            rows.append(row)
                if live:
                    live = _advance(decoder, live, rows, found)
    return [sorted(beams, reverse=True) for beams in found]


def _advance(
    decoder: CachedDecoder, live: list[tuple[int, Beam]], rows: list[int], found: list[list[Beam]]
) -> list[tuple[int, Beam]]:
    """Write each beam's last token after its row. Those that run off the position table are finished as they are."""
    order = _fewest_moves(rows)
    live, rows = [live[one] for one in order], [rows[one] for one in order]
    if rows != list(range(len(decoder.prompt_lengths))):
        decoder.reorder(rows)
    decoder.append([beam.tokens[-1] if beam.tokens else 0 for _, beam in live])
    inside = rows_in_table(decoder.model, decoder.coordinates, decoder.length)
    if len(inside) < len(live):
        for row in set(range(len(live))).difference(inside):
            found[live[row][0]].append(live[row][1])
        if inside:
            decoder.reorder(inside)
    return [live[row] for row in inside]


def _fewest_moves(rows: list[int]) -> list[int]:
    """An order of the beams in which one of each row's stays in that row, so that its cache need not be copied."""
    staying = {row: beam for beam, row in enumerate(rows) if row < len(rows)}
    others = (beam for beam, row in enumerate(rows) if staying.get(row) != beam)
    return [staying[row] if row in staying else next(others) for row in range(len(rows))]


class _Uncached(CachedDecoder):
    """The reference, and the way for a model with parts whose behaviour is not known."""

    def logits(self) -> Float[Tensor, "batch vocabulary"]:
        return self.model(self.coordinates[:, : self.length], sparse=False)[:, -1]
