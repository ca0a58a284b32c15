"""Writing a repaired copy of a checkpoint. Its files are the source's, but for the bytes of the named rows."""

import os
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from rulebound.errors import RuleboundError, RuleboundWarning
from rulebound.files import check_new_folder, new_folder, read_text
from rulebound.pretrained.clusters import find_clusters
from rulebound.pretrained.matrices import find_matrices, read_ids, write_ids
from rulebound.pretrained.sources import Source, load_model, load_tokenizer
from rulebound.pretrained.spreading import Trial

_COPIED = (".json", ".txt", ".model", ".jinja", ".md", ".tiktoken", "")
"""Weights in other formats are left out, since they would still hold the old rows."""


def repair_model(
    source: Source, ids: str | Iterable[int], out: Path, text: Path | None, tolerance: float, seed: int
) -> dict[str, Any]:
    check_new_folder(out)
    if source.is_local and out.resolve().is_relative_to(Path(source.name).resolve()):
        raise RuleboundError(f"{out}: this lies inside the model, which is never changed. Choose another --out.")
    prose = None if text is None else read_text(text)
    stored = find_matrices(source)
    first = next(iter(stored.values()))[0]
    rows = read_ids(ids, first.rows)
    tokenizer = load_tokenizer(source)
    trial = Trial(load_model(source), tokenizer, prose, tolerance)
    if len(trial.matrices) != len(stored):
        raise RuleboundError(f"{source.name}: its files and its settings disagree on whether the rows are tied.")
    effect = trial.respread(rows, min(first.rows, len(tokenizer)), seed, first.dtype)
    flagged = torch.stack([find_clusters(copies[0], ()).flagged for copies in stored.values()]).any(0)
    if healthy := [row for row in rows if not flagged[row]]:
        message = (
            f"the audit does not flag {write_ids(healthy)[:200]}; whatever those rows had learned is lost in {out}."
        )
        warnings.warn(message, RuleboundWarning, stacklevel=3)

    with new_folder(out) as partial:
        for path in source.folder().iterdir():
            stale = path.name.endswith(".index.json") and path.name != source.weights
            if path.is_file() and not stale and (path.suffix in _COPIED or path.name in source.weight_files):
                shutil.copyfile(path, partial / path.name)
            elif path.name == "additional_chat_templates":
                shutil.copytree(path, partial / path.name)
        for copies, matrix in zip(stored.values(), trial.matrices.values(), strict=True):
            for one in copies:
                with (partial / one.path.name).open("r+b") as file:
                    for row in rows:
                        file.seek(one.offset(row))
                        file.write(matrix[row].to(one.dtype).view(torch.uint8).numpy().tobytes())
                    file.flush()
                    os.fsync(file.fileno())
    return {"model": source.name, "out": str(out), **effect}
