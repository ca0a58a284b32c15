"""The compiled loops of a training step against torch's own operations."""

import copy
from random import Random

import numpy as np
import pytest
import torch
from helpers import random_model
from hypothesis import given
from hypothesis import strategies as st

import rulebound
from rulebound import KeyIn, Offset, Other
from rulebound.experiments.speed.training import make_trainer
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.training.compiled import blocks, rows
from rulebound.training.compiled.products import empty, times
from rulebound.training.hardware import tuned
from rulebound.training.optimiser import Optimiser
from rulebound.training.recipe import TrainingSettings
from rulebound.training.updates import Muon32

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="the loops are used on x86 only"
)

SIZES = {"width": 32, "head_width": 16, "feed_forward": 48, "layers": 2}
RELATIONS = {"none": None, "open": [Offset(0), Offset(1), Other()], "keyless": [Offset(1) & KeyIn("a"), KeyIn("b")]}


@pytest.fixture
def calls(monkeypatch):
    """The names of the compiled layers that have run."""
    names = []
    for layer in (blocks.EmbeddingSum, blocks.AttentionLayer, blocks.FeedForwardLayer, blocks.Reading):

        def apply(*arguments, name=layer.__name__, original=layer.apply):
            names.append(name)
            return original(*arguments)

        monkeypatch.setattr(layer, "apply", apply)
    return names


def outputs_and_gradients(model, coordinates, loops, last=None):
    model.zero_grad()
    with tuned(model, TrainingSettings(loops=loops)):
        logits = model(coordinates, last=last)
        logits.backward(torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)))
    return logits, {name: one.grad for name, one in model.named_parameters()}


def with_table(more=None):
    return make_trainer("addition", "coupled-narrow", {"prior.enabled": True, **(more or {})}).model


def batch(seed, longest=10):
    return Addition(Addition.settings_type(max_length=longest)).draw_batch(Random(seed), 5).coordinates


@given(st.integers(1, 21), st.integers(1, 300), st.integers(1, 9), st.booleans(), st.booleans())
def test_a_product_is_numpys(count, inner, vectors, turn_left, turn_right):
    random = np.random.default_rng(0)
    left, right = (random.standard_normal(shape, np.float32) for shape in ((count, inner), (inner, 16 * vectors)))
    found = times(np.asfortranarray(left) if turn_left else left, np.asfortranarray(right) if turn_right else right)
    np.testing.assert_allclose(found, left @ right, atol=1e-4)


@pytest.mark.parametrize("relations", RELATIONS)
@pytest.mark.parametrize(("longest", "last"), [(1, None), (4, 1), (10, 3), (20, None)])
@pytest.mark.parametrize("more", [{}, {"head_width": 32, "heads": 3, "causal": False, "sharpness": 3.0}])
def test_outputs_and_gradients_are_the_plain_ones(relations, longest, last, more, calls):
    model = random_model(Addition(), RELATIONS[relations], longest, **SIZES | more).float()
    for norm in (one for one in model.modules() if isinstance(one, torch.nn.RMSNorm)):
        torch.nn.init.normal_(norm.weight, 1, 0.3)
    expected = outputs_and_gradients(model, batch(0, longest), False, last)
    assert not calls
    found = outputs_and_gradients(model, batch(0, longest), True, last)
    assert calls == ["AttentionLayer", "FeedForwardLayer"] * 2 + ["Reading"]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-2 if more else 2e-3)


@pytest.mark.parametrize(
    ("change", "left_out"),
    [
        *(({name: True}, "AttentionLayer") for name in ("null_key", "identity")),
        ({"head_width": 8}, "AttentionLayer"),
        ({"sharpness": 0.0}, "AttentionLayer"),
        ({"attention": "stick-breaking"}, "AttentionLayer"),
        ({"blind_queries": True, "layers": 1}, "AttentionLayer"),
        ({"activation": "relu"}, "FeedForwardLayer"),
        ({"feed_forward": 40}, "FeedForwardLayer"),
        *((change, "Layer") for change in ({"width": 24}, {"norm": "layer"})),
    ],
)
def test_a_layer_that_the_loops_do_not_know_runs_plainly(change, left_out, calls):
    model = random_model(Addition(), None, 0, **SIZES | change).float()
    found, expected = (outputs_and_gradients(model, batch(0), loops) for loops in (True, False))
    assert not any(name.endswith(left_out) for name in calls)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("scheme", ["rope", "alibi"])
def test_positions_that_change_the_scores_are_left_to_the_plain_attention(scheme, calls):
    trainer = make_trainer("addition", "vanilla", {"positions.scheme": scheme, "training.loops": True})
    with tuned(trainer.model, trainer.recipe.training):
        trainer.step(1.0)
    assert "FeedForwardLayer" in calls and "AttentionLayer" not in calls


