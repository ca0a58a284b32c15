"""The audit of a synthetic embedding matrix of Gemma 3 27B's size, and of a quarter of it."""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers.utils import SAFE_WEIGHTS_NAME

from rulebound.experiments.speed.timing import peak_mib, timed
from rulebound.pretrained.auditing import audit_model
from rulebound.pretrained.sources import Source

_ROWS, _WIDTH = 262_144, 5_376  # the embeddings of Gemma 3 27B
_ROWS_PER_CHUNK = 4096  # written at once, so that the matrix is never in memory
_PLANTED = range(6, 105)


def audit() -> dict[str, Any]:
    """It takes 3.5 GB in the temporary folder while it runs."""
    with tempfile.TemporaryDirectory() as scratch:
        cases = {
            rows: partial(audit_model, Source(_write(Path(scratch), rows)), None, None) for rows in (_ROWS // 4, _ROWS)
        }
        seconds, results = timed(cases, 1)
        figures = {
            "seconds": seconds[_ROWS],
            "growth_for_4_times_the_rows": seconds[_ROWS] / seconds[_ROWS // 4],
            "peak_mib": peak_mib(cases[_ROWS]),
            "matrix_mib": _ROWS * _WIDTH * 2 / 2**20,
            "found_exactly_the_planted_rows": all(result["flagged"] == list(_PLANTED) for result in results.values()),
        }
    return {f"{_ROWS:,} x {_WIDTH:,}": figures}


def _write(scratch: Path, rows: int) -> Path:
    """A safetensors file, a few rows at a time."""
    folder, generator = scratch / str(rows), torch.Generator().manual_seed(0)
    folder.mkdir()
    entry = {"dtype": "BF16", "shape": [rows, _WIDTH], "data_offsets": [0, rows * _WIDTH * 2]}
    header = json.dumps({"model.embed_tokens.weight": entry}).ljust(256).encode()
    with (folder / SAFE_WEIGHTS_NAME).open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for start in range(0, rows, _ROWS_PER_CHUNK):
            chunk = torch.randn(_ROWS_PER_CHUNK, _WIDTH, generator=generator)
            if not start:
                chunk[_PLANTED] = 0.5 * chunk[_PLANTED[0]] + 0.05 * chunk[_PLANTED]
            file.write(chunk.bfloat16().view(torch.uint8).numpy().data)
    return folder
