"""Atomic writing, and reading text as people save it."""

import hashlib
import itertools
import json
import os
import platform
import re
import secrets
import shutil
import time
import tomllib
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from bs4 import UnicodeDammit

from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.version import __version__

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NEGATIVE_NUMBER = re.compile(r"-[$€£]?[0-9]+(,[0-9]+)*(\.[0-9]+)?(e[-+]?[0-9]+|%)?")
_PARTIAL = re.compile(r"\.(?P<name>.*)\.(?P<machine>[0-9a-f]{8})-(?P<process>\d{1,9})-[0-9a-f]{8}\.partial", re.DOTALL)
_ABANDONED_AFTER_SECONDS = 24 * 3600  # far longer than any write takes, so a live writer's file is safe

# Every page of ours opens with its content security policy, and is signed in its footer.
_PAGE_START = re.compile(rb'<!DOCTYPE html>\s*<html lang="en">\s*<head>(?s:.*)"Content-Security-Policy"')
_PAGE_SIGNATURE = re.compile(rb"Written by rulebound \d\S*\.\s*</footer>")
_PAGE_CHECKSUM = b"<!-- SHA-256 of what precedes: "

# Tried in order, after the encoding that a byte-order mark names. Latin-1 takes any bytes, so the library never goes on
# to ask whichever detector is installed. What only Latin-1 takes is refused.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


@contextmanager
def partial_beside(path: Path) -> Iterator[Path]:
    """Yield an unused hidden name beside `path`, and remove whatever still has that name afterwards.

    A killed process removes nothing, so the name says who is writing, and the next writer in the folder clears up.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    clear_partials(path.parent)
    partial = path.with_name(f".{path.name[:40]}.{_machine()}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        yield partial
    finally:
        _remove(partial)


def clear_partials(folder: Path, *, locked: Collection[str] = ()) -> None:
    """Remove what killed writers left in a folder, and nothing of a writer that may be alive.

    Whether a process on another machine lives cannot be asked, so its files stay for a day, unless they are for one
    of the names that the caller has `locked`.
    """
    with suppress(OSError):
        for entry in list(folder.glob(".*.partial")):
            if found := _PARTIAL.fullmatch(entry.name):
                process = int(found["process"]) if found["machine"] == _machine() else None
                if found["name"] in locked or _is_abandoned(entry, process):
                    _remove(entry)


def _machine() -> str:
    """Names the set of processes whose numbers this one can see: a host, or a container on it."""
    name = platform.node()
    with suppress(OSError):
        name += str(Path("/proc/self/ns/pid").readlink())
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:8]


def _is_abandoned(partial: Path, process: int | None) -> bool:
    try:
        if process is None or os.name != "posix":
            return time.time() - partial.lstat().st_ctime > _ABANDONED_AFTER_SECONDS
        os.kill(process, 0)  # signal 0 only asks whether the process exists
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def remove_atomically(path: Path) -> None:
    """Remove a folder, if it exists, so that it is never seen with only some of its files."""
    if path.exists():
        with partial_beside(path) as partial:
            path.rename(partial)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    try:
        with partial_beside(path) as partial:
            yield partial
            partial.replace(path)
    except OSError as error:
        raise RuleboundError(f"{path}: cannot write the file: {error.strerror}.") from error


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file so that a kill or a full disk leaves either the old content or the new."""
    with _replacing(path) as partial, partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def copy_atomically(source: Path, path: Path) -> None:
    """Give `path` the content of `source`. Where the file system has hard links, this takes no room and no time."""
    with _replacing(path) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            with source.open("rb") as original, partial.open("wb") as file:
                shutil.copyfileobj(original, file)
                file.flush()
                os.fsync(file.fileno())


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def decode_text(raw: bytes, place: str, *, windows_1252: bool = False) -> str:
    """Decode UTF-8, or UTF-16 or UTF-32 with a byte-order mark; and Windows-1252, with a warning, if asked."""
    if not raw:
        return ""
    decoded = UnicodeDammit(raw, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    if "\0" in text or decoded.original_encoding == "latin-1":
        raise RuleboundError(f"{place}: this is binary, damaged or in an unknown encoding. Save it as CSV or UTF-8.")
    if decoded.original_encoding == "windows-1252" and (found := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)):
        place = f"{place}, line {len(split_lines(text[: found.start()]))}"
        if not windows_1252:
            raise RuleboundError(f"{place}: this is not Unicode text. Save it as UTF-8.")
        message = f"{place}: read {quote(found[0])} as Windows-1252. If that is wrong, save the file as UTF-8."
        warnings.warn(message, RuleboundWarning, stacklevel=2)
    return text


