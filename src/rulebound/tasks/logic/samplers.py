"""Random problems: chains, small Horn problems, and the two samplers of SimpleLogic (Zhang et al. 2022)."""

from collections.abc import Sequence
from itertools import cycle, islice, pairwise, product
from random import Random

from rulebound.errors import RuleboundError
from rulebound.tasks.logic.problems import Problem, Rule

MAX_DEPTH = 6  # as in SimpleLogic
_ATTEMPTS_PER_PROBLEM = 2000  # deep problems are rare; after so many, a size is refused and does not hang
_QUERIES_PER_ATTEMPT = 30  # tried on one set of rules; more find deep ones sooner, but each costs a search


def chain(random: Random) -> Problem:
    """Six one-premise rules in two chains. The fact starts the first, and half of the queries lie on it."""
    split = random.randint(1, 3) + 1
    chains = (range(split), range(split, 8))
    rules = [((before,), after) for one in chains for before, after in pairwise(one)]
    return _shuffled(random, rules, [0], random.choice(random.choice(chains)[1:]))


def horn(random: Random) -> Problem:
    """Six two-premise rules over ten symbols. One to three fire in a forced order; each other lacks one premise."""
    derivable = 2 + random.randint(1, 3)
    rules: list[Rule] = [((new - 1, random.randrange(new - 1)), new) for new in range(2, derivable)]
    for new in range(derivable, 8):
        lacking = random.choice([*range(derivable, new), 8, 9])
        rules.append(((random.randrange(derivable), lacking), new))
    return _shuffled(random, rules, [0, 1], random.choice(random.choice((range(2, derivable), range(derivable, 8)))))


def rule_priority(random: Random, size: int, most_facts: int | None = None) -> Problem:
    rules: dict[tuple[frozenset[int], int], Rule] = {}
    count = random.randint(0, 4 * size)
    while len(rules) < count:
        *premises, conclusion = random.sample(range(size), random.randint(1, 3) + 1)
        rules.setdefault((frozenset(premises), conclusion), (tuple(premises), conclusion))
    facts = random.sample(range(size), random.randint(0, size) if most_facts is None else random.randint(1, most_facts))
    return _shuffled(random, list(rules.values()), facts, random.randrange(size))


def label_priority(random: Random, size: int) -> Problem:
    """Truth values come first, in levels, and rules are drawn to agree with them."""
    count = random.randint(1, size // 2)
    widths = [size // count + (0 < level <= size % count) for level in range(count)]
    predicates = iter(range(size))
    levels = [list(islice(predicates, width)) for width in widths]
    forced = [False, True] * (2 if count == 1 else 1)
    truth = [
        forced[place] if place < len(forced) else random.random() < 0.5 for width in widths for place in range(width)
    ]

    def some(candidates: Sequence[int]) -> tuple[int, ...]:
        return tuple(random.sample(candidates, random.randint(1, min(3, len(candidates)))))

    rules = [
        (some([one for one in below if truth[one] == truth[new]]), new)
        for below, level in pairwise(levels)
        for new in level
    ]
    false = [one for one in range(size) if not truth[one]]
    budget = len(rules) + random.randint(0, 3 * size)
    while len(rules) < budget:
        conclusion = random.randrange(size)
        others = [*range(conclusion), *range(conclusion + 1, size)]
        premises = some(others)
        while not truth[conclusion] and all(truth[one] for one in premises):
            premises = some(others)
        rules.append((premises, conclusion))
        if truth[conclusion] and all(truth[one] for one in premises):
            conclusion = random.choice(false)
            rules.append((some([one for one in false if one != conclusion]), conclusion))
    return _shuffled(random, rules, [one for one in levels[0] if truth[one]], random.randrange(size))


def balanced(random: Random, count: int, sizes: range) -> list[Problem]:
    """Problems from both samplers in turn, with equally many of each label at each depth that their size allows."""
    depths = range(min(MAX_DEPTH, sizes[-1] // 2 - 1) + 1)
    cells = list(product(depths, (True, False)))
    wanted = list(islice(cycle(random.sample(cells, len(cells))), count))
    missing = {cell: wanted.count(cell) for cell in set(wanted)}
    found: dict[tuple[int, bool], list[Problem]] = {cell: [] for cell in missing}
    for sampler in islice(cycle((rule_priority, label_priority)), _ATTEMPTS_PER_PROBLEM * count):
        size = random.choice(sizes)
        drawn = sampler(random, size)
        rounds = drawn.rounds()
        # Deep queries are rare, so several are tried on each set of rules.
        for query in random.sample(range(size), min(size, _QUERIES_PER_ATTEMPT)):
            problem, label = drawn._replace(query=query), query in rounds
            if not any(cell[1] == label for cell in missing):
                continue
            cell = (rounds[query] if label else problem.failing_depth(MAX_DEPTH + 1), label)
            if cell in missing:
                found[cell].append(problem)
                missing = {key: left - (key == cell) for key, left in missing.items() if left > (key == cell)}
                break
        if not missing:
            return [found[cell].pop() for cell in wanted]
    raise RuleboundError(f"Problems of {sizes[-1]} predicates hardly ever have the depths that are needed.")


def _shuffled(random: Random, rules: Sequence[Rule], facts: Sequence[int], query: int) -> Problem:
    mixed = [(tuple(random.sample(premises, len(premises))), conclusion) for premises, conclusion in rules]
    return Problem(tuple(random.sample(mixed, len(mixed))), tuple(random.sample(facts, len(facts))), query)
