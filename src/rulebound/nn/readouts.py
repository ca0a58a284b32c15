"""Readouts that look back at the sequence: the copy head and the pointer."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from rulebound.nn.attention import linear, normalise
from rulebound.nn.prior import Prior
from rulebound.structure.coordinates import PADDING, Coordinates


class Streams(NamedTuple):
    """The residual stream of every token as it enters the last block, and normalised as it leaves it.

    Outputs are wanted from position `first` on.
    """

    coordinates: Coordinates
    entering: Tensor
    final: Tensor
    first: int
    causal: bool

    def visible(self) -> Tensor:
        """Which keys each wanted position may see: (batch, queries, keys)."""
        located = self.coordinates
        earlier = located.positions()[None] <= located.positions(self.first)[:, None]
        return (located.segments != PADDING)[:, None] & (earlier | (not self.causal))


class SequenceReadout(nn.Module):
    """A readout whose `forward` takes `Streams`. Unless it `reads_final`, `final` holds the wanted positions only."""

    reads_final = True


class CopyHead(SequenceReadout):
    """Scores tokens by their rows, after adding to the stream a mixture of the rows that the input holds.

    The values are the embeddings themselves, so a row that training never met is copied as well as any other. Two
    equal rows still get equal scores. With `output` rows the model is untied, and those are what is copied. With a
    `prior` of one head, the head has gates and a null key, and reads the final stream.
    """

    def __init__(
        self,
        tokens: nn.Embedding,
        *,
        output: nn.Embedding | None = None,
        copies: bool = True,
        identity: bool = False,
        prior: Prior | None = None,
        scale: float = 1.0,
    ) -> None:
        super().__init__()
        width = tokens.embedding_dim
        self.output = output
        # The tuple keeps a tied table from being registered, and so stored and optimised, a second time.
        self._rows = (tokens if output is None else output,)
        self.copies = copies
        self.reads_final = copies and prior is not None
        if copies:
            self.prior = prior
            self.norm = nn.Identity() if self.reads_final else nn.LayerNorm(width)
            self.query, self.key = linear(width, width, scale), linear(width, width, scale)
            self.gate = nn.Linear(width, 1)
            nn.init.zeros_(self.gate.weight)
            nn.init.ones_(self.gate.bias)
            self.identity_score = nn.Parameter(torch.zeros(1)) if identity else None
            self.null_score = nn.Parameter(torch.zeros(1)) if self.reads_final else None

    def forward(self, streams: Streams) -> Float[Tensor, "batch queries vocabulary"]:
        rows = self._rows[0].weight
        hidden = streams.final[:, streams.first :] if self.reads_final else streams.final
        if self.copies:
            source = self.norm(streams.final if self.reads_final else streams.entering)
            asking = source[:, streams.first :]
            query = self.query(asking) @ self.key.weight
            if self.identity_score is not None:
                query = query + self.identity_score * asking
            scores = (query @ source.mT / math.sqrt(rows.shape[1])).masked_fill(~streams.visible(), -torch.inf)[:, None]
            if self.prior is not None:
                scores = scores + self.prior(streams.coordinates, causal=streams.causal, first=streams.first)
            copied = normalise(scores, self.null_score)[:, 0] @ functional.embedding(streams.coordinates.tokens, rows)
            hidden = hidden + self.gate(hidden) * math.sqrt(rows.shape[1]) * copied
        return functional.linear(hidden, rows)


class Pointer(SequenceReadout):
    """Scores a few fixed `classes`, and then every position of the input, in one softmax."""

    def __init__(self, width: int, classes: int, scale: float = 1.0) -> None:
        super().__init__()
        self.classes = nn.Linear(width, classes)
        self.query, self.key = linear(width, width, scale), linear(width, width, scale)

    def forward(self, streams: Streams) -> Float[Tensor, "batch queries outputs"]:
        asking = streams.final[:, streams.first :]
        scores = self.query(asking) @ self.key.weight @ streams.final.mT / math.sqrt(asking.shape[-1])
        return torch.cat([self.classes(asking), scores.masked_fill(~streams.visible(), -torch.inf)], -1)
