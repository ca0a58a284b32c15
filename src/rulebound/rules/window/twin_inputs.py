"""Inputs without labels, on which two models that fit a file must agree."""

from collections.abc import Sequence
from itertools import product
from random import Random

from rulebound.rules.window.plan import Plan
from rulebound.structure.example import Example

LENGTH = 1000  # far beyond the rows, so that a step which is rarely wrong is met
COUNT = 200  # long inputs, which gives 200,000 symbols to differ in
VARIED = 100  # of those get other ends as well
SHORT = 2000  # short inputs; each shows only two ends, so many are needed
_ROWS = 2000  # that lend their symbols and ends, which bounds the time for a large file


def long_inputs(plan: Plan, rows: Sequence[Example], random: Random) -> list[str]:
    """Real rows with random symbols put into their middles.

    Both ends stay real, and so do the differences of the fields' lengths. That keeps what the file silently promises,
    such as no leading zero or no negative difference. Every fifth input has long runs of one symbol.
    """
    read = [plan.read(row.input) for row in rows[:_ROWS]]
    symbols = [[symbol for fields in read for symbol in fields[index]] for index in range(len(plan.fields))]
    longest = [max(len(fields[index]) for fields in read) for index in range(len(plan.fields))]
    growing = [
        index
        for index, field in enumerate(plan.fields)
        if field.name == plan.answer.width_of or longest[index] == max(longest) or 2 * longest[index] > max(longest)
    ]
    read.sort(key=lambda fields: -min(len(fields[index]) for index in growing))
    # Few shapes decode much faster than many.
    shapes = list(dict.fromkeys(tuple(map(len, fields)) for fields in read[: max(20, len(read) // 10)]))
    shapes = random.sample(shapes, min(4, len(shapes)))
    bases = [fields for fields in read if tuple(map(len, fields)) in shapes]
    inputs = []
    for number, fields in enumerate(random.choices(bases, k=COUNT)):
        grown = [list(part) for part in fields]
        added = max(LENGTH - max(map(len, fields)), LENGTH // 2)
        depth = min(len(fields[index]) for index in growing) // 2
        for index in growing:
            middle = random.choices(symbols[index], k=added)
            if number % 5 == 0:
                middle = [symbol for symbol in middle[: added // 2] for _ in range(random.randint(2, 12))][:added]
            place = depth if plan.fields[index].pad_side == "right" else len(fields[index]) - depth
            grown[index][place:place] = middle
        inputs.append(plan.join(grown))
    return inputs


def varied_inputs(plan: Plan, rows: Sequence[Example], middles: Sequence[str], random: Random) -> list[str]:
    """Some of `long_inputs` with other ends: those of other rows, or a run of one symbol, up to the whole field.

    These may break what the file promises, so the caller must set aside those that are strange.
    """
    read = [plan.read(row.input) for row in rows[:_ROWS]]
    inputs = []
    for text in middles[:VARIED]:
        fields = [list(part) for part in plan.read(text)]
        for (index, part), step in product(enumerate(fields), (1, -1)):
            end = list(random.choice(read)[index][::step])
            if random.random() < 0.4:
                end = end[:1] * random.choice((2, 3, 5, 12, len(part) // 2, len(part) - 1, len(part)))
            fields[index] = (end + fields[index][::step][len(end) :])[: len(part)][::step]
        inputs.append(plan.join(fields))
    return inputs


def short_inputs(plan: Plan, rows: Sequence[Example], random: Random) -> list[str]:
    """Real rows with half their symbols replaced. They meet far more of what can happen at the ends than long ones."""
    read = [plan.read(row.input) for row in rows[:_ROWS]]
    read = sorted(read, key=lambda fields: max(map(len, fields)))[: max(1, len(read) * 3 // 4)]
    symbols = [[symbol for fields in read for symbol in fields[index]] for index in range(len(plan.fields))]
    count = min(SHORT, LENGTH * COUNT // max(map(len, read[-1])))
    return [
        plan.join(
            [
                [random.choice(own) if random.random() < 0.5 else symbol for symbol in part]
                for part, own in zip(fields, symbols, strict=True)
            ]
        )
        for fields in random.choices(read, k=count)
    ]
