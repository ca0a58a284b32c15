"""A model's two ends, each as one operation with its gradient: the sum of embeddings, and the readout."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rulebound.training.compiled import rows
from rulebound.training.compiled.layers import Norm, dropout_factors, flat, saved_parts
from rulebound.training.compiled.products import empty, times
from rulebound.training.compiled.vectors import LANES


class EmbeddingSum(torch.autograd.Function):
    """The rows that `ids` (batch, length, tables) name in each table, summed, after dropout."""

    @staticmethod
    def forward(context: Any, ids: Tensor, dropout: float, *tables: Tensor) -> Tensor:
        chosen, arrays = flat(ids.numpy()), [flat(table.numpy()) for table in tables]
        summed = empty(len(chosen), arrays[0].shape[1])
        summed.fill(0)
        for column, table in enumerate(arrays):
            rows.add_chosen(table, chosen, column, summed)
        if (factors := dropout_factors(summed.shape, dropout)) is not None:
            summed *= factors
        context.parts = chosen, factors, [table.shape for table in arrays]
        return torch.from_numpy(summed.reshape(*ids.shape[:2], -1))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        chosen, factors, shapes = context.parts
        of_sum = flat(gradient.numpy()) if factors is None else flat(gradient.numpy()) * factors
        of_tables = [np.zeros(shape, np.float32) for shape in shapes]
        for column, of_table in enumerate(of_tables):
            rows.add_to_chosen(of_sum, chosen, column, of_table)
        return None, None, *map(torch.from_numpy, of_tables)


class Reading(torch.autograd.Function):
    """The final norm and a linear readout, whose outputs need not be whole vectors."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, gain: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        context.save_for_backward(hidden, gain, weight)
        (count, width), norm = weight.shape, Norm(hidden.numpy(), gain.numpy(), epsilon)
        padded = np.zeros((width, math.ceil(count / LANES) * LANES), np.float32)
        padded[:, :count] = weight.numpy().T
        context.parts = norm, weight.numpy()
        return torch.from_numpy(times(norm.normed, padded)[:, :count].copy().reshape(*hidden.shape[:-1], count))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        norm, weight = saved_parts(context)
        of_outputs, of_hidden = flat(gradient.numpy()), np.zeros((*gradient.shape[:-1], weight.shape[1]), np.float32)
        of_gain = norm.back(times(of_outputs, weight), of_hidden)
        return *map(torch.from_numpy, (of_hidden, of_gain, times(of_outputs.T, norm.normed))), None
