"""The audit: which embedding rows have collapsed, what their tokens are, and whether a text uses them."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tokenizers
import torch

from rulebound.errors import RuleboundError
from rulebound.files import read_text
from rulebound.pretrained.clusters import find_clusters, measure
from rulebound.pretrained.matrices import Matrix, find_matrices, read_ids, write_ids
from rulebound.pretrained.sources import Source, load_tokenizer

_RANKED = 1000  # ids listed with their tokens; a whole vocabulary would swell the result
_UNUSED = re.compile(r"<unused\d+>|\[unused\d+\]")
_MAX_DATA_BYTES = 256 * 2**20  # the text is held in memory
_LINES_PER_BATCH = 2000  # tokenised at once: enough for its threads, and little memory


def audit_model(source: Source, ids: str | Iterable[int] | None, data: Path | None) -> dict[str, Any]:
    text = None if data is None else read_text(data, _MAX_DATA_BYTES)
    matrices = {side: copies[0] for side, copies in find_matrices(source).items()}
    rows = next(iter(matrices.values())).rows
    tokenizer = _tokenizer(source)
    if text is not None and tokenizer is None:
        raise RuleboundError(f"--data: {source.name} has no tokenizer to read the text with.")
    sets = ({} if ids is None else {"named": read_ids(ids, rows)}) | _known_sets(tokenizer, rows)
    audited = {side: _audit_matrix(matrix, sets) for side, matrix in matrices.items()}
    scores = torch.stack([own for _, own in audited.values()]).amin(0)
    flagged = sorted({row for summary, _ in audited.values() for row in summary["flagged"]})
    order = scores.index_fill(0, torch.tensor(flagged, dtype=torch.long), -1.0).add(scores / 1e3).argsort(stable=True)
    ranked = order[: max(_RANKED, len(flagged))].tolist()
    shown = dict.fromkeys([*ranked, *sets.get("named", [])[:_RANKED]])
    return {
        "model": source.name,
        "architecture": source.config.get("model_type"),
        "rows": rows,
        "ranked": ranked,
        "flagged": flagged,
        "matrices": {side: summary for side, (summary, _) in audited.items()},
        "tokens": {str(row): {"text": _text(tokenizer, row), "score": float(scores[row])} for row in shown},
        "data": None if text is None else _count(tokenizer, text, flagged),
    }


def _audit_matrix(matrix: Matrix, sets: dict[str, list[int]]) -> tuple[dict[str, Any], torch.Tensor]:
    scores, nearest, flagged, used = find_clusters(matrix, [row for ids in sets.values() for row in ids])
    members = [(flagged & (nearest == number)).nonzero()[:, 0].tolist() for number in nearest[flagged].unique()]
    clusters = {f"cluster {number}": ids for number, ids in enumerate(sorted(members, key=len, reverse=True), 1)}
    summary = {
        "tensor": matrix.name,
        "shape": [matrix.rows, matrix.width],
        "dtype": str(matrix.dtype).removeprefix("torch."),
        "flagged": flagged.nonzero()[:, 0].tolist(),
        "used": {"count": used.count, "cosine": used.cosine, "spread": used.spread, "norm": used.lengths / used.count},
        "sets": {
            name: {"ids": write_ids(ids), "count": len(ids), **measure(matrix, ids, used)}
            for name, ids in (sets | clusters).items()
        },
    }
    return summary, scores


def _tokenizer(source: Source) -> tokenizers.Tokenizer | None:
    """The file alone is read where there is one, which needs no class for the architecture."""
    tokenizer = None
    if (path := source.file("tokenizer.json")) is not None:
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise RuleboundError(f"{path}: damaged or cut short ({error}).") from error
    else:
        with suppress(RuleboundError):
            tokenizer = getattr(load_tokenizer(source), "backend_tokenizer", None)
    if tokenizer is not None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
    return tokenizer


def _known_sets(tokenizer: tokenizers.Tokenizer | None, rows: int) -> dict[str, list[int]]:
    if tokenizer is None:
        return {}
    vocabulary = {token: row for token, row in tokenizer.get_vocab().items() if row < rows}
    unused = sorted(row for token, row in vocabulary.items() if _UNUSED.fullmatch(token))
    # Gemma 3 has thousands, and Lazić et al. measure the first 99.
    first = sorted(vocabulary[token] for number in range(99) if (token := f"<unused{number}>") in vocabulary)
    sets = {
        "unused": unused,
        "unused 0-98": first if first != unused else [],
        "no token": sorted(set(range(rows)).difference(vocabulary.values())),
    }
    return {name: ids for name, ids in sets.items() if ids}


def _text(tokenizer: tokenizers.Tokenizer | None, row: int) -> str | None:
    """A token's text, or its entry in the vocabulary if it is only part of a character."""
    if tokenizer is None or (entry := tokenizer.id_to_token(row)) is None:
        return None
    text = tokenizer.decode([row], skip_special_tokens=False)
    return str(text if text and "\ufffd" not in text else entry)


def _count(tokenizer: Any, text: str, flagged: list[int]) -> dict[str, Any]:
    counts: Counter[int] = Counter()
    lines = re.findall(r".{1,20000}\n?|\n", text)
    for start in range(0, len(lines), _LINES_PER_BATCH):
        for line in tokenizer.encode_batch_fast(lines[start : start + _LINES_PER_BATCH], add_special_tokens=False):
            counts.update(line.ids)
    met = sorted((row for row in flagged if row in counts), key=lambda row: -counts[row])
    return {
        "tokens": counts.total(),
        "flagged_tokens": sum(counts[row] for row in met),
        "counts": {str(row): counts[row] for row in met},
    }
