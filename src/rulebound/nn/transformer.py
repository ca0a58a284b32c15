"""The one transformer: an embedder, blocks of attention and feed-forward layers, and a readout."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from rulebound.errors import RuleboundError
from rulebound.nn.attention import ATTENTIONS, KeyValueCache, linear
from rulebound.nn.positions.schemes import Positions
from rulebound.nn.prior import MaskPrior, Prior
from rulebound.nn.readouts import Readout, Streams
from rulebound.nn.readouts import TiedReadout as TiedReadout
from rulebound.nn.settings import ModelSettings as ModelSettings
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.pattern import KeyIndex, Pattern, dense_pattern
from rulebound.structure.relation import Other

_MIN_SPARSE_GAIN = 16
"""Gathering a key costs far more than one entry of a matrix product, so the sparse path must skip most keys."""


class TokenEmbedder(nn.Module):
    """A row per token, times `token_scale`, plus a row per segment if `segments` is not 0."""

    def __init__(self, vocabulary: int, width: int, segments: int = 0, *, token_scale: float = 1.0) -> None:
        super().__init__()
        self.token_scale = token_scale
        self.tokens = nn.Embedding(vocabulary, width)
        self.segments = nn.Embedding(segments, width) if segments else None

    def forward(self, coordinates: Coordinates) -> Float[Tensor, "batch length width"]:
        embedded = self.tokens(coordinates.tokens)
        if self.token_scale != 1:
            embedded = embedded * self.token_scale
        return embedded if self.segments is None else embedded + self.segments(coordinates.segments.clamp(min=0))


class FeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.activation = settings.activation
        self.norm = settings.make_norm()
        self.up = linear(settings.width, settings.feed_forward * (2 if settings.activation == "geglu" else 1))
        self.down = linear(settings.feed_forward, settings.width)

    def forward(self, hidden: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
        inner = self.up(self.norm(hidden))
        if self.activation == "geglu":
            gate, inner = inner.chunk(2, dim=-1)
            return self.down(functional.gelu(gate) * inner)
        return self.down(functional.gelu(inner) if self.activation == "gelu" else inner.relu())


class Block(nn.Module):
    """A `blind` block starts every query from one learned vector, so a token is known only to heads that look at it."""

    def __init__(self, settings: ModelSettings, blind: bool = False) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(settings.width)) if blind else None
        self.norm = settings.make_norm()
        self.dropout = settings.dropout
        self.attention = ATTENTIONS.find(settings.attention)(
            settings.width,
            settings.heads,
            settings.head_width,
            query_key_scale=settings.query_key_scale,
            sharpness=settings.sharpness,
            value_scale=settings.value_scale,
            null_key=settings.null_key,
            identity=settings.identity,
        )
        self.norm_after = settings.make_norm() if settings.norm_after_attention else nn.Identity()
        self.feed_forward = FeedForward(settings) if settings.feed_forward else None
        further = settings.feed_forward_layers - 1 if settings.feed_forward else 0
        self.further = nn.ModuleList(FeedForward(settings) for _ in range(further))

    def forward(
        self,
        hidden: Float[Tensor, "batch length width"],
        queries: slice | Int[Tensor, " queries"],
        bias: Float[Tensor, "#batch #heads queries slots"],
        keys: Int[Tensor, "batch queries slots"] | None = None,
        cache: KeyValueCache | None = None,
        angles: Float[Tensor, "batch length pairs"] | None = None,
    ) -> Float[Tensor, "batch queries width"]:
        """Update the tokens that `queries` selects; all tokens serve as keys."""
        normed = self.norm(hidden)
        hidden, asking = hidden[:, queries], normed[:, queries]
        if self.start is not None:
            hidden = asking = self.start.expand_as(hidden)
        turns = None if angles is None else (angles[:, queries], angles)
        attended = self.attention(normed, bias, keys, queries=asking, cache=cache, angles=turns)
        hidden = self.norm_after(hidden + _dropped(attended, self.dropout, self.training))
        for layer in self.feed_forwards:
            hidden = hidden + _dropped(layer(hidden), self.dropout, self.training)
        return hidden

    @property
    def feed_forwards(self) -> list[nn.Module]:
        return [] if self.feed_forward is None else [self.feed_forward, *self.further]


class Transformer(nn.Module):
    """Reads coordinates and returns the readout's output for each position.

    The embedder maps coordinates to vectors and the readout maps final vectors to outputs; any modules that do so
    will serve. Without a prior every key is open, and without `positions` the model has no position signal.
    """

    def __init__(
        self,
        settings: ModelSettings,
        embedder: nn.Module,
        readout: nn.Module,
        *,
        prior: Prior | None = None,
        positions: Positions | None = None,
    ) -> None:
        super().__init__()
        if prior is not None and prior.gates.shape[:2] != (settings.layers, settings.heads):
            raise RuleboundError(
                f"The prior has gates for (layers, heads) = {tuple(prior.gates.shape[:2])}, "
                f"but the model has {(settings.layers, settings.heads)}."
            )
        self.settings = settings
        self.embedder = embedder
        self.positions = positions
        self.prior = prior
        self.blocks = nn.ModuleList(
            Block(settings, blind=settings.blind_queries and layer == 0) for layer in range(settings.layers)
        )
        self.norm = settings.make_norm() if settings.final_norm else nn.Identity()
        self.readout = readout

    def forward(
        self, coordinates: Coordinates, *, last: int | None = None, sparse: bool | None = None
    ) -> Float[Tensor, "batch queries ..."]:
        """Outputs for every position, or for the `last` few.

        By default a hardened prior takes the sparse path once that pays; `sparse` forces the choice.
        """
        if last == 1 and sparse is None and (outputs := self._last_by_kinds(coordinates)) is not None:
            return outputs
        indexes = self.key_indexes(coordinates, sparse, complete=True)
        related = coordinates[:1, :] if not indexes and self._share_pattern(coordinates) else coordinates
        hidden, angles = self.embed(coordinates), self.angles(coordinates)
        wanted = 0 if last is None else coordinates.length - last
        reads_all = isinstance(self.readout, Readout) and self.readout.reads_final
        pattern = None
        for layer, block in enumerate(self.blocks):
            # No later layer reads the last one, so it computes only the outputs that are asked for.
            first = wanted if layer == len(self.blocks) - 1 and not reads_all else 0
            if pattern is None or indexes or first:
                pattern = self.pattern(related, coordinates.positions(first), indexes[layer] if indexes else None)
            entering = hidden
            bias = self.with_distances(self.bias(pattern, layer, hidden.dtype), coordinates, first, pattern.keys, layer)
            hidden = block(hidden, slice(first, None), bias, pattern.keys, angles=angles)
        if isinstance(self.readout, Readout):
            return self.readout(Streams(coordinates, entering, self.norm(hidden), wanted, self.settings.causal))
        return self.read(hidden)

    def _share_pattern(self, coordinates: Coordinates) -> bool:
        """Whether all rows have one pattern, as problems of one length do, so that one bias serves them all."""
        if torch.compiler.is_compiling() or (self.prior is not None and not self.prior.reads_layout_only):
            return False
        read = [coordinates.segments] if self.prior is None else [coordinates.segments, coordinates.levels]
        return all(torch.equal(part, part[:1].expand_as(part)) for part in read)

    def _last_by_kinds(self, coordinates: Coordinates) -> Tensor | None:
        """The last outputs of one layer over many short rows, embedding each pair of a token and a segment once."""
        plain = len(self.blocks) == 1 and self.positions is None and not isinstance(self.readout, Readout)
        plain = plain and not (self.training and self.settings.dropout)
        if not plain or isinstance(self.prior, MaskPrior) or type(self.embedder) is not TokenEmbedder:
            return None
        vocabulary = self.embedder.tokens.num_embeddings
        segments = 1 if self.embedder.segments is None else len(coordinates.segment_names)
        if 2 * vocabulary * segments > coordinates.tokens.numel():
            return None
        every = torch.arange(vocabulary * segments, device=coordinates.tokens.device)[None]
        levels = every.new_zeros(*every.shape, 0)
        hidden = self.embed(Coordinates(every % vocabulary, every // vocabulary, levels, coordinates.segment_names, ()))
        kinds = coordinates.tokens + vocabulary * coordinates.segments.clamp(0, segments - 1)
        pattern = self.pattern(coordinates, coordinates.positions(coordinates.length - 1), None)
        bias = self.bias(Pattern(pattern.relations.transpose(0, 1)), 0, hidden.dtype)
        return self.read(self.blocks[0](hidden, kinds[:, -1], bias, kinds[None])).transpose(0, 1)

    def embed(self, coordinates: Coordinates) -> Float[Tensor, "batch length width"]:
        hidden = self.embedder(coordinates)
        hidden = hidden if self.positions is None else self.positions(hidden, coordinates)
        return _dropped(hidden, self.settings.dropout, self.training)

    def angles(self, coordinates: Coordinates) -> Float[Tensor, "batch length pairs"] | None:
        return None if self.positions is None else self.positions.angles(coordinates, self.settings.head_width)

    def with_distances(
        self, bias: Tensor, coordinates: Coordinates, first: int, keys: Tensor | None, layer: int
    ) -> Tensor:
        """The bias of the queries from position `first` on, plus what ALiBi or FIRE adds."""
        added = None if self.positions is None else self.positions.bias(coordinates, first, keys, layer)
        return bias if added is None else bias + added.to(bias.dtype)

    def read(self, hidden: Float[Tensor, "batch queries width"]) -> Float[Tensor, "batch queries ..."]:
        return self.readout(self.norm(hidden))

    def key_indexes(
        self, coordinates: Coordinates, sparse: bool | None = None, complete: bool = False
    ) -> list[KeyIndex]:
        """One index per layer for the sparse path, or none for the dense one."""
        if sparse and self.prior is None:
            raise RuleboundError("The sparse path needs a prior, and this model has none.")
        # An index finds the keys of the relations, and a subclass of Prior may make its pattern in another way.
        if self.prior is None or sparse is False or type(self.prior) is not Prior:
            return []
        if sparse is None and (coordinates.length < 8 * _MIN_SPARSE_GAIN or not self.prior.hardened):
            return []
        indexes = [
            self.prior.key_index(coordinates, layer, self.settings.causal, complete)
            for layer in range(len(self.blocks))
        ]
        pays = all(index.width * _MIN_SPARSE_GAIN <= coordinates.length for index in indexes)
        return indexes if sparse or pays else []

    def pattern(self, coordinates: Coordinates, queries: Int[Tensor, " queries"], index: KeyIndex | None) -> Pattern:
        if index is not None:
            return index.pattern(queries[None])
        if self.prior is not None:
            return self.prior.pattern(coordinates, queries, self.settings.causal)
        return dense_pattern((Other(),), coordinates, queries, self.settings.causal)

    def bias(self, pattern: Pattern, layer: int, dtype: torch.dtype) -> Float[Tensor, "batch #heads queries slots"]:
        if self.prior is not None:
            return self.prior.bias(pattern, layer).to(dtype)
        masked = pattern.relations[:, None] > 0
        return torch.zeros_like(masked, dtype=dtype).masked_fill_(masked, -torch.inf)

    def attention_weights(self, coordinates: Coordinates) -> Float[Tensor, "layers batch heads length length"]:
        pattern = self.pattern(coordinates, coordinates.positions(), None)
        hidden, angles = self.embed(coordinates), self.angles(coordinates)
        turns = None if angles is None else (angles, angles)
        weights = []
        for layer, block in enumerate(self.blocks):
            assert isinstance(block, Block)
            bias = self.with_distances(self.bias(pattern, layer, hidden.dtype), coordinates, 0, None, layer)
            asking = None if block.start is None else block.start.expand_as(hidden)
            weights.append(block.attention.weights(block.norm(hidden), bias, asking, turns))
            hidden = block(hidden, slice(None), bias, angles=angles)
        return torch.stack(weights)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn gradients and dropout off, and afterwards leave each module in the mode that it was in."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def _dropped(hidden: Tensor, rate: float, training: bool) -> Tensor:
    return functional.dropout(hidden, rate) if rate and training else hidden
