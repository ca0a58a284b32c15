"""Adding many numbers, with running sums as a scratchpad: `$057+008+096=000>750>560>161$`."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from random import Random

import pydantic

from rulebound.errors import RuleboundError, quote
from rulebound.settings import Settings
from rulebound.structure.layouts.piecewise import Shape, SumsLayout
from rulebound.structure.relation import QueryIn, Relation
from rulebound.tasks.arithmetic.numbers import add, random_number, read_operands, trimmed
from rulebound.tasks.bases.shaped import FormatSettings
from rulebound.tasks.bases.two_sizes import MAX_TOKENS, TwoSizeTask, near


class MultiAdditionSettings(FormatSettings):
    max_operands: int = pydantic.Field(default=10, ge=2, le=1000)
    scratchpad: bool = True


class MultiAddition(TwoSizeTask):
    """Add two or more non-negative integers: 12+7+300 gives 319."""

    settings_type = MultiAdditionSettings
    settings: MultiAdditionSettings
    size_names = ("digits", "operands")
    layout: SumsLayout

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        chosen = self.settings.model_dump(include={"scratchpad", "padding", "reversal"}, exclude_none=True)
        self.layout = SumsLayout(**chosen)
        self.gives_steps = self.settings.scratchpad

    def check_aims(self, aims: Sequence[Sequence[str]]) -> None:
        labels = {relation.label for relation in self.relations}
        if not self.settings.scratchpad and not all(map(labels.issuperset, aims)):
            raise RuleboundError(
                "data.scratchpad: this recipe's heads are aimed at the scratchpad. Use --recipe coupled."
            )

    @cached_property
    def relations(self) -> list[Relation]:  # type: ignore[override]
        if not self.settings.scratchpad:
            own = near("answer", column=0).named("own digit")
            return [near("operand", column=0).named("operands"), near("operand", column=1).named("next operands"), own]
        return [
            near("operand", column=0, step=-1).named("operand"),
            near("operand", column=1, step=-1).named("next operand"),
            near("zeros", "answer", column=0, step=-1).named("sum"),
            near("zeros", "answer", column=1, step=-1).named("next sum"),
            near("zeros", "answer", column=0, step=0).named("own digit"),
            near("separator", step=-1).named("more operands"),
            (QueryIn("equals", "zeros") & near("operand", column=1, step=0)).named("more zeros"),
        ]

    def training_sizes(self, random: Random) -> tuple[int, int]:
        return random.randint(1, self.settings.max_length), random.randint(2, self.settings.max_operands)

    def draw(self, random: Random, sizes: tuple[int, int], training: bool) -> str:
        lengths = [sizes[0]] * max(2, sizes[1])
        if training and random.random() < 0.5:
            lengths[1:] = (random.randint(1, sizes[0]) for _ in lengths[1:])
            random.shuffle(lengths)
        return "+".join(random_number(random, length) for length in lengths)

    def parse(self, text: str) -> tuple[str, Shape]:
        operands, layout = read_operands(text, "+"), self.layout
        longest = max(map(len, operands))
        if longest * len(operands) > MAX_TOKENS:
            raise RuleboundError(f"{quote(text)} and its answer exceed the limit of {MAX_TOKENS:,} tokens.")
        size = {"none": 0, "operands": longest, "answer": layout.largest_sum(longest, len(operands))}[layout.padding]
        written = [operand.zfill(size)[:: -1 if layout.reversal == "all" else 1] for operand in operands]
        return "+".join(written), tuple(map(len, written))

    def solve(self, text: str) -> str:
        operands = read_operands(text, "+")
        width = self.layout.largest_sum(max(map(len, operands)), len(operands))
        sums = list(accumulate(operands, add, initial="0"))[0 if self.layout.scratchpad else -1 :]
        return ">".join(total.zfill(width)[:: 1 if self.layout.reversal == "none" else -1] for total in sums)

    def natural(self, written: str, shape: Shape) -> str:
        return trimmed(written[-self.layout.width(shape) :][:: 1 if self.layout.reversal == "none" else -1])
