"""Probes that papers on length generalisation use beside the Chomsky-hierarchy tasks."""

from itertools import permutations
from random import Random
from string import ascii_lowercase, digits

from rulebound.errors import RuleboundError, quote
from rulebound.tasks.bases.defined import DefinedTask, OneSymbolTask

_IDENTITY = "12345"
_CLOSING = {"(": ")", "[": "]"}


class AssociativeRecall(OneSymbolTask):
    """The digit that follows the last letter where it stood before: a3b7c1b gives 7."""

    symbols = digits + ascii_lowercase
    form = "(?:[a-z][0-9])+[a-z]"
    form_in_words = "pairs of a letter and a digit, and then one of those letters, such as a3b7c1b"
    shortest = 3

    def check_input(self, text: str) -> None:
        super().check_input(text)
        values: dict[str, str] = {}
        for place in range(0, len(text) - 1, 2):
            key, value = text[place], text[place + 1]
            if values.setdefault(key, value) != value:
                raise RuleboundError(f"the input {quote(text)} gives {key} a second value as symbol {place + 2}.")
        if text[-1] not in values:
            raise RuleboundError(f"the input {quote(text)} asks for {text[-1]}, which is in none of its pairs.")

    def draw_input(self, random: Random, length: int) -> str:
        """Each input has its own table of values. A key may come again, so that any length can be drawn."""
        values = dict(zip(ascii_lowercase, random.choices(digits, k=len(ascii_lowercase)), strict=True))
        keys = random.choices(ascii_lowercase, k=(length - 1) // 2)
        return "".join(key + values[key] for key in keys) + random.choice(keys)

    def solve(self, text: str) -> str:
        return text[text.index(text[-1]) + 1]


class Sorting(DefinedTask):
    """Distinct numbers below 1000, each one token, in ascending order: 31 7 402 gives 7 31 402."""

    # Unlike in bucket sort, counting a few symbols does not do it.
    symbols = tuple(map(str, range(1000)))
    spaced = True

    def draw_input(self, random: Random, length: int) -> str:
        if length > len(self.symbols):
            raise RuleboundError(
                f"sorting has {len(self.symbols):,} distinct numbers, so it cannot draw an input of {length:,}."
            )
        return " ".join(random.sample(self.symbols, length))

    def solve(self, text: str) -> str:
        return " ".join(sorted(text.split(), key=int))


class S5Words(OneSymbolTask):
    """The order of 12345 after some shuffles, each one token: 21345 13245 gives 23145."""

    # S5 is the smallest symmetric group that is not solvable.
    symbols = tuple(map("".join, permutations(_IDENTITY)))
    spaced = True

    def solve(self, text: str) -> str:
        order = _IDENTITY
        for shuffle in text.split():  # a shuffle lists, for each place, the place from which it takes its item
            order = "".join(order[int(source) - 1] for source in shuffle)
        return order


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


PROBE_TASKS: dict[str, type[DefinedTask]] = {
    "associative-recall": AssociativeRecall,
    "sorting": Sorting,
    "dyck": Dyck,
    "s5-words": S5Words,
}
