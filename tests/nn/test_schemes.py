"""Position schemes, on every task that they apply to."""

from dataclasses import replace
from math import cos, sin
from random import Random

import pytest
import torch
from test_coupling import PROBLEMS, make

import rulebound
from rulebound import Example, RuleboundError
from rulebound.decoding.greedy import decode, decode_cached, decode_plain
from rulebound.nn.positions.distances import Alibi, BucketBias, Fire, rotate, rotation_angles
from rulebound.nn.positions.schemes import SCHEMES, PositionScheme, PositionSettings
from rulebound.runs.folder import Config
from rulebound.structure.coordinates import NO_TARGET, PADDING
from rulebound.structure.hints import Hints
from rulebound.training.build_model import build_model
from rulebound.training.loop import Trainer
from rulebound.training.recipe import bundled_recipe

BUNDLED = tuple(name for name, kind in SCHEMES.items() if kind.__module__.startswith("rulebound."))
SMALL = {
    "model.width": 8,
    "model.layers": 2,
    "model.heads": 2,
    "model.head_width": 6,
    "model.feed_forward": 8,
    "training.steps": 2,
    "training.batch_size": 2,
    "training.optimiser": "adam",
    "evaluation.lengths": [2],
    "evaluation.count": 1,
}


def recipe_for(name, scheme, base="coupled", **more):
    return Config.new(bundled_recipe(name, base).updated({**SMALL, "positions.scheme": scheme, **more}), 0).recipe


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_scheme_trains_and_answers_on_every_task(name):
    for scheme in BUNDLED:
        recipe = recipe_for(name, scheme)
        trainer = Trainer(recipe, recipe.make_task(), 0, torch.device("cpu"), None)
        before = [parameter.clone() for parameter in trainer.model.parameters()]
        trainer.train()
        assert not any(map(torch.equal, before[:1], trainer.model.parameters())), scheme
        assert len(trainer.task.predict(trainer.model, [PROBLEMS[name][0]])) == 1


@pytest.mark.parametrize("name", ["templatic", "chains", "gotu-f1", "text"])
@pytest.mark.parametrize("scheme", ["rope", "alibi", "fire", "abacus", "random-start"])
def test_schemes_apply_to_the_other_kinds_of_task(name, scheme):
    chosen = {"positions.scheme": scheme, "positions.size": 512}
    recipe = bundled_recipe(name, "plain" if name == "chains" else "vanilla").updated(chosen).completed()
    task = recipe.make_task()
    assert task.loss(build_model(recipe, task, 0), task.draw_batch(Random(0), 2)).isfinite()


def test_hints_are_refused_without_columns(tmp_path):
    with pytest.raises(RuleboundError, match="index hints name columns"):
        rulebound.train("templatic", recipe="vanilla", out=tmp_path, settings={"positions.scheme": "hints"})


@pytest.mark.parametrize("scheme", BUNDLED)
@pytest.mark.parametrize("name", ["addition", "multiplication"])
def test_the_cache_agrees_with_plain_decoding(name, scheme):
    recipe = recipe_for(name, scheme, **{"model.query_key_scale": 3.0, "model.readout_scale": 3.0})
    task = recipe.make_task()
    model = build_model(recipe, task, 1)
    (group,) = task.prompts([example.input for example in task.splits([3])[1].draw(Random(0), 3)])
    coordinates, length = group.coordinates, group.prompt_length
    if not SCHEMES[scheme].hinted:
        assert decode(model, coordinates, length, -1) == decode_plain(model, coordinates, length, -1)
        return
    hinted, places = model.positions.hints.insert(coordinates)
    start = int(places[0, length - 1]) + 1
    plain = decode_plain(model, hinted, start, -1)
    symbols = [*(places[0, length:] - start).tolist(), -1]
    expected = [[row[place] if row[place] < len(task.vocabulary) else 1 for place in symbols] for row in plain]
    assert decode(model, coordinates, length, -1) == expected


@pytest.mark.parametrize("scheme", ["rope", "rope-coupled", "alibi", "fire", "sinusoidal", "relative", "randomised"])
def test_sparse_attention_and_left_padding_change_nothing(scheme):
    recipe = recipe_for("addition", scheme, **{"prior.enabled": True})
    task = recipe.make_task()
    model = build_model(recipe, task, 0)
    whole = task.locate([Example("653+49", "702")] * 2)
    expected = model(whole, sparse=False)
    torch.testing.assert_close(model(whole, sparse=True), expected)
    assert decode_cached(model, whole, 9, -1, sparse=True) == decode_plain(model, whole, 9, -1)
    pad = torch.nn.functional.pad
    parts = {"tokens": pad(whole.tokens, (3, 0)), "levels": pad(whole.levels, (0, 0, 3, 0))}
    padded = replace(whole, segments=pad(whole.segments, (3, 0), value=PADDING), **parts)
    torch.testing.assert_close(model(padded)[:, 3:], expected)


