"""Finding a small transducer from labels alone, by gradient descent on one whose edges are probabilities.

State merging compares rows that have the same rest, and long rows have none. Here every row pulls on every edge that
it might take. The likeliest edges are then read off, and kept only if they fit all rows.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from rulebound.rules.transducer.search.arrays import Labelled

_STAYS = (4.0, 2.0, 6.0, 3.0, 4.0)
"""For each try, what is added at the start to the logit of an edge that keeps its state. More remembers for longer."""

_FIRST_TRIES = 2  # that every reading gets
_PROMISING = 0.4  # of a constant's errors; a reading that came so close gets the other tries
_STATES = 20  # with states to spare, descent is seldom stuck
_RATE = 0.2  # of Adam; high, since the logits must move by several units in a few hundred steps
_BATCH = 48  # rows; noise in the gradient helps it to leave a plateau
_ROUND = 30  # steps between two looks at the likeliest edges, each of which runs all rows
_ROUNDS = 16  # at most, which bounds the time of one try
_PATIENCE = 4  # rounds in which the loss may fail to fall by a tenth
_NEARLY = 0.15  # a transducer is worth repairing if it makes this share of a constant's errors
_REPAIRS = 8  # edges that may be moved; a transducer that needs more is no near miss
_SUSPECTS = 8  # edges that one repair tries to move


def relax(readings: Sequence[Labelled]) -> Iterator[tuple[int, np.ndarray]]:
    """Each transducer that is found to fit all rows, as the index of its reading and its targets."""
    closest = [1.0] * len(readings)
    for seed, stay in enumerate(_STAYS):
        for index, rows in enumerate(readings):
            if seed < _FIRST_TRIES or closest[index] <= _PROMISING:
                targets, share = _closest(rows, stay, seed)
                closest[index] = min(closest[index], share)
                if share <= _NEARLY and (repaired := _repaired(rows, targets)) is not None:
                    yield index, rows.tidied(repaired)


def _closest(rows: Labelled, stay: float, seed: int) -> tuple[np.ndarray, float]:
    """The best transducer of one descent, and its errors as a share of a constant's."""
    closest = np.zeros((1, rows.blank), dtype=np.int64)
    fewest = constant_errors = rows.errors(closest)
    least_loss, waited = float("inf"), 0
    for edges, loss in _descend(rows, stay, np.random.default_rng(seed)):
        if (errors := rows.errors(edges.argmax(-1))) < fewest:
            closest, fewest = edges.argmax(-1), errors
        least_loss, waited = (loss, 0) if loss < 0.9 * least_loss else (least_loss, waited + 1)
        if not fewest or waited == _PATIENCE:
            break
    return closest, fewest / constant_errors


def _repaired(rows: Labelled, targets: np.ndarray) -> np.ndarray | None:
    """Merge states, and move one edge at a time, for as long as that leaves fewer rows wrong."""
    for _ in range(_REPAIRS):
        targets = rows.shrunk(targets)
        if not (errors := rows.errors(targets)):
            return targets
        targets = min(_moves(rows, targets), key=rows.errors)
        if rows.errors(targets) >= errors:
            break
    return None


def _moves(rows: Labelled, targets: np.ndarray) -> Iterator[np.ndarray]:
    """Each other target for the edges that wrong rows take more often than their share."""
    states = rows.walk(targets)
    wrong = rows.votes(states[-1], len(targets)).argmax(1)[states[-1]] != rows.labels
    blame = rows.traffic(targets, wrong) ** 2 / (1 + rows.traffic(targets))
    visited = np.unique(states)
    for edge, target in product(np.argsort(-blame, axis=None, kind="stable")[:_SUSPECTS], visited):
        moved = targets.copy()
        moved.flat[edge] = target
        yield moved


def _descend(rows: Labelled, stay: float, random: np.random.Generator) -> Iterator[tuple[np.ndarray, float]]:
    """Adam on the logits. After each round, the probabilities `edges[state, column, target]` and the mean loss."""
    shape = (_STATES, rows.blank, _STATES)
    logits = [
        (random.normal(size=shape) + stay * np.eye(_STATES)[:, None]).astype(np.float32),
        random.normal(size=(_STATES, len(rows.outputs))).astype(np.float32),
    ]
    means, squares = ([np.zeros_like(one) for one in logits] for _ in range(2))
    losses = []
    for step in range(1, _ROUND * _ROUNDS + 1):
        edges, labels = chances = [_softmax(one) for one in logits]
        loss, gradients = _gradients(rows, random.integers(len(rows.labels), size=_BATCH), edges, labels)
        losses.append(loss)
        for own, chance, gradient, mean, square in zip(logits, chances, gradients, means, squares, strict=True):
            slope = chance * (gradient - (chance * gradient).sum(-1, keepdims=True))
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            own += _RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
        if not step % _ROUND:
            yield edges, float(np.mean(losses[-_ROUND:]))


def _gradients(
    rows: Labelled, batch: np.ndarray, edges: np.ndarray, labels: np.ndarray
) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
    """The loss, and the gradients of the labels' log-likelihood, by the forward-backward algorithm."""
    tapes = rows.tapes[len(rows.tapes) - rows.lengths[batch].max() :, batch]
    with_blank = np.concatenate([edges, np.eye(_STATES, dtype=np.float32)[:, None]], 1)
    onwards, back = with_blank.reshape(_STATES, -1), with_blank.transpose(2, 1, 0).reshape(_STATES, -1)
    picked = tapes + (rows.blank + 1) * np.arange(len(batch))
    forward, backward = np.zeros((2, len(tapes) + 1, len(batch), _STATES), dtype=np.float32)
    forward[0, :, 0] = 1
    for place, own in enumerate(picked):
        (forward[place] @ onwards).reshape(-1, _STATES).take(own, 0, forward[place + 1], "clip")
    wanted = np.eye(len(rows.outputs), dtype=np.float32)[rows.labels[batch]]
    likelihoods = (forward[-1] @ labels * wanted).sum(1, keepdims=True) + 1e-4
    backward[-1] = wanted @ labels.T / likelihoods
    for place in reversed(range(len(tapes))):
        (backward[place + 1] @ back).reshape(-1, _STATES).take(picked[place], 0, backward[place], "clip")
    before, after = forward[:-1].reshape(-1, _STATES), backward[1:].reshape(-1, _STATES)
    places = (np.flatnonzero(tapes == column) for column in range(rows.blank))
    of_edges = np.stack([before[own].T @ after[own] for own in places], 1)
    return float(-np.log(likelihoods).mean()), (of_edges, forward[-1].T @ (wanted / likelihoods))


def _softmax(logits: np.ndarray) -> np.ndarray:
    # The floor keeps products of many chances from becoming subnormal, which is slow.
    powers: np.ndarray = np.exp(np.maximum(logits - logits.max(-1, keepdims=True), -16))
    return np.asarray(powers / powers.sum(-1, keepdims=True))
