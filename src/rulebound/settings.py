"""The base of everything that is stored as data, with errors that name the key at fault."""

import difflib
from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from rulebound.errors import RuleboundError, quote


class Settings(BaseModel):
    """Frozen, validated data that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, content: Any, place: str, prefix: str = "") -> Self:
        """Validate plain data. `place` says where it came from, and `prefix` which key it stood under."""
        try:
            return cls.model_validate(content)
        except ValidationError as failure:
            error = failure.errors()[0]
            key = prefix + ".".join(str(part) for part in error["loc"])
            if error["type"] == "extra_forbidden":
                hint = suggest(key, cls.key_names(prefix))
                raise RuleboundError(f"{place}: unknown setting {quote(key)}.{hint}") from None
            reason = error["msg"].removeprefix("Value error, ").rstrip(".")
            reason = reason.replace("a valid tuple", "a list in square brackets")
            given = f" (got {quote(str(error['input']))})" if isinstance(error["input"], str | int | float) else ""
            where = f"{place}, {key.rstrip('.')}" if key else place
            raise RuleboundError(f"{where}: {reason[0].lower()}{reason[1:]}{given}.") from None

    @classmethod
    def key_names(cls, prefix: str = "") -> list[str]:
        """Every dotted key that `--set` can name."""
        names = []
        for name, field in cls.model_fields.items():
            inner = field.annotation
            if isinstance(inner, type) and issubclass(inner, Settings):
                names += inner.key_names(f"{prefix}{name}.")
            else:
                names.append(prefix + name)
        return names


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest known name, or all of them when they are few."""
    names = list(known)
    same_ending = [name for name in names if name.rpartition(".")[2] == wrong.rpartition(".")[2]]
    nearest = same_ending or difflib.get_close_matches(wrong, names, n=1)
    if nearest:
        return f" Did you mean {quote(nearest[0])}?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 16 else ""
