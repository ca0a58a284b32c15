"""Multi-head attention with an additive bias, over all keys or over a few gathered ones."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from jaxtyping import Float, Int
from pydantic import BeforeValidator, SerializeAsAny
from torch import Tensor, nn
from torch.nn import functional

from rulebound.errors import RuleboundError
from rulebound.nn.kernels import BLOCK, BlockAttention, softmax_axis, without_cudnn
from rulebound.nn.positions.distances import rotate
from rulebound.nn.settings import ModelSettings
from rulebound.plugins import Registry


def linear(inputs: int, outputs: int, scale: float = 1.0) -> nn.Linear:
    """A bias-free layer whose weights start at N(0, scale^2 / inputs)."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=scale / math.sqrt(inputs))
    return layer


class KeyValueCache:
    """One layer's keys and values so far, in room for `capacity` tokens."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._stores: list[Tensor] = []

    def extend(self, *entries: Float[Tensor, "batch heads new head_width"]) -> list[Tensor]:
        if not self._stores:
            self._stores = [entry.new_empty(*entry.shape[:2], self.capacity, entry.shape[3]) for entry in entries]
        rows, start, self.length = len(entries[0]), self.length, self.length + entries[0].shape[2]
        for store, entry in zip(self._stores, entries, strict=True):
            store[:rows, :, start : self.length] = entry
        return [store[:rows, :, : self.length] for store in self._stores]

    def reorder(self, rows: Int[Tensor, " rows"]) -> None:
        """Keep these rows, in this order. A row may be named several times, as beam search needs.

        Only those that change their place are copied, unless the room must grow.
        """
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for number, store in enumerate(self._stores):
            filled = store[:, :, : self.length]
            if len(rows) > len(store):
                self._stores[number] = store.new_empty(max(len(rows), 2 * len(store)), *store.shape[1:])
                self._stores[number][: len(store), :, : self.length] = filled
            self._stores[number][:, :, : self.length].index_copy_(0, moved, filled.index_select(0, rows[moved]))


class Attention(nn.Module):
    """Attention that takes its mask as a bias, such as a `Prior` gives.

    A query whose keys are all masked falls on a sink and reads zero. With `null_key` the sink always competes, with a
    learned score per head. Scores are `sharpness` times the usual ones; a trainer may change it as it goes.

    With `identity` (Boix-Adserà et al. 2023) each head learns to add a multiple of the identity to its query-key and
    to its value-output product, so that it can match and copy vectors that training never showed.

    For another kind of attention, override `mix` or `attend`, make parameters in `setup`, and register the subclass.
    A `Transformer` then gives it whole sequences and a dense bias, and never `keys` or a `cache`.
    """

    settings_type: ClassVar[type[ModelSettings]] = ModelSettings
    """The keys of a recipe's table `model`. A subclass of `ModelSettings` adds your own."""

    usual_scheme: ClassVar[str] = "none"
    """The position scheme that `compare` gives it."""

    refuses: ClassVar[Mapping[str, str]] = {}
    """What it cannot be combined with, and why: any of `prior`, `score bias`, `rotation`, `null key`, `identity` and
    `both directions`."""

    fused = False
    """A trainer may set this, for hand-written gradients."""

    def __init__(
        self,
        width: int,
        heads: int,
        head_width: int,
        *,
        query_key_scale: float = 1.0,
        sharpness: float = 1.0,
        value_scale: float = 1.0,
        null_key: bool = False,
        identity: bool = False,
        layer: int = 0,
        settings: ModelSettings | None = None,
    ) -> None:
        super().__init__()
        self.width, self.heads, self.head_width, self.layer = width, heads, head_width, layer
        if not isinstance(settings, self.settings_type):  # its own keys then have their defaults
            settings = self.settings_type.model_validate({} if settings is None else settings.model_dump())
        self.settings = settings
        self.sharpness = sharpness
        self.query = linear(width, heads * head_width, query_key_scale)
        self.key = linear(width, heads * head_width, query_key_scale)
        self.value = linear(width, heads * head_width, value_scale)
        self.output = linear(heads * head_width, width, value_scale)
        self.null_score = nn.Parameter(torch.zeros(heads)) if null_key else None
        self.identity_score = nn.Parameter(torch.zeros(heads)) if identity else None
        self.identity_value = nn.Parameter(torch.zeros(heads)) if identity else None
        if type(self) in ATTENTIONS.offered:
            # A run stores only the name. With this, its weights cannot load into a user's class of that name.
            self.register_buffer("bundled", torch.tensor(True))
        self.setup()

    def setup(self) -> None:
        """Make parameters and modules, from `self.settings`, `width`, `heads`, `head_width` and `layer`."""

    @property
    def _is_own(self) -> bool:
        return type(self).mix is not Attention.mix or type(self).attend is not Attention.attend

    def forward(
        self,
        hidden: Float[Tensor, "batch length width"],
        bias: Float[Tensor, "#batch #heads queries slots"],
        keys: Int[Tensor, "batch queries slots"] | None = None,
        *,
        queries: Float[Tensor, "batch queries width"] | None = None,
        cache: KeyValueCache | None = None,
        angles: tuple[Tensor, Tensor] | None = None,
    ) -> Float[Tensor, "batch queries width"]:
        """Let `queries` (by default `hidden` itself) attend to `hidden`, or to the positions of it in `keys`.

        `angles` turn the queries and the keys, as in RoPE.
        """
        own_mix = self._is_own
        if own_mix and keys is not None:
            raise RuleboundError(f"{type(self).__name__} attends in its own way, which takes no gathered keys.")
        value = self._split(self.value(hidden))
        if self.identity_value is not None:
            value = self._widened(value, hidden)
        elif self.sharpness == 0 and cache is None and not own_mix:
            # The bias alone decides, so queries and keys need not be computed.
            weights = normalise(bias.expand(hidden.shape[0], self.heads, -1, -1), self.null_score)
            return self._merge(_weighted(weights, value, keys))
        query, key = self._compared(hidden, hidden if queries is None else queries, angles)
        if cache is not None:
            key, value = cache.extend(key, value)
        if keys is None:
            return self._merge((self._own_mix if own_mix else self.attend)(hidden, query, key, value, bias))
        return self._merge(attend(query, key, value, bias, self.null_score, keys))

    def attend(
        self,
        inputs: Float[Tensor, "batch inputs width"],
        query: Float[Tensor, "batch heads queries head_width"],
        key: Float[Tensor, "batch heads length head_width"],
        value: Float[Tensor, "batch heads length value_width"],
        bias: Float[Tensor, "#batch #heads queries length"],
    ) -> Float[Tensor, "batch heads queries value_width"]:
        """As `mix`, which it calls, but with the layer's normalised `inputs` too."""
        return self.mix(query, key, value, bias)

    def mix(
        self,
        query: Float[Tensor, "batch heads queries head_width"],
        key: Float[Tensor, "batch heads length head_width"],
        value: Float[Tensor, "batch heads length value_width"],
        bias: Float[Tensor, "#batch #heads queries length"],
    ) -> Float[Tensor, "batch heads queries value_width"]:
        """What each query reads from the values. The queries are scaled and rotated already.

        The bias is minus infinity at masked keys. In a subclass's `mix` every query has an open key.
        """
        return attend(query, key, value, bias, self.null_score, fused=self.fused)

    def _own_mix(self, inputs: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """A plain softmax is NaN for a query with no key. So such a query is lent the first key, and then reads 0."""
        keyless = bias.isneginf().all(-1, keepdim=True)
        lent = keyless & (torch.arange(bias.shape[-1], device=bias.device) == 0)
        return self.attend(inputs, query, key, value, bias.masked_fill(lent, 0)).masked_fill(keyless, 0)

    def weights(
        self,
        hidden: Float[Tensor, "batch length width"],
        bias: Float[Tensor, "#batch #heads length length"],
        queries: Float[Tensor, "batch length width"] | None = None,
        angles: tuple[Tensor, Tensor] | None = None,
    ) -> Float[Tensor, "batch heads length length"]:
        """The dense attention weights. A row sums to 1 less what falls on the sink."""
        query, key = self._compared(hidden, hidden if queries is None else queries, angles)
        if not self._is_own:
            return normalise(query @ key.mT + bias, self.null_score)
        # Mixing one-hot values shows the weight that a subclass gives to each key.
        # They are as wide as real ones, in case it has parameters of that width.
        length, width = key.shape[2], self.head_width
        one_hot = torch.eye(length, math.ceil(length / width) * width, dtype=key.dtype, device=key.device)
        blocks = one_hot.expand(*key.shape[:2], -1, -1).split(width, -1)
        return torch.cat([self._own_mix(hidden, query, key, block, bias) for block in blocks], -1)[..., :length]

    def scores(
        self, hidden: Tensor, bias: Tensor, queries: Tensor, angles: tuple[Tensor, Tensor] | None
    ) -> Float[Tensor, "batch heads queries slots"]:
        """What the softmax is taken of: a score for each key, and last the null key's, which there must be."""
        assert self.null_score is not None
        query, key = self._compared(hidden, queries, angles)
        return torch.cat([query @ key.mT + bias, self.null_score[:, None, None].expand(*query.shape[:3], 1)], -1)

    def _split(self, projected: Tensor) -> Tensor:
        return projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _compared(self, hidden: Tensor, queries: Tensor, angles: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        """Scaled queries, and keys. The identity term is one more stretch of each head's vectors."""
        query, key = self._split(self.query(queries)), self._split(self.key(hidden))
        if angles is not None:
            query, key = rotate(query, angles[0]), rotate(key, angles[1])
        query = query * (self.sharpness / math.sqrt(query.shape[-1]))
        if self.identity_score is None:
            return query, key
        own = queries[:, None] * (self.identity_score / math.sqrt(hidden.shape[-1]))[:, None, None]
        return torch.cat([query, own], -1), self._widened(key, hidden)

    def _widened(self, projected: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([projected, hidden[:, None].expand(-1, self.heads, -1, -1)], -1)

    def _merge(self, mixed: Tensor) -> Tensor:
        if self.identity_value is None:
            return self.output(mixed.transpose(1, 2).flatten(2))
        mixed, own = mixed.tensor_split([-self.output.out_features], dim=-1)
        return self.output(mixed.transpose(1, 2).flatten(2)) + (own * self.identity_value[:, None, None]).sum(1)


ATTENTIONS = Registry("attention", Attention)
ATTENTIONS.add("softmax", Attention)


def attention_keys() -> set[str]:
    """The keys of the table `model` that any registered attention has."""
    return {key for kind in ATTENTIONS.values() for key in kind.settings_type.model_fields}


def _as_its_attention_reads_it(content: Any) -> Any:
    """Other attentions' keys are left out, so that one sweep can hold several."""
    if not isinstance(content, dict) or not isinstance(name := content.get("attention", "softmax"), str):
        return content
    chosen = ATTENTIONS.find(name).settings_type
    foreign = attention_keys() - set(chosen.model_fields)
    return chosen.model_validate({key: value for key, value in content.items() if key not in foreign})


ChosenModelSettings = Annotated[SerializeAsAny[ModelSettings], BeforeValidator(_as_its_attention_reads_it)]
"""The type of the table `model` in a recipe: the `settings_type` of the attention that it names."""


def attend(
    query: Float[Tensor, "batch heads queries head_width"],
    key: Float[Tensor, "batch heads length head_width"],
    value: Float[Tensor, "batch heads length value_width"],
    bias: Float[Tensor, "#batch #heads queries slots"],
    null_score: Tensor | None = None,
    keys: Int[Tensor, "batch queries slots"] | None = None,
    *,
    fused: bool = False,
) -> Float[Tensor, "batch heads queries value_width"]:
    """What `attend_plainly` gives, by the fastest kernel that can. With `keys`, a query sees only those positions.

    `fused` allows the kernel whose gradients are hand-written.
    """
    if keys is not None:
        scores = (query[:, :, :, None] * gathered(key, keys)).sum(-1)
        return _weighted(normalise(scores + bias, null_score), value, keys)
    if not (bias.requires_grad or null_score is not None or torch.compiler.is_exporting()):
        with without_cudnn(query):
            return functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
    # Torch's fused kernel gives no gradient for a bias, and its fallback is slower than either of these.
    if fused and null_score is None and query.is_cpu and query.dtype == bias.dtype and query.shape[2] > BLOCK:
        return BlockAttention.apply(query, key, value, bias)
    return attend_plainly(query, key, value, bias, null_score)


def attend_plainly(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, null_score: Tensor | None = None) -> Tensor:
    """The reference for every kernel."""
    return normalise(query @ key.mT + bias, null_score) @ value


def normalise(scores: Float[Tensor, "batch heads queries slots"], null_score: Tensor | None) -> Tensor:
    """Softmax with a sink, whose own weight is left out."""
    if null_score is not None:
        sink = null_score[:, None, None].expand(*scores.shape[:-1], 1)
    else:
        # The lowest finite score gets all the weight in a fully masked row, and exactly none in any other.
        sink = scores.new_full((*scores.shape[:-1], 1), torch.finfo(scores.dtype).min)
    if softmax_axis(scores) == 0:
        return torch.cat([scores.movedim(-1, 0), sink.movedim(-1, 0)]).softmax(0)[:-1].movedim(0, -1)
    return torch.cat([scores, sink], dim=-1).softmax(-1)[..., :-1]


def _weighted(weights: Tensor, value: Tensor, keys: Tensor | None) -> Tensor:
    if keys is None:
        return weights @ value
    if value.shape[2] > keys.shape[2] * value.shape[3]:
        return (weights[..., None] * gathered(value, keys)).sum(-2)
    # With few tokens, spreading the weights over all of them is less work than gathering values.
    spread = weights.new_zeros(*weights.shape[:3], value.shape[2])
    return spread.scatter_add(3, keys[:, None].expand_as(weights), weights) @ value


def gathered(
    entries: Float[Tensor, "batch heads length head_width"], keys: Int[Tensor, "batch queries slots"]
) -> Float[Tensor, "batch heads queries slots head_width"]:
    rows = torch.arange(len(keys), device=keys.device)[:, None, None]
    return entries.transpose(1, 2)[rows, keys].permute(0, 3, 1, 2, 4)
