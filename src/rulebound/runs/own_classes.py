"""How a run gets back the very layout and relations that it was trained with, when they are of a user's classes.

A registered class is made again from its name and fields. One without a name must be supplied by the task, with the
fields that were stored.
"""

from collections.abc import Sequence
from typing import Any

from pydantic_core import PydanticSerializationError

from rulebound.errors import RuleboundError, first_line
from rulebound.settings import Settings
from rulebound.structure.layout import Layout
from rulebound.structure.layouts.stored import StoredLayout, UnregisteredLayout
from rulebound.structure.relation import Relation, StoredRelation, UnregisteredRelation
from rulebound.tasks.task import Task


class _Structure(Settings):
    layout: StoredLayout | None = None
    relations: tuple[StoredRelation, ...] = ()


def as_stored(layout: Layout | None, relations: Sequence[Relation]) -> dict[str, Any]:
    """The `layout` and `relations` as they will be read back. Training uses these too, so the two cannot differ."""
    place = "The task's layout and relations"
    try:
        content = _Structure.parse({"layout": layout, "relations": relations}, place).model_dump(mode="json")
        return dict(_Structure.parse(content, place))
    except (PydanticSerializationError, TypeError) as error:
        raise RuleboundError(
            f"{place} cannot be stored: {first_line(error)}. Their fields must be plain data, and a registered class "
            f"must take them as keywords."
        ) from error


def restored_layout(stored: Layout, task: Task, place: str) -> Layout:
    if not isinstance(stored, UnregisteredLayout):
        return stored
    if not _describes(stored, task.layout):
        raise _not_supplied("layout", stored.of_class, place)
    return task.layout


def restored_relations(stored: Sequence[Relation], task: Task, place: str) -> tuple[Relation, ...]:
    def restored(relation: Relation) -> Relation:
        if (unnamed := _unnamed_class(relation)) is None:
            return relation
        for own in task.relations:
            if _describes(relation, own):
                return own
        raise _not_supplied("relation", unnamed, place)

    return tuple(map(restored, stored))


def with_subclasses(stored: Sequence[Relation], own: Sequence[Relation]) -> tuple[Relation, ...]:
    """Runs of format 1 stored a subclass as its base. Put back each of the task's `own` that was stored in that way."""
    if len(stored) != len(own):
        return tuple(stored)
    found = [mine if _describes(base, mine, as_base=True) else base for base, mine in zip(stored, own, strict=True)]
    return as_stored(None, found)["relations"]


def _parts(value: object) -> list[Any]:
    if isinstance(value, Relation):
        return [part for _, part in value]
    return list(value) if isinstance(value, tuple) else []


def _unnamed_class(value: object) -> str | None:
    if isinstance(value, UnregisteredRelation):
        return value.of_class
    return next(filter(None, map(_unnamed_class, _parts(value))), None)


def _describes(stored: object, own: object, as_base: bool = False) -> bool:
    """Whether storing `own` gave `stored`. Its class may have been registered since."""
    if isinstance(stored, UnregisteredLayout | UnregisteredRelation):
        if not isinstance(own, Settings):
            return False
        return (type(own).__name__, own.model_dump(mode="json")) == (stored.of_class, stored.content)
    if isinstance(stored, Relation):
        fits = isinstance(own, type(stored)) if as_base else type(own) is type(stored)
        return fits and all(_describes(value, getattr(own, name), as_base) for name, value in stored)
    if isinstance(stored, tuple) and isinstance(own, tuple) and len(stored) == len(own):
        return all(_describes(one, other, as_base) for one, other in zip(stored, own, strict=True))
    return stored == own


def _not_supplied(what: str, name: str, place: str) -> RuleboundError:
    return RuleboundError(
        f"{place}: this run was trained with a {what} of the class {name}, and its task no longer has one with the "
        f"same fields. Put it back. A class that is named with `register` is stored with the run."
    )
