"""The layout of Horn-clause problems: each name has a role and a clause."""

from typing import ClassVar, Literal

import torch
from jaxtyping import Int
from torch import Tensor

from rulebound.plugins import register
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.layout import Layout

SYNTAX = ("<blank>", "<start>", ",", "?", ":", "YES", "NO")
BLANK, START, COMMA, ASK, GIVEN, YES, NO = range(len(SYNTAX))
ROLES = ("premise", "conclusion", "fact", "query")


@register("clauses")
class ClauseLayout(Layout):
    """`<start>`, each rule as `premises conclusion ,`, then `? query :` and the facts. Rows are padded on the left.

    Derived names follow as further facts. The level `clause` numbers the rules; the query and each fact are clauses
    of their own. If `bare`, the marks are taken out once they have been read, and the query moves to the end.
    """

    kind: Literal["clauses"] = "clauses"
    bare: bool = False
    segment_names: ClassVar[tuple[str, ...]] = (*ROLES, "mark")
    level_names: ClassVar[tuple[str, ...]] = ("clause",)

    def locate(self, tokens: Int[Tensor, "batch length"]) -> Coordinates:
        premise, conclusion, fact, query, mark = range(len(self.segment_names))
        before_comma = tokens.roll(-1, 1) == COMMA
        asked, given = ((tokens == token).cumsum(1) > 0 for token in (ASK, GIVEN))
        segments = torch.where(given, fact, torch.where(asked, query, torch.where(before_comma, conclusion, premise)))
        segments[tokens < len(SYNTAX)] = mark
        segments[(tokens == BLANK) & ~given] = PADDING
        clauses = (((tokens.roll(1, 1) == COMMA) & ~asked) | asked).cumsum(1)
        located = Coordinates(tokens, segments, clauses[..., None], self.segment_names, self.level_names)
        if not self.bare:
            return located
        segments[segments == mark] = PADDING
        order = ((segments != PADDING).int() + (segments == query)).argsort(dim=1, stable=True)
        order = order[:, -int((segments != PADDING).sum(1).max()) :]
        tokens, segments, clauses = (values.gather(1, order) for values in (tokens, segments, clauses))
        return Coordinates(tokens, segments, clauses[..., None], self.segment_names, self.level_names)
