"""Several models kept as one. The first holds the others, so that they are stored, loaded and hashed with it."""

from collections.abc import Sequence
from typing import cast

from torch import nn

from rulebound.nn.transformer import Transformer


def joined(members: Sequence[Transformer]) -> Transformer:
    """The first member, holding the others. Calling it still runs that member alone."""
    if members[1:]:
        members[0].others = nn.ModuleList(members[1:])
    return members[0]


def members_of(model: Transformer) -> list[Transformer]:
    return [model, *cast(Sequence[Transformer], getattr(model, "others", ()))]
