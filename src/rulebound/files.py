"""Atomic writing, and reading text as people save it."""

import codecs
import json
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rulebound.errors import RuleboundError
from rulebound.version import __version__

PARTIAL_SUFFIX = ".partial"

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file so that a kill or a full disk leaves either the old content or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RuleboundError(f"{path}: cannot write the file: {error.strerror}.") from error


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def decode_text(raw: bytes, place: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), None) or _unmarked_encoding(raw[:4096])
    try:
        return raw.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = raw[: error.start].decode(encoding, errors="replace")
        line = before.count("\n") + before.count("\r") - before.count("\r\n") + 1
        raise RuleboundError(f"{place}, line {line}: this is not Unicode text. Save it as UTF-8.") from error


def _unmarked_encoding(start: bytes) -> str:
    """Zero bytes betray a wide encoding: the one in which the most characters are ASCII, and none is a control."""
    if start.count(0) < 2:
        return "utf-8"
    texts = {name: start.decode(name, errors="ignore") for name in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")}
    counts = {name: sum(map(str.isascii, text)) for name, text in texts.items() if not _CONTROL.search(text)}
    best = max(counts, key=counts.__getitem__, default="utf-8")
    return best if 8 * counts.get(best, 0) >= start.count(0) else "utf-8"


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
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, f".{path.name}.", path.parent) as scratch:
        # The temporary folder itself is private to its owner, and this one gets the usual permissions.
        partial = Path(scratch, "folder")
        partial.mkdir()
        yield partial
        partial.replace(path)


def write_page(path: Path, html: str) -> None:
    """Write an HTML page. A page can be made again, so one may be replaced; any other file may not."""
    if path.exists() and (path.is_dir() or path.suffix.lower() not in (".html", ".htm")):
        raise RuleboundError(f"{path}: this exists and is not an HTML page. Choose another --out.")
    write_atomically(path, html)
