"""Counting the mines around each cell of a board: `$MEEEEE=M10110$` for two rows of three."""

from itertools import product
from random import Random
from typing import Self

import numpy as np
import pydantic

from rulebound.errors import RuleboundError, quote
from rulebound.structure.layouts.piecewise import BoardLayout, Shape
from rulebound.structure.relation import KeyAt, QueryIn, Relation
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.bases.two_sizes import TwoSizeTask, near


class MinesweeperSettings(LengthSettings):
    max_length: int = pydantic.Field(default=9, ge=1, le=100)
    min_length: int = pydantic.Field(default=1, ge=1)
    dense_share: float = pydantic.Field(default=0.3, ge=0, le=1)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(f"min_length {self.min_length} is above max_length {self.max_length}")
        return self


def _neighbour(across: int, down: int) -> Relation:
    """Seen from the token before the cell that is being written, which may be the end of the row above."""
    in_row = QueryIn("answer") & near("board", x=across + 1, y=down)
    next_row = QueryIn("equals", "row end") & KeyAt(level="x", value=across + 2) & near("board", y=down + 1)
    return (in_row | next_row).named(f"{across:+} {down:+}")


class Minesweeper(TwoSizeTask):
    """Replace each empty cell E by the number of mines M around it: MEE/EEE gives M10/110."""

    settings_type = MinesweeperSettings
    settings: MinesweeperSettings
    gives_steps = False
    size_names = ("rows", "columns")
    layout = BoardLayout()
    relations = tuple(_neighbour(across, down) for down, across in product((-1, 0, 1), repeat=2))

    def training_sizes(self, random: Random) -> tuple[int, int]:
        sides = (self.settings.min_length, self.settings.max_length)
        return random.randint(*sides), random.randint(*sides)

    def draw(self, random: Random, sizes: tuple[int, int], training: bool) -> str:
        dense = training and random.random() < self.settings.dense_share
        rate = random.random() if dense else random.uniform(0.1, 0.25)
        return "/".join("".join(random.choices("ME", (rate, 1 - rate), k=sizes[1])) for _ in range(sizes[0]))

    def parse(self, text: str) -> tuple[str, Shape]:
        rows = [row.strip() for row in text.strip().removesuffix("=").split("/")]
        for number, row in enumerate(rows, 1):
            if wrong := row.strip("ME"):
                raise RuleboundError(
                    f"{quote(text)} has {quote(wrong[0])} in row {number}, where only M or E may stand."
                )
            if not row or len(row) != len(rows[0]):
                raise RuleboundError(
                    f"{quote(text)} has {len(row)} cells in row {number}. Rows have one length, as in MEE/EEE."
                )
        return "".join(rows), (len(rows), len(rows[0]))

    def solve(self, text: str) -> str:
        cells, (rows, columns) = self.parse(text)
        mines = np.frombuffer(cells.encode(), np.uint8).reshape(rows, columns) == ord("M")
        framed = np.zeros((rows + 2, columns + 2), np.uint8)
        framed[1:-1, 1:-1] = mines
        counts = sum(framed[y : y + rows, x : x + columns] for y, x in product(range(3), repeat=2))
        return np.where(mines, ord("M"), counts + ord("0")).astype(np.uint8).tobytes().decode()

    def natural(self, written: str, shape: Shape) -> str:
        return "/".join(written[start : start + shape[1]] for start in range(0, len(written), shape[1]))
