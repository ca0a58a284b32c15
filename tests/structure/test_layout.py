import json

import pytest
import torch
from helpers import Scramble, formats
from hypothesis import given
from hypothesis import strategies as st

from rulebound import Coordinates, Example, RuleboundError
from rulebound.structure import format as format_module
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.tasks.arithmetic.addition import Addition

FORMAT = Addition.layout.format


def spell(example, task=None):
    task = task or Addition()
    coordinates = task.locate([example])
    return "".join(task.vocabulary[token] for token in coordinates.tokens[0]), coordinates.levels[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("align", "mirrored", "columns"),
    [("left", False, [2, 3, 4]), ("right", False, [3, 4, 5]), ("left", True, [4, 3, 2]), ("right", True, [5, 4, 3])],
)
def test_alignments(align, mirrored, columns):
    field = Field(name="a", symbols=("0", "1"), align=align, mirrored=mirrored)
    task = Scramble(Format(fields=(field,), answer=Answer(symbols=("0", "1"), extra=1)))
    assert spell(Example("110", "0000"), task)[1] == [0, *columns, 1, 2, 3, 4, 5, 0]


@given(formats())
def test_generation_has_the_coordinates_of_training(format):
    task = Scramble(format)
    examples = task.examples(6, 6)
    batch = task.locate(examples)
    for group in task.prompts([example.input for example in examples]):
        length = group.coordinates.length
        trained = batch[torch.tensor(group.indices), :length]
        assert torch.equal(group.coordinates.levels, trained.levels)
        assert torch.equal(group.coordinates.segments, trained.segments)
        for written in range(group.prompt_length, length):
            assert torch.equal(task.layout.locate(trained.tokens[:, :written]).levels, trained.levels[:, :written])


@given(formats())
def test_a_layout_survives_being_stored(format):
    layout = Scramble(format).layout
    assert ColumnLayout.parse(json.loads(layout.model_dump_json()), "stored") == layout


@pytest.mark.parametrize("text", ["653+49", "653 + 49", " 653+49\r", "653+049", "653+49=", "653\t+\u00a049 = "])
def test_inputs_as_people_type_them(text):
    assert FORMAT.split(text) == ["653", "049"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("12+", "nothing for b"),
        ("+12", "nothing for a"),
        ("", "lacks '+'"),
        ("12", "lacks '+'"),
        ("1a+2", "'a' as symbol 2 of a"),
        ("1+2+3", "'+' as symbol 2 of b"),
        ("1 000+2", "' ' as symbol 2 of a"),
        ("-1+2", "'-' as symbol 1 of a"),
        ("1+2=3", "'=' as symbol 2 of b"),
        ("1+\u0663", "'\u0663' as symbol 1 of b"),
        ("1+\x1b[2J", r"'\x1b' as symbol 1 of b"),
    ],
)
def test_bad_inputs_name_the_cause(text, cause):
    with pytest.raises(RuleboundError) as failure:
        FORMAT.split(text)
    assert cause in str(failure.value)


def test_the_size_limit_counts_padding(monkeypatch):
    monkeypatch.setattr(format_module, "MAX_TOKENS", 100)
    assert len(FORMAT.split("1" * 33 + "+1")[1]) == 33
    with pytest.raises(RuleboundError, match="limit of 100"):
        FORMAT.split("1" * 34 + "+1")


@given(st.integers(0, 999), st.lists(st.integers(0, len(FORMAT.vocabulary) - 1), min_size=4, max_size=4), st.data())
def test_only_the_right_tokens_give_the_right_text(number, noise, data):
    right = FORMAT.encode_answer(str(number), 3)
    assert FORMAT.decode_answer(right, 3) == str(number)
    place = data.draw(st.integers(0, 3))
    changed = [*right[:place], noise[place], *right[place + 1 :]]
    assert (FORMAT.decode_answer(changed, 3) == str(number)) == (changed == right)


def test_coordinates_of_unequal_shapes_are_refused():
    with pytest.raises(RuleboundError, match=r"got \(1, 3\), \(1, 2\)"):
        Coordinates(torch.zeros(1, 3), torch.zeros(1, 2), torch.zeros(1, 3, 1), ("a",))
