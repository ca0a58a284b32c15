"""Replacing the run in a folder, so that at every instant the folder opens as wholly the old run or wholly the new.

The new run is trained in a hidden folder inside the old one. When it is complete, one rename of that folder makes it
the run: from then on readers take their files from it. Its files are then put in the places of the old ones, and the
hidden folder is removed. That last part can be repeated, so whoever comes next finishes it after a kill.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rulebound.errors import RuleboundError
from rulebound.files import (
    clear_partials,
    copy_atomically,
    keep_aside,
    page_state,
    read_json,
    remove_atomically,
    sha256_of,
)
from rulebound.runs.claim import claim
from rulebound.runs.folder import (
    CONFIG,
    EDITABLE_FILES,
    REPORT,
    RESULTS,
    RUN_FILES,
    TENSORBOARD,
    Config,
    Results,
    is_started,
)

UNFINISHED = ".replacement"
COMPLETE = ".replacement-complete"
_EVENTS = f"{TENSORBOARD}/events.out.tfevents.*"

Content = TypeVar("Content")


def commit(folder: Path) -> None:
    """Make the finished replacement the run of a folder that the caller has claimed."""
    (folder / UNFINISHED).rename(folder / COMPLETE)
    settle(folder)


def settle(folder: Path) -> None:
    """If a claimed folder has a complete replacement, put its files in the places of the old run's."""
    source = folder / COMPLETE
    if not source.exists():
        return
    for name in _edited(folder, source):
        keep_aside(folder / name)
    # Results go first and come last, so that even a program that knows nothing of this sees no finished mixture.
    # The settings stay until new ones replace them, since they mark the folder as a run's.
    for name in reversed(RUN_FILES):
        if name != CONFIG and (name != REPORT or page_state(folder / name) == "untouched"):
            (folder / name).unlink(missing_ok=True)
    for events in list(folder.glob(_EVENTS)):
        events.unlink()
    clear_partials(folder / TENSORBOARD)
    with suppress(OSError):
        (folder / TENSORBOARD).rmdir()
    for path in (*source.glob(_EVENTS), *(source / name for name in RUN_FILES)):
        if path.exists():
            copy_atomically(path, folder / path.relative_to(source))
    remove_atomically(source)


def _edited(folder: Path, source: Path) -> list[str]:
    """The old run's files that are not known to be as it wrote them. After a kill some are the new run's already."""
    names = [REPORT] if page_state(folder / REPORT) in ("edited", "unknown") else []
    for name in EDITABLE_FILES:
        written = {_hashes(place).get(name) for place in (folder, source)}
        if (folder / name).is_file() and sha256_of(folder / name) not in written:
            names.append(name)
    return names


def _hashes(folder: Path) -> dict[str, str]:
    """Missing or damaged results vouch for no file."""
    try:
        return Results.parse(read_json(folder / RESULTS), RESULTS).files_sha256
    except RuleboundError:
        return {}


def read_whole(folder: Path, read: Callable[[Path], Content]) -> Content:
    """Call `read` with the folder that has the run's files, and again if the run was replaced meanwhile."""
    if (folder / COMPLETE).exists():
        # This fails if the trainer is still at it or the folder is read-only, and the run opens all the same.
        with suppress(RuleboundError, OSError), claim(folder, may_hold_run=True):
            settle(folder)
    while True:
        before = _state(folder)
        try:
            content = read(before[0])
        except RuleboundError:
            if _state(folder) == before:
                raise
        else:
            if _state(folder) == before:
                return content


def resumed_config(folder: Path) -> Config:
    """The settings that `--resume` goes on with: those of an unfinished replacement, or else the run's."""
    return Config.read(folder / UNFINISHED) if is_started(folder / UNFINISHED) else read_whole(folder, Config.read)


def _state(folder: Path) -> tuple[Path, tuple[int, int] | None]:
    """Where the run's files are, and a stamp that differs for each run that has been there."""
    source = folder / COMPLETE if (folder / COMPLETE).exists() else folder
    try:
        status = (source / CONFIG).stat()
    except OSError:
        return source, None
    return source, (status.st_ino, status.st_mtime_ns)
