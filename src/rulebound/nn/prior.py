"""Priors: one learnable gate per layer, head and relation, added to attention scores as log sigmoid."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from rulebound.errors import RuleboundError, quote
from rulebound.settings import suggest
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.pattern import Pattern, dense_pattern
from rulebound.structure.pattern_table import PatternTable
from rulebound.structure.relation import Other, Relation


class Prior(nn.Module):
    """Gates over an ordered list of relations. A key takes the first relation that holds, and is masked if none does.

    `aims` lists, for the first heads of every layer, the relations whose gates start at `+strength`; that head's other
    gates start at `-strength`. All remaining gates start at 0. Relations named in `keep` also start at 0 unless
    aimed at, and survive hardening. `layer_aims` gives the first layers aims of their own.
    """

    open: Tensor
    hardened: Tensor

    def __init__(
        self,
        relations: Sequence[Relation],
        heads: int,
        layers: int = 1,
        *,
        aims: Sequence[Sequence[str]] = (),
        layer_aims: Sequence[Sequence[Sequence[str]]] = (),
        strength: float = 6.0,
        keep: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.relations = tuple(relations)
        self.labels = tuple(relation.label for relation in relations)
        if not self.labels or len(set(self.labels)) < len(self.labels):
            raise RuleboundError(f"A prior needs at least one relation, and distinct names; got {list(self.labels)}.")
        if len(layer_aims) > layers:
            raise RuleboundError(f"The prior aims {len(layer_aims)} layers, but the model has {layers}.")
        self.kept = self._indices(keep)
        self._tables: dict[tuple[tuple[str, ...], bool], PatternTable | None] = {}
        gates = torch.zeros(layers, heads, len(relations))
        for layer, own in enumerate([*layer_aims, *[aims] * (layers - len(layer_aims))]):
            if len(own) > heads:
                raise RuleboundError(f"The prior aims {len(own)} heads, but the model has {heads}.")
            for head, names in enumerate(own):
                gates[layer, head] = -strength
                gates[layer, head, self.kept] = 0.0
                gates[layer, head, self._indices(names)] = strength
        self.gates = nn.Parameter(gates)
        self.register_buffer("open", torch.ones_like(gates, dtype=torch.bool))
        self.register_buffer("hardened", torch.tensor(False))

    def forward(
        self, coordinates: Coordinates, layer: int = 0, *, causal: bool = True, first: int = 0
    ) -> Float[Tensor, "#batch heads queries length"]:
        """The dense bias to add to one layer's attention scores, with the causal and padding masks in it.

        It has a row for each query from position `first` on.
        """
        return self.bias(self.pattern(coordinates, coordinates.positions(first), causal), layer)

    def pattern(self, coordinates: Coordinates, queries: Tensor, causal: bool) -> Pattern:
        if not torch.compiler.is_compiling() and coordinates.tokens.is_cpu:
            key = (coordinates.segment_names, causal)
            if key not in self._tables:
                self._tables[key] = PatternTable.of(self.relations, coordinates, causal)
            if (table := self._tables[key]) is not None:
                return table.pattern(coordinates, queries)
        return dense_pattern(self.relations, coordinates, queries, causal)

    def table(self, layer: int) -> Float[Tensor, "heads relations_and_masked"]:
        """Each head's bias for each relation, and last that for a masked key."""
        table = functional.logsigmoid(self.gates[layer]).masked_fill(~self.open[layer], -torch.inf)
        return functional.pad(table, (0, 1), value=-torch.inf)

    def bias(self, pattern: Pattern, layer: int) -> Float[Tensor, "batch heads queries keys"]:
        table = self.table(layer)
        batch, queries, keys = pattern.relations.shape
        relations = pattern.relations.reshape(batch, 1, -1).expand(-1, len(table), -1)
        return table.expand(batch, -1, -1).gather(2, relations).view(batch, -1, queries, keys)

    @cached_property
    def reads_layout_only(self) -> bool:
        """Whether segments and levels alone decide the pattern. Of a user's own prior that is not known."""
        return type(self) in (Prior, MaskPrior) and all(relation.reads_layout_only for relation in self.relations)

    def open_relations(self, layer: int) -> list[bool]:
        """For each relation, whether any head of the layer still has it."""
        return self.open[layer].any(0).tolist()

    def harden(self, threshold: float = 0.0) -> "Prior":
        """Return a copy whose closed gates are removed, so that distant keys cannot dilute the softmax."""
        return copy.deepcopy(self).harden_(threshold)

    def harden_(self, threshold: float = 0.0) -> "Prior":
        """Remove the gates below `threshold` in place, so that an optimiser can go on training the others."""
        stays = self.gates >= threshold
        stays[..., self.kept] = True
        self.open &= stays
        self.hardened.fill_(True)
        return self

    def _indices(self, names: Sequence[str]) -> list[int]:
        for name in names:
            if name not in self.labels:
                raise RuleboundError(f"The prior has no relation named {quote(name)}.{suggest(name, self.labels)}")
        return [self.labels.index(name) for name in names]


class MaskPrior(Prior):
    """A gate for each layer, head, query and key: the case of one relation per pair.

    Gates start at `+strength` where `wanted` is true and at `-strength` elsewhere, so the gap in score is `strength`.
    """

    def __init__(self, wanted: Bool[Tensor, "layers heads length length"], strength: float = 6.0) -> None:
        if not isinstance(wanted, Tensor):
            raise RuleboundError(f"A mask must be a tensor, not {type(wanted).__name__}; use torch.as_tensor.")
        if not math.isfinite(strength):
            raise RuleboundError(f"A mask's strength must be finite, not {strength}. At 100 it is in effect hard.")
        if wanted.dtype != torch.bool or wanted.ndim != 4 or wanted.shape[2] != wanted.shape[3]:
            raise RuleboundError(
                f"A mask must be boolean, of shape (layers, heads, length, length); got {wanted.dtype} of shape "
                f"{tuple(wanted.shape)}."
            )
        super().__init__([Other()], heads=1)
        self.length = wanted.shape[2]
        self.gates = nn.Parameter(torch.where(wanted, float(strength), -float(strength)).flatten(2))
        self.open = torch.ones_like(self.gates, dtype=torch.bool)

    def check_length(self, length: int | torch.SymInt) -> None:
        if length > self.length:
            raise RuleboundError(f"the mask is for {self.length} tokens, and this input has {length}.")

    def pattern(self, coordinates: Coordinates, queries: Tensor, causal: bool) -> Pattern:
        self.check_length(coordinates.length)
        # Without padding all rows share one pattern, and so one bias.
        rows = slice(None if torch.compiler.is_compiling() or (coordinates.segments == PADDING).any() else 1)
        hidden = super().pattern(coordinates[rows, :], queries, causal).relations > 0
        return Pattern(torch.where(hidden, self.length**2, queries[:, None] * self.length + coordinates.positions()))
