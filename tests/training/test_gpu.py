"""These skip without a CUDA device."""

import pytest
import torch
from helpers import TINY

import rulebound
from rulebound.experiments.speed.training import make_trainer
from rulebound.nn.attention import attend
from rulebound.training.loop import Trainer
from rulebound.training.stack import Stack

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICE = "cuda"


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("task", ["addition", "copy", "templatic", "chains", "horn", "gotu-f1", "images", "text"])
def test_the_first_losses_are_those_of_the_cpu(task, precision):
    settings = {"training.log_every": 1}
    plain = make_trainer(task, "default", settings)
    recipe = plain.recipe.updated({"training.precision": precision})
    gpu = Trainer(recipe, recipe.make_task(), 0, torch.device(DEVICE), None)
    for trainer in (plain, gpu):
        for _ in range(3):
            trainer.step(0.01)
    losses = [[entry["loss"] for entry in trainer.progress.metrics] for trainer in (plain, gpu)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3 if precision == "float32" else 0.05)


def test_a_run_from_the_gpu_opens_on_the_cpu(tmp_path):
    settings = {**TINY, "training.steps": 600, "feedback.rounds": 10, "training.checkpoint_seconds": 0.5}
    run = rulebound.train("addition", out=tmp_path, device=DEVICE, settings=settings)
    assert run.results["device"] == DEVICE
    assert run.certify().certified


def test_gates_learn_under_a_frozen_model_of_ours():
    trainer = make_trainer("addition", "default", {})
    model, batch = trainer.model.requires_grad_(False), trainer.batches.draw(0)
    gates = model.prior.gates.requires_grad_()
    (expected,) = torch.autograd.grad(trainer.task.loss(model, batch), gates)
    batch = batch._replace(coordinates=batch.coordinates.to(DEVICE), targets=batch.targets.to(DEVICE))
    (found,) = torch.autograd.grad(trainer.task.loss(model.to(DEVICE), batch), model.prior.gates)
    assert expected.any()
    torch.testing.assert_close(found.cpu(), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gates_learn_under_a_frozen_pretrained_model(dtype):
    pytest.importorskip("transformers")
    from tiny_models import tiny_model, tiny_tokenizer

    collator = rulebound.Collator("addition", tiny_tokenizer())
    prior = rulebound.Prior(collator.task.relations, heads=4, layers=2)
    model = rulebound.attach(tiny_model().requires_grad_(False).to(DEVICE, dtype), collator.layout, prior)
    batch = collator([rulebound.Example("653+49", "702"), rulebound.Example("1+2", "3")])
    model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()}).loss.backward()
    assert prior.gates.grad.isfinite().all()
    assert prior.gates.grad.any()
    assert len(collator.predict(model, ["653+49"])) == 1


@pytest.mark.parametrize("recipe", ["default", "coupled-decoys"])
def test_training_on_a_gpu_follows_the_cpu(tmp_path, recipe):
    cpu, gpu = (
        rulebound.train("addition", recipe=recipe, out=tmp_path / device, settings=TINY, device=device)
        for device in ("cpu", "cuda")
    )
    assert gpu.metrics[-1]["loss"] == pytest.approx(cpu.metrics[-1]["loss"], rel=0.05)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("recipe", ["default", "coupled"])
def test_replayed_steps_give_the_losses_of_plain_ones(recipe, precision, compiled):
    settings = {"training.draw": "device", "training.steps": 30, "training.log_every": 1, "training.clip": 0.1}
    tuned = {"training.graphs": True, "training.compile": compiled, "training.precision": precision}
    trainers = [make_trainer("addition", recipe, own, device=DEVICE) for own in (settings, settings | tuned)]
    for trainer in trainers:
        trainer._train_stage()
    plain, replayed = ([entry["loss"] for entry in trainer.progress.metrics] for trainer in trainers)
    assert replayed == pytest.approx(plain, rel=0.01 if precision == "float32" else 0.1)


@pytest.mark.parametrize("length", [64, 192])
def test_very_low_scores_under_a_mask_give_no_nan(length):
    query, key, value = (
        torch.randn(2, 4, length, 64, device=DEVICE, dtype=torch.bfloat16).requires_grad_() for _ in range(3)
    )
    bias = torch.full((1, 1, length, length), -torch.inf, device=DEVICE, dtype=torch.bfloat16).triu(1) - 200
    attend(query, key, value, bias).sum().backward()
    assert all(part.grad.isfinite().all() for part in (query, key, value))


def test_the_host_does_not_wait_between_log_steps():
    settings = {"training.draw": "device", "training.graphs": True, "training.log_every": 1000}
    trainer = make_trainer("addition", "coupled", settings, device=DEVICE)
    for _ in range(20):
        trainer.step(0.01)
    trainer.progress.step = 1
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(19):
            trainer.step(0.01)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(trainer._unread).isfinite().all()


def test_workers_feed_a_gpu_and_it_scores_as_the_cpu_does(tmp_path):
    settings = {**TINY, "training.workers": 2, "evaluation.on_device": True}
    run = rulebound.train("multiplication", recipe="coupled", out=tmp_path, device=DEVICE, settings=settings)
    assert run.evaluate() == run.results["splits"]


def test_stacked_seeds_give_the_losses_that_they_give_alone():
    settings = {"training.steps": 5, "training.log_every": 1}
    alone, stacked = (
        [make_trainer("addition", "default", settings, seed, DEVICE) for seed in (0, 1)] for _ in range(2)
    )
    Stack(stacked).train()
    for one, other in zip(alone, stacked, strict=True):
        one._train_stage()
        expected = [entry["loss"] for entry in one.progress.metrics]
        assert [entry["loss"] for entry in other.progress.metrics] == pytest.approx(expected, rel=1e-3)
