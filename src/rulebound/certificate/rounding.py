"""A sound bound on the rounding of a model's logits: its forward pass on enclosures."""

import copy
import math
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulebound.certificate.enclosures import EXP, Arithmetic, Enclosure, exact
from rulebound.nn.attention import Attention, gathered
from rulebound.nn.prepared import Prepared
from rulebound.nn.readouts import TiedReadout
from rulebound.nn.transformer import Block, FeedForward, TokenEmbedder, Transformer

READOUTS = (nn.Linear, TiedReadout)
_NOISE_ENTRIES = 2**18  # of the widest noise that is held at once, so that it stays in the processor's cache
_NO_SINK = -1e300  # it gets all the weight in a fully masked row, and none in any other
_RESCALING = 6  # roundings each time that a fused kernel meets a larger score


def with_bounds(model: Transformer, goal: float = math.inf) -> Transformer:
    """A copy whose logits come in float64, each row followed by the bounds on their rounding.

    A bound above the `goal` is worked out again, more tightly and more slowly. The model must be one that `coverage.py`
    lists. With a readout that is not among `READOUTS` the bounds are 0, and such a model is never certified.
    """
    precise: Any = copy.deepcopy(model).double().eval()
    bounded = BoundedPass(precise, next(model.parameters()).dtype, goal)

    def compute(prepared: Prepared) -> Tensor:
        is_known = type(model.readout) in READOUTS
        logits = bounded.logits(prepared) if is_known else exact(Transformer.compute(precise, prepared))
        return torch.cat([logits.middle, logits.reach], -1)

    precise.compute = compute
    return precise


