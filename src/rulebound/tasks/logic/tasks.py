"""The three logic tasks."""

from collections.abc import Sequence
from functools import cache, partial
from random import Random

import pydantic

from rulebound.errors import RuleboundError
from rulebound.nn.settings import ModelSettings
from rulebound.structure.example import Example
from rulebound.tasks.logic import samplers
from rulebound.tasks.logic.problems import Problem
from rulebound.tasks.logic.proving import LogicSettings, LogicTask
from rulebound.tasks.task import Split

_FEWEST = 5  # predicates, as in SimpleLogic
_MOST = 250  # predicates; with up to four rules each, a problem then comes near `problems.MAX_TOKENS`
_ODD_SHARE = 0.3  # of training problems get odd rules: enough to learn them, while most stay as in the benchmark
_POOL = 12_000  # training problems, drawn once since sampling is slow; their names are new in each batch
_NEIGHBOURS = 1000  # a batch comes from so many of similar length; fewer need less padding, but vary less


class Chains(LogicTask):
    """Follow a chain of one-premise rules, in names seen or unseen in training."""

    def problems(self, random: Random, count: int) -> list[Problem]:
        return [samplers.chain(random) for _ in range(count)]


class Horn(LogicTask):
    """Prove small problems with two-premise rules, in names seen or unseen in training."""

    def problems(self, random: Random, count: int) -> list[Problem]:
        return [samplers.horn(random) for _ in range(count)]


class SimpleLogicSettings(LogicSettings):
    max_length: int = pydantic.Field(default=10, ge=_FEWEST, le=_MOST)


class SimpleLogic(LogicTask):
    """Prove SimpleLogic problems: JSON with rules, facts and a query gives the derived names, then YES or NO."""

    settings_type = SimpleLogicSettings
    settings: SimpleLogicSettings

    def check(self, settings: ModelSettings) -> None:
        super().check(settings)
        most = self.settings.max_length
        for key, rows in (("symbols", self.settings.symbols), ("held_out", self.settings.held_out)):
            if rows < most:
                raise RuleboundError(
                    f"data.{key}: {rows} names are too few for problems of {most} predicates (data.max_length). "
                    f"Set it to at least {most}."
                )

    def problems(self, random: Random, count: int) -> list[Problem]:
        # Problems of similar length need little padding. Folding the range back keeps them equally likely.
        pool = _training_pool(self.settings.max_length)
        start = random.randrange(-_NEIGHBOURS, len(pool))
        places = (start + random.randrange(_NEIGHBOURS) for _ in range(count))
        return [pool[place if 0 <= place < len(pool) else ~place % len(pool)] for place in places]

    def test_problems(self, random: Random, count: int) -> list[Problem]:
        return samplers.balanced(random, count, range(_FEWEST, self.settings.max_length + 1))

    def sample(self, random: Random, count: int) -> list[Example]:
        return self.named(
            "seen", lambda random, count: [_draw(random, self.settings.max_length) for _ in range(count)], random, count
        )

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        sized = [Split(f"predicates-{size}", partial(_sized, size), "predicates", size) for size in lengths]
        return [*super().splits(lengths), *sized]


def _sized(size: int, random: Random, count: int) -> list[Example]:
    """Balanced problems in names of their own."""
    if not _FEWEST <= size <= _MOST:
        raise RuleboundError(f"A problem has {_FEWEST} to {_MOST} predicates, not {size}.")
    problems = samplers.balanced(random, count, range(size, size + 1))
    return [problem.example([f"p{number}" for number in random.sample(range(size), size)]) for problem in problems]


def _draw(random: Random, most: int) -> Problem:
    """Few facts make for long proofs, and a query that is a fact teaches little."""
    while True:
        size, kind = random.randint(_FEWEST, most), random.random()
        if kind < 0.5:
            problem = samplers.label_priority(random, size)
        else:
            problem = samplers.rule_priority(random, size, 2 if kind < 0.75 else None)
        if problem.query not in problem.facts or random.random() < 0.1:
            return _with_odd_rules(random, problem, size) if random.random() < _ODD_SHARE else problem


def _with_odd_rules(random: Random, problem: Problem, size: int) -> Problem:
    """Add rules that users write and the samplers never do: circular ones, repeats and long ones."""
    rules = list(problem.rules)
    for _ in range(random.randint(1, 3)):
        circle, long = (
            tuple(random.sample(range(size), count)) for count in (random.randint(1, 3), random.randint(5, size))
        )
        odd = [(circle, random.choice(circle)), (long[1:], long[0]), *random.sample(rules, min(1, len(rules)))]
        rules.insert(random.randint(0, len(rules)), random.choice(odd))
    return problem._replace(rules=tuple(rules))


@cache
def _training_pool(most: int) -> list[Problem]:
    random = Random("simplelogic")
    return sorted((_draw(random, most) for _ in range(_POOL)), key=lambda problem: sum(1 for _ in problem.symbols()))
