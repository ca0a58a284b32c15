"""Contexts: everything that one output of a hardened model can see, as one row of integers.

A row is a tree written out flat. In a one-layer model it is the query followed by its keys. In a deeper model each of
those is replaced by its own row from the layer below. An entry packs a token, its segment and the relation by which
it was reached. Equal rows give equal outputs, which both fast decoding and the certificate rest on.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rulebound.nn.prepared import LayerPattern, Prepared
from rulebound.nn.prior import MaskPrior
from rulebound.nn.readouts import Readout
from rulebound.nn.transformer import TokenEmbedder, Transformer, evaluating, every_kind
from rulebound.structure.pattern import KeyIndex, Pattern

MAX_CONTEXT_SIZE = 1024  # entries in a row; it multiplies with each layer, and larger rows hardly ever repeat
ENTRIES_PER_STRETCH = 2**21  # of the rows that are built at once: 16 MiB
_ENTRIES_PER_BATCH = 16_384  # in one forward pass; trades the cost of a call against memory


def why_no_contexts(model: Transformer) -> str | None:
    """Why the outputs of a model made of known parts are not a function of such rows, or None if they are."""
    if model.positions is not None:
        return "it has a position table or another position scheme, so an output depends on where its tokens stand"
    if model.prior is None:
        return "it has no prior, so every output sees all earlier tokens"
    if isinstance(model.prior, MaskPrior):
        return "its prior is a full mask for one length"
    if not model.settings.causal:
        return "it is not causal"
    if not isinstance(model.embedder, TokenEmbedder):
        return "its embedder is not a plain token table"
    if isinstance(model.readout, Readout):
        return "its readout looks at the whole sequence"
    if not model.prior.reads_layout_only:
        return "its prior compares symbols, or may do so, so the keys it sees are not fixed by the layout"
    return None


class Contexts:
    """Builds and evaluates rows that have room for `widths[layer]` keys in each layer."""

    def __init__(self, model: Transformer, segment_names: tuple[str, ...], widths: Sequence[int]) -> None:
        assert model.prior is not None
        assert isinstance(model.embedder, TokenEmbedder)
        self.model = model
        self.widths = list(widths)
        self.size = math.prod(width + 1 for width in widths)
        self.vocabulary = model.embedder.tokens.num_embeddings
        self.masked = len(model.prior.relations)
        self.kinds = len(segment_names) * self.vocabulary
        self._every_kind = every_kind(self.vocabulary, len(segment_names), segment_names)

    def frame(
        self, indexes: Sequence[KeyIndex], queries: Int[Tensor, " queries"]
    ) -> tuple[Int[Tensor, "queries size"], Int[Tensor, "queries size"]]:
        """For indexes over one sequence: the position each entry reads, and the entry less its token.

        Adding the tokens at those positions completes the rows. Empty entries read position 0, the opening token.
        """
        segments = indexes[0].coordinates.segments[0]
        positions = queries
        relations = torch.zeros_like(queries)
        for index, width in zip(reversed(indexes), reversed(self.widths), strict=True):
            found, keys = (tensor[0] for tensor in index.pattern(positions[None]) if tensor is not None)
            found = found.masked_fill((relations == self.masked)[:, None], self.masked)
            # Sorting moves the empty entries to the end, so that a context has only one spelling.
            found, order = torch.nn.functional.pad(found, (0, width - index.width), value=self.masked).sort(stable=True)
            keys = keys.gather(1, order.clamp(max=index.width - 1)).masked_fill(found == self.masked, 0)
            positions = torch.cat([positions[:, None], keys], 1).flatten()
            relations = torch.cat([relations[:, None], found], 1).flatten()
        frame = relations * self.kinds + segments[positions] * self.vocabulary
        return positions.view(len(queries), -1), frame.view(len(queries), -1)

    def logits(self, rows: Int[Tensor, "contexts size"]) -> Float[Tensor, "contexts vocabulary"]:
        """Run the model's own blocks on each row."""
        with evaluating(self.model):
            return torch.cat([self._logits(batch) for batch in rows.split(max(1, _ENTRIES_PER_BATCH // self.size))])

    def _logits(self, rows: Tensor) -> Tensor:
        nodes = rows % self.kinds
        relations = rows // self.kinds
        layers = []
        for width in self.widths:
            nodes = nodes.reshape(1, -1, width + 1)
            relations = relations.reshape(1, -1, width + 1)
            layers.append(LayerPattern(nodes[0, :, 0], Pattern(relations[..., 1:], nodes[..., 1:])))
            nodes = torch.arange(nodes.shape[1])
            relations = relations[..., 0]
        return self.model.compute(Prepared(self._every_kind, tuple(layers)))[0]


def row_bytes(rows: Int[Tensor, "contexts size"]) -> list[bytes]:
    """Each row as a dictionary key."""
    packed = np.ascontiguousarray(rows.numpy(), dtype=np.int32)
    return packed.view(f"V{packed.itemsize * packed.shape[1]}")[:, 0].tolist()
