"""Arithmetic on operands of one size, from a small, fixed training set."""

from collections.abc import Sequence
from functools import cached_property, partial
from random import Random
from string import digits
from typing import Any, ClassVar, Literal, Self

import pydantic
from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.nn.prior import MaskPrior
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.masks import column_mask
from rulebound.tasks.bases.columns import ColumnTask
from rulebound.tasks.bases.lengths import LengthSettings
from rulebound.tasks.task import TRAINING_SPLIT, VALIDATION_SPLIT, Split, blaming

_HELD_OUT = 2000  # pairs each for validation and test: a score's standard error is then about 1% at most


class LowDataSettings(LengthSettings):
    max_length: int = pydantic.Field(default=3, ge=2, le=9)
    pairs: int = pydantic.Field(default=300, ge=1, le=1_000_000)
    mask: Literal["columns", "digits", "places", "products"] = "columns"

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.pairs + 2 * _HELD_OUT > 100**self.max_length:
            raise ValueError(f"pairs may be {100**self.max_length - 2 * _HELD_OUT:,} at most, to leave some held out")
        return self


class LowDataMultiplicationSettings(LowDataSettings):
    max_length: int = pydantic.Field(default=2, ge=2, le=9)
    pairs: int = pydantic.Field(default=1000, ge=1, le=1_000_000)


class LowDataAddition(ColumnTask):
    """Add numbers of up to 3 digits, from a fixed set of 300 pairs."""

    settings_type = LowDataSettings
    settings: LowDataSettings
    operator: ClassVar[str] = "+"

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        fields = tuple(Field(name=name, symbols=tuple(digits), align="right", pad="0") for name in "ab")
        extra = 1 if self.operator == "+" else self.settings.max_length
        answer = Answer(symbols=tuple(digits), direction="right-to-left", extra=extra, pad="0", closed=False)
        self.layout = ColumnLayout(format=Format(fields=fields, separators=(self.operator,), answer=answer))

    @cached_property
    def _sets(self) -> dict[str, list[Example]]:
        """Disjoint sets of pairs."""
        size, examples = self.settings.max_length, []
        for code in Random("pairs").sample(range(100**size), 2 * _HELD_OUT + self.settings.pairs):
            first, second = divmod(code, 10**size)
            result = first + second if self.operator == "+" else first * second
            examples.append(Example(f"{first:0{size}}{self.operator}{second:0{size}}", str(result)))
        validation, test = examples[:_HELD_OUT], examples[_HELD_OUT : 2 * _HELD_OUT]
        return {TRAINING_SPLIT: examples[2 * _HELD_OUT :], VALIDATION_SPLIT: validation, "test": test}

    def draw(self, random: Random, length: int) -> Example:
        return random.choice(self._sets[TRAINING_SPLIT])

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        return [Split(name, partial(lambda name, random, count: self._sets[name][:count], name)) for name in self._sets]

    def _design(self) -> Tensor:
        size = self.settings.max_length
        return column_mask(size, size + self.layout.format.answer.extra, self.settings.mask)

    def derived(self) -> dict[str, Any]:
        return {"model.heads": self._design().shape[1]}

    def mask(self, settings: ModelSettings) -> Tensor:
        """The design's last layer repeats in deeper models."""
        design = self._design()
        return design[[min(layer, len(design) - 1) for layer in range(settings.layers)]]

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        format, size, padded = self.layout.format, self.settings.max_length, []
        if isinstance(model.prior, MaskPrior) and model.prior.length != self._design().shape[-1]:
            raise RuleboundError("data.max_length cannot change after training: the mask is for one size of operand.")
        for index, text in enumerate(inputs):
            with blaming(index):
                fields = [str(field).lstrip("0") for field in format.split(text)]
                if max(map(len, fields)) > size:
                    raise RuleboundError(f"{quote(text)} is too long: this model takes operands of {size} digits.")
            padded.append(format.join([field.zfill(size) for field in fields]))
        return super().predict(model, padded)


class LowDataMultiplication(LowDataAddition):
    """Multiply numbers of up to 2 digits, from a fixed set of 1,000 pairs."""

    settings_type = LowDataMultiplicationSettings
    operator = "*"
