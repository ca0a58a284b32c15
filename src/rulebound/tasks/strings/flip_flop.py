"""The flip-flop language of Liu et al. (arXiv 2306.00946): remembering one bit among distractions."""

import re
from functools import partial
from random import Random

from rulebound.errors import RuleboundError, quote
from rulebound.structure.example import Example
from rulebound.tasks.bases.lengths import Draw
from rulebound.tasks.bases.text import TextTask

_IGNORED, _SPARSE, _DENSE = 0.8, 0.98, 0.1  # the paper's shares of instructions that are `i`


class FlipFlop(TextTask):
    """The last bit written, among instructions to write, read and ignore: w1i0r1w0i1r gives 0."""

    family = "custom-text"
    symbols = "wri01"

    def draw(self, random: Random, length: int, ignored: float = _IGNORED) -> Example:
        """`length` pairs of an instruction and a bit, of which the first is a write; and then a read."""
        text = bit = ""
        for order in ["w", *random.choices("iwr", [2 * ignored, 1 - ignored, 1 - ignored], k=length - 1)]:
            shown = bit if order == "r" else random.choice("01")
            text, bit = text + order + shown, shown if order == "w" else bit
        return Example(f"{text}r", bit)

    def families(self) -> dict[str, Draw]:
        return {
            "length": self.draw,
            "sparse": partial(self.draw, ignored=_SPARSE),
            "dense": partial(self.draw, ignored=_DENSE),
        }

    def encode(self, text: str) -> tuple[list[int], int]:
        encoded = super().encode(text)
        if not re.fullmatch("w[01](?:[wri][01])*r", text):
            raise RuleboundError(
                f"the input {quote(text)} must be pairs that begin with a write, and then r, as in w1i0r."
            )
        return encoded

    def limit(self, length: int) -> int:
        return 1
