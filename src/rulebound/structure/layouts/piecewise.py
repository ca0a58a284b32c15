"""Layouts with several levels, for problems that are made of numbers or of a board's rows.

They follow Cho et al. (2024, 2025) at a start of 1. A number's digit k counts from the units, where k is 1.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from string import digits
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.plugins import register
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.format import EQUALS
from rulebound.structure.layout import Layout

Shape = tuple[int, ...]
Levels = tuple[int, ...]


class Piece(NamedTuple):
    """A stretch of tokens in one segment, whose levels go on from `first` by `step`."""

    segment: str
    first: Levels
    size: int = 1
    step: Levels = (0, 0, 0)


def number(segment: str, size: int, base: Levels, step: Levels, units_first: bool) -> Piece:
    """A number whose digit k has the levels `base + k * step`."""
    first = tuple(level + change * (1 if units_first else size) for level, change in zip(base, step, strict=True))
    return Piece(segment, first, size, tuple(change if units_first else -change for change in step))


class PieceLayout(Layout):
    """The coordinates of a prompt and its answer follow from a *shape*, such as the lengths of the operands."""

    marks: ClassVar[str] = ""
    symbols: ClassVar[str] = digits

    @abstractmethod
    def pieces(self, shape: Shape) -> Iterator[Piece]:
        """All that stands between the two `$`. Levels beyond the layout's own are dropped."""

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        return tuple(f"$={self.marks}{self.symbols}")

    def length(self, shape: Shape) -> int:
        return sum(piece.size for piece in self.pieces(shape)) + 2

    def shape_of(self, row: list[int]) -> Shape:
        """The lengths of the prompt's runs of symbols."""
        runs = groupby(row[: row.index(EQUALS)], lambda token: token >= 2 + len(self.marks))
        return tuple(len(list(run)) for is_symbol, run in runs if is_symbol)

    def locate(self, tokens: Int[Tensor, "batch length"], shapes: list[Shape] | None = None) -> Coordinates:
        shapes = shapes or [self.shape_of(row) for row in tokens.tolist()]
        distinct = {shape: index for index, shape in enumerate(dict.fromkeys(shapes))}
        table = torch.from_numpy(np.stack([self._table(shape, tokens.shape[1]) for shape in distinct]))
        table = table.to(tokens.device)
        table = table.expand(len(tokens), -1, -1) if len(distinct) == 1 else table[[distinct[one] for one in shapes]]
        return Coordinates(tokens, table[..., 0], table[..., 1:], self.segment_names, self.level_names)

    def _table(self, shape: Shape, length: int) -> np.ndarray:
        """A segment and the levels for each of `length` tokens."""
        count = len(self.level_names)
        pieces = [Piece("opening", (0, 0, 0)), *self.pieces(shape), Piece("closing", (0, 0, 0))]
        sizes = np.array([piece.size for piece in pieces])
        first = np.array([(self.segment_names.index(piece.segment), *piece.first[:count]) for piece in pieces])
        step = np.array([(0, *piece.step[:count]) for piece in pieces])
        within = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
        table = np.zeros((length, count + 1), dtype=np.int64)
        table[:, 0] = PADDING
        table[: len(within)] = (np.repeat(first, sizes, 0) + within[:, None] * np.repeat(step, sizes, 0))[:length]
        return table


@register("board")
class BoardLayout(PieceLayout):
    """A board of shape (rows, columns), written by rows, then the same again. `=` has (1, 1) and a cell (x+1, y+1)."""

    kind: Literal["board"] = "board"
    symbols: ClassVar[str] = "ME012345678"
    segment_names: ClassVar[tuple[str, ...]] = ("opening", "board", "equals", "answer", "row end", "closing")
    level_names: ClassVar[tuple[str, ...]] = ("x", "y")

    def shape_of(self, row: list[int]) -> Shape:
        raise RuleboundError("A board's tokens do not show where its rows end. Pass its shape to locate.")

    def pieces(self, shape: Shape) -> Iterator[Piece]:
        rows, columns = shape
        yield from (Piece("board", (2, y), columns, (1, 0)) for y in range(2, rows + 2))
        yield Piece("equals", (1, 1))
        for y in range(2, rows + 2):
            yield Piece("answer", (2, y), columns - 1, (1, 0))
            yield Piece("row end", (columns + 1, y))


