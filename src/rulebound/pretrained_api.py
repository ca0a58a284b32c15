"""The Python twins of `audit` and `repair`. They need the extra hf, but only once they are called.

`revision` and `subfolder` are those of transformers' `from_pretrained`.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rulebound.files import check_page, write_page

_Path = str | os.PathLike[str]


def audit(
    model: _Path,
    *,
    ids: str | Iterable[int] | None = None,
    data: _Path | None = None,
    out: _Path | None = None,
    overwrite: bool = False,
    revision: str | None = None,
    subfolder: str = "",
) -> dict[str, Any]:
    """Find the collapsed embedding rows of a Hugging Face model, given as a folder or a name on the hub.

    `ids` are further rows to measure, `data` a text file to count flagged tokens in, and `out` an HTML page to write.
    A page that rulebound did not write is replaced only with `overwrite`.
    """
    from rulebound.pretrained.auditing import audit_model
    from rulebound.pretrained.sources import Source

    if out is not None:
        check_page(Path(out), overwrite)
    result = audit_model(Source(model, revision, subfolder), ids, None if data is None else Path(data))
    if out is not None:
        from rulebound.reporting.page import render_audit

        write_page(Path(out), render_audit(result), overwrite)
    return result


def repair(
    model: _Path,
    *,
    ids: str | Iterable[int],
    out: _Path,
    text: _Path | None = None,
    tolerance: float = 1e-3,
    seed: int = 0,
    revision: str | None = None,
    subfolder: str = "",
) -> dict[str, Any]:
    """Write a copy of a Hugging Face model in which the rows `ids` are spread out, and return the measured effect.

    Raises `UnsafeRepairError` if more than `tolerance` of the probability moves on the held-out half of `text`.
    """
    from rulebound.pretrained.repairing import repair_model
    from rulebound.pretrained.sources import Source

    return repair_model(
        Source(model, revision, subfolder), ids, Path(out), None if text is None else Path(text), tolerance, seed
    )
