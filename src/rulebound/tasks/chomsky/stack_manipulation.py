"""Stack manipulation, a deterministic context-free task."""

from random import Random

from rulebound.tasks.bases.defined import DefinedTask, draw_word

_POP = "-"
_PUSHED = {"0": "0", "1": "1", "a": "0", "b": "1"}


class StackManipulation(DefinedTask):
    """A stack, bottom first, after pops (-) and pushes of 0 (a) and 1 (b), top first: 011-a gives 010."""

    symbols = "01-ab"
    form = "[01]+[-ab]*"
    form_in_words = "bits, and then actions: - pops, a pushes 0 and b pushes 1, such as 011-a"
    allows_empty_outputs = True

    def draw_input(self, random: Random, length: int) -> str:
        height = random.randint(1, max(1, length - 1))
        return draw_word(random, "01", height) + draw_word(random, "-ab", length - height)

    def solve(self, text: str) -> str:
        stack: list[str] = []
        for symbol in text:
            if symbol != _POP:
                stack.append(_PUSHED[symbol])
            elif stack:
                stack.pop()
        return "".join(reversed(stack))
