"""From productions to the DAT's weights: one query and key slot per term, and one value slot per assignment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn

from rulebound.psl.ir import Assignment, Cell, Production, Ref, Term

FLAGS: dict[Cell, str] = {"N": "(query flag)", "n": "(key flag)"}
"""Two registers of the DAT's own, present only when `bilinear` needs them."""


class Entry(NamedTuple):
    """What fills one slot: a register, or the indicator of some symbols. `negated` takes the complement."""

    content: Ref | tuple[str, ...]
    negated: bool = False


class BlockSparse(nn.Module):
    """An affine map between rows of one-hot blocks, stored without a size, so that it serves any vocabulary.

    With y the block `source[i]` moved by `shift[i]` numerals, output block i is `scale[i] * y + fill[i] * sum(y)` plus
    a bias. The bias has one column for each of the program's symbols, and a last one for all other symbols.
    """

    source: torch.Tensor
    shift: torch.Tensor

    def __init__(self, entries: Sequence[Entry], registers: Sequence[str], symbols: Sequence[str]) -> None:
        super().__init__()
        refs = [entry.content if isinstance(entry.content, Ref) else None for entry in entries]
        sources = [registers.index(ref.register) if ref else 0 for ref in refs]
        self.register_buffer("source", torch.tensor(sources, dtype=torch.long))
        self.register_buffer("shift", torch.tensor([ref.shift if ref else 0 for ref in refs], dtype=torch.long))
        reads = torch.tensor([ref is not None for ref in refs], dtype=torch.float32)
        negated = torch.tensor([entry.negated for entry in entries], dtype=torch.float32)
        bias = torch.zeros(len(entries), len(symbols) + 1)
        for slot, (content, is_negated) in enumerate(entries):
            if not isinstance(content, Ref):
                bias[slot] = torch.tensor([(symbol in content) != is_negated for symbol in (*symbols, None)])
        # All ones less the identity gives the complement of a symbol, and nothing for an unset register.
        self.scale = nn.Parameter(reads * (1 - 2 * negated), requires_grad=False)
        self.fill = nn.Parameter(reads * negated, requires_grad=False)
        self.bias = nn.Parameter(bias, requires_grad=False)

    def fits(self, registers: int) -> bool:
        return bool(((self.source >= 0) & (self.source < registers) & (self.shift.abs() <= 1)).all())


def slots(production: Production) -> dict[str, tuple[Entry, Entry]]:
    """The query's and the key's entry for each term, under the name that QKVL gives its slot."""
    named = {}
    for term in production.terms:
        name = f"{term.left.register}`" if term.left.cell == "n" else term.left.register
        while name in named:
            name += "`"
        pair = (Entry(term.left), Entry(term.right, term.negated))
        named[name] = pair if term.left.cell == "N" else (pair[1], pair[0])
    return named


def values(production: Production) -> list[Entry]:
    return [Entry((one.value,) if isinstance(one.value, str) else one.value) for one in production.assignments]


def bilinear(production: Production) -> list[Production]:
    """Productions with the same effect, whose every term is a product of a query and a key.

    Comparing two registers of one cell is not that, unless the cell attends to itself. So local productions make such
    comparisons first, and leave the result in a flag.
    """
    if production.is_local:
        return [production]
    stages = []
    terms = list(production.terms)
    for cell, flag in FLAGS.items():
        inner = [term for term in production.tests_on(cell) if isinstance(term.right, Ref)]
        if inner:
            stages.append(Production((), (Assignment(flag, "0"),)))
            stages.append(Production(tuple(map(_made_local, inner)), (Assignment(flag, "1"),)))
            terms = [*(term for term in terms if term not in inner), Term(Ref(flag, cell), ("1",))]
    return [*stages, replace(production, terms=tuple(terms))]


def _made_local(term: Term) -> Term:
    left, right = (replace(ref, cell="N") for ref in term.refs)
    return Term(left, right, term.negated)
