"""Layouts give every token a segment and its levels (coupled position IDs)."""

from abc import ABC, abstractmethod

from jaxtyping import Int
from torch import Tensor

from rulebound.settings import Settings
from rulebound.structure.coordinates import Coordinates


class Layout(Settings, ABC):
    """A function from tokens to coordinates that can be stored as data.

    It may read the whole prompt, but of the answer only what comes up to the token it is placing. So training and
    generation use the same function.
    """

    @property
    @abstractmethod
    def segment_names(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def level_names(self) -> tuple[str, ...]: ...

    @property
    def id_levels(self) -> int:
        """How many of the levels are position IDs."""
        return len(self.level_names)

    @abstractmethod
    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates: ...
