"""The stages in order: source to program, and program to a back end. Torch is imported only for those that need it."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import overload

from rulebound.errors import RuleboundError, quote
from rulebound.files import write_atomically
from rulebound.psl.backends.engine import Engine
from rulebound.psl.backends.execution import MAX_ROUNDS, Backend
from rulebound.psl.ir import Program
from rulebound.psl.lint import find_warnings
from rulebound.psl.qkvl.tables import to_qkvl
from rulebound.psl.sources import WEIGHTS, Source, is_folder, read_program
from rulebound.settings import suggest

BACKENDS = ("engine", "dat", "softmax")
DEFAULT_MAX_LENGTH = 1024  # cells of a softmax model; each doubling adds a bit to every register

AnyProgram = Program | Backend | Source
"""A parsed program, a compiled one, a bundled name, a file or a compiled folder."""


def compile(program: AnyProgram, to: str = "engine", *, max_length: int | None = None) -> Backend:
    """Make a program ready to run.

    Args:
        program: A parsed or compiled program, a bundled program's name, a PSL or QKVL file, or a compiled folder.
        to: The back end. `engine` works on symbols. `dat` and `softmax` are transformers, as torch modules.
        max_length: For `softmax`, the most symbols that it will take, prompt and continuation together.
    """
    if to not in BACKENDS:
        raise RuleboundError(f"There is no back end named {quote(to)}.{suggest(to, BACKENDS)}")
    if max_length is not None and to != "softmax":
        raise RuleboundError(f"--max-length is for the softmax back end; {to} takes any length.")
    program = _program(program)
    if to == "dat":
        from rulebound.psl.backends.dat.model import DAT

        return DAT(program)
    if to == "softmax":
        from rulebound.psl.backends.softmax.model import compile_softmax

        return compile_softmax(program, DEFAULT_MAX_LENGTH if max_length is None else max_length)
    return Engine(program)


def load(source: AnyProgram, backend: str | None = None, *, max_length: int | None = None) -> Backend:
    """Open a compiled folder with its stored weights, or compile a program that has none.

    Args:
        source: A compiled folder, or anything that `compile` takes.
        backend: `engine`, `dat` or `softmax`. By default the source's own, or else `engine`.
        max_length: As in `compile`. A compiled source is compiled afresh only if this or the back end differs.
    """
    if isinstance(source, Backend):
        if backend in (None, source.backend) and max_length in (None, getattr(source, "max_length", None)):
            return source
        return compile(source, backend or source.backend, max_length=max_length)
    if not isinstance(source, str | os.PathLike) or not is_folder(source):
        return compile(source, backend or "engine", max_length=max_length)
    from rulebound.nn.weights import load_weights, read_tensors
    from rulebound.psl.backends.dat.model import DAT
    from rulebound.psl.backends.softmax.model import SoftmaxModel
    from rulebound.psl.store import Compiled

    stored = Compiled.read(Path(source))
    if backend not in (None, stored.backend) or max_length not in (None, stored.shape and stored.shape.max_length):
        return compile(stored.program, backend or stored.backend, max_length=max_length)
    model = SoftmaxModel(stored.program, stored.dimensions, stored.shape) if stored.shape else DAT(stored.program)
    weights = Path(source, WEIGHTS)
    load_weights(model, read_tensors(weights)[0], weights)
    model.check_loaded(str(source))
    return model


@overload
def run(  # type: ignore[overload-overlap]
    program: AnyProgram,
    prompts: str,
    *,
    backend: str | None = ...,
    max_new_tokens: int | None = ...,
    max_rounds: int = ...,
    max_length: int | None = ...,
) -> str: ...


@overload
def run(
    program: AnyProgram,
    prompts: Iterable[str],
    *,
    backend: str | None = ...,
    max_new_tokens: int | None = ...,
    max_rounds: int = ...,
    max_length: int | None = ...,
) -> list[str]: ...


def run(
    program: AnyProgram,
    prompts: str | Iterable[str],
    *,
    backend: str | None = None,
    max_new_tokens: int | None = None,
    max_rounds: int = MAX_ROUNDS,
    max_length: int | None = None,
) -> str | list[str]:
    """Continue a prompt with a program. For several prompts, the result is a list.

    Args:
        program: A parsed or compiled program, a bundled program's name, a PSL or QKVL file, or a compiled folder.
        prompts: One prompt or several, each of symbols with spaces between them.
        backend: `engine`, `dat` or `softmax`, as in `load`. All give the same result.
        max_new_tokens: Stop after so many tokens, if the program has not written `.` by then. If you give none,
            256 tokens without a `.` are an error.
        max_rounds: A loop that has not settled after so many rounds is an error.
        max_length: As in `compile`.
    """
    model = load(program, backend, max_length=max_length)
    return model.run(prompts, max_new_tokens=max_new_tokens, max_rounds=max_rounds)


def check(program: AnyProgram) -> list[str]:
    """Raise `RuleboundError` if the program has an error; otherwise return its warnings, each with its place."""
    return find_warnings(_program(program))


def write_qkvl(program: AnyProgram, path: Source, *, overwrite: bool = False) -> None:
    """Write a program as QKVL, the JSON form that the paper's own implementation compiles to.

    Args:
        program: A parsed or compiled program, a bundled program's name, a PSL or QKVL file, or a compiled folder.
        path: The file to write.
        overwrite: Replace that file if it exists.
    """
    text = json.dumps(to_qkvl(_program(program)), indent=4) + "\n"
    with suppress(OSError):
        if isinstance(program, str | os.PathLike) and Path(program).samefile(path):
            raise RuleboundError(f"{path}: this is the program's own source. Choose another --out.")
    if Path(path).exists() and not overwrite:
        raise RuleboundError(f"{path}: this exists already. Choose another --out, or pass --overwrite.")
    write_atomically(Path(path), text)


def _program(source: AnyProgram) -> Program:
    if isinstance(source, Program):
        return source
    if isinstance(source, Backend):
        return source.program
    if not isinstance(source, str | os.PathLike):
        raise RuleboundError(f"Expected a program, a model, a path or a bundled name, got {type(source).__name__}.")
    if is_folder(source):
        from rulebound.psl.store import Compiled

        return Compiled.read(Path(source)).program
    return read_program(source)
