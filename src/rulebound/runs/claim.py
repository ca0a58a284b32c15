"""Claiming a run's folder, so that one process at a time changes it and nobody else's files are touched."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from rulebound.errors import RuleboundError
from rulebound.files import clear_partials, partial_beside, read_json
from rulebound.runs.folder import CONFIG, EXPORT, REPORT, RUN_FILES, is_started

_LOCK = ".lock"
_MARKER = ".in-use"
"""Where there is no flock, this file's existence is the lock. A `.lock` that a kill left behind means nothing."""

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


@contextmanager
def claim(folder: Path, *, may_hold_run: bool) -> Iterator[None]:
    """Lock a folder for one trainer. It must be new or empty, or hold a run that is to be resumed or replaced."""
    check_usable(folder, may_hold_run)
    with _locked(folder):
        # Another trainer may have come and gone between the first check and the lock.
        check_usable(folder, may_hold_run)
        # Reports and exports are written without the lock.
        clear_partials(folder, locked=set(RUN_FILES) - {REPORT, EXPORT})
        yield


def check_usable(folder: Path, may_hold_run: bool) -> None:
    """Refuse a place that training may not write to."""
    if folder.exists() and not folder.is_dir():
        raise RuleboundError(f"{folder}: this is a file, and a run needs a folder. Choose another --out.")
    if is_started(folder):
        if not may_hold_run:
            raise RuleboundError(
                f"{folder}: this folder is in use. Choose another --out, or pass --resume to go on with the run in it "
                f"or --overwrite to replace it."
            )
        # Other tools write a config.json and a model.safetensors too, and those must never be deleted.
        content = read_json(folder / CONFIG)
        if isinstance(content, dict) and {"format_version", "recipe"} <= content.keys():
            return
    if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise RuleboundError(f"{folder}: this folder holds files that are not a run. Choose another --out.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        native = _has_flock(folder)
        lock = filelock.FileLock(folder / _LOCK) if native else filelock.SoftFileLock(folder / _MARKER)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        advice = "" if native else f" If none is, one was killed: delete {folder / _MARKER}."
        raise RuleboundError(f"{folder}: another process is training this run.{advice}") from None
    except OSError as error:
        raise RuleboundError(f"{folder}: cannot write here: {error.strerror}.") from error
    try:
        yield
    finally:
        if native:
            with suppress(OSError):
                (folder / _LOCK).unlink()
        lock.release()


def _has_flock(folder: Path) -> bool:
    """Try it. Network file systems refuse with several errors, and filelock falls back for ENOSYS at most."""
    if sys.platform == "win32":
        return True
    import fcntl

    with partial_beside(folder / _LOCK) as probe, probe.open("wb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _NO_FLOCK:
                return False
            raise
    return True
