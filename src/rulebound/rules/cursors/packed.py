"""Rows without padding, and what cursors read along them: the fast path of training."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rulebound.nn.cursor_prior import by_heads
from rulebound.nn.cursors import FLOOR, REACH, STEPS, Cursors
from rulebound.structure.format import BOUNDARY, EQUALS

Row = tuple[Sequence[int], Sequence[int]]
"""A prompt's tokens, and those of its answer in reading order, without the closing one."""

_LOWEST_SCORE = -20.0  # the kernel multiplies two exponentials, which must not both vanish


class Packed(NamedTuple):
    """Prompts one after another, and likewise their answers as they are written. Each token of those is a query."""

    tokens: np.ndarray
    prompt_starts: np.ndarray
    answers: np.ndarray
    answer_starts: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Row], backwards: bool) -> Self:
        answers = [[*(answer[::-1] if backwards else answer), BOUNDARY] for _, answer in rows]
        return cls(*_joined([prompt for prompt, _ in rows]), *_joined(answers))

    @property
    def row_of_query(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.answer_starts) - 1), np.diff(self.answer_starts))

    @property
    def previous(self) -> np.ndarray:
        """The token from which each query is asked."""
        tokens = np.roll(self.answers, 1)
        tokens[self.answer_starts[:-1]] = EQUALS
        return tokens

    def rows_with(self, marked: np.ndarray) -> np.ndarray:
        """Whether each row has a marked query."""
        return np.logical_or.reduceat(marked, self.answer_starts[:-1])


def _joined(parts: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    return np.fromiter(chain.from_iterable(parts), np.int64), np.cumsum([0, *map(len, parts)], dtype=np.int64)


def hard_contexts(cursors: Cursors, rows: Packed) -> np.ndarray:
    """For each query, the symbol that each head of hardened cursors reads or -1, and last the token before."""
    from rulebound.rules.cursors import kernels  # only training should pay for loading numba

    seen = np.full((len(rows.answers), cursors.count * (cursors.states + 1) + 1), -1, np.int16)
    tables: Any = tuple(map(_array, (cursors.around, cursors.bias, cursors.written, cursors.places)))
    kernels.walk_hard(tuple(rows), tables, seen)  # type: ignore[arg-type]
    seen[:, -1] = rows.previous
    return seen


def soft_reads(cursors: Cursors, rows: Packed) -> tuple[Tensor, Tensor]:
    """The mass (queries, symbols, heads) that heads put on each symbol, and the cursors' own loss."""
    row = np.repeat(np.arange(len(rows.prompt_starts) - 1), np.diff(rows.prompt_starts))
    windows, states, sharpness = _windows(rows.tokens, row, cursors.vocabulary), cursors.states, cursors.sharpness
    scores = (windows @ cursors.around.flatten(0, 1).flatten(1)).view(-1, *cursors.bias.shape) + cursors.bias
    turns, moves = (sharpness * scores).split([states, scores.shape[2] - states], 2)
    places = sharpness * windows @ cursors.places.flatten(0, 1).flatten(1)
    start, landing = (_softmax_in_rows(places, torch.from_numpy(row)) + FLOOR).chunk(2, 1)
    expected = cursors.expectations()
    tables = start, landing, turns, sharpness * cursors.written, moves.softmax(2) + FLOOR, expected**cursors.evidence
    now = _Walk.apply(rows, *tables)
    before = now.sum(2, keepdim=True).roll(1, 0).index_fill(0, torch.from_numpy(rows.answer_starts[:-1]), 0)
    likelihoods = (now * expected.index_select(0, torch.from_numpy(rows.answers))).sum((1, 2))
    return by_heads(now, before), cursors.loss_of(likelihoods)


def _windows(tokens: np.ndarray, row: np.ndarray, vocabulary: int) -> Tensor:
    """For each position, the symbols around it as one-hot vectors side by side."""
    near = np.arange(len(tokens))[:, None] + STEPS
    places, slots = np.nonzero(np.pad(row, REACH, constant_values=-1)[near + REACH] == row[:, None])
    windows = np.zeros((len(tokens), len(STEPS) * vocabulary), np.float32)
    windows[places, slots * vocabulary + tokens[near[places, slots]]] = 1
    return torch.from_numpy(windows)


def _softmax_in_rows(scores: Tensor, row: Tensor) -> Tensor:
    zeros = scores.new_zeros(int(row[-1]) + 1, scores.shape[1])
    highest = zeros.scatter_reduce(0, row[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    weights = (scores - highest[row]).exp()
    return weights / zeros.index_add(0, row, weights).index_select(0, row)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class _Walk(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Packed, *given: Tensor) -> Tensor:
        from rulebound.rules.cursors import kernels

        start, landing, turns, after_token, moves, evidence = given
        turns, after_token = ((one - one.amax(2, True)).clamp(min=_LOWEST_SCORE).exp() for one in (turns, after_token))
        context.rows = tuple(rows)
        context.tables = tuple(map(_array, (start, landing, turns, after_token, moves, evidence)))
        pairs = int(np.diff(rows.prompt_starts) @ np.diff(rows.answer_starts))
        context.at = np.zeros((pairs, *evidence.shape[2:]), np.float32)
        reads = np.zeros((len(rows.answers), *evidence.shape[1:]), np.float32)
        kernels.walk(context.rows, context.tables, reads, context.at)
        return torch.from_numpy(reads)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from rulebound.rules.cursors import kernels

        gradients: Any = tuple(map(np.zeros_like, context.tables))
        kernels.walk_back(context.rows, context.tables, context.at, _array(gradient), gradients)
        return None, *map(torch.from_numpy, gradients)
