"""A layout inside stored data."""

from typing import Annotated, Any, NoReturn

from pydantic import PlainSerializer, PlainValidator

from rulebound.errors import RuleboundError
from rulebound.plugins import register
from rulebound.structure.layout import LAYOUTS, Layout
from rulebound.structure.stored import UNREGISTERED, from_data, to_data


@register(UNREGISTERED)
class UnregisteredLayout(Layout):
    """What is stored of a layout whose class has no name. Only the task that made it can supply it again."""

    of_class: str
    content: dict[str, Any]

    @property
    def segment_names(self) -> NoReturn:
        self._refuse()

    @property
    def level_names(self) -> NoReturn:
        self._refuse()

    def locate(self, tokens: object) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise RuleboundError(f"The layout {self.of_class} was stored without a name. Give it one with `register`.")


StoredLayout = Annotated[
    Layout,
    PlainValidator(lambda content: from_data(LAYOUTS, content)),
    PlainSerializer(lambda layout, info: to_data(LAYOUTS, layout, info)),
]
"""The type of a layout inside stored data."""