def split_lines(text: str) -> list[str]:
    """Split at LF, CRLF or CR only, so that line numbers are those an editor shows."""
    return re.split(r"\r\n|\r|\n", text)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            raw = b"" if too_large else file.read(max_bytes + 1)
    except OSError as error:
        raise RuleboundError(f"{path}: cannot read the file: {error.strerror}.") from error
    if too_large or len(raw) > max_bytes:
        raise RuleboundError(f"{path}: the file is larger than the limit of {max_bytes // 2**20} MiB.")
    return raw


def read_text(path: Path, max_bytes: int = 64 * 2**20) -> str:
    return decode_text(read_bytes(path, max_bytes), str(path))


def parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise RuleboundError(f"{place}, line {error.lineno}: damaged or cut short ({error.msg}).") from error
    except (ValueError, RecursionError) as error:
        raise RuleboundError(f"{place}: not usable JSON ({error}).") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def read_toml(path: Path, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, 2**20))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RuleboundError(f"{path}: not a TOML {what}: {error}.") from error


def read_versioned(path: Path, what: str, newest: int) -> dict[str, Any]:
    """Read a JSON object whose `format_version` this release understands."""
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1:
        raise RuleboundError(f"{path}: not the settings of a {what}; it has no valid format_version.")
    if version > newest:
        raise RuleboundError(
            f"{path}: the {what} has format version {version}, and rulebound {__version__} reads versions up to "
            f"{newest}. Upgrade rulebound."
        )
    return content


def check_new_folder(path: Path) -> None:
    """Refuse a folder that a finished one could not be renamed to."""
    if path.exists() and (not path.is_dir() or any(path.iterdir()) or path.samefile(Path.cwd())):
        raise RuleboundError(f"{path}: this exists already. Choose a new folder.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which takes the name `path` only once it is whole."""
    with partial_beside(path) as partial:
        partial.mkdir()
        yield partial
        partial.replace(path)


def as_path(value: object, name: str) -> Path:
    """A Python caller's argument `name`, which must name a file or a folder."""
    if not isinstance(value, str | os.PathLike):
        raise RuleboundError(f"{name} must be the path of a file or folder, not {quote(repr(value))}.")
    return Path(value)


def is_file(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (unlike Path.is_file, this takes a name of any length)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def keep_aside(path: Path) -> None:
    """Give a file that may hold the user's work an unused name beside its own, and say so."""
    names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    path.rename(kept)
    warnings.warn(f"{path} may hold edits of yours, so it is kept as {kept.name}.", RuleboundWarning, stacklevel=1)


def page_state(path: Path) -> Literal["untouched", "edited", "unknown", "foreign"]:
    """Whether rulebound wrote this page, and it is still as written. Early releases wrote no checksum to tell by."""
    try:
        if not path.is_file():
            return "foreign"
        with path.open("rb") as file:
            start = file.read(1024)
            if not _PAGE_START.match(start):
                return "foreign"
            content = start + file.read()
    except OSError:
        return "foreign"
    if _PAGE_CHECKSUM in content:
        return "untouched" if content == _with_page_checksum(content.rpartition(_PAGE_CHECKSUM)[0]) else "edited"
    return "unknown" if _PAGE_SIGNATURE.search(content) else "foreign"


def _with_page_checksum(page: bytes) -> bytes:
    return page + _PAGE_CHECKSUM + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def check_page(path: Path, overwrite: bool | None) -> None:
    """Refuse to put a page in the place of a file that is not one of our pages, or that the user has edited.

    `overwrite` allows any HTML file. It is None for a command that has no such option.
    """
    if not os.path.lexists(path) or (state := page_state(path)) in ("untouched", "unknown"):
        return
    if state == "foreign" and (path.is_dir() or path.suffix.lower() not in (".html", ".htm")):
        raise RuleboundError(f"{path}: this exists and is not an HTML page. Choose another --out.")
    if not overwrite:
        cause = "this page was edited" if state == "edited" else "rulebound did not write this page"
        advice = "move it away" if overwrite is None else "pass --overwrite"
        raise RuleboundError(f"{path}: {cause}. Choose another --out, or {advice}.")


def write_page(path: Path, html: str, overwrite: bool | None = None) -> None:
    """Write an HTML page with its checksum, unless `check_page` refuses its place."""
    check_page(path, overwrite)
    if not overwrite and page_state(path) == "unknown":
        keep_aside(path)
    write_atomically(path, _with_page_checksum(html.encode()))


def as_cell(value: object) -> object:
    """A spreadsheet would take some text for a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value