def test_rotated_scores_depend_on_the_distance_alone():
    query, key = torch.randn(2, 1, 1, 1, 7, generator=torch.Generator().manual_seed(0))

    def score(first, second):
        angles = (rotation_angles(torch.tensor([[[place]]]), 7) for place in (first, second))
        return float((rotate(query, next(angles)) * rotate(key, next(angles))).sum())

    assert score(5, 2) == pytest.approx(score(43, 40), abs=1e-4)
    assert score(5, 2) != pytest.approx(score(5, 3), abs=1e-2)
    assert rotation_angles(torch.tensor([[[2, 3]]]), 4).flatten().tolist() == pytest.approx([2, 0.03])


def test_alibi_and_fire_follow_their_formulas():
    queries, keys = torch.tensor([[[100]]]), torch.tensor([[[100, 90]]])
    assert Alibi(2)(queries, keys)[0, :, 0].tolist() == [[0, -10 / 16], [0, -10 / 256]]
    fire = Fire(2)
    shares = torch.tensor([[0.0], [torch.tensor(2.0).log() / torch.tensor(11.0).log()]])
    torch.testing.assert_close(fire(queries, keys)[0, :, 0].T, fire.network(shares))


def test_sinusoids_and_buckets_follow_their_formulas():
    rows = PositionScheme(PositionSettings(scheme="sinusoidal"), 1, 4).embedding(torch.tensor([[[3]]]))
    assert rows.flatten().tolist() == pytest.approx([sin(3), sin(0.03), cos(3), cos(0.03)])
    bias = BucketBias(1)
    bias.scores.weight.data = torch.arange(64.0)[:, None]
    keys = 500 - torch.tensor([[[0, 15, 16, 18, 19, 112, 113, 500, -2]]])
    assert bias(torch.tensor([[[500]]]), keys).flatten().tolist() == [0, 15, 16, 16, 17, 30, 31, 31, 34]


def test_abacus_numbers_each_run_of_digits_in_its_own_format():
    task = make("addition", {"positions.scheme": "abacus"})
    whole = task.locate([Example("653+49", "702")])
    assert "".join(task.vocabulary[token] for token in whole.tokens[0]) == "$356+94=2070$"
    ids = PositionScheme(PositionSettings(scheme="abacus"), 1, 1).number(whole)
    assert ids.flatten().tolist() == [0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 3, 4, 0]
    assert make("addition", {"positions.scheme": "abacus", "data.reversal": "none"}).settings.reversal == "none"


@pytest.mark.parametrize("name", PROBLEMS)
def test_hinted_targets_are_the_next_tokens_in_rows_of_any_length(name):
    task = make(name)
    coordinates, targets, _ = task.batch([task.sample(Random(seed), 1)[0] for seed in range(6)])
    hinted, wide = Hints(100, 50).insert_with_targets(coordinates, targets, torch.Generator().manual_seed(0))
    for row, (old, new) in enumerate(zip(targets, wide, strict=True)):
        assert new[(new != NO_TARGET) & (new < 100)].tolist() == old[old != NO_TARGET].tolist()
        following = torch.cat([hinted.tokens[row, -len(new) + 1 :], new.new_zeros(1)])
        assert torch.equal(new[new != NO_TARGET], following[new != NO_TARGET])
    assert len(set(hinted.tokens.masked_fill(hinted.tokens < 100, 200).amin(1).tolist())) > 1


@pytest.mark.parametrize("scheme", ["hints", "fire"])
def test_a_run_keeps_its_scheme(scheme, tmp_path):
    run = rulebound.train("copy", recipe="coupled", out=tmp_path, settings={**SMALL, "positions.scheme": scheme})
    assert rulebound.load(tmp_path).evaluate() == run.results["splits"]
    assert rulebound.train("copy", recipe="coupled", out=tmp_path, resume=True).results == run.results
    if scheme == "hints":
        with pytest.raises(RuleboundError, match="needs 11 index hints"):
            run.predict("1" * 11)


@pytest.mark.parametrize("scheme", ["coupled", "rope"])
def test_orthogonal_rows_keep_their_tables_scales(scheme):
    recipe = bundled_recipe("addition", "coupled").updated({"positions.scheme": scheme, "positions.scale": 0.5})
    model = build_model(recipe, recipe.make_task(), 0)
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    rows = torch.nn.functional.normalize(torch.cat(tables))
    assert torch.allclose(rows @ rows.T, torch.eye(len(rows)), atol=1e-5)
    assert [round(float(table.detach().std()), 1) for table in tables] == [1.0, 0.5][: len(tables)]
