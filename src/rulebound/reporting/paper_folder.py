"""The folder of `report --figures`: what goes into it, and how the user's own files there stay safe."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rulebound.blocks import Graph, Heatmap, Plot, Table
from rulebound.errors import RuleboundError
from rulebound.files import read_bytes, read_json, write_atomically, write_json
from rulebound.progress import track
from rulebound.reporting.figure_files import figure_files
from rulebound.reporting.table_files import as_csv, as_latex

CONTENTS = "contents.csv"
LEDGER = ".rulebound-figures.json"
"""For each file that a report has written in the folder, the SHA-256 of what it may hold."""

_LARGEST_FILE = 2**28  # no report writes a larger one, so it is the user's and need not be read


class Shown(NamedTuple):
    """A table or a figure of a page."""

    block: Table | Plot | Heatmap | Graph
    arm: tuple[int, str] | None = None  # the number and label of the arm among whose details it stands


def paper_files(shown: Sequence[Shown]) -> dict[str, bytes]:
    """The files by name. Of those that would share one, the second ends in -2, and so on."""
    files: dict[str, bytes] = {}
    listed = []
    with track("Writing figures", len(shown)) as advance:
        for block, arm in shown:
            title = "".join(block.title) if isinstance(block, Table) else ""
            words, caption = block.name or title, block.caption or title
            if arm is not None:
                words, caption = f"arm {arm[0]} {words}", f"{arm[1]}: {caption}"
            stem = name = "-".join(re.findall("[a-z0-9]+", words.lower())) or "untitled"
            number = 1
            while f"{name}.{'csv' if isinstance(block, Table) else 'pdf'}" in files.keys() | {CONTENTS}:
                number += 1
                name = f"{stem}-{number}"
            if isinstance(block, Table):
                made = {"csv": _encoded(as_csv(block)), "tex": _encoded(as_latex(block, name, caption))}
            else:
                made = figure_files(block)
            files |= {f"{name}.{suffix}": content for suffix, content in made.items()}
            listed.append([name, "table" if isinstance(block, Table) else "figure", caption])
            advance(1)
    return files | {CONTENTS: _encoded(as_csv(Table("", ("name", "kind", "caption"), listed)))}


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a folder's name may hold bytes that are not text


def write_files(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Write all files, or none if one would replace what a report did not write. Nothing is ever removed."""
    if os.path.lexists(folder) and not os.path.isdir(folder):  # noqa: PTH112 (this takes a name of any length)
        raise RuleboundError(f"{folder}: this exists and is not a folder. Choose another for --figures.")
    ledger = _read_ledger(folder)
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    present = {name: _hash_of(folder / name) for name in files if os.path.lexists(folder / name)}
    for name, found in present.items():
        if (folder / name).is_dir():
            raise RuleboundError(f"{folder / name}: this is a folder. Move it away, or choose another for --figures.")
        if not overwrite and found != hashes[name] and found not in ledger.get(name, ()):
            raise RuleboundError(
                f"{folder / name}: rulebound did not write this file, or it was edited since. Move it away, choose "
                f"another folder for --figures, or pass --overwrite."
            )
    # The ledger comes first and allows both the old content and the new, so a kill leaves no file unaccounted for.
    for name, new in hashes.items():
        ledger[name] = [new, *(old for old in ledger.get(name, ()) if old == present.get(name) and old != new)]
    write_json(folder / LEDGER, ledger)
    for name, content in files.items():
        if present.get(name) != hashes[name]:
            write_atomically(folder / name, content)


def _read_ledger(folder: Path) -> dict[str, list[str]]:
    """A missing or damaged one vouches for no file."""
    with suppress(RuleboundError):
        if isinstance(content := read_json(folder / LEDGER), dict):
            return {name: list(map(str, hashes)) for name, hashes in content.items() if isinstance(hashes, list)}
    return {}


def _hash_of(path: Path) -> str | None:
    with suppress(RuleboundError):
        if path.is_file():
            return hashlib.sha256(read_bytes(path, _LARGEST_FILE)).hexdigest()
    return None
