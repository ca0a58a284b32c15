"""Setting a transformer's weights by hand. A quantity is a linear form: one coefficient for each residual channel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Block, FeedForward, TokenEmbedder, Transformer

Terms = list[tuple[float, Tensor]]
"""The sum of weight times relu(form) over its pairs."""

_GAIN = 20.0
"""Keys that do not match score at least this much lower, so even a million of them get almost no weight."""


def scaled(factor: float, terms: Terms) -> Terms:
    return [(factor * weight, form) for weight, form in terms]


class Wiring:
    """Clears a model, embeds digits and positions, and hands out heads, ReLU units and channels as they are asked for.

    `one` is the constant 1 and `digit` a token's value. `codes[i]` spells ID + i in binary, as +1 and -1.
    """

    def __init__(self, model: Transformer, vocabulary: Sequence[str], published_format: bool, shifts: int) -> None:
        settings, positions = model.settings, model.positions
        plain = (settings.norm, settings.activation, settings.sharpness) == ("none", "relu", 1)
        plain &= not (settings.null_key or settings.blind_queries or model.prior)
        if not (plain and published_format and positions is not None and positions.settings.scheme == "coupled"):
            raise RuleboundError(
                "model.start: constructed weights need the published format, coupled positions, ReLU, and no norm, "
                "prior or null key. Use the recipe constructed, and leave those settings as it has them."
            )
        assert isinstance(model.embedder, TokenEmbedder)
        self.model = model
        self.vocabulary = list(vocabulary)
        self._tokens = model.embedder.tokens.weight.data
        self._used = 0
        self._heads = [0] * settings.layers
        for parameter in model.parameters():
            parameter.data.zero_()
        self.one = self._embed([1.0] * len(vocabulary))
        self.digit = self._embed([float(token) if token.isdigit() else 0.0 for token in vocabulary])
        self._flags = {token: self._embed([float(token == other) for other in vocabulary]) for token in vocabulary[:3]}
        size = positions.settings.size
        bits = max(1, (size - 1).bit_length())
        spelled = (torch.arange(size)[:, None] >> torch.arange(bits) & 1) * 2.0 - 1
        self.codes = [self._channels(bits) for _ in range(shifts)]
        for shift, code in enumerate(self.codes):
            # IDs beyond the table have no code, and so match nothing.
            next(positions.parameters()).data[1 : max(1, size + 1 - shift)] += spelled[shift:] @ code

    def flag(self, mark: str) -> Tensor:
        return self._flags[mark]

    def attend(self, layer: int, query: Tensor, key: Tensor, values: Sequence[Tensor]) -> Tensor:
        """A head that averages `values` over the keys with the highest score. Returns where it writes them."""
        settings, attention = self.model.settings, self._block(layer).attention
        self._need("heads", self._heads[layer] + 1)
        self._need("head_width", max(len(query), len(values)))
        start = self._heads[layer] * settings.head_width
        self._heads[layer] += 1
        written = self._channels(len(values))
        attention.query.weight.data[start : start + len(query)] = query * _GAIN * math.sqrt(settings.head_width)
        attention.key.weight.data[start : start + len(key)] = key
        attention.value.weight.data[start : start + len(values)] = torch.stack(list(values))
        attention.output.weight.data[:, start : start + len(values)] = written.T
        return written

    def match(self, layer: int, query: Tensor, key: Tensor, values: Sequence[Tensor]) -> Tensor:
        """A head over the keys whose code equals the query's, and `$`."""
        tying = (len(key) * self.one[None], self.flag("$")[None])
        return self.attend(layer, torch.cat([query, tying[0]]), torch.cat([key, tying[1]]), values)

    def compute(self, layer: int, depth: int, outputs: Sequence[Terms]) -> Tensor:
        """One feed-forward layer. Equal forms share a unit."""
        self._need("feed_forward_layers", depth + 1)
        forms = torch.stack([form for terms in outputs for _, form in terms])
        units, which = forms.unique(dim=0, return_inverse=True)
        self._need("feed_forward", len(units))
        stage = self._block(layer).feed_forwards[depth]
        assert isinstance(stage, FeedForward)
        written = self._channels(len(outputs))
        stage.up.weight.data[: len(units)] = units
        added = [weight * channel for terms, channel in zip(outputs, written, strict=True) for weight, _ in terms]
        stage.down.weight.data.index_add_(1, which, torch.stack(added, 1))
        return written

    def read_out(self, tokens: str, logits: Tensor) -> None:
        assert isinstance(self.model.readout, nn.Linear)
        self.model.readout.weight.data[[self.vocabulary.index(token) for token in tokens]] = logits

    def _block(self, layer: int) -> Block:
        self._need("layers", layer + 1)
        block = self.model.blocks[layer]
        assert isinstance(block, Block)
        return block

    def _embed(self, values: list[float]) -> Tensor:
        (channel,) = self._channels(1)
        self._tokens += torch.tensor(values)[:, None] * channel
        return channel

    def _channels(self, count: int) -> Tensor:
        self._used += count
        self._need("width", self._used)
        return nn.functional.one_hot(torch.arange(self._used - count, self._used), self.model.settings.width).float()

    def _need(self, setting: str, least: int) -> None:
        if getattr(self.model.settings, setting) < least:
            raise RuleboundError(f"model.{setting}: these constructed weights need {least} or more.")
