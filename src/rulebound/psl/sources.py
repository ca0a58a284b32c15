"""Finding a program: a bundled name, a PSL or QKVL file, or a compiled folder."""

import os
from pathlib import Path

from rulebound.errors import RuleboundError, quote
from rulebound.files import is_file, read_text
from rulebound.psl.ir import Program
from rulebound.psl.qkvl.tables import from_qkvl
from rulebound.psl.syntax.parser import parse
from rulebound.settings import suggest

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
MAX_SOURCE_BYTES = 4 * 2**20  # far above any real program, so that a wrong file is refused quickly
_BUNDLED = Path(__file__).parent / "programs"

Source = str | os.PathLike[str]


def bundled_programs() -> dict[str, str]:
    """Each bundled program's name, with its first line, which says what it does."""
    paths = sorted(_BUNDLED.glob("*.psl"))
    return {path.stem: read_text(path).partition("\n")[0].removeprefix("#").strip() for path in paths}


def is_bundled(source: Source) -> bool:
    """A bundled name is one unless a file or a compiled folder of that name is in the way."""
    return isinstance(source, str) and source in bundled_programs() and not is_file(source) and not is_folder(source)


def is_folder(source: Source) -> bool:
    return is_file(Path(source) / CONFIG)


def read_program(source: Source) -> Program:
    """Read a bundled program or a file. A file is QKVL if it starts with `{` and PSL if not, whatever its name."""
    if is_bundled(source):
        return parse(read_text(_BUNDLED / f"{source}.psl"), str(source))
    if not os.path.exists(source):  # noqa: PTH110 (unlike Path.exists, this takes a name of any length)
        is_text = "\n" in str(source)
        hint = " For a program's text, use psl.parse." if is_text else suggest(str(source), bundled_programs())
        raise RuleboundError(f"{quote(str(source), 200)} is neither a file nor a bundled program.{hint}")
    folder = Path(source).parent
    if Path(source).name in (CONFIG, WEIGHTS) and is_folder(folder) and is_file(folder / WEIGHTS):
        raise RuleboundError(f"{source}: this is one file of a saved model. Give its folder, {folder}.")
    text = read_text(Path(source), MAX_SOURCE_BYTES)
    return (from_qkvl if text.lstrip().startswith("{") else parse)(text, str(source))
