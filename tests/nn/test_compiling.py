"""The checks run in a process of their own, because the shape checker that pytest installs cannot be traced."""

from functools import partial
from random import Random
from unittest.mock import patch

import pytest
import torch
from helpers import random_model
from processes import Python
from sampling import cases
from torch._dynamo.testing import CompileCounterWithBackend

from rulebound import Example, MaskPrior, Other, Prior, RuleboundError
from rulebound.experiments.speed.training import make_trainer
from rulebound.nn.positions.schemes import SCHEMES, PositionScheme, PositionSettings
from rulebound.nn.readouts import CopyHead
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.training import fixed_steps

BACKEND = "aot_eager"
SAMPLED = ("rope", "fire", "coupled")
TASK = Addition()
ROWS = TASK.locate([Example("123+45", "168"), Example("1+2", "3")])


def assert_compiles(model, batch=ROWS, **options):
    torch.compiler.reset()
    found = torch.compile(model, fullgraph=True, backend=BACKEND)(batch, **options)
    torch.testing.assert_close(found, model(batch, **options))
    return found


@torch.no_grad()
def check_position_scheme(scheme):
    positions = PositionScheme(PositionSettings(scheme=scheme), 1, 8, heads=2)
    assert_compiles(random_model(TASK, None, 0, positions=positions, feed_forward=0))


def check_prior_and_its_gradient():
    model = random_model(TASK, [*TASK.relations[2:4], Other()], 0, hardened=False, layers=2, feed_forward=0)
    gradients = [
        torch.autograd.grad(outputs.square().sum(), model.prior.gates)
        for outputs in (assert_compiles(model, last=3), model(ROWS, last=3))
    ]
    torch.testing.assert_close(*gradients)


@torch.no_grad()
def check_hardened_prior_and_prepared_batch():
    model = random_model(TASK, TASK.relations[2:5], 0, feed_forward=0)
    rows = TASK.locate([TASK.draw(Random(0), 60)])
    prepared = model.prepare(rows)
    assert prepared.layers[0].pattern.keys is not None
    torch.testing.assert_close(assert_compiles(model, prepared), assert_compiles(model, rows))
    with pytest.raises(RuleboundError, match="prepared already"):
        model(prepared, last=1)


@torch.no_grad()
def check_full_mask_and_copy_head():
    model = random_model(TASK, None, 0, feed_forward=0)
    model.prior = MaskPrior(torch.rand(1, 2, ROWS.length, ROWS.length) < 0.5)
    model.readout = CopyHead(model.embedder.tokens, prior=Prior([Other()], heads=1))
    assert_compiles(model.double())


def check_fixed_steps_in_bfloat16():
    """Each step is one graph, and a sharpness that moves makes no further ones."""
    settings = {"training.draw": "device", "training.precision": "bfloat16", "training.log_every": 1}
    settings |= {"training.steps": 20, "data.max_length": 1, "training.sharpen": [0.2, 0.9], "model.feed_forward": 0}
    torch.compiler.reset()
    counter, losses = CompileCounterWithBackend(BACKEND), []
    with patch.object(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True)):
        for compiled in (False, True):
            trainer = make_trainer("addition", "coupled-narrow", settings | {"training.compile": compiled})
            trainer.train()
            losses.append([entry["loss"] for entry in trainer.progress.metrics])
    assert counter.frame_count == 2
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


def test_forward_compiles_as_one_graph():
    printed, _ = Python(f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')").succeed()
    assert set(SAMPLED) <= set(printed.split())


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in cases(SAMPLED, SCHEMES):
        check_position_scheme(name)
        print(name)
    check_prior_and_its_gradient()
    check_hardened_prior_and_prepared_batch()
    check_full_mask_and_copy_head()
    check_fixed_steps_in_bfloat16()


def test_each_owner_of_a_method_has_its_own_limit_of_recompilations():
    graphs = []

    class Owner:
        def __init__(self, factor):
            self.factor = factor

        def work(self, values):
            return values * self.factor

    def count(graph, inputs):
        graphs.append(graph)
        return graph

    for factor in range(3):
        work = fixed_steps.compiled(Owner(factor).work, backend=count)
        assert [float(work(torch.ones(size)).sum()) for size in range(2, 6)] == [factor * size for size in range(2, 6)]
    assert len(graphs) == 12