class BoundedPass(Arithmetic):
    """As `Transformer.compute`, without positions or a cache. The `model` is in float64, and stands for `dtype`."""

    def __init__(self, model: Transformer, dtype: torch.dtype, goal: float) -> None:
        super().__init__(dtype)
        self.model, self.dtype, self.goal = model, dtype, goal

    def logits(self, prepared: Prepared) -> Enclosure:
        model = self.model
        assert model.positions is None and not prepared.start
        hidden = self._embedded(prepared)
        for number, (module, (queries, pattern, _)) in enumerate(zip(model.blocks, prepared.layers, strict=True)):
            block, chosen = cast(Block, module), partial(_at, queries=queries)
            normed = self.norm(hidden, block.norm)
            hidden, asking = hidden.shaped(chosen), normed.shaped(chosen)
            if block.start is not None:
                hidden = asking = exact(block.start.expand_as(hidden.middle))
            bias = model.bias(pattern, number, torch.float64)
            hidden = self.add(hidden, self._attention(block.attention, normed, asking, bias, pattern.keys))
            if block is not model.blocks[-1]:
                hidden = self._after_attention(hidden, block)
        if isinstance(queries, slice):
            hidden = hidden.shaped(partial(_at, queries=slice(prepared.first - queries.start, None)))
        logits = self._read(hidden.shaped(lambda part: part.flatten(0, 1)))
        logits = logits.shaped(lambda part: part.unflatten(0, hidden.middle.shape[:2]))
        return logits.shaped(lambda part: part.transpose(0, 1)) if prepared.by_kinds else logits

    def _read(self, hidden: Enclosure) -> Enclosure:
        """From the last attention on, each position is alone."""
        model, settings = self.model, self.model.settings

        def read(value: Enclosure) -> Enclosure:
            value = self._after_attention(value, cast(Block, model.blocks[-1]))
            value = self.norm(value, model.norm)
            if not isinstance(model.readout, TiedReadout):
                return self.linear(value, cast(nn.Linear, model.readout))
            rows = model.readout.rows(torch.finfo(self.dtype).eps)
            return self.product(self.linear(value, model.readout.projection), rows, settings.width + 10)

        logits = read(hidden)
        radius, loose = logits.reach.nan_to_num(math.inf, math.inf), ~(logits.reach.amax(1) <= self.goal)
        at_once = max(1, _NOISE_ENTRIES // (settings.width * max(settings.width, settings.feed_forward)))
        for rows in loose.nonzero()[:, 0].split(at_once) if self.goal < math.inf else ():
            tighter = read(Enclosure(hidden.middle[rows], hidden.radius[rows]).as_noise())
            radius[rows] = torch.fmin(radius[rows], tighter.reach)
        return Enclosure(logits.middle, radius)

    def _embedded(self, prepared: Prepared) -> Enclosure:
        """A token's row may be scaled, and a segment's row added."""
        embedder = cast(TokenEmbedder, self.model.embedder)
        embedded, rows = (
            embedder(prepared.coordinates),
            embedder.token_scale * embedder.tokens(prepared.coordinates.tokens),
        )
        if embedder.token_scale == 1 and embedder.segments is None:
            return exact(embedded)
        return self.rounded(exact(embedded), 3, rows.abs() + (embedded - rows).abs())

    def _after_attention(self, hidden: Enclosure, block: Block) -> Enclosure:
        hidden = self.norm(hidden, block.norm_after)
        for layer in cast(list[FeedForward], block.feed_forwards):
            inner = self.linear(self.norm(hidden, layer.norm), layer.up)
            if layer.activation == "geglu":
                gate = self.gelu(inner.shaped(lambda part: part.chunk(2, -1)[0]))
                inner = self.multiply(gate, inner.shaped(lambda part: part.chunk(2, -1)[1]))
            else:
                inner = self.gelu(inner) if layer.activation == "gelu" else self.relu(inner)
            hidden = self.add(hidden, self.linear(inner, layer.down))
        return hidden

    def _attention(
        self, layer: Attention, hidden: Enclosure, asking: Enclosure, bias: Tensor, keys: Tensor | None
    ) -> Enclosure:
        """A masked key has a weight of exactly 0, so it adds no rounding to any sum."""
        split, whole = partial(_by_heads, heads=layer.heads), partial(_by_heads, heads=1)
        bias = bias.expand(len(hidden.middle), layer.heads, -1, -1)
        is_open, width, head_width = bias.isfinite(), hidden.middle.shape[-1], layer.query.out_features // layer.heads
        most = int(is_open.sum(-1).max())
        compared = []
        if layer.sharpness:
            scale = exact(bias.new_tensor(layer.sharpness / math.sqrt(head_width)))
            query, key = self.linear(asking, layer.query).shaped(split), self.linear(hidden, layer.key).shaped(split)
            compared.append((self.multiply(query, scale, 2), key))
        if layer.identity_score is not None:
            scale = exact(layer.identity_score[:, None, None] / math.sqrt(width))
            compared.append((self.multiply(asking.shaped(whole), scale, 3), hidden.shaped(whole)))
        scores = self.rounded(exact(bias.masked_fill(~is_open, 0)), EXP + 2)
        terms = head_width + width * (layer.identity_score is not None) + 1
        for query, key in compared:
            key = key.shaped(partial(torch.unsqueeze, dim=2) if keys is None else partial(gathered, keys=keys))
            scores = self.add(scores, self.dot(query.shaped(partial(torch.unsqueeze, dim=3)), key, -1, terms))
        weights = self._softmax(scores, is_open, layer.null_score, most)
        mixed = self._weighted(weights, self.linear(hidden, layer.value).shaped(split), keys, most)
        attended = self.linear(mixed.shaped(lambda part: part.transpose(1, 2).flatten(2)), layer.output)
        if layer.identity_value is None:
            return attended
        own = self._weighted(weights, hidden.shaped(whole), keys, most)
        return self.add(attended, self.dot(own, exact(layer.identity_value[:, None, None]), 1, layer.heads))

    def _softmax(self, scores: Enclosure, is_open: Tensor, null_score: Tensor | None, keys: int) -> Enclosure:
        sink = scores.middle.new_full((), _NO_SINK) if null_score is None else null_score[:, None, None]
        middle = torch.cat([scores.middle.masked_fill(~is_open, -math.inf), sink.expand(*is_open.shape[:3], 1)], -1)
        radius = functional.pad(scores.radius.masked_fill(~is_open, 0), (0, 1))
        # The largest score is subtracted first. That, and a relative error of `exp`, act as errors of a score.
        middle = middle - middle.amax(-1, True)
        below = 2 * radius.amax(-1, True) - middle.masked_fill(middle < _NO_SINK / 2, 0)
        radius = radius + self.unit * (2 * below + EXP + 1 + _RESCALING * keys)
        weights = middle.softmax(-1)
        # Where its own score errs upwards and all others downwards, a weight is largest.
        highest, lowest = weights * radius.exp(), weights * (-radius).exp()
        above = highest / (highest + (lowest.sum(-1, True) - lowest).clamp(min=0)) - weights
        under = weights - lowest / (lowest + (highest.sum(-1, True) - highest).clamp(min=0))
        return self.rounded(Enclosure(weights[..., :-1], torch.maximum(above, under).abs()[..., :-1]), keys + 3)

    def _weighted(self, weights: Enclosure, value: Enclosure, keys: Tensor | None, most: int) -> Enclosure:
        terms = 2 * most + 1  # with a fused kernel's rescaling
        if keys is not None:
            spread = weights.shaped(partial(torch.unsqueeze, dim=4))
            return self.dot(spread, value.shaped(partial(gathered, keys=keys)), 3, terms)
        mixed = Enclosure(
            weights.middle @ value.middle, weights.radius @ value.magnitude + weights.middle @ value.radius
        )
        return self.rounded(mixed, terms, weights.magnitude @ value.magnitude)


def _by_heads(value: Tensor, heads: int) -> Tensor:
    return value.unflatten(-1, (heads, -1)).transpose(1, 2)


def _at(value: Tensor, queries: slice | Tensor) -> Tensor:
    return value[:, queries]
