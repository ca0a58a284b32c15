"""Long multiplication, with products and running sums as a scratchpad: `$37*25=581+470=5810>5290$`."""

from itertools import accumulate
from random import Random

from rulebound.settings import Settings
from rulebound.structure.layouts.piecewise import ProductsLayout, Shape
from rulebound.structure.relation import QueryIn
from rulebound.tasks.arithmetic.numbers import add, multiply, random_number, read_operands, trimmed
from rulebound.tasks.bases.shaped import ReversalSettings
from rulebound.tasks.bases.two_sizes import TwoSizeTask, near

_PRODUCTS = ("product", "top of products")
_MULTIPLYING = QueryIn("equals", "product mark", *_PRODUCTS)
_ADDING = QueryIn("answer mark", "answer")


class Multiplication(TwoSizeTask):
    """Multiply two non-negative integers: 312*24 gives 7488."""

    settings_type: type[ReversalSettings] = ReversalSettings  # type: ignore[misc]
    settings: ReversalSettings
    size_names = ("digits of a", "digits of b")
    layout: ProductsLayout
    relations = (
        (_MULTIPLYING & near("a", digit=0)).named("a"),
        (_MULTIPLYING & near("a", digit=1)).named("next a"),
        (_MULTIPLYING & near("b", step=0)).named("b"),
        (_MULTIPLYING & near("top of b", step=0)).named("last b"),
        (_MULTIPLYING & near(*_PRODUCTS, step=0, column=0)).named("own product"),
        (_ADDING & near("top of products", column=0)).named("end of sum"),
        (_ADDING & near(*_PRODUCTS, step=0, column=0)).named("product"),
        (_ADDING & near(*_PRODUCTS, step=0, column=1)).named("next product"),
        (_ADDING & near("answer", step=-1, column=0)).named("sum"),
        (_ADDING & near("answer", step=-1, column=1)).named("next sum"),
        (_ADDING & near("answer", step=0, column=0)).named("own sum"),
        (_ADDING & near("product mark", step=1)).named("more sums"),
    )

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self.layout = ProductsLayout(reversal=self.settings.reversal or "answer")

    def draw(self, random: Random, sizes: tuple[int, int], training: bool) -> str:
        return "*".join(random_number(random, size) for size in sizes)

    def operands(self, text: str) -> list[str]:
        return read_operands(text, "*", 2)

    def parse(self, text: str) -> tuple[str, Shape]:
        written = [operand[:: -1 if self.layout.reversal == "all" else 1] for operand in self.operands(text)]
        return "*".join(written), tuple(map(len, written))

    def solve(self, text: str) -> str:
        first, second = self.operands(text)
        products = [multiply(first, digit) for digit in reversed(second)]
        sums = accumulate((product + "0" * place for place, product in enumerate(products)), add)
        order = 1 if self.layout.reversal == "none" else -1
        stages = (
            "+".join(product.zfill(len(first) + 1)[::order] for product in products),
            ">".join(total.zfill(len(first) + len(second))[::order] for total in sums),
        )
        return "=".join(stages)

    def natural(self, written: str, shape: Shape) -> str:
        return trimmed(written[-sum(shape) :][:: 1 if self.layout.reversal == "none" else -1])
