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
    """Find the tokens that a Hugging Face model cannot tell apart, because their embedding rows have collapsed.

    Only the embeddings are read, so a model need not fit in memory.

    Args:
        model: A folder, or a name on the hub.
        ids: Further rows to measure as a set, as numbers or as text such as `"5,7-16"`.
        data: A text file in which to count the flagged tokens.
        out: An HTML page to write.
        overwrite: Replace `out` even if rulebound did not write it.
        revision: As in `from_pretrained`.
        subfolder: As in `from_pretrained`.

    Returns:
        What `audit --json` prints. `flagged` has the collapsed ids, and `ranked` the most suspect ones in order.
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
    """Write a copy of a Hugging Face model in which some embedding rows are drawn anew, so that their tokens differ.

    Args:
        model: A folder, or a name on the hub.
        ids: The rows to replace, as numbers or as text such as `"5,7-16"`.
        out: The folder to write, which must be new or empty.
        text: A file of ordinary text that the change must not disturb. By default, a bundled page of English.
        tolerance: The most probability that may move, at any place in the half of `text` that is held out.
        seed: Decides the new rows.
        revision: As in `from_pretrained`.
        subfolder: As in `from_pretrained`.

    Returns:
        What `repair --json` prints, with the measured effect.

    Raises:
        UnsafeRepairError: The new rows would disturb `text`. Nothing is written.
    """
    from rulebound.pretrained.repairing import repair_model
    from rulebound.pretrained.sources import Source

    return repair_model(
        Source(model, revision, subfolder), ids, Path(out), None if text is None else Path(text), tolerance, seed
    )
