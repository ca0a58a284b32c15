"""The user's code and data that each run was trained with, so that a sweep never reports the runs of other ones.

A run's name covers its settings. The rest is hashed, file by file, into a record in the run's folder.
"""

import ast
import hashlib
import inspect
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from rulebound.errors import RuleboundError
from rulebound.files import read_versioned, sha256_of, write_json
from rulebound.plugins import Registry, classes_named, import_module
from rulebound.runs import folder as files
from rulebound.tasks.registry import task_type
from rulebound.tasks.task import Task
from rulebound.training.recipe import Recipe

RECORD, FORMAT_VERSION = ".trained-with.json", 1
_DATA = "data.path"
_MAX_HASHED_BYTES = 2**28
"""Every process of a sweep reads the data for its hash. Beyond this, the files' names and sizes stand in."""

_RUNS_NAMED = 3  # in a message; the rest are counted


class Part(NamedTuple):
    place: str  # for messages; it is not recorded, so that a project can be moved
    digest: str | None  # None for data that is not there


Parts = dict[str, Part]

_as_imported: dict[str, tuple[object, Parts]] = {}
"""By a module's name: its spec, which a reload replaces, and its files as they were when first seen."""


def refuse_stale(runs: Iterable[tuple[Path, Recipe]], plugins: Sequence[str]) -> None:
    """Refuse to go on if any of these runs has weights that other code or data gave."""
    stale, places = [], set()
    known: dict[int, Parts] = {}
    for folder, recipe in runs:
        if id(recipe) not in known:
            known[id(recipe)] = _parts(recipe, plugins, check_imports=True)
        if changed := _changed(folder, known[id(recipe)]):
            stale.append(folder)
            places.update(changed)
    if stale:
        raise _stale_error(stale, places)


def record(folder: Path, recipe: Recipe, plugins: Sequence[str]) -> None:
    """Note what this process trains a run with. One that has no record is taken to have had the same."""
    parts = _parts(recipe, plugins)
    if changed := _changed(folder, parts):
        raise _stale_error([folder], changed)
    if parts and not (_has_weights(folder) and (folder / RECORD).exists()):
        hashes = {name: part.digest for name, part in parts.items()}
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, "sha256": hashes})


def _stale_error(folders: Sequence[Path], places: Iterable[str]) -> RuleboundError:
    names = ", ".join(folder.name for folder in folders[:_RUNS_NAMED])
    if len(folders) > _RUNS_NAMED:
        names += f" and {len(folders) - _RUNS_NAMED:,} more"
    return RuleboundError(
        f"{', '.join(sorted(places))}: changed since these runs in {folders[0].parent} were trained: {names}. "
        f"Choose another --out, or delete those runs to train them anew."
    )


def _has_weights(folder: Path) -> bool:
    return (folder / files.CHECKPOINT).exists() or (folder / files.WEIGHTS).exists()


def _changed(folder: Path, parts: Parts) -> list[str]:
    if not (_has_weights(folder) and (folder / RECORD).exists()):
        return []
    recorded = read_versioned(folder / RECORD, "record of code", FORMAT_VERSION).get("sha256")
    if not isinstance(recorded, dict):
        raise RuleboundError(f"{folder / RECORD}: the file is damaged. To train the run anew, delete its folder.")
    changed = [part.place for name, part in parts.items() if part.digest not in (None, recorded.get(name))]
    return changed or [name for name in recorded if name not in parts]


def _parts(recipe: Recipe, plugins: Sequence[str], check_imports: bool = False) -> Parts:
    used = [task_type(recipe.task), *classes_named(recipe.flattened().values())]
    classes = [base for kind in used for base in kind.__mro__ if _is_users(base)]
    # A plug-in that offers no class can only be there to patch something, which may bear on any run.
    modules = [module for module in map(import_module, plugins) if not _offers_classes(module)]
    parts: Parts = {}
    for kind in classes:
        if Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "").is_file():
            modules.append(sys.modules[kind.__module__])
        else:  # as in a notebook
            parts[kind.__qualname__] = Part(f"The class {kind.__qualname__}", _digest(repr(_definition(kind))))
    for module in dict.fromkeys(modules):
        parts |= _imported_files(module, check_imports)
    if isinstance(path := recipe.data.get("path"), str) and path:
        parts[_DATA] = Part(path, _data_digest(Path(path).expanduser()))
    return parts


