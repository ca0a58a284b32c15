"""What the transformer's loop over blocks reads: a prepared batch, and perhaps a cache of earlier tokens."""

from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor

from rulebound.nn.attention import KeyValueCache
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.pattern import Pattern


class LayerPattern(NamedTuple):
    """Which of the tokens that enter a layer it updates, and what each of those attends to.

    `queries` counts among the tokens that enter. `bias` is the pattern's bias, if that was worked out ahead.
    """

    queries: slice | Int[Tensor, " queries"]
    pattern: Pattern
    bias: Float[Tensor, "#batch #heads queries slots"] | None = None


class Prepared(NamedTuple):
    """A batch with all that depends on its values worked out, so that the model only has to compute.

    The tokens from position `start` on enter the first layer, and a cache holds the earlier ones. Outputs are wanted
    from position `first` on. `shared_ids` says that all rows have the same position IDs. If `by_kinds`, the
    coordinates are one row of distinct tokens, and each query stands for a row of the batch.
    """

    coordinates: Coordinates
    layers: tuple[LayerPattern, ...]
    first: int = 0
    start: int = 0
    shared_ids: bool = False
    by_kinds: bool = False


class Cache:
    """What a model has computed for the tokens so far, in room for `capacity` of them.

    `layers` hold keys and values. `streams` holds the residual streams, for a readout that looks back.
    """

    def __init__(self, layers: int, capacity: int) -> None:
        self.layers = [KeyValueCache(capacity) for _ in range(layers)]
        self.streams = KeyValueCache(capacity)

    def reorder(self, rows: Int[Tensor, " rows"]) -> None:
        """Keep these rows, in this order. A row may be named several times."""
        for part in (*self.layers, self.streams):
            part.reorder(rows)
