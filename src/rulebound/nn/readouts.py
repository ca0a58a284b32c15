"""Readouts turn the residual stream into outputs: scores of tokens, the copy head, the pointer, or a user's own."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from rulebound.errors import RuleboundError
from rulebound.nn.attention import linear, normalise
from rulebound.nn.prior import Prior
from rulebound.nn.settings import ModelSettings
from rulebound.plugins import Registry, register
from rulebound.structure.coordinates import PADDING, Coordinates

_NEEDS_SYMBOLS = "model.readout: copy and pointer apply only to tasks with arbitrary symbols, such as chains."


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


@dataclass(frozen=True)
class Outputs:
    """What a task wants from a readout: `count` scores at each position.

    `tokens` is the embedder's table, if the scores should be tied to its rows. A task whose `symbols` are arbitrary
    names allows the copy head and the pointer, and may give the copy head `untied` rows and a `prior` of its own.
    """

    count: int
    tokens: nn.Embedding | None = None
    symbols: bool = False
    untied: nn.Embedding | None = None
    prior: Prior | None = None


class Readout(nn.Module):
    """The base of readouts that `model.readout` can name. A subclass is built as `Class(settings, outputs)`.

    Its `forward` takes `Streams` and returns (batch, positions from `streams.first` on, `outputs.count`). It may look
    at the whole sequence, so a model with a user's readout takes no fast path and cannot be certified.
    """

    reads_final = True
    """Whether `Streams.final` must hold all positions, and not only the wanted ones."""

    _promised_scores: int | None = None
    """How many scores the task wants at each position, if it wants a fixed number. Training checks this first."""

    @classmethod
    def build(cls, settings: ModelSettings, outputs: Outputs) -> nn.Module:
        """The module for a new model. Override this if the constructor takes other arguments."""
        return cls(settings, outputs)


READOUTS = Registry("readout", Readout)


def make_readout(settings: ModelSettings, outputs: Outputs) -> nn.Module:
    """A new readout of the kind that `settings.readout` names."""
    readout = READOUTS.find(settings.readout).build(settings, outputs)
    if isinstance(readout, Readout) and not outputs.symbols:
        readout._promised_scores = outputs.count
    return readout


@register("token")
class TokenReadout(Readout):
    """Scores the tokens from each position's own vector. A plain module does that, so `build` returns one."""

    @classmethod
    def build(cls, settings: ModelSettings, outputs: Outputs) -> nn.Module:
        if outputs.symbols and outputs.tokens is not None:
            return CopyHead(outputs.tokens, output=outputs.untied, copies=False)
        if outputs.tokens is not None:
            return TiedReadout(outputs.tokens, settings.readout_scale)
        return linear(settings.width, outputs.count, settings.readout_scale)


class TiedReadout(nn.Module):
    """Scores each token by its own embedding row, so that learning to copy some tokens carries over to the others."""

    def __init__(self, tokens: nn.Embedding, scale: float) -> None:
        super().__init__()
        self.projection = linear(tokens.embedding_dim, tokens.embedding_dim, scale / tokens.embedding_dim**0.5)
        # The tuple keeps the table from being registered, and so stored and optimised, a second time.
        self._shared = (tokens,)

    def forward(self, hidden: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch vocabulary"]:
        return functional.linear(self.projection(hidden), self.rows())

    def rows(self, epsilon: float | None = None) -> Float[Tensor, "vocabulary width"]:
        """Rows of one length make every token its own best match."""
        rows = self._shared[0].weight
        return functional.rms_norm(rows, rows.shape[1:], eps=epsilon)


@register("copy")
class CopyHead(Readout):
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

    @classmethod
    def build(cls, settings: ModelSettings, outputs: Outputs) -> nn.Module:
        if not outputs.symbols or outputs.tokens is None:
            raise RuleboundError(_NEEDS_SYMBOLS)
        scale = settings.query_key_scale
        return cls(outputs.tokens, output=outputs.untied, identity=settings.identity, prior=outputs.prior, scale=scale)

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


@register("pointer")
class Pointer(Readout):
    """Scores a few fixed `classes`, and then every position of the input, in one softmax."""

    def __init__(self, width: int, classes: int, scale: float = 1.0) -> None:
        super().__init__()
        self.classes = nn.Linear(width, classes)
        self.query, self.key = linear(width, width, scale), linear(width, width, scale)

    @classmethod
    def build(cls, settings: ModelSettings, outputs: Outputs) -> nn.Module:
        if not outputs.symbols:
            raise RuleboundError(_NEEDS_SYMBOLS)
        return cls(settings.width, outputs.count, settings.query_key_scale)

    def forward(self, streams: Streams) -> Float[Tensor, "batch queries outputs"]:
        asking = streams.final[:, streams.first :]
        scores = self.query(asking) @ self.key.weight @ streams.final.mT / math.sqrt(asking.shape[-1])
        return torch.cat([self.classes(asking), scores.masked_fill(~streams.visible(), -torch.inf)], -1)