def _is_users(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in {"rulebound", "torch", "pydantic", *sys.stdlib_module_names}


def _offers_classes(module: ModuleType) -> bool:
    bases: tuple[type, ...] = (Task, *(registry.base for registry in Registry.every))
    return any(isinstance(one, type) and issubclass(one, bases) and _is_users(one) for one in vars(module).values())


def _imported_files(module: ModuleType, check: bool) -> Parts:
    """A module's files as this process runs them. With `check`, they must still be the same on disk."""
    known = _as_imported.get(module.__name__)
    if known is None or known[0] is not module.__spec__:
        known = _as_imported[module.__name__] = module.__spec__, _files(module)
    elif check and (edited := [part for name, part in _files(module).items() if part != known[1].get(name)]):
        raise RuleboundError(f"{edited[0].place}: changed since it was imported. Start Python again, or reload it.")
    return known[1]


def _files(module: ModuleType) -> Parts:
    """Its own file, and those of the modules beside it that it imports. Comments and spacing do not count."""
    first = Path(getattr(module, "__file__", None) or "").resolve()
    if first.suffix != ".py" or not first.is_file():
        return {}
    root = first.parents[len(module.__package__.split(".")) if module.__package__ else 0]
    is_installed = root in {Path(one).resolve() for one in (*site.getsitepackages(), site.getusersitepackages())}
    parts: Parts = {}
    waiting = [first]
    while waiting:
        path = waiting.pop()
        if (name := path.relative_to(root).as_posix()) in parts:
            continue
        try:
            tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError) as error:
            raise RuleboundError(f"{path}: cannot be imported: {error}") from None
        parts[name] = Part(str(path), _digest(ast.unparse(tree)))
        for steps in _imports(tree, path.relative_to(root).parent.parts):
            # What lies beside an installed module is other people's libraries.
            if steps[0] == module.__name__.partition(".")[0] or not (is_installed or steps[0] == "rulebound"):
                place = root.joinpath(*steps)
                waiting += [one for one in (place.with_suffix(".py"), place / "__init__.py") if one.is_file()]
    return parts


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The parts of each name that may be a module which the code imports, and of the packages above it."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start: tuple[str, ...] = ()
        if isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            start += tuple(node.module.split(".")) if node.module else ()
        for alias in node.names:
            steps = (*start, *alias.name.split("."))
            yield from (steps[:end] for end in range(1, len(steps) + 1))


def _definition(thing: object) -> object:
    """What a class without a file holds, as data that is the same in every process."""
    if isinstance(thing, type):
        return {name: _definition(one) for name, one in vars(thing).items() if name[0] != "_" or callable(one)}
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, [_definition(one) for one in thing.co_consts]
    if inspect.isfunction(function := getattr(thing, "fget", None) or getattr(thing, "__func__", thing)):
        return _definition(function.__code__)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    return type(thing).__name__ if " at 0x" in repr(thing) else repr(thing)  # an address differs in every process


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _data_digest(path: Path) -> str | None:
    if not path.exists():
        return None
    found = [path] if path.is_file() else sorted(one for one in path.rglob("[!.]*") if one.is_file())
    stamps = {one: one.stat() for one in found}
    is_small = sum(stamp.st_size for stamp in stamps.values()) <= _MAX_HASHED_BYTES
    entries = [
        (one.relative_to(path).as_posix(), stamp.st_size, is_small and _content(one, stamp.st_size, stamp.st_mtime_ns))
        for one, stamp in stamps.items()
    ]
    return _digest(repr(entries))


@lru_cache(maxsize=2**16)
def _content(path: Path, size: int, modified: int) -> str:
    """The size and the time only key the cache."""
    return sha256_of(path)
