"""The base of tasks whose answers have a length and coordinates that follow from the prompt."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rulebound.decoding.greedy import decode
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.format import BOUNDARY
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.layouts.piecewise import BoardLayout, ProductsLayout, SumsLayout
from rulebound.tasks.bases.generative import GenerativeTask, Written
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.task import DenseDecoding, blaming

FORMAT_SETTINGS = ("reversal", "padding", "scratchpad")
"""The data settings that change how a problem is written, and so cannot change after training."""

_TOKENS_PER_GROUP = 4_000_000  # located at once: 32 MB for each level
_FIXED_BY_SHAPE = (ColumnLayout, BoardLayout, SumsLayout, ProductsLayout)


class ReversalSettings(LengthSettings):
    """Left unset, a format is the one that the position scheme was published with, and else that of Cho et al."""

    reversal: Literal["none", "answer", "all"] | None = None


class FormatSettings(ReversalSettings):
    padding: Literal["none", "operands", "answer"] | None = None


class Prompts(NamedTuple):
    """Inputs of one shape, with room for their answers."""

    indices: list[int]
    coordinates: Coordinates
    prompt_length: int
    shape: Any


class ShapedTask(GenerativeTask):
    """Prompts of one shape have the same length, and so do their answers.

    So the answer's coordinates are known before it is written, which index hints and the fastest decoders need.
    """

    dense_decoding: ClassVar[DenseDecoding] = "unless hardened"
    waves: ClassVar[bool] = False
    """Whether to decode in waves."""

    def make_hinted_ends(self, settings: ModelSettings, hints: int) -> tuple[nn.Module, nn.Module]:
        return self.make_ends(settings, hints)

    @abstractmethod
    def place(self, tokens: Tensor, shape: Any) -> Coordinates:
        """The coordinates of rows of one shape, whose answers may be written only in part."""

    @property
    def places_ahead(self) -> bool:
        """Whether the shape is known to fix all coordinates. A user's layout or `place` may read the tokens too."""
        return type(self.layout) in _FIXED_BY_SHAPE and self.place.__module__.startswith("rulebound.")

    def prompts(self, inputs: Sequence[str]) -> Iterator[Prompts]:
        """Check all inputs, then group them by shape."""
        shapes: dict[Hashable, dict[int, np.ndarray]] = defaultdict(dict)
        for index, text in enumerate(inputs):
            with blaming(index):
                prompt, shape = self.encode(text)
            shapes[shape][index] = np.array(prompt, dtype=np.int32)
        for shape, members in shapes.items():
            everyone = list(members)
            prompt_length = len(members[everyone[0]])
            length = prompt_length + self.room(shape) - 1
            rows = max(1, _TOKENS_PER_GROUP // length)
            for start in range(0, len(everyone), rows):
                indices = everyone[start : start + rows]
                # Any symbol will do as a placeholder: if the layout may read it, decoding locates it again.
                tokens = np.full((len(indices), length), len(self.vocabulary) - 1, dtype=np.int64)
                tokens[:, :prompt_length] = [members[index] for index in indices]
                yield Prompts(indices, self.place(torch.from_numpy(tokens), shape), prompt_length, shape)

    def write(self, model: Transformer, inputs: Sequence[str]) -> Iterator[Written]:
        """Each input's index, the tokens that greedy decoding gives, and its shape."""
        for group in self.prompts(inputs):
            locate = None if self.places_ahead else lambda tokens, shape=group.shape: self.place(tokens, shape)
            with blaming(group.indices[0]):
                written = decode(model, group.coordinates, group.prompt_length, BOUNDARY, self.waves, locate=locate)
            for index, tokens in zip(group.indices, written, strict=True):
                yield index, tokens, group.shape
