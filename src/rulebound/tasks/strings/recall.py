"""Associative recall: pairs of a key and a value, and then a key."""

from random import Random

import pydantic

from rulebound.errors import RuleboundError
from rulebound.structure.example import Example
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.bases.text import TextTask

_NAMES = tuple(consonant + vowel for consonant in "bdfghjklmnprstvwxyzc" for vowel in "aeiou")
_SEPARATOR = ";"


class RecallSettings(LengthSettings):
    max_length: int = pydantic.Field(default=10, ge=1, le=len(_NAMES))
    names: int = pydantic.Field(default=len(_NAMES), ge=2, le=len(_NAMES))
    """How many of the names serve as keys and values."""

    hops: int = pydantic.Field(default=1, ge=1, le=100)
    """How many times to look up. With more than one, the values are the keys again, in another order."""


class Recall(TextTask):
    """Give the value of the last key: ba ko ; di mu ; ba gives ko."""

    settings_type = RecallSettings
    settings: RecallSettings
    family = "custom-text"
    spaced = True
    symbols = (_SEPARATOR, *_NAMES)

    def draw(self, random: Random, length: int) -> Example:
        names = _NAMES[: self.settings.names]
        if length > len(names):
            raise RuleboundError(f"recall has {len(names)} keys, so a problem cannot have {length} pairs.")
        keys = random.sample(names, length)
        values = random.choices(names, k=length) if self.settings.hops == 1 else random.sample(keys, length)
        table = dict(zip(keys, values, strict=True))
        asked = answer = random.choice(keys)
        for _ in range(self.settings.hops):
            answer = table[answer]
        return Example(" ".join([*(f"{key} {value} {_SEPARATOR}" for key, value in table.items()), asked]), answer)

    def limit(self, length: int) -> int:
        return 1