@pytest.mark.parametrize("task", ["addition", "multi-addition"])
@pytest.mark.parametrize("shared", [False, True])
def test_the_sum_of_embeddings_is_the_plain_one(task, shared, calls):
    trainer = make_trainer(task, "coupled", {"positions.shared": shared, "training.batch_size": 3})
    coordinates = trainer.batches.draw(0).coordinates
    found, expected = (outputs_and_gradients(trainer.model, coordinates, loops) for loops in (True, False))
    assert calls[0] == "EmbeddingSum"
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("token", [-1, 10**6])
def test_a_token_beyond_the_table_is_refused(token):
    coordinates = batch(0)
    coordinates.tokens[0, 0] = token
    with pytest.raises(IndexError):
        outputs_and_gradients(with_table(), coordinates, True)


def test_every_hook_still_runs():
    model = with_table()
    for name, module in model.named_modules():
        seen = []
        if not isinstance(module, torch.nn.ModuleList):
            with module.register_forward_hook(lambda *_, seen=seen: seen.append(1)):
                outputs_and_gradients(model, batch(0), False)
                plain = len(seen)
                outputs_and_gradients(model, batch(0), True)
            assert len(seen) == 2 * plain, name


@pytest.mark.parametrize("name", ["attention.query", "attention.value", "feed_forward.up"])
def test_a_weight_that_is_not_a_number_shows_in_the_output(name):
    model = random_model(Addition(), None, 0, **SIZES).float()
    model.blocks[1].get_submodule(name).weight.data[0, 0] = torch.nan
    assert outputs_and_gradients(model, batch(0), True)[0].isnan().any()


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropouts_factors_have_the_rate_and_are_independent(rate):
    first, second = empty(2, 100_000)
    rows.draw_factors(1, rate, first)
    rows.draw_factors(2, rate, second)
    assert np.unique(first) == pytest.approx([0, 1 / (1 - rate)])
    for both in (first + second, first[1:] + first[:-1], first[64:] + first[:-64]):
        assert (both == 0).mean() == pytest.approx(rate**2, abs=0.01)


def test_the_gradient_with_dropout_is_that_of_the_same_draw():
    model = with_table({"model.dropout": 0.3})

    def loss(of):
        torch.manual_seed(0)
        with tuned(of, TrainingSettings(loops=True)):
            return of(batch(0)).mean()

    loss(model).backward()
    length, moved = 1e-3, [copy.deepcopy(model) for _ in range(2)]
    for other, sign in zip(moved, (1, -1), strict=True):
        for theirs, own in zip(other.parameters(), model.parameters(), strict=True):
            theirs.data += sign * length * own.grad
    slope = (loss(moved[0]) - loss(moved[1])) / (2 * length)
    assert slope.item() == pytest.approx(sum(one.grad.square().sum().item() for one in model.parameters()), rel=0.01)


def test_muons_loops_make_the_plain_update():
    torch.manual_seed(0)
    weights = [torch.randn(shape) for shape in ((32, 32), (16, 80), (80, 16), (16, 24), (2, 16, 16))]
    plain, fast = (Muon32(copy.deepcopy(weights), 0.02, 0.1, 0.9) for _ in range(2))
    fast.loops = True
    for size in (0.0, 1.0, 0.1):
        for pair in zip(*(one.param_groups[0]["params"] for one in (plain, fast)), strict=True):
            pair[0].grad = pair[1].grad = size * torch.randn_like(pair[0])
        plain.step()
        fast.step()
    torch.testing.assert_close(fast.param_groups[0]["params"], plain.param_groups[0]["params"], rtol=0, atol=1e-5)
    torch.testing.assert_close(list(fast.state.values()), list(plain.state.values()))


@pytest.mark.parametrize("clip", [0.01, 100.0])
def test_clipping_and_adamw_by_loops_make_the_plain_update(clip):
    models = with_table(), with_table()
    optimisers = [
        Optimiser(model, TrainingSettings(loops=loops, clip=clip, weight_decay=0.1))
        for model, loops in zip(models, (True, False), strict=True)
    ]
    for step in range(4):
        for model, optimiser in zip(models, optimisers, strict=True):
            torch.manual_seed(step)
            for parameter in list(model.parameters())[step:]:
                parameter.grad = torch.randn_like(parameter) * step / 20
            optimiser.update(0.5)
    torch.testing.assert_close(*(model.state_dict() for model in models))
    torch.testing.assert_close(*(optimiser.tensors() for optimiser in optimisers))


def test_a_trained_model_has_no_loops_and_repeats(tmp_path, calls):
    settings = {"training.loops": True, "training.steps": 5, "evaluation.lengths": [3], "evaluation.count": 4}
    runs = [
        rulebound.train("addition", recipe="coupled-narrow", out=tmp_path / name, settings=settings) for name in "ab"
    ]
    assert len(calls) == 2 * 5 * 4
    assert all(block.compiled is None for block in (runs[0].model, *runs[0].model.blocks))
    assert len({(run.path / "model.safetensors").read_bytes() for run in runs}) == 1
