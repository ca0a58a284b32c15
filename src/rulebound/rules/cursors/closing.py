"""Closing the heads that the answer does not need. Each open one is a way to meet something new in a long input.

Heads suffice if equal contexts never have different next tokens. That is a check on cursors that gradient descent has
learned: it only takes away, and proposes no start and no step.
"""

import copy
from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import torch

from rulebound.nn.cursors import GRID, STEPS, Cursors
from rulebound.rules.cursors.packed import Packed, hard_contexts

_TARGET_BITS = np.uint64(8)  # hold any token below `MAX_VOCABULARY`
_FIRST_LOOK = 20_000  # queries on which every set of cursors is tried; only one that suffices there meets the rest
_CONTEXT_COST = 0.3  # in wrong tokens. Without a cost, heads that make every context unique would always win.
_LEAST_COVER = 0.3  # where fewer queries share their context, a lack of conflict shows little


class Tally(NamedTuple):
    outvoted: int  # queries whose token is not the most frequent one of their context
    contexts: int
    cover: float  # the share of queries whose context occurs again

    @property
    def suffices(self) -> bool:
        return not self.outvoted and self.cover >= _LEAST_COVER

    @property
    def rank(self) -> tuple[bool, float]:
        """Lower is better."""
        return not self.suffices, self.outvoted + _CONTEXT_COST * self.contexts


class Choice(NamedTuple):
    """Hardened cursors, and which of their heads stay open."""

    cursors: Cursors
    heads: tuple[int, ...]
    tally: Tally
    numbers: tuple[int, ...]  # that the cursors had in their attempt


class Contexts:
    """The contexts of some queries, hashed so that those of any set of heads are a sum."""

    def __init__(self, cursors: Cursors, rows: Packed, queries: np.ndarray | slice = slice(None)) -> None:
        self.seen, self.targets = hard_contexts(cursors, rows)[queries], rows.answers[queries].astype(np.uint64)
        self._codes = np.random.default_rng(0).integers(2**56, size=(self.seen.shape[1], cursors.vocabulary + 1))
        self._columns = np.ascontiguousarray(self.seen.T)

    def hashes(self, heads: Sequence[int], count: int | None = None) -> np.ndarray:
        summed = sum(self._codes[head][self._columns[head, :count]] for head in (*heads, -1))
        return np.asarray(summed).astype(np.uint64) << _TARGET_BITS

    def tally(self, heads: Sequence[int], count: int | None = None) -> Tally:
        cases, counts = np.unique(self.hashes(heads, count) | self.targets[:count], return_counts=True)
        firsts = np.unique(cases >> _TARGET_BITS, return_index=True)[1]
        alone = (np.add.reduceat(counts, firsts) == 1).sum()
        return Tally(
            int(counts.sum() - np.maximum.reduceat(counts, firsts).sum()), len(firsts), 1 - alone / counts.sum()
        )

    def majority(self, heads: Sequence[int], among: np.ndarray) -> np.ndarray:
        """For each context of the marked queries, one query that has its most frequent token."""
        queries = np.flatnonzero(among)
        cases, places, counts = np.unique((self.hashes(heads) | self.targets)[queries], True, False, True)
        order = np.argsort(-counts, kind="stable")
        return queries[places[order][np.unique(cases[order] >> _TARGET_BITS, return_index=True)[1]]]

    def contradicting(self, heads: Sequence[int], trusted: np.ndarray) -> np.ndarray:
        """Which queries have a context that trusted ones have too, but only with other tokens."""
        hashes = self.hashes(heads)
        return np.isin(hashes, hashes[trusted]) & ~np.isin(hashes | self.targets, (hashes | self.targets)[trusted])


