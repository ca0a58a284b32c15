"""Randomised positions: what is drawn, what it depends on, and decoding with it."""

from random import Random

import pytest
import torch

from rulebound import Example, RuleboundError
from rulebound.decoding.generation import generate, with_room
from rulebound.decoding.greedy import decode_plain
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe


def make(name="reverse-string", recipe="default", **positions):
    settings = {f"positions.{key}": value for key, value in {"scheme": "randomised", **positions}.items()}
    chosen = bundled_recipe(name, recipe).updated(settings | {"model.query_key_scale": 3.0, "model.readout_scale": 3.0})
    task = chosen.make_task()
    return task, build_model(chosen, task, 0).double()


def drawn_for_training(scheme, coordinates, seed):
    return scheme.augment(coordinates, torch.Generator().manual_seed(seed)).position_ids[..., 0]


@pytest.mark.parametrize("training", [False, True])
def test_every_sorted_subset_is_equally_likely(training):
    task, model = make(span=14, answer_ratio=0)  # 12 IDs of 14, which can be chosen in 91 ways
    rows = task.locate([Example(f"{number:09b}", "") for number in range(512)])
    if training:
        ids = torch.cat([drawn_for_training(model.positions, rows[:1, :], seed) for seed in range(512)])
    else:
        ids = model.positions.ids(rows)[..., 0]
    assert (ids.diff() > 0).all()
    assert (ids.min(), ids.max()) == (0, 13)
    counts = ids.unique(dim=0, return_counts=True)[1].float()
    chi_square = (counts.square() * 91 / 512).sum() - 512
    assert 50 < chi_square < 135  # it has 90 degrees of freedom


def test_an_inputs_ids_depend_on_neither_its_answer_nor_its_batch():
    task, model = make()
    rows = task.locate([Example("0110", "0110"), Example("0110", "1"), Example("0111", "1110"), Example("1" * 9, "1")])
    ids = model.positions.ids(rows)[..., 0]
    assert ids[0].equal(ids[1])
    assert not ids[0].equal(ids[2])
    assert ids[0, :6].equal(make()[1].positions.ids(rows[:1, :6]).flatten())
    first, again, other = (drawn_for_training(model.positions, rows, seed) for seed in (0, 0, 1))
    assert first[0].equal(first[1])
    assert first.equal(again)
    assert not first.equal(other)


def test_an_answer_that_outgrows_its_ids_goes_on_beyond_the_span():
    task, model = make(span=70, answer_ratio=0)
    ids = model.positions.ids(task.locate([Example("0110", "0110")])).flatten().tolist()
    assert ids[6] < 70
    assert ids[7:] == [70, 80, 90, 100]


@pytest.mark.parametrize("scheme", ["randomised", "randomised-sinusoidal"])
def test_the_cache_agrees_with_plain_decoding_on_long_prompts_of_mixed_lengths(scheme):
    task, model = make("bucket-sort", scheme=scheme)
    prompts = [task.encode(task.draw(Random(length), length).input)[0] for length in (3, 7, 140, 146)]
    plain = [
        decode_plain(model, with_room(task.layout, [one], len(one) + 7), len(one), -1, locate=task.layout.locate)[0]
        for one in prompts
    ]
    assert generate(model, task.layout, prompts, -1, 8) == plain
    assert len({token for row in plain for token in row}) > 2


def test_an_input_with_more_tokens_than_ids_is_refused():
    task, model = make(span=31)
    assert len(task.predict(model, ["0" * 8])) == 1
    with pytest.raises(RuleboundError, match=r"input 2: a prompt of 11 tokens .* need 34 .* positions\.span"):
        task.predict(model, ["0", "0" * 9])


def test_a_prompt_ends_before_the_answer_where_there_is_no_equals_sign():
    task, model = make("templatic", "vanilla")
    example = task.sample(Random(0), 1)[0]
    rows, length = task.locate([example]), len(task.encode(example.input)[0])
    assert model.positions.ids(rows)[:, :length].equal(model.positions.ids(rows[:, :length]))


def test_a_task_without_a_prompt_is_refused():
    task, model = make("text", "vanilla")
    with pytest.raises(RuleboundError, match="must know where the prompt ends"):
        task.loss(model, task.draw_batch(Random(0), 1))
