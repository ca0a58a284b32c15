"""Multiplying by a number of two digits, in the format of Cho et al. (2024): `$312*24=88470$`."""

from random import Random

from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layout import ColumnLayout
from rulebound.tasks.columns import ColumnTask, Draw, formatted
from rulebound.tasks.constructions import construct_nx2
from rulebound.tasks.numbers import DIGITS, multiply, random_digits, random_number
from rulebound.tasks.task import Example
from rulebound.tasks.written import ReversalSettings

_FORMAT = Format(
    fields=(Field(name="a", symbols=DIGITS, align="right"), Field(name="b", symbols=DIGITS, align="right", size=2)),
    separators=("*",),
    answer=Answer(symbols=DIGITS, direction="right-to-left", width_of="a", extra=2, pad="0"),
)


class Nx2(ColumnTask):
    """Multiply a non-negative integer by one below 100: 312*24 gives 7488."""

    settings_type = ReversalSettings
    settings: ReversalSettings
    family = "coupling"

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self.layout = ColumnLayout(format=formatted(_FORMAT, self.settings.reversal), levels=("descending",))

    def draw(self, random: Random, length: int) -> Example:
        return _problem(random_number(random, length), random_digits(random, 2))

    def families(self) -> dict[str, Draw]:
        return {"length": self.draw, "nines": lambda random, length: _problem("9" * length, random_digits(random, 2))}

    def construct(self, model: Transformer) -> None:
        construct_nx2(model, self.vocabulary, self.layout.format == _FORMAT)


def _problem(first: str, second: str) -> Example:
    return Example(f"{first}*{second}", multiply(first, second))
