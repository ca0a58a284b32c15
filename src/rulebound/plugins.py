"""The one door through which a class, ours or a user's, gets the name by which recipes and runs refer to it."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypeVar, cast

from rulebound.errors import RuleboundError, quote
from rulebound.settings import suggest

Part = TypeVar("Part")
Class = TypeVar("Class", bound=type)
Plugins = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""One module or several, each by its name or as a `.py` file."""

_named: dict[str, ModuleType] = {}
"""The modules that the user has named as plug-ins. No file ever adds to them."""

_folders: dict[str, str] = {}
"""Where each of the user's modules was looked for. These folders do not stay on `sys.path`."""


class Registry(dict[str, type[Part]]):
    """The subclasses of one `base`, by name. Looking a name up never imports anything."""

    every: ClassVar[list["Registry[Any]"]] = []

    def __init__(self, what: str, base: Callable[..., Part]) -> None:
        """`base` is a class. It is annotated as a callable because `type[...]` would refuse an abstract one."""
        self.what = what
        self.base = cast(type[Part], base)
        self._names: dict[type[Part], str] = {}
        self.offered: set[type[Part]] = set()
        self.every.append(self)

    def add(self, name: str, kind: type[Part]) -> None:
        """A class may take the place of its own earlier self, as when a notebook's cell is run again."""
        known = self.get(name, kind)
        is_itself = (known.__module__, known.__qualname__) == (kind.__module__, kind.__qualname__)
        if not is_itself and known not in self.offered:
            raise RuleboundError(f"The {self.what} {quote(name)} is {known.__module__}.{known.__qualname__} already.")
        self[name] = kind
        self._names[kind] = name

    def offer(self, name: str, kind: type[Part]) -> None:
        """Add a class that gives way to a user's of the same name."""
        self.setdefault(name, kind)
        self._names[kind] = name
        self.offered.add(kind)

    def find(self, name: str) -> type[Part]:
        if name not in self:
            raise RuleboundError(
                f"There is no {self.what} named {quote(name)}.{suggest(name, self)} If a module of yours registers it, "
                f"name that module with --plugin (in Python, import it first)."
            )
        return self[name]

    def name_of(self, kind: type[Part]) -> str | None:
        """The name of this very class. A subclass may behave otherwise, so it does not go by its base's name."""
        return self._names.get(kind)


def register(name: str) -> Callable[[Class], Class]:
    """A class decorator that gives your position scheme, attention, readout, relation or layout a name.

    Settings choose the class by that name, as in `positions.scheme`. A run stores the name and never the code, so the
    class's module must be imported before the run is opened.

    Args:
        name: A name that no other class of that kind has.
    """
    if not isinstance(name, str) or not name:
        raise RuleboundError('register needs a name, as in @register("my-scheme").')

    def add(kind: Class) -> Class:
        for registry in Registry.every:
            if issubclass(kind, registry.base):
                registry.add(name, kind)
                return kind
        raise RuleboundError(
            f"{kind.__qualname__} cannot be registered. It must be a subclass of PositionScheme, Attention, Relation, "
            f"Layout or Readout."
        )

    return add


def load_plugins(plugins: Plugins | None) -> list[str]:
    """Import the modules that a user has named, and return them in a form that another process can import."""
    sources = [os.fspath(one) for one in ([plugins] if isinstance(plugins, str | os.PathLike) else plugins or ())]
    for source in sources:
        module = import_module(source)
        if source.endswith(".py") and Path(getattr(module, "__file__", None) or "").resolve() != Path(source).resolve():
            cause = f"another module is named {quote(module.__name__)}; rename the file"
            raise RuleboundError(f"{source}: {cause if Path(source).is_file() else 'no such file'}.")
        _named[module.__name__] = module
    return sources


def named_object(name: str) -> object | None:
    """What stands at `module:name`, if the user has named that module as a plug-in. It imports nothing."""
    module, _, attribute = name.partition(":")
    return vars(_named[module]).get(attribute) if module in _named else None


def classes_named(names: Iterable[object]) -> list[type]:
    """The registered classes, of any kind, that have one of these names."""
    wanted = {name for name in names if isinstance(name, str)}
    return [registry[name] for registry in Registry.every for name in sorted(wanted & registry.keys())]


def modules_behind(names: Iterable[object]) -> list[str]:
    """The users' modules that registered any of these names, for another process to import."""
    modules = {kind.__module__ for kind in classes_named(names)}
    # A new process runs the main script by itself.
    foreign = [name for name in sorted(modules) if name.partition(".")[0] not in ("rulebound", "__main__")]
    specs = [spec for name in foreign if (spec := getattr(sys.modules.get(name), "__spec__", None))]
    return [spec.name if spec.parent else spec.origin for spec in specs]


def import_module(where: str) -> ModuleType:
    """The module of this name, or in this `.py` file. A name is first looked for in the working directory."""
    is_file = where.endswith(".py")
    folder, name = (Path(where).parent, Path(where).stem) if is_file else (Path(), where)
    entry = str(folder.resolve())
    if name not in sys.modules:
        _folders[name] = entry
    try:
        with searching([entry]):
            return importlib.import_module(name)
    except Exception as error:  # a user's module can raise anything
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f"{frames[0].filename}, line {frames[0].lineno}" if frames else where
        raise RuleboundError(f"{place}: cannot be imported: {type(error).__name__}: {error}") from error


def plugin_folders() -> list[str]:
    """Where another process must be `searching` to find the user's modules that this one has imported."""
    return [folder for name, folder in _folders.items() if name in sys.modules]


@contextmanager
def searching(folders: list[str]) -> Iterator[None]:
    """Meanwhile, imports look in these folders first."""
    sys.path[:0] = folders
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)
