"""Dyck words with two kinds of brackets."""

from random import Random

from rulebound.tasks.bases.defined import OneSymbolTask

_CLOSING = {"(": ")", "[": "]"}


class Dyck(OneSymbolTask):
    """1 if round and square brackets are well nested: ([])() gives 1, and ([)] gives 0."""

    symbols = "01()[]"
    form = r"[()\[\]]+"
    form_in_words = "round and square brackets, such as ([])()"
    shortest = 2

    def draw_input(self, random: Random, length: int) -> str:
        """Half are well nested. The others have two symbols swapped, so that counting each kind tells nothing."""
        word = _draw_nested(random, length // 2)
        if random.random() < 0.5:
            return "".join(word)
        while True:
            swapped = word.copy()
            first, second = random.sample(range(len(word)), 2)
            swapped[first], swapped[second] = word[second], word[first]
            if self.solve(text := "".join(swapped)) == "0":
                return text

    def solve(self, text: str) -> str:
        awaited: list[str] = []
        for symbol in text:
            if symbol in _CLOSING:
                awaited.append(_CLOSING[symbol])
            elif not awaited or awaited.pop() != symbol:
                return "0"
        return "0" if awaited else "1"


def _draw_nested(random: Random, pairs: int) -> list[str]:
    """A well-nested word, uniform among all of so many pairs."""
    word: list[str] = []
    awaited: list[str] = []
    for left in range(2 * pairs, 0, -1):
        depth = len(awaited)
        # By the ballot theorem, this is the share of the ways to finish that close a bracket now.
        if random.randrange(2 * left * (depth + 1)) < depth * (left + depth + 2):
            word.append(awaited.pop())
        else:
            word.append(random.choice("(["))
            awaited.append(_CLOSING[word[-1]])
    return word
