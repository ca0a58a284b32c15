"""Long inputs without labels, on which two models that fit a file must agree."""

from collections.abc import Sequence
from random import Random

from rulebound.structure.plan import Plan
from rulebound.tasks.task import Example

LENGTH = 1000
COUNT = 200
_ROWS = 2000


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
