"""Drawing problems of the Templatic Generation Task (Smolensky et al., 2024).

This is a reconstruction. The grammar and its constraints are the authors'; their sampling probabilities are unknown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

from rulebound.errors import RuleboundError
from rulebound.structure.example import Example

QUESTION, ANSWER, STOP = "Q", "A", "."
DELIMITERS = (*":!#%^&*()_-+=", "!=", *"{}[]|/?,;<>~`@$")
USUAL_SIZES = (1, 2, 4)  # training's numbers and lengths of constituents; tests take others

Template = list[str | int]
"""Delimiter symbols, and the numbers of the constituents that stand between them."""


@dataclass(frozen=True)
class TemplateSizes:
    """A distribution of problems. Each constituent draws its own length. The first example stands `repeats` times."""

    words: Sequence[str]
    shots: int = 1
    counts: Sequence[int] = USUAL_SIZES
    example_lengths: Sequence[int] = USUAL_SIZES
    cue_lengths: Sequence[int] = USUAL_SIZES
    upper_examples: bool = False
    upper_cue: bool = False
    repeats: int = 1

    def draw(self, random: Random, count: int) -> list[Example]:
        if max(self.counts) >= len(DELIMITERS):
            raise RuleboundError(f"A question can have at most {len(DELIMITERS) - 1} constituents.")
        needed = max(self.counts) * (max(self.example_lengths) + max(self.cue_lengths))
        if needed > len(self.words):
            raise RuleboundError(
                f"Such problems need up to {needed:,} different words, and there are {len(self.words)}. "
                f"Ask for a smaller length."
            )
        return [self._problem(random) for _ in range(count)]

    def _problem(self, random: Random) -> Example:
        count = random.choice(self.counts)
        question = _template(random, range(count))
        answer = _template(random, random.sample(range(count), random.randint(1, count)))
        cue = _constituents(random, self.words, random.choices(self.cue_lengths, k=count))
        # Only what the cue shares with an example marks a delimiter, so no example may use a word of the cue.
        taken = {word for constituent in cue for word in constituent}
        others = [word for word in self.words if word not in taken]
        examples = []
        for _ in range(self.shots):
            filling = _constituents(random, others, random.choices(self.example_lengths, k=count))
            asked, answered = (_fill(side, filling, self.upper_examples) for side in (question, answer))
            examples.append(f"{QUESTION} {asked} {ANSWER} {answered} {STOP} ")
        asked, answered = (_fill(side, cue, self.upper_cue) for side in (question, answer))
        shown = examples[0] * (self.repeats - 1) + "".join(examples)
        return Example(f"{shown}{QUESTION} {asked} {ANSWER}", f"{answered} {STOP}")


def draw_echoes(words: Sequence[str], random: Random, count: int) -> list[Example]:
    """Rows with no example, whose answer repeats the question. They show a model words that no template has."""
    texts = (" ".join(random.sample(words, random.choice(USUAL_SIZES))) for _ in range(count))
    return [Example(f"{QUESTION} {text} {ANSWER}", f"{text} {STOP}") for text in texts]


def _template(random: Random, constituents: Sequence[int]) -> Template:
    """Put a delimiter between constituents, and half the time at each end. No symbol is used twice."""
    present = [random.random() < 0.5, *[True] * (len(constituents) - 1), random.random() < 0.5]
    unused = random.sample(DELIMITERS, min(len(DELIMITERS), 2 * len(present)))
    spare = len(unused) - sum(present)
    template: Template = []
    for place, has_delimiter in enumerate(present):
        if has_delimiter:
            template.append(unused.pop())
            if spare and random.random() < 0.5:
                template.append(unused.pop())
                spare -= 1
        template += list(constituents[place : place + 1])
    return template


def _constituents(random: Random, words: Sequence[str], lengths: Sequence[int]) -> list[list[str]]:
    drawn = iter(random.sample(words, sum(lengths)))
    return [list(islice(drawn, length)) for length in lengths]


def _fill(template: Template, constituents: Sequence[Sequence[str]], upper: bool) -> str:
    text = " ".join(item if isinstance(item, str) else " ".join(constituents[item]) for item in template)
    return text.upper() if upper else text
