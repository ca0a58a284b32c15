"""Softmax attention of short rows, head by head in the processor's cache, with the bias looked up by relation.

The axes are:

    queries and mixed (row and query, head and width), pairs (row and key, all heads' keys and then their values),
    relations (row or 1, query, key), table (head, relation), weights (row, head, query, padded key)
"""

import numpy as np
from numpy import float32, ndarray

from rulebound.compiling import compiled
from rulebound.training.compiled.products import empty, multiply
from rulebound.training.compiled.vectors import (
    LANES,
    exp,
    larger,
    largest,
    load,
    prefetch,
    spread,
    store,
    total,
)

_LOWEST = float(np.finfo(float32).min)  # the largest score of a query with no key, which so reads zero


@compiled()
def _take(source: ndarray, start: int, count: int, column: int, scale: float, head: ndarray) -> None:
    for row in range(count):
        for at in range(0, head.shape[1], LANES):
            store(head, row, at, load(source, start + row, column + at) * scale)
            prefetch(source, start + count + row, column + at)  # the same head in the next row


@compiled()
def _put(head: ndarray, start: int, count: int, column: int, scale: float, target: ndarray) -> None:
    for row in range(count):
        for at in range(0, head.shape[1], LANES):
            store(target, start + row, column + at, load(head, row, at) * scale)
            prefetch(target, start + count + row, column + at)


@compiled()
def _turn(head: ndarray, count: int, turned: ndarray) -> None:
    for row in range(np.uintp(count)):
        for column in range(np.uintp(head.shape[1])):
            turned[column, row] = head[row, column]


def scratch(room: int, width: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Room for one head: its vectors twice, the same turned, and a number for each query and key."""
    parts = empty(room, width), empty(room, width), empty(width, room), empty(room, room)
    parts[2].fill(0)
    parts[3].fill(-np.inf)
    return parts


@compiled()
def attend(
    queries: ndarray,
    pairs: ndarray,
    relations: ndarray,
    table: ndarray,
    scale: float,
    weights: ndarray,
    mixed: ndarray,
    room: tuple[ndarray, ndarray, ndarray, ndarray],
) -> None:
    """Fill `weights` and `mixed`."""
    own, result, turned, bias = room
    rows, heads, asking, _ = weights.shape
    length, width = relations.shape[2], own.shape[1]
    for row in range(rows):
        related = relations[row % len(relations)]
        for head in range(heads):
            scores = weights[row, head]
            for query in range(np.uintp(asking)):
                for key in range(np.uintp(length)):
                    bias[query, key] = table[np.uintp(head), np.uintp(related[query, key])]
            _take(pairs, row * length, length, head * width, 1.0, own)
            _turn(own, length, turned)
            _take(queries, row * asking, asking, head * width, scale, own)
            multiply(own, turned, scores, asking, width)
            _softmax(scores, bias)
            _take(pairs, row * length, length, (heads + head) * width, 1.0, own)
            multiply(scores, own, result, asking, length)
            _put(result, row * asking, asking, head * width, 1.0, mixed)


@compiled()
def _softmax(scores: ndarray, bias: ndarray) -> None:
    asking, room = scores.shape
    for query in range(asking):
        most, mass = spread(_LOWEST), spread(0)
        for at in range(0, room, LANES):
            most = larger(load(scores, query, at) + load(bias, query, at), most)
        most = largest(most)
        for at in range(0, room, LANES):
            weight = exp(load(scores, query, at) + load(bias, query, at) - most)
            store(scores, query, at, weight)
            mass += weight
        share = 1 / larger(1, total(mass))  # the largest weight is 1, unless there is no key
        for at in range(0, room, LANES):
            store(scores, query, at, load(scores, query, at) * share)


@compiled()
def attend_back(
    queries: ndarray,
    pairs: ndarray,
    relations: ndarray,
    scale: float,
    weights: ndarray,
    of_mixed: ndarray,
    gradients: tuple[ndarray, ndarray, ndarray],
    room: tuple[ndarray, ndarray, ndarray, ndarray],
) -> None:
    """Fill the gradients of the queries and the pairs, and add to that of the table."""
    of_queries, of_pairs, of_table = gradients
    own, result, turned, of_scores = room
    rows, heads, asking, _ = weights.shape
    length, width = relations.shape[2], own.shape[1]
    for row in range(rows):
        related = relations[row % len(relations)]
        for head in range(heads):
            weight, column, of_values = weights[row, head], head * width, (heads + head) * width
            _take(pairs, row * length, length, of_values, 1.0, own)
            _turn(own, length, turned)
            _take(of_mixed, row * asking, asking, column, 1.0, own)
            multiply(weight.T, own, result, length, asking)
            _put(result, row * length, length, of_values, 1.0, of_pairs)
            multiply(own, turned, of_scores, asking, width)
            _softmax_back(weight, asking, of_scores)
            _take(pairs, row * length, length, column, 1.0, own)
            multiply(of_scores, own, result, asking, length)
            _put(result, row * asking, asking, column, scale, of_queries)
            _take(queries, row * asking, asking, column, 1.0, own)
            multiply(of_scores.T, own, result, length, asking)
            _put(result, row * length, length, column, scale, of_pairs)
            for key in range(np.uintp(length)):
                for query in range(np.uintp(asking)):
                    if related[query, key] != of_table.shape[1] - 1:  # a masked key has no gradient
                        of_table[np.uintp(head), np.uintp(related[query, key])] += of_scores[query, key]


@compiled()
def _softmax_back(weights: ndarray, asking: int, gradient: ndarray) -> None:
    room = weights.shape[1]
    for query in range(asking):
        mean = spread(0)
        for at in range(0, room, LANES):
            mean += load(weights, query, at) * load(gradient, query, at)
        mean = total(mean)
        for at in range(0, room, LANES):
            store(gradient, query, at, load(weights, query, at) * (load(gradient, query, at) - mean))
