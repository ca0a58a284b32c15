"""The one transformer: an embedder, blocks of attention and feed-forward layers, and a readout."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from rulebound.errors import RuleboundError
from rulebound.nn import attentions as _attentions  # noqa: F401 (it registers the bundled ones)
from rulebound.nn.attention import ATTENTIONS, Attention, KeyValueCache, linear
from rulebound.nn.kernels import dropout_by_bits
from rulebound.nn.positions.schemes import PositionScheme
from rulebound.nn.prepared import Cache, LayerPattern, Prepared
from rulebound.nn.prior import MaskPrior, Prior
from rulebound.nn.readouts import Readout, Streams
from rulebound.nn.settings import ModelSettings
from rulebound.structure.coordinates import Coordinates, rows_alike
from rulebound.structure.hints import NO_HINTS, Hints
from rulebound.structure.pattern import SPARSE_GAIN, KeyIndex, Pattern, dense_pattern
from rulebound.structure.relation import Other

_EVERY_KEY = (Other(),)
_KNOWN_PAIRS = 2**20  # of a query and a key, in all patterns that are kept between steps: 8 MiB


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
    fused = False
    """A trainer may set this. Two products then give the gates and the values, whose gradients need no joining."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.activation = settings.activation
        self.norm = settings.make_norm()
        self.up = linear(settings.width, settings.feed_forward * (2 if settings.activation == "geglu" else 1))
        self.down = linear(settings.feed_forward, settings.width)

    def forward(self, hidden: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
        if self.fused and self.activation == "geglu" and type(self.up) is nn.Linear and hidden.is_cpu:
            normed = self.norm(hidden)
            gate, inner = (functional.linear(normed, half) for half in self.up.weight.chunk(2))
            return self.down(functional.gelu(gate) * inner)
        inner = self.up(self.norm(hidden))
        if self.activation == "geglu":
            gate, inner = inner.chunk(2, dim=-1)
            return self.down(functional.gelu(gate) * inner)
        return self.down(functional.gelu(inner) if self.activation == "gelu" else inner.relu())


class CompiledLayers(Protocol):
    """A faster way to what a layer gives, with its residual sum. Each method gives None for what it does not know."""

    def embed(self, model: "Transformer", coordinates: Coordinates) -> Tensor | None: ...

    def read(self, model: "Transformer", hidden: Tensor) -> Tensor | None: ...

    def attend(self, block: "Block", hidden: Tensor, relations: Tensor, table: Tensor) -> Tensor | None: ...

    def feed_forward(self, layer: nn.Module, hidden: Tensor, dropout: float) -> Tensor | None: ...


class Block(nn.Module):
    """A `blind` block starts every query from one learned vector, so a token is known only to heads that look at it."""

    compiled: CompiledLayers | None = None
    """A trainer may set this, for the loops of `training/compiled`."""

    def __init__(self, settings: ModelSettings, blind: bool = False, layer: int = 0) -> None:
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
            layer=layer,
            settings=settings,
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
        return self.after_attention(hidden + _dropped(attended, self.dropout, self.training))

    def after_attention(self, hidden: Float[Tensor, "batch queries width"]) -> Float[Tensor, "batch queries width"]:
        hidden, rate = self.norm_after(hidden), self.dropout * self.training
        for layer in self.feed_forwards:
            fast = None if self.compiled is None else self.compiled.feed_forward(layer, hidden, rate)
            hidden = hidden + _dropped(layer(hidden), self.dropout, self.training) if fast is None else fast
        return hidden

    def weights(
        self, hidden: Tensor, bias: Tensor, angles: Tensor | None
    ) -> Float[Tensor, "batch heads length length"]:
        """The dense attention weights among all tokens."""
        asking = None if self.start is None else self.start.expand_as(hidden)
        return self.attention.weights(self.norm(hidden), bias, asking, None if angles is None else (angles, angles))

    @property
    def feed_forwards(self) -> list[nn.Module]:
        return [] if self.feed_forward is None else [self.feed_forward, *self.further]


class Transformer(nn.Module):
    """Reads coordinates and returns the readout's output for each position.

    The embedder maps coordinates to vectors and the readout maps final vectors to outputs; any modules that do so
    will serve, and a `Readout` sees the whole sequence. Without a prior every key is open, and without `positions`
    the model has no position signal.

    A call has two steps. `prepare` reads the batch's values to find the patterns and to choose among shortcuts. The
    rest is a pure function of tensors. So a model compiles as one graph: given coordinates it then takes no shortcut,
    and given what `prepare` returned it takes those chosen there.
    """

    compiled: CompiledLayers | None = None
    """A trainer may set this, as it does each block's."""

    def __init__(
        self,
        settings: ModelSettings,
        embedder: nn.Module,
        readout: nn.Module,
        *,
        prior: Prior | None = None,
        positions: PositionScheme | None = None,
    ) -> None:
        super().__init__()
        if prior is not None and prior.gates.shape[:2] != (settings.layers, settings.heads):
            raise RuleboundError(
                f"The prior has gates for (layers, heads) = {tuple(prior.gates.shape[:2])}, "
                f"but the model has {(settings.layers, settings.heads)}."
            )
        _check_combination(settings, prior, positions)
        self.settings = settings
        self.embedder = embedder
        self.positions = positions
        self.prior = prior
        self.blocks = nn.ModuleList(
            Block(settings, blind=settings.blind_queries and layer == 0, layer=layer)
            for layer in range(settings.layers)
        )
        self.norm = settings.make_norm() if settings.final_norm else nn.Identity()
        self.readout = readout
        self.known_patterns: dict[Hashable, Pattern] | None = None
        """A trainer may set this, to keep the patterns that rows share from one step to the next."""

    @property
    def device(self) -> torch.device:
        return next(self.blocks.parameters()).device

    @property
    def hints(self) -> Hints:
        """The index hints that this model reads and writes. Those of most models change nothing."""
        return NO_HINTS if self.positions is None or self.positions.hints is None else self.positions.hints

    def forward(
        self, coordinates: Coordinates | Prepared, *, last: int | None = None, sparse: bool | None = None
    ) -> Float[Tensor, "batch queries ..."]:
        """Outputs for every position, or for the `last` few.

        By default a hardened prior takes the sparse path once that pays; `sparse` forces the choice. A model on a GPU
        answers a batch on the CPU with outputs on the CPU.
        """
        if not isinstance(coordinates, Prepared):
            if not torch.compiler.is_compiling() and coordinates.tokens.is_cpu and self.device.type != "cpu":
                return self.forward(coordinates.to(self.device), last=last, sparse=sparse).cpu()
            return self.compute(self.prepare(coordinates, last=last, sparse=sparse))
        if last is not None or sparse is not None:
            raise RuleboundError("This batch is prepared already. Give `last` and `sparse` to `prepare`.")
        return self.compute(coordinates)

    def compute(
        self, prepared: Prepared, cache: Cache | None = None, weights: list[Tensor] | None = None
    ) -> Float[Tensor, "batch queries ..."]:
        """Embed, run the blocks and read out. A `cache` is extended, and `weights` receives each layer's attention."""
        coordinates, start = prepared.coordinates, prepared.start
        new = coordinates[:, start:] if start else coordinates
        apart = coordinates[:1, :] if prepared.shared_ids else coordinates
        hidden = self.embed(new)
        angles = None if self.positions is None else self.positions.angles(new, self.settings.head_width)
        for layer, (block, (queries, pattern, bias)) in enumerate(zip(self.blocks, prepared.layers, strict=True)):
            entering = hidden
            is_gated = bias is None and angles is None and cache is None and weights is None
            if is_gated and (fast := self._compiled_block(layer, hidden, queries, pattern)) is not None:
                hidden = fast
                continue
            bias = self.bias(pattern, layer, hidden.dtype) if bias is None else bias
            if isinstance(queries, slice) and self.positions is not None:
                added = self.positions.bias(apart, start + queries.start, pattern.keys, layer)
                bias = bias if added is None else bias + added.to(bias.dtype)
            if weights is not None:
                weights.append(cast(Block, block).weights(hidden, bias, angles))
            stored = {} if cache is None else {"cache": cache.layers[layer]}
            hidden = block(hidden, queries, bias, pattern.keys, angles=angles, **stored)
        if isinstance(self.readout, Readout):
            return self.readout(self._streams(prepared, entering, self.norm(hidden), cache))
        if isinstance(queries, slice) and start + queries.start != prepared.first:
            hidden = hidden[:, prepared.first - start - queries.start :]
        return self.read(hidden).transpose(0, 1) if prepared.by_kinds else self.read(hidden)

    def _compiled_block(self, layer: int, hidden: Tensor, queries: slice | Tensor, pattern: Pattern) -> Tensor | None:
        """A layer's output by compiled loops, if a trainer has set them, and its bias depends only on the relation."""
        block, prior = self.blocks[layer], self.prior
        if type(block) is not Block or block.compiled is None or not isinstance(queries, slice):
            return None
        adds_bias = self.positions is not None and type(self.positions).score_bias is not PositionScheme.score_bias
        if adds_bias or pattern.keys is not None or not (prior is None or type(prior) is Prior):
            return None
        table = torch.tensor([[0.0, -torch.inf]] * self.settings.heads) if prior is None else prior.table(layer)
        attended = block.compiled.attend(block, hidden, pattern.relations, table)
        return None if attended is None else block.after_attention(attended)

    def _streams(self, prepared: Prepared, entering: Tensor, final: Tensor, cache: Cache | None) -> Streams:
        """What a `Readout` sees: the new tokens' streams, after those that the cache holds."""
        if not self.readout.reads_final:
            final = final[:, prepared.first - prepared.coordinates.length :]
            entering = entering if cache is None else cache.streams.extend(entering[:, None])[0][:, 0]
        elif cache is not None:
            entering, final = (stream[:, 0] for stream in cache.streams.extend(entering[:, None], final[:, None]))
        return Streams(prepared.coordinates, entering, final, prepared.first, self.settings.causal)

    def prepare(
        self, coordinates: Coordinates, *, last: int | None = None, sparse: bool | None = None, alike: bool = False
    ) -> Prepared:
        """Work out the position IDs and each layer's pattern, by whichever shortcuts are exact for this batch.

        The result depends on no trained weight, but must be made again once the prior has been hardened. With
        `alike` the caller promises that all rows have the same segments and levels, and no value is read.
        """
        reads = not alike and not torch.compiler.is_compiling()
        if last == 1 and sparse is None and reads and (prepared := self._last_by_kinds(coordinates)) is not None:
            return prepared
        if self.positions is not None and coordinates.position_ids is None:
            coordinates = replace(coordinates, position_ids=self.positions.ids(coordinates))
        indexes = self.key_indexes(coordinates, sparse, complete=True) if reads else []
        shared = reads and not indexes and self._share_pattern(coordinates)
        shared |= alike and (self.prior is None or self.prior.reads_layout_only)
        related = coordinates[:1, :] if shared else coordinates
        wanted = 0 if last is None else coordinates.length - last
        layers: list[LayerPattern] = []
        for layer, first in enumerate(self.first_queries(0, wanted)):
            if shared and reads and self.known_patterns is not None and related.tokens.is_cpu:
                pattern = self._known_pattern(related, first, self.known_patterns)
            elif layers and first and not indexes and type(self.prior) is Prior:
                pattern = Pattern(layers[0].pattern.relations[:, first:])
            elif not layers or indexes or first:
                pattern = self.pattern(related, coordinates.positions(first), indexes[layer] if indexes else None)
            layers.append(LayerPattern(slice(first, None), pattern))
        shared_ids = reads and not indexes and self.shares_ids(coordinates)
        return Prepared(coordinates, tuple(layers), wanted, shared_ids=shared_ids)

    def _known_pattern(self, row: Coordinates, first: int, known: dict[Hashable, Pattern]) -> Pattern:
        key = (first, row.segments.numpy().tobytes(), row.levels.numpy().tobytes())
        if key not in known:
            if (len(known) + 1) * row.length**2 > _KNOWN_PAIRS:
                known.clear()
            known[key] = self.pattern(row, row.positions(first), None)
        return known[key]

    def shares_ids(self, coordinates: Coordinates) -> bool:
        """Whether the position scheme adds to the scores, and one row's dense bias serves all rows."""
        scheme = self.positions
        if scheme is None or not scheme.stepwise or type(scheme).score_bias is PositionScheme.score_bias:
            return False
        return rows_alike(scheme.ids(coordinates))

    def first_queries(self, start: int, wanted: int) -> list[int]:
        """The first position that each layer must update, if tokens enter from `start` on.

        No later layer reads the last one, so it computes only the outputs from `wanted` on.
        """
        reads_all = isinstance(self.readout, Readout) and self.readout.reads_final
        return [*[start] * (len(self.blocks) - 1), start if reads_all or self._has_own_attention() else wanted]

    def _has_own_attention(self) -> bool:
        return any(type(getattr(block, "attention", None)) is not Attention for block in self.blocks)

    def _share_pattern(self, coordinates: Coordinates) -> bool:
        """Whether all rows have one pattern, as problems of one length do, so that one bias serves them all."""
        if self.prior is None:
            return rows_alike(coordinates.segments)
        return self.prior.reads_layout_only and coordinates.rows_share_layout()

    def _last_by_kinds(self, coordinates: Coordinates) -> Prepared | None:
        """The last outputs of one layer over many short rows, embedding each pair of a token and a segment once."""
        if len(self.blocks) > 1 or self.positions is not None or isinstance(self.readout, Readout):
            return None
        if isinstance(self.prior, MaskPrior) or type(self.embedder) is not TokenEmbedder:
            return None
        if self.settings.dropout or self._has_own_attention():
            return None
        vocabulary = self.embedder.tokens.num_embeddings
        segments = 1 if self.embedder.segments is None else len(coordinates.segment_names)
        if 2 * vocabulary * segments > coordinates.tokens.numel():
            return None
        every = every_kind(vocabulary, segments, coordinates.segment_names, coordinates.tokens.device)
        kinds = coordinates.tokens + vocabulary * coordinates.segments.clamp(0, segments - 1)
        pattern = self.pattern(coordinates, coordinates.positions(coordinates.length - 1), None)
        layer = LayerPattern(kinds[:, -1], Pattern(pattern.relations.transpose(0, 1), kinds[None]))
        return Prepared(every, (layer,), by_kinds=True)

    def embed(self, coordinates: Coordinates) -> Float[Tensor, "batch length width"]:
        if self.compiled is not None and (fast := self.compiled.embed(self, coordinates)) is not None:
            return fast
        hidden = self.embedder(coordinates)
        hidden = hidden if self.positions is None else self.positions(hidden, coordinates)
        return _dropped(hidden, self.settings.dropout, self.training)

    def read(self, hidden: Float[Tensor, "batch queries width"]) -> Float[Tensor, "batch queries ..."]:
        fast = None if self.compiled is None else self.compiled.read(self, hidden)
        return self.readout(self.norm(hidden)) if fast is None else fast

    def may_be_sparse(self, length: int, sparse: bool | None = None) -> bool:
        """Whether looking keys up in an index is exact, and either asked for or worth a try at this length."""
        # An index finds the keys of the relations, and a subclass of Prior may make its pattern in another way.
        if sparse is False or type(self.prior) is not Prior:
            return False
        if sparse is None and (length < 8 * SPARSE_GAIN or not self.prior.hardened):
            return False
        return not self._has_own_attention() and (self.positions is None or self.positions.stepwise)

    def key_indexes(
        self, coordinates: Coordinates, sparse: bool | None = None, complete: bool = False
    ) -> list[KeyIndex]:
        """One index per layer for the sparse path, or none for the dense one."""
        if self.prior is None or not self.may_be_sparse(coordinates.length, sparse):
            if sparse and self.prior is None:
                raise RuleboundError("The sparse path needs a prior, and this model has none.")
            return []
        wanted = map(self.prior.open_relations, range(len(self.blocks)))
        indexes = [KeyIndex(self.prior.relations, own, coordinates, self.settings.causal, complete) for own in wanted]
        pays = all(index.width * SPARSE_GAIN <= coordinates.length for index in indexes)
        return indexes if sparse or pays else []

    def pattern(self, coordinates: Coordinates, queries: Int[Tensor, " queries"], index: KeyIndex | None) -> Pattern:
        if index is not None:
            return index.pattern(queries[None])
        if self.prior is not None:
            return self.prior.pattern(coordinates, queries, self.settings.causal)
        return dense_pattern(_EVERY_KEY, coordinates, queries, self.settings.causal)

    def bias(self, pattern: Pattern, layer: int, dtype: torch.dtype) -> Float[Tensor, "batch #heads queries slots"]:
        if self.prior is not None:
            return self.prior.bias(pattern, layer).to(dtype)
        masked = pattern.relations[:, None] > 0
        return torch.zeros_like(masked, dtype=dtype).masked_fill_(masked, -torch.inf)

    def attention_weights(self, coordinates: Coordinates) -> Float[Tensor, "layers batch heads length length"]:
        weights: list[Tensor] = []
        self.compute(self.prepare(coordinates, sparse=False), weights=weights)
        return torch.stack(weights)


def _check_combination(settings: ModelSettings, prior: Prior | None, positions: PositionScheme | None) -> None:
    scheme = PositionScheme if positions is None else type(positions)
    present = {
        "prior": ("a prior", prior is not None),
        "score bias": ("a scheme that adds to the scores", scheme.score_bias is not PositionScheme.score_bias),
        "rotation": ("a scheme that rotates queries and keys", scheme.rotation is not PositionScheme.rotation),
        "null key": ("model.null_key", settings.null_key),
        "identity": ("model.identity", settings.identity),
        "both directions": ("a model that is not causal", not settings.causal),
    }
    kind = ATTENTIONS.find(settings.attention)
    for name, reason in kind.refuses.items():
        if name not in present:
            raise RuleboundError(f"{kind.__qualname__}.refuses has {name!r}. Choose from: {', '.join(present)}.")
        if present[name][1]:
            raise RuleboundError(f"model.attention: {settings.attention} cannot go with {present[name][0]}: {reason}.")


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


def every_kind(
    vocabulary: int, segments: int, names: tuple[str, ...], device: torch.device | None = None
) -> Coordinates:
    """One row that holds each token in each of the first `segments`, at position `segment * vocabulary + token`."""
    kinds = torch.arange(vocabulary * segments, device=device)[None]
    return Coordinates(kinds % vocabulary, kinds // vocabulary, kinds.new_zeros(*kinds.shape, 0), names, ())


def _dropped(hidden: Tensor, rate: float, training: bool) -> Tensor:
    if not (rate and training):
        return hidden
    is_plain = not hidden.is_cpu or torch.compiler.is_compiling()
    return functional.dropout(hidden, rate) if is_plain else dropout_by_bits(hidden, rate)
