"""The second check: contexts that the plain forward pass meets were enumerated, and give the same logits there.

It would be worthless if it repeated a mistake of the enumeration, so it uses no window, graph, key index or frame.
It tests each relation on every pair of tokens. It knows nothing of columns: any task that yields `Trial`s will do.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rulebound.certificate.proof import Checked
from rulebound.errors import quote
from rulebound.nn.transformer import TokenEmbedder, Transformer, evaluating
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example

_ENTRIES_PER_BATCH = 2**20  # it bounds memory only


class Trial(NamedTuple):
    """Problems of one length, with their right answers written in and no padding.

    `targets` (problems, outputs) are the tokens that must follow the last positions of `coordinates`.
    """

    examples: Sequence[Example]
    coordinates: Coordinates
    targets: Tensor


class Enumerated(NamedTuple):
    """Contexts as the rows of `decoding/contexts.py`, their targets, and the function that gave their logits.

    If `blind`, a row stands for all that differ from it only in the query's own token.
    """

    rows: Tensor
    targets: Tensor
    widths: Sequence[int]
    logits: Callable[[Tensor], Tensor]
    blind: bool = False


def compare_with_dense(
    model: Transformer, enumerated: Enumerated, trials: Iterable[Trial], tolerance: float
) -> Checked:
    """Run the trials through the dense model, up to the first problem that disagrees."""
    known: dict[int, int] = {}
    agreed = 0
    for examples, coordinates, targets in trials:
        outputs = targets.shape[1]
        with evaluating(model):
            logits = model(coordinates, last=outputs, sparse=False)
        if not known:
            codes = _row_codes(model, enumerated, len(coordinates.segment_names))
            known = {code: number for number, code in enumerate(_paired(codes, enumerated.targets.numpy()).tolist())}
        met = _paired(_dense_codes(model, coordinates, enumerated.blind)[:, -outputs:], targets.numpy())
        numbers = torch.tensor([[known.get(code, -1) for code in row] for row in met.tolist()])
        if missing := (numbers < 0).any(1).nonzero()[:, 0].tolist():
            return _failed(agreed, examples[missing[0]], "meets a context that was not enumerated")
        distinct, places = numbers.unique(return_inverse=True)
        equal = (logits - enumerated.logits(enumerated.rows[distinct])[places]).abs() <= tolerance
        if unequal := (~equal).flatten(1).any(1).nonzero()[:, 0].tolist():
            return _failed(agreed, examples[unequal[0]], "has other logits than its enumerated contexts")
        agreed += len(examples)
    return Checked(agreed)


def _failed(agreed: int, example: Example, how: str) -> Checked:
    return Checked(agreed, f"in the plain forward pass, {quote(example.input)} {how}", [example])


def _dense_codes(model: Transformer, coordinates: Coordinates, blind: bool) -> np.ndarray:
    """A 64-bit hash of each position's context, of shape (problems, length).

    In each layer a token's hash is joined with the sum of those of its keys, each paired with its relation. A sum
    keeps how often a key occurs and forgets the order, as attention does.
    """
    assert model.prior is not None
    unclaimed = np.tri(coordinates.length, dtype=bool)[None]
    links = []
    for relation in model.prior.relations:
        holds = relation.matrix(coordinates).numpy()
        links.append(unclaimed & holds)
        unclaimed = unclaimed & ~holds
    codes = _paired(coordinates.tokens.numpy(), coordinates.segments.numpy())
    for gates in model.prior.open:
        seen = np.zeros_like(codes)
        for relation_number in gates.any(0).nonzero()[:, 0].tolist():
            rows, queries, keys = np.unravel_index(np.flatnonzero(links[relation_number]), unclaimed.shape)
            np.add.at(seen, (rows, queries), _paired(codes[rows, keys], np.full(len(keys), relation_number)))
        codes = _paired(np.zeros_like(codes) if blind else codes, seen)
    return codes


def _row_codes(model: Transformer, enumerated: Enumerated, segments: int) -> np.ndarray:
    """The same hash for each enumerated row."""
    assert model.prior is not None
    assert isinstance(model.embedder, TokenEmbedder)
    vocabulary = model.embedder.tokens.num_embeddings
    batches = []
    for rows in enumerated.rows.split(max(1, _ENTRIES_PER_BATCH // enumerated.rows.shape[1])):
        relations, kinds = np.divmod(rows.numpy(), segments * vocabulary)
        codes = _paired(kinds % vocabulary, kinds // vocabulary)
        for width in enumerated.widths:
            codes, relations = codes.reshape(-1, width + 1), relations.reshape(-1, width + 1)
            is_key = relations[:, 1:] < len(model.prior.relations)
            queries = np.zeros_like(codes[:, 0]) if enumerated.blind else codes[:, 0]
            codes = _paired(queries, (_paired(codes[:, 1:], relations[:, 1:]) * is_key).sum(1))
            relations = relations[:, 0]
        batches.append(codes)
    return np.concatenate(batches)


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _mixed(_mixed(first.astype(np.uint64)) + second.astype(np.uint64))


def _mixed(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return values ^ (values >> np.uint64(31))
