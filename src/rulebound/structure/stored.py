"""Relations and layouts as data: the registered name of the class under `kind`, beside its fields.

A class without a name is stored as a description, and read back as a stand-in. It is never stored as its base class,
which may behave otherwise.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import SerializationInfo

from rulebound.plugins import Registry
from rulebound.settings import Settings

Part = TypeVar("Part", bound=Settings)

UNREGISTERED = "unregistered"


def to_data(registry: Registry[Part], part: Part, info: SerializationInfo) -> dict[str, Any]:
    if (name := registry.name_of(type(part))) is None:
        return {"kind": UNREGISTERED, "of_class": type(part).__name__, "content": part.model_dump(mode="json")}
    fields = part.model_dump(mode=info.mode, exclude_none=info.exclude_none, exclude_defaults=info.exclude_defaults)
    return {**fields, "kind": name}


def from_data(registry: Registry[Part], content: object) -> Part:
    """An object of the class that is registered under the content's `kind`. Nothing is imported to find it."""
    if isinstance(content, registry.base):
        return content
    if not isinstance(content, Mapping) or not isinstance(content.get("kind"), str):
        raise ValueError(f"expected a {registry.what}, or a table with its `kind`")
    return registry.find(content["kind"]).model_validate({key: content[key] for key in content if key != "kind"})
