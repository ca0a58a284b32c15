"""Transducers that never forget: counts and remainders modulo a small number.

One changed symbol changes their label, so a transducer that is nearly right gets no more rows right than any other, and
descent has nothing to follow. They are few, and are all tried.
"""

from collections.abc import Iterator
from itertools import permutations, product

import numpy as np

from rulebound.rules.transducer.search.arrays import Labelled

_MODULI = range(2, 13)  # up to as many as there may be labels
_MOST_OF_A_KIND = 3000  # transducers of one size that are listed in full; beyond that only the usual ones are
_SCREENED_ROWS = 48  # a wrong transducer hardly ever fits so many


def find_cycle(rows: Labelled) -> np.ndarray | None:
    """The targets of a transducer that fits all rows, or None."""
    by_label = [np.flatnonzero(rows.labels == label) for label in range(len(rows.outputs))]
    shortest = (own[np.argsort(rows.lengths[own], kind="stable")] for own in by_label)
    some = np.concatenate([own[: _SCREENED_ROWS // len(by_label)] for own in shortest])
    for size in _MODULI:
        transducers = np.concatenate(list(_candidates(size, rows.blank)))
        for targets in transducers[_fit(transducers, rows, some)][:_SCREENED_ROWS]:
            if not rows.errors(targets):
                return rows.shrunk(targets)
    return None


def _candidates(size: int, columns: int) -> Iterator[np.ndarray]:
    """Transducers of `size` states, as `targets[transducer, state, column]`."""
    states, one = np.arange(size)[None, :, None], np.eye(columns, dtype=np.int64)
    # Each symbol adds a number: any, or if those are too many, one symbol is counted, alone or against another.
    steps = np.concatenate([one, 1 - one, [np.ones_like(one[0])], (one[:, None] - one).reshape(-1, columns)])
    if size**columns <= _MOST_OF_A_KIND:
        steps = np.array(list(product(range(size), repeat=columns)))
    yield (states + steps[:, None]) % size
    # The symbols are the digits of a number, in the order of `Labelled.columns`.
    yield (states * columns + np.arange(columns)) % size
    # Each symbol shuffles the states in its own way.
    if np.prod(np.arange(1.0, size + 1)) ** columns <= _MOST_OF_A_KIND:
        yield np.array(list(product(permutations(range(size)), repeat=columns))).transpose(0, 2, 1)
    # Two symbols are each counted modulo 2.
    if size == 4:
        yield states ^ (one[:, None] + 2 * one).reshape(-1, 1, columns)


def _fit(transducers: np.ndarray, rows: Labelled, some: np.ndarray) -> np.ndarray:
    """For each transducer, whether none of these rows ends where one with another label does."""
    alive = np.arange(len(transducers))
    labels = np.full(transducers.shape[:2], -1)
    for row in some[np.random.default_rng(0).permutation(len(some))]:
        states = np.zeros_like(alive)
        for column in rows.tapes[len(rows.tapes) - rows.lengths[row] :, row]:
            states = transducers[alive, states, column]
        fits = np.isin(labels[alive, states], (-1, rows.labels[row]))
        labels[alive, states] = rows.labels[row]
        if not len(alive := alive[fits]):
            break
    return alive
