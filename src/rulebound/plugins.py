"""The one door through which a class, ours or a user's, gets the name by which recipes and runs refer to it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from rulebound.errors import RuleboundError, quote
from rulebound.settings import suggest

Part = TypeVar("Part")
Class = TypeVar("Class", bound=type)


class Registry(Mapping[str, type[Part]], Generic[Part]):
    """The subclasses of one `base`, by name. Looking a name up never imports anything."""

    every: ClassVar[list["Registry[Any]"]] = []

    def __init__(self, what: str, base: type[Part]) -> None:
        self.what = what
        self.base = base
        self._classes: dict[str, type[Part]] = {}
        self.every.append(self)

    def add(self, name: str, kind: type[Part]) -> None:
        """A class may take the place of its own earlier self, as when a notebook's cell is run again."""
        known = self._classes.get(name, kind)
        if (known.__module__, known.__qualname__) != (kind.__module__, kind.__qualname__):
            raise RuleboundError(f"The {self.what} {quote(name)} is {known.__module__}.{known.__qualname__} already.")
        self._classes[name] = kind

    def find(self, name: str) -> type[Part]:
        if name not in self._classes:
            raise RuleboundError(
                f"There is no {self.what} named {quote(name)}.{suggest(name, self)} If a module of yours registers it, "
                f"name that module with --plugin (in Python, import it first)."
            )
        return self._classes[name]

    def __getitem__(self, name: str) -> type[Part]:
        return self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)


def register(name: str) -> Callable[[Class], Class]:
    """A decorator that names a position scheme, an attention, a relation, a layout or a readout."""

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
