"""Random and extreme problems of a task in columns, for the second check. They come from its format and machine."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random

import torch

from rulebound.certificate.dense_check import Trial
from rulebound.errors import RuleboundError
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, Format
from rulebound.tasks.abilities import in_columns
from rulebound.tasks.machine import Machine, lay_out
from rulebound.tasks.task import Task

_LENGTHS = (1, 2, 3, 4, 6, 9, 17, 40)  # dense where a window overlaps both ends, and then ever longer
_SHORT = (1, 2, 3)  # of one field beside long ones
_LONGEST = 120  # far beyond training, yet cheap for the quadratic plain pass
_RANDOM_SHAPES = 4  # beside the chosen ones, in case those share a blind spot
_PROBLEMS_PER_SHAPE = 12  # three in each style of `_symbols`
_REPAIRS = 20  # draws of a refused column, before the problem is given up
_MAX_TOKENS = 3000  # the plain pass holds every pair of tokens
_PAIRS_PER_TRIAL = 2**21  # it bounds memory only


def column_trials(task: Task) -> Iterator[Trial]:
    """The same problems at every call, shortest first, with the machine's answers."""
    assert task.machine is not None
    format = in_columns(task).column_layout().format
    random = Random("trials")
    texts = [example.input for _ in range(4) for example in task.sample(random, 4)]
    for lengths in trial_shapes(format, random):
        for number in range(_PROBLEMS_PER_SHAPE if max(lengths) < _LONGEST else 3):
            fields = [
                _symbols(field.symbols, length, number % 4, random)
                for field, length in zip(format.fields, lengths, strict=True)
            ]
            texts.append(format.join(_repaired(fields, format, task.machine, random)))
    return as_trials(task, texts, partial(task.machine.trace, format))


def as_trials(task: Task, texts: Sequence[str], trace: Callable[[str], list[str] | None]) -> Iterator[Trial]:
    """Those inputs for which a rule's `trace` gives the written symbols, in batches of one length."""
    format = in_columns(task).column_layout().format
    groups = defaultdict(list)
    for text in dict.fromkeys(texts):
        try:
            prompt = format.encode_prompt(format.split(text))
        except RuleboundError:  # too short to have an answer, for example
            continue
        if (written := trace(text)) is not None:
            answer = [*map(format.symbol_ids.__getitem__, written), *[BOUNDARY] * format.answer.closed]
            example = Example(text, format.answer_text(written))
            groups[len(prompt) + len(answer), len(answer)].append((example, prompt + answer))
    for (length, outputs), members in sorted(groups.items()):
        step = max(1, _PAIRS_PER_TRIAL // length**2)
        for start in range(0, len(members) if length <= _MAX_TOKENS else 0, step):
            examples, rows = zip(*members[start : start + step], strict=True)
            tokens = torch.tensor(rows)
            yield Trial(examples, task.layout.locate(tokens[:, :-1]), tokens[:, -outputs:])


def trial_shapes(format: Format, random: Random) -> list[tuple[int, ...]]:
    """Lengths of the fields: all equal; each far shorter and far longer than the others; near a size; and random."""
    count, long = len(format.fields), _LENGTHS[-1]
    sizes = [field.size for field in format.fields if field.size is not None]
    around_sizes = [max(1, size + step) for size in sizes for step in (-1, 0, 1, 9)]
    shapes = [[length] * count for length in (*_LENGTHS, _LONGEST, *around_sizes)]
    for chosen in range(count):
        for own, others in (pair for short in _SHORT for pair in ((short, long), (long, short))):
            shapes.append([own if index == chosen else others for index in range(count)])
    shapes += [[random.randint(1, 12) for _ in range(count)] for _ in range(_RANDOM_SHAPES)]
    sized = (tuple(field.size or own for field, own in zip(format.fields, shape, strict=True)) for shape in shapes)
    return list(dict.fromkeys(sized))


def _symbols(symbols: Sequence[str], length: int, style: int, random: Random) -> list[str]:
    """By `style`: random symbols; one symbol throughout; one but for the two ends; or a few long runs."""
    if style == 0:
        return random.choices(symbols, k=length)
    field = [random.choice((symbols[0], symbols[-1], random.choice(symbols)))] * length
    if style == 2:
        field[0], field[-1] = random.choices(symbols, k=2)
    if style == 3:
        for start in sorted(random.choices(range(length), k=3)):
            field[start:] = [random.choice(symbols)] * (length - start)
    return field


def _repaired(fields: list[list[str]], format: Format, machine: Machine, random: Random) -> list[list[str]]:
    """Draw again each column that the machine refuses, or a strict machine would see no long problem at all."""
    try:
        padded = [list(part) for part in format.split(format.join(fields))]
    except RuleboundError:
        return fields
    # Laying out the symbols' indexes tells which symbol of each field lies in a column.
    indexes = [tuple(map(str, range(len(part)))) for part in padded]
    state = machine.start
    for _, column in lay_out(format, indexes, format.width(list(map(len, padded)))):
        places = [None if cell is None else int(cell) for cell in column]
        for _ in range(_REPAIRS):
            cells = tuple(None if place is None else part[place] for part, place in zip(padded, places, strict=True))
            if (result := machine.step(state, cells)) is not None:
                state = result[0]
                break
            for field, part, place in zip(format.fields, padded, places, strict=True):
                if place is not None:
                    part[place] = random.choice(field.symbols)
        else:
            break
    return padded