def close(cursors: Cursors, rows: Packed, queries: np.ndarray, marks: Sequence[int], most: int) -> Choice:
    """The fewest of these hardened cursors and their heads that suffice on the marked queries, or else come closest.

    A move that depends on a symbol by accident fails in a long input. So where it does no harm, a table's rows for
    all tokens but the `marks` are replaced by their mean. And a cursor that walks on when nothing needs it
    any longer is stopped.
    """
    parts = [(name, slot) for name in ("around", "places") for slot in range(len(STEPS))] + [("written", None)]
    blind = _blinded(cursors, marks, parts, range(cursors.count))
    choice = _fewest_cursors(blind, Contexts(blind, rows, queries), most)
    if not choice.tally.suffices:
        seeing = _fewest_cursors(cursors, Contexts(cursors, rows, queries), most)
        choice = min(choice, seeing, key=lambda one: one.tally.rank)
        if choice is seeing and seeing.tally.suffices:
            for number in range(choice.cursors.count):
                for part in parts:
                    simpler = _blinded(choice.cursors, marks, [part], [number])
                    if (tally := Contexts(simpler, rows, queries).tally(choice.heads)).suffices:
                        choice = choice._replace(cursors=simpler, tally=tally)
    if choice.tally.suffices:
        for number, state in product(range(choice.cursors.count), reversed(range(cursors.states))):
            simpler = _parked(choice.cursors, number, state)
            if (tally := Contexts(simpler, rows, queries).tally(choice.heads)).rank <= choice.tally.rank:
                choice = choice._replace(cursors=simpler, tally=tally)
    return _fewest_heads(choice, Contexts(choice.cursors, rows, queries))


def _fewest_cursors(cursors: Cursors, contexts: Contexts, most: int) -> Choice:
    """The choice holds only the cursors that it keeps."""
    each = cursors.states + 1
    tallies: dict[tuple[int, ...], Tally] = {}

    def heads_of(numbers: Sequence[int]) -> list[int]:
        return [number * each + head for number in numbers for head in range(each)]

    for size in range(1, min(most, cursors.count) + 1):
        for numbers in combinations(range(cursors.count), size):
            tallies[numbers] = contexts.tally(heads_of(numbers), _FIRST_LOOK)
            if not tallies[numbers].outvoted:
                tallies[numbers] = contexts.tally(heads_of(numbers))
        if any(tally.suffices for tally in tallies.values()):
            break
    best = min(tallies, key=lambda numbers: tallies[numbers].rank)
    return Choice(selected(cursors, best), tuple(range(len(best) * each)), contexts.tally(heads_of(best)), best)


def _fewest_heads(choice: Choice, contexts: Contexts) -> Choice:
    for head in reversed(choice.heads):
        others = tuple(other for other in choice.heads if other != head)
        if others and (tally := contexts.tally(others)).rank <= choice.tally.rank:
            choice = choice._replace(heads=others, tally=tally)
    return choice


def selected(cursors: Cursors, numbers: Sequence[int]) -> Cursors:
    """A copy with just these cursors, of which one may be named several times."""
    kept = copy.deepcopy(cursors)
    kept.count = len(numbers)
    for table in kept.parameters():
        table.data = table.data[..., list(numbers)].contiguous()
    return kept


@torch.no_grad()
def _blinded(
    cursors: Cursors, marks: Sequence[int], parts: Sequence[tuple[str, int | None]], numbers: Sequence[int]
) -> Cursors:
    blind = copy.deepcopy(cursors)
    symbols = [token for token in range(cursors.vocabulary) if token not in marks]
    for name, slot in parts if symbols else ():
        table = blind.get_parameter(name) if slot is None else blind.get_parameter(name)[slot]
        for number in numbers:
            own = table[..., number]
            own[symbols] = (own[symbols].mean(0) * GRID).round() / GRID
    return blind


@torch.no_grad()
def _parked(cursors: Cursors, number: int, state: int) -> Cursors:
    """A copy in which a cursor that takes this state stays in it, and where it is."""
    parked = copy.deepcopy(cursors)
    for table in (parked.around, parked.written, parked.bias):
        table[..., state, :, number] = 0
    parked.bias[state, [state, cursors.states + STEPS.index(0)], number] = 1
    return parked