@register("sums")
class SumsLayout(PieceLayout):
    """Operands joined by `+`, then their sum; or, with a `scratchpad`, the running sums from 0 on, joined by `>`.

    Digit k has the column k + 1, and a mark 1. An operand has the `step` of the running sum that it is added to.
    """

    kind: Literal["sums"] = "sums"
    marks: ClassVar[str] = "+>"
    scratchpad: bool = True
    padding: Literal["none", "operands", "answer"] = "answer"
    reversal: Literal["none", "answer", "all"] = "answer"

    @property
    def segment_names(self) -> tuple[str, ...]:
        return ("opening", "operand", "separator", "equals", "zeros", "answer", "answer mark", "closing")

    @property
    def level_names(self) -> tuple[str, ...]:
        return ("column", "step") if self.scratchpad else ("column",)

    @staticmethod
    def largest_sum(longest: int, count: int) -> int:
        """The number of digits in `count` times `longest` nines."""
        return len(str(count * (10 ** min(longest, 12) - 1))) + max(0, longest - 12)

    def width(self, shape: Shape) -> int:
        return shape[0] if self.padding == "answer" else self.largest_sum(max(shape), len(shape))

    def pieces(self, shape: Shape) -> Iterator[Piece]:
        for step, size in enumerate(shape, 1):
            yield number("operand", size, (1, step), (1, 0), self.reversal == "all")
            yield Piece("separator", (1, step)) if step < len(shape) else Piece("equals", (1, 1))
        width = self.width(shape)
        for step in range(1, len(shape) + 2 if self.scratchpad else 2):
            if step > 1:
                yield Piece("answer mark", (1, step))
            segment = "zeros" if self.scratchpad and step == 1 else "answer"
            yield number(segment, width, (1, step), (1, 0), self.reversal != "none")


@register("products")
class ProductsLayout(PieceLayout):
    """A times B, then A times each digit of B, then the running sums of those products, each in its place.

    The leading digits of B and of the last product have segments of their own, which tell where things end.
    """

    kind: Literal["products"] = "products"
    marks: ClassVar[str] = "*+>"
    reversal: Literal["none", "answer", "all"] = "answer"
    level_names: ClassVar[tuple[str, ...]] = ("digit", "step", "column")

    @property
    def segment_names(self) -> tuple[str, ...]:
        prompt = ("opening", "a", "separator", "b", "top of b", "equals")
        return (*prompt, "product", "top of products", "product mark", "answer", "answer mark", "closing")

    def pieces(self, shape: Shape) -> Iterator[Piece]:
        first, second = shape
        backwards, units_first = self.reversal == "all", self.reversal != "none"
        yield number("a", first, (1, 0, 0), (1, 0, 0), backwards)
        yield Piece("separator", (0, 0, 0))
        parts = [number("b", second - 1, (0, 0, 0), (0, 1, 0), backwards), Piece("top of b", (0, second, 0))]
        yield from parts if backwards else parts[::-1]
        for step in range(1, second + 1):
            yield Piece("product mark" if step > 1 else "equals", (1, step, step))
            top = Piece("top of products" if step == second else "product", (first + 2, step, step + first + 1))
            parts = [number("product", first, (1, step, step), (1, 0, 1), units_first), top]
            yield from parts if units_first else parts[::-1]
        for step in range(1, second + 1):
            yield Piece("answer mark", (0, step, 1))
            yield number("answer", first + second, (0, step, 1), (0, 0, 1), units_first)
