"""Rows that have one of a few labels, as arrays on which a whole transducer runs at once."""

import math
from collections.abc import Sequence

import numpy as np

from rulebound.rules.transducer.search.coding import Pair, Table
from rulebound.rules.transducer.transducer import Column


class Labelled:
    """`tapes[place, row]` is the index of a column. Shorter rows begin with blanks, whose index is after the last.

    A transducer is an array of `targets[state, column]`. It starts in state 0, and the state in which it ends gives the
    label.
    """

    def __init__(self, pairs: Sequence[Pair], names: Sequence[Column]) -> None:
        self.columns = sorted({column for tape, _ in pairs for column in tape}, key=lambda column: names[ord(column)])
        self.outputs = sorted({output for _, output in pairs})
        self.blank = len(self.columns)
        index = {column: number for number, column in enumerate(self.columns)}
        self.lengths = np.array([len(tape) for tape, _ in pairs])
        self.tapes = np.full((self.lengths.max(), len(pairs)), self.blank)
        for row, (tape, _) in enumerate(pairs):
            self.tapes[len(self.tapes) - len(tape) :, row] = [index[column] for column in tape]
        self.labels = np.array([self.outputs.index(output) for _, output in pairs])

    def walk(self, targets: np.ndarray) -> np.ndarray:
        """Each row's state before each place, and at its end."""
        with_blank = np.column_stack([targets, np.arange(len(targets))]).ravel()
        states = np.zeros((len(self.tapes) + 1, len(self.labels)), dtype=np.int64)
        for place, columns in enumerate(self.tapes):
            states[place + 1] = with_blank.take(states[place] * (self.blank + 1) + columns)
        return states

    def votes(self, ends: np.ndarray, states: int) -> np.ndarray:
        """How many rows of each label end in each state."""
        size = len(self.outputs)
        return np.bincount(ends * size + self.labels, minlength=states * size).reshape(states, size)

    def errors(self, targets: np.ndarray) -> int:
        """How many rows are wrong if each state has the label of most rows that end there."""
        return len(self.labels) - int(self.votes(self.walk(targets)[-1], len(targets)).max(1).sum())

    def traffic(self, targets: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How often these rows take each edge."""
        edges = (self.walk(targets)[:-1] * (self.blank + 1) + self.tapes)[:, rows]
        return np.bincount(edges.ravel(), minlength=len(targets) * (self.blank + 1)).reshape(len(targets), -1)[:, :-1]

    def shrunk(self, targets: np.ndarray) -> np.ndarray:
        """The transducer with every state merged away whose loss makes no more rows wrong."""
        errors = self.errors(targets)
        while True:
            before, traffic = targets, self.traffic(targets)
            visited = sorted(np.unique(self.walk(targets)).tolist(), key=lambda state: traffic[state].sum())
            for dropped in list(visited):
                for kept in (state for state in reversed(visited) if state != dropped and dropped in visited):
                    merged = _merged(targets, traffic, kept, dropped)
                    if (own := self.errors(merged)) <= errors:
                        targets, errors, traffic = merged, own, self.traffic(merged)
                        visited.remove(dropped or kept)
                        break
            if targets is before:
                return targets

    def tidied(self, targets: np.ndarray) -> np.ndarray:
        """Where the rows leave a choice, an edge leads where most edges of its column do."""
        traffic = self.traffic(targets)
        for state, column in np.argwhere(traffic):
            moved = targets.copy()
            moved[state, column] = np.bincount(targets[traffic[:, column] > 0, column]).argmax()
            if moved[state, column] != targets[state, column] and not self.errors(moved):
                targets = moved
        return targets

    def table(self, targets: np.ndarray) -> Table:
        """The edges that rows take."""
        traffic, votes = self.traffic(targets), self.votes(self.walk(targets)[-1], len(targets))
        table: Table = [
            {self.columns[column]: ("", int(own[column])) for column in np.flatnonzero(counts)}
            for own, counts in zip(targets, traffic, strict=True)
        ]
        for state in np.flatnonzero(votes.any(1)):
            table[state][""] = (self.outputs[votes[state].argmax()], 0)
        return table

    def share_of_bits(self, table: Table) -> float:
        """The bits that spell out a transducer, over those of the labels. From 1 on, it may fit by chance."""
        counts = np.bincount(self.labels)
        label_bits = -float(counts @ np.log2(counts / counts.sum()))
        return sum(map(len, table)) * math.log2(1 + sum(map(bool, table))) / label_bits


def _merged(targets: np.ndarray, traffic: np.ndarray, kept: int, dropped: int) -> np.ndarray:
    """The `kept` state stands in for the `dropped` one, and takes over its edges where it has used none of its own."""
    merged = targets.copy()
    merged[kept] = np.where(traffic[kept] > 0, targets[kept], targets[dropped])
    name = kept if dropped else 0
    merged[name] = merged[kept]
    merged[(merged == kept) | (merged == dropped)] = name
    return merged
