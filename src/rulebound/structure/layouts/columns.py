"""The layout of an answer that is written column by column under its input."""

from typing import Literal

import pydantic
import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.plugins import register
from rulebound.structure.coordinates import MARK_SEGMENTS, PADDING, Coordinates
from rulebound.structure.format import ANSWER_SEGMENT, BOUNDARY, Format
from rulebound.structure.layout import Layout
from rulebound.structure.relation import KeyIn, Offset, Relation


@register("columns")
class ColumnLayout(Layout):
    """Gives each answer symbol the same number as the input symbols that stand over it, as in written addition.

    On the level `column` the answer's k-th written symbol and those over it have k + 1, separators and `=` have 1,
    and `$` has 0. The levels `from_start` and `from_end` count a symbol's place in its own field or in the answer,
    from 1; other tokens have 0 there. The level `descending` numbers the columns the other way, down to 1 for the
    answer's last symbol. Rows are padded on the right with `$`.

    Attributes:
        format: How text becomes tokens, and how each field lies over the answer.
        levels: Those of the four levels that serve as position IDs.
        relation_levels: Further ones, which only relations read.
    """

    kind: Literal["columns"] = "columns"
    format: Format
    levels: tuple[Literal["column", "descending", "from_start", "from_end"], ...] = pydantic.Field(
        default=("column",), min_length=1
    )
    relation_levels: tuple[Literal["from_start", "from_end"], ...] = ()

    @property
    def segment_names(self) -> tuple[str, ...]:
        return (*(field.name for field in self.format.fields), ANSWER_SEGMENT, *MARK_SEGMENTS)

    @property
    def level_names(self) -> tuple[str, ...]:
        return (*self.levels, *self.relation_levels)

    @property
    def id_levels(self) -> int:
        return len(self.levels)

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        fields = self.format.fields
        answer = len(fields)
        position = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)

        # A part is a field or the answer, with the mark before it. Marks that a model writes are answer symbols.
        is_mark = (tokens != BOUNDARY) & (tokens < len(self.format.marks))
        part = is_mark.cumsum(1)
        is_mark &= part <= answer
        part.clamp_(max=answer)
        sizes = tokens.new_zeros(len(tokens), answer + 1).scatter_add_(1, part, torch.ones_like(part))
        from_start = position - (sizes.cumsum(1) - sizes).gather(1, part)

        lengths = sizes - 1
        width = tokens.new_tensor([self.format.width(row) for row in lengths[:, :answer].tolist()])
        lengths[:, answer] = width
        from_end = lengths.gather(1, part) + 1 - from_start
        if any(field.backwards for field in fields):
            backwards = is_mark.new_tensor([*(field.backwards for field in fields), False])[part]
            from_start, from_end = from_end.where(backwards, from_start), from_start.where(backwards, from_end)
        runs_with = is_mark.new_tensor([*map(self.format.runs_with_answer, fields), True])
        starts_with = is_mark.new_tensor([*map(self.format.starts_with_answer, fields), True])
        shift = (width[:, None] - lengths).masked_fill(starts_with, 0)
        column = torch.where(runs_with[part], from_start, from_end) + shift.gather(1, part) + 1

        opening, separator, equals, closing = (self.segment_names.index(name) for name in MARK_SEGMENTS)
        is_boundary = tokens == BOUNDARY
        closed = is_boundary.cumsum(1) > 1
        segments = torch.where(is_mark, torch.where(part == answer, equals, separator), part)
        segments[closed] = closing
        segments[closed.cumsum(1) > 1] = PADDING
        segments[:, 0] = opening

        unplaced = is_boundary | closed
        levels = {
            "column": column.masked_fill_(is_mark, 1).masked_fill_(unplaced, 0),
            "from_start": from_start.masked_fill_(is_mark | unplaced, 0),
            "from_end": from_end.masked_fill_(is_mark | unplaced, 0),
        }
        if "descending" in self.levels:
            levels["descending"] = (width[:, None] + 2 - column).masked_fill_(unplaced, 0)
        stacked = torch.stack([levels[name] for name in self.level_names], dim=-1)
        return Coordinates(tokens, segments, stacked, self.segment_names, self.level_names, id_levels=self.id_levels)


def column_relation(segment: str, place: int, descending: bool = False) -> Relation:
    """A segment's symbol `place` columns after the one being written. The query is the token before that one."""
    return KeyIn(segment) & (Offset(-place - 1, level="descending") if descending else Offset(place + 1))
