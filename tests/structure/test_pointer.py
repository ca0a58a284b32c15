from random import Random

import pydantic
import pytest
import torch

from rulebound import Layout, RuleboundError
from rulebound.structure.layouts.pointer import PointerLayout
from rulebound.structure.layouts.stored import StoredLayout

VOCABULARY = tuple("$|=ab><^!")
MOVES = {5: "right", 6: "left", 7: "last", 8: "first"}
LAYOUT = PointerLayout(fields=("x", "y"), vocabulary=VOCABULARY, moves=MOVES, places=2)


def tokens_of(*texts):
    return torch.tensor([[VOCABULARY.index(symbol) for symbol in text] for text in texts])


def test_each_token_has_the_documented_segment_and_levels():
    located = LAYOUT.locate(tokens_of("$a|b>|=aba>>>b<^!<<$$", "$||=a>^$$$$$$$$$$$$$$"))
    names = [[(*located.segment_names, "padding")[segment] for segment in row] for row in located.segments]
    assert names[0] == [
        *("opening", "x", "separator", "y", "y", "end mark", "move", "answer 1", "answer 2", "answer 2"),
        *("move", "move", "move", "answer 1", *["move"] * 5, "closing", "padding"),
    ]
    assert located.levels[0].T.tolist() == [
        [0, 1, -1, 1, 2, 3, 1, 1, 1, 1, 2, 3, 3, 3, 2, 2, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 9, 0],
    ]
    assert names[1][:9] == [
        "opening",
        "separator",
        "end mark",
        "move",
        "answer 1",
        "move",
        "move",
        "closing",
        "padding",
    ]
    assert located.levels[1, :8, 0].tolist() == [0, -1, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("turn", [None, "right", "left", "last"])
def test_advancing_token_by_token_is_locating(turn):
    random = Random(turn)
    moves = MOVES if turn is None else {**MOVES, 2: turn}
    layout = PointerLayout(fields=("x", "y"), vocabulary=VOCABULARY, moves=moves, places=3)
    prompts = [[0, *[3] * random.randint(0, 6), 1, *[5] * random.randint(0, 6), 1, 2] for _ in range(20)]
    weights = [0.1, 1, 0.3, 3, 3, 9, 7, 0.3, 0.3]
    rows = [prompt + random.choices(range(9), weights, k=70 - len(prompt)) for prompt in prompts]
    located = layout.locate(torch.tensor(rows))
    for number, (prompt, row) in enumerate(zip(prompts, rows, strict=True)):
        start = len(prompt) + number % 3
        state = layout.prompt_state(row[:start])
        for position in range(start, len(row)):
            state, segment, levels = layout.locate_next(state, row[position])
            assert (segment, *levels) == (located.segments[number, position], *located.levels[number, position])
        assert Layout.locate_next(layout, row[:29], row[29])[1:] == (
            located.segments[number, 29],
            tuple(located.levels[number, 29].tolist()),
        )


def test_a_subclass_does_not_inherit_the_way_to_advance():
    class Changed(PointerLayout):
        pass

    assert LAYOUT.advances
    assert not Changed(**LAYOUT.model_dump()).advances


def test_the_layout_is_stored_as_data():
    adapter = pydantic.TypeAdapter(StoredLayout)
    assert {adapter.validate_json(adapter.dump_json(LAYOUT))} == {LAYOUT}


@pytest.mark.parametrize("row", ["$a|=a$", "$a|||=", "$||a=$", "a||=a$", "$a$$$$"])
def test_a_malformed_row_is_refused(row):
    with pytest.raises(RuleboundError, match=r"row 2 must begin `\$ x \| y \| =`"):
        LAYOUT.locate(tokens_of("$||=a$", row))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vocabulary": "$=|a"}, "begin with"),
        ({"fields": ["move"]}, "no other segment"),
        ({"moves": {1: "left"}}, "not 1"),
    ],
)
def test_bad_settings_are_refused(change, message):
    content = {**LAYOUT.model_dump(), **change}
    with pytest.raises(RuleboundError, match=message):
        PointerLayout.parse({**content, "vocabulary": tuple(content["vocabulary"])}, "layout")
