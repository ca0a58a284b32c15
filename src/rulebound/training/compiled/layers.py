"""A block's two kinds of layer, each with its norm, dropout and residual sum, as one operation with its gradient."""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from rulebound.training.compiled import heads, rows
from rulebound.training.compiled.products import empty, times
from rulebound.training.compiled.vectors import LANES


def flat(stream: ndarray) -> ndarray:
    """With one row for each token."""
    return np.ascontiguousarray(stream).reshape(-1, stream.shape[-1])


def dropout_factors(shape: tuple[int, ...], rate: float) -> ndarray | None:
    if not rate:
        return None
    factors = empty(*shape)
    rows.draw_factors(int(torch.randint(2**32, ())), rate, factors.reshape(-1))
    return factors


class Norm:
    """An RMS norm of these vectors, and what its gradient needs."""

    def __init__(self, hidden: ndarray, gain: ndarray, epsilon: float) -> None:
        self.hidden, self.gain = flat(hidden), flat(gain)
        self.normed, self.scales = empty(*self.hidden.shape), empty(len(self.hidden))
        rows.normalise(self.hidden, self.gain, epsilon, self.normed, self.scales)

    def back(self, of_normed: ndarray, of_hidden: ndarray) -> ndarray:
        """Add to the stream's gradient, and return the gain's."""
        of_gain = np.zeros(self.gain.shape, np.float32)
        rows.normalise_back(self.hidden, self.gain, self.scales, of_normed, flat(of_hidden), of_gain)
        return of_gain[0]


class _Residual:
    """The stream plus a projection of `inner`, after dropout."""

    def __init__(self, inner: ndarray, weight: Tensor, dropout: float) -> None:
        self.inner, self.weight = inner, weight.numpy()
        self.factors = dropout_factors((len(inner), len(self.weight)), dropout)

    def added_to(self, stream: ndarray) -> Tensor:
        added = times(self.inner, self.weight.T)
        if self.factors is not None:
            added *= self.factors
        return torch.from_numpy(added.reshape(stream.shape) + stream)

    def back(self, gradient: ndarray) -> tuple[ndarray, ndarray]:
        """The gradients of `inner` and of the weight."""
        of_added = flat(gradient) if self.factors is None else flat(gradient) * self.factors
        return times(of_added, self.weight), times(of_added.T, self.inner)


class FeedForwardLayer(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, hidden: Tensor, gain: Tensor, up: Tensor, down: Tensor, epsilon: float, dropout: float
    ) -> Tensor:
        context.save_for_backward(hidden, gain, up, down)
        norm = Norm(hidden.numpy(), gain.numpy(), epsilon)
        inner = times(norm.normed, up.numpy().T)
        gated = empty(len(inner), down.shape[1])
        rows.gate(inner, gated)
        residual = _Residual(gated, down, dropout)
        context.parts = norm, up.numpy(), inner, residual
        return residual.added_to(hidden.numpy())

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        norm, up, inner, residual = saved_parts(context)
        of_hidden = gradient.numpy().copy()
        of_gated, of_down = residual.back(of_hidden)
        of_inner = empty(*inner.shape)
        rows.gate_back(inner, of_gated, of_inner)
        of_gain = norm.back(times(of_inner, up), of_hidden)
        return *map(torch.from_numpy, (of_hidden, of_gain, times(of_inner.T, norm.normed), of_down)), None, None


class AttentionLayer(torch.autograd.Function):
    """The last tokens ask, as many as `relations` has queries. `table` has each head's bias for each relation."""

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        gain: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        output: Tensor,
        table: Tensor,
        relations: Tensor,
        scale: float,
        epsilon: float,
        dropout: float,
    ) -> Tensor:
        context.save_for_backward(hidden, gain, query, key, value, output)
        (batch, length, width), count = hidden.shape, relations.shape[1]
        norm, both = Norm(hidden.numpy(), gain.numpy(), epsilon), np.concatenate([key.numpy(), value.numpy()])
        asking = flat(norm.normed.reshape(batch, length, width)[:, -count:])
        queries, pairs = times(asking, query.numpy().T), times(norm.normed, both.T)
        weights = empty(batch, table.shape[0], count, math.ceil(length / LANES) * LANES)
        mixed, related = empty(*queries.shape), np.ascontiguousarray(relations.numpy())
        room = heads.scratch(weights.shape[3], query.shape[0] // table.shape[0])
        heads.attend(queries, pairs, related, flat(table.numpy()), scale, weights, mixed, room)
        residual = _Residual(mixed, output, dropout)
        context.parts = norm, asking, query.numpy(), both, queries, pairs, related, scale, weights, room, residual
        context.table_shape = table.shape
        return residual.added_to(hidden.numpy()[:, -count:])

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        norm, asking, query, both, queries, pairs, related, scale, weights, room, residual = saved_parts(context)
        (batch, count, width), length = gradient.shape, related.shape[2]
        of_mixed, of_output = residual.back(gradient.numpy())
        of_queries, of_pairs = empty(*queries.shape), empty(*pairs.shape)
        of_table = np.zeros(context.table_shape, np.float32)
        heads.attend_back(queries, pairs, related, scale, weights, of_mixed, (of_queries, of_pairs, of_table), room)
        of_normed, of_hidden = times(of_pairs, both), np.zeros((batch, length, width), np.float32)
        of_normed.reshape(of_hidden.shape)[:, -count:] += times(of_queries, query).reshape(batch, count, width)
        of_hidden[:, -count:] = gradient.numpy()
        of_gain = norm.back(of_normed, of_hidden)
        of_key, of_value = times(of_pairs.T, norm.normed).reshape(2, -1, width)
        gradients = of_hidden, of_gain, times(of_queries.T, asking), of_key, of_value, of_output, of_table
        return *map(torch.from_numpy, gradients), None, None, None, None


def saved_parts(context: Any) -> Any:
    _ = context.saved_tensors  # reading them checks that none has been changed in place since
    return context.parts
