from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulebound.analysis.evaluation import draw_split
from rulebound.tasks.arithmetic.addition import Addition

TASK = Addition()
operands = st.text("0123456789", min_size=1, max_size=40) | st.text("09", min_size=1, max_size=40)


def operands_of(name, length=30):
    split = next(split for split in TASK.splits([length]) if split.name == name)
    return [example.input.split("+") for example in draw_split(split, 100, 0)]


@given(operands, operands)
def test_the_machine_agrees_with_integer_addition(first, second):
    assert TASK.machine.answer(TASK.layout.format, f"{first}+{second}") == str(int(first) + int(second))


@pytest.mark.parametrize("split", TASK.splits([1, 2, 45]), ids=lambda split: split.name)
def test_every_split_is_labelled_rightly(split):
    for example in draw_split(split, 50, 0):
        assert example.output == str(sum(map(int, example.input.split("+"))))


def test_labels_beyond_pythons_limit_on_integer_text():
    example = TASK.draw(Random(0), 6000)
    assert example.output == TASK.machine.answer(TASK.layout.format, example.input)


def test_training_never_exceeds_its_length():
    examples = [example for seed in range(200) for example in TASK.sample(Random(seed), 8)]
    assert {len(operand) for example in examples for operand in example.input.split("+")} == set(range(1, 11))


def test_the_stress_splits_are_what_they_say():
    assert all(len(a) == len(b) == 30 and "0" not in (a[0], b[0]) for a, b in operands_of("length-30"))
    assert all((int(a) + int(b)) // 10 == 10**29 for a, b in operands_of("carry-chain-30"))
    assert all("9" * 30 in pair for pair in operands_of("nines-30"))
    assert all(min(map(len, pair)) < max(map(len, pair)) == 30 for pair in operands_of("uneven-30"))
    assert operands_of("zero") == [["0", "0"]]
