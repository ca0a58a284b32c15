"""The base of tasks whose problems have two sizes, and whose answers may hold a scratchpad."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import product
from random import Random

from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.nn.transformer import Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS, MALFORMED
from rulebound.structure.layouts.piecewise import PieceLayout, Shape
from rulebound.structure.relation import KeyIn, Offset, Relation
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.bases.padding import padded
from rulebound.tasks.bases.shaped import ShapedTask
from rulebound.tasks.task import TRAINING_SPLIT, Split

MAX_TOKENS = 4_000_000  # of one problem; a scratchpad grows with the product of the sizes, and must fit in memory


def near(*segments: str, **offsets: int) -> Relation:
    """A key in these segments, at these offsets from the query, by level."""
    relation: Relation = KeyIn(*segments)
    for level, offset in offsets.items():
        relation &= Offset(offset, level=level)
    return relation


class TwoSizeTask(ShapedTask):
    """A subclass gives a `layout`, and turns natural text into what the model reads and writes, and back."""

    settings: LengthSettings
    layout: PieceLayout
    family = "coupling"
    waves = True

    @abstractmethod
    def parse(self, text: str) -> tuple[str, Shape]:
        """The prompt as the model reads it, without `$` and `=`, and its shape."""

    @abstractmethod
    def solve(self, text: str) -> str:
        """The right answer as the model should write it."""

    @abstractmethod
    def natural(self, written: str, shape: Shape) -> str: ...

    @abstractmethod
    def draw(self, random: Random, sizes: tuple[int, int], training: bool) -> str:
        """An input of these sizes."""

    def training_sizes(self, random: Random) -> tuple[int, int]:
        return random.randint(1, self.settings.max_length), random.randint(1, self.settings.max_length)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.layout.vocabulary

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.vocabulary)}

    def examples(self, sizes: tuple[int, int], random: Random, count: int, training: bool = False) -> list[Example]:
        if min(sizes) < 1:
            raise RuleboundError(f"A size must be at least 1, not {min(sizes)}.")
        if sizes[0] * sizes[1] > MAX_TOKENS:
            raise RuleboundError(f"A problem of size {sizes[0]}x{sizes[1]} exceeds the limit of {MAX_TOKENS:,} tokens.")
        inputs = [self.draw(random, sizes, training) for _ in range(count)]
        return [Example(text, self.natural(self.solve(text), self.parse(text)[1])) for text in inputs]

    def sample(self, random: Random, count: int) -> list[Example]:
        return self.examples(self.training_sizes(random), random, count, training=True)

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        splits = [Split(TRAINING_SPLIT, self._sample_singly)]
        for first, second in product(lengths, repeat=2):
            name, family = (f"length-{first}", "length") if first == second else (f"size-{first}x{second}", None)
            draw = partial(self.examples, (first, second))
            splits.append(Split(name, draw, family, max(first, second), sizes=(first, second)))
        return splits

    def short_examples(self) -> Iterator[Example]:
        return self._examples_at((2, 1))

    def encode(self, text: str) -> tuple[list[int], Shape]:
        prompt, shape = self.parse(text)
        if len(prompt) > MAX_TOKENS or (len(prompt) > 1000 and self.layout.length(shape) > MAX_TOKENS):
            raise RuleboundError(f"{quote(text)} and its answer exceed the limit of {MAX_TOKENS:,} tokens.")
        return [BOUNDARY, *map(self._ids.__getitem__, prompt), EQUALS], shape

    def room(self, shape: Shape) -> int:
        sizes = [(piece.segment, piece.size) for piece in self.layout.pieces(shape)]
        return sum(size for _, size in sizes[sizes.index(("equals", 1)) :])

    def place(self, tokens: Tensor, shape: Shape) -> Coordinates:
        return self.layout.locate(tokens, [shape] * len(tokens))

    def read(self, written: list[int], shape: Shape) -> str:
        whole = len(written) == self.room(shape) and written[-1] == BOUNDARY
        text = self.natural("".join(map(self.vocabulary.__getitem__, written)).removesuffix("$"), shape)
        return text if whole and set(text).isdisjoint(f"={self.layout.marks}") else text + MALFORMED

    def target(self, example: Example, shape: Shape) -> list[int]:
        return [*map(self._ids.__getitem__, self.solve(example.input)), BOUNDARY]

    def _locate_rows(self, rows: Sequence[list[int]], shapes: Sequence[Shape]) -> Coordinates:
        return self.layout.locate(padded(rows), list(shapes))

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        return self.score_with_scratchpad(model, examples)
