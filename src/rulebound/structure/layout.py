"""Layouts give every token a segment and its levels (coupled position IDs)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.plugins import Registry
from rulebound.settings import Settings
from rulebound.structure.coordinates import Coordinates


class Layout(Settings, ABC):
    """Says where each token stands. A subclass defines `segment_names`, `level_names` and `locate`.

    Its fields must be plain data, since a run stores them. It may read the whole prompt, but of the answer only what
    comes up to the token it is placing. So training and generation use the same function.

    Decoding asks for one new token's coordinates at a time. By default that locates the whole row again. A layout
    does it in constant time by defining `prompt_state` and `locate_next`, which must agree with `locate`. A subclass
    inherits neither, since it may change what `locate` gives.
    """

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if "locate_next" not in vars(cls):
            for method in ("prompt_state", "locate_next"):
                setattr(cls, method, vars(Layout)[method])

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
    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        """The segment and the levels of every token in a batch."""

    def prompt_state(self, prompt: Sequence[int]) -> Any:
        """What `locate_next` must know of one row, once its whole prompt is read. By default, its tokens."""
        return tuple(prompt)

    def locate_next(self, state: Any, token: int) -> tuple[Any, int, tuple[int, ...]]:
        """The state after one more token of the answer, that token's segment, and its levels.

        The given state must be left as it is, because a search may continue it in several ways.
        """
        row = (*state, token)
        located = self.locate(torch.tensor([row]))
        return row, int(located.segments[0, -1]), tuple(located.levels[0, -1].tolist())

    @property
    def advances(self) -> bool:
        """Whether the layout has a `locate_next` of its own."""
        return type(self).locate_next is not Layout.locate_next


LAYOUTS = Registry("layout", Layout)
