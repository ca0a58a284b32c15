"""The bound on rounding, held against arithmetic of 60 digits and against every way in which float32 is computed."""

import copy
import math
from random import Random

import mpmath
import pytest
import torch
from helpers import Scramble, random_model
from random_tasks import random_settings
from sampling import cases
from torch import nn

from rulebound import Answer, Field, Format, KeyIn, Offset
from rulebound.certificate.enclosures import Arithmetic, Enclosure, exact
from rulebound.certificate.rounding import with_bounds
from rulebound.nn.readouts import TiedReadout

BITS = ("0", "1")
TASK = Scramble(
    Format(fields=[Field(name=name, symbols=BITS) for name in "ab"], separators=["+"], answer=Answer(symbols=BITS))
)


@pytest.mark.parametrize("seed", range(cases(24, 400)))
def test_no_way_of_computing_a_logit_leaves_its_bound(seed):
    random = Random(seed)
    options = random_settings(random) | {"width": random.choice([8, 33]), "value_scale": random.choice([1.0, 30.0])}
    options["query_key_scale"] = random.choice([1.0, 5.0])
    model = random_model(TASK, [Offset(0), Offset(1) & KeyIn("a", "b"), KeyIn("opening")], seed, **options).eval()
    if seed % 4 == 0:
        model.readout = TiedReadout(model.embedder.tokens, 3.0)
    model = model.to(torch.bfloat16 if seed % 8 == 7 else torch.float32).requires_grad_(False)
    coordinates = TASK.batch(TASK.examples(6, 5)).coordinates
    for goal in (math.inf, 0.0):
        middle, bound = with_bounds(model, goal)(coordinates, sparse=seed % 2 == 0).chunk(2, -1)
        torch.testing.assert_close(middle, copy.deepcopy(model).double()(coordinates), atol=1e-5, rtol=1e-5)
        for sparse in (False, True):
            assert ((model(coordinates, sparse=sparse) - middle).abs() <= bound).all()
    if seed % 8 != 7 and options["layers"] == options["query_key_scale"] == options["value_scale"] == 1:
        assert bound.median() < 0.01 * middle.abs().max()  # or the bound would say nothing


def precise(name, row, weight):
    """The operation in 60 digits."""
    row = [mpmath.mpf(value) for value in row.tolist()]
    if name == "linear":
        return [mpmath.fdot(row, own) for own in weight.tolist()]
    if name == "gelu":
        return [value * mpmath.ncdf(value) for value in row]
    if name == "relu":
        return [max(value, 0) for value in row]
    if name == "layer":
        row = [value - mpmath.fsum(row) / len(row) for value in row]
    return [value / mpmath.sqrt(mpmath.fdot(row, row) / len(row) + mpmath.mpf(1e-6)) for value in row]


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("name", ["linear", "gelu", "relu", "rms", "layer"])
@torch.no_grad()
def test_an_enclosure_holds_the_exact_and_the_rounded_result_at_the_corners_of_its_input(name, noise):
    torch.manual_seed(0)
    arithmetic = Arithmetic(torch.float32)
    layers = {"linear": nn.Linear(6, 6, False), "gelu": nn.GELU(), "relu": nn.ReLU()}
    layer = (layers | {"rms": nn.RMSNorm(6, 1e-6), "layer": nn.LayerNorm(6, 1e-6)})[name]
    wide = copy.deepcopy(layer).double()
    for scale, share in [(1e-4, 0.0), (1.0, 0.0), (1e4, 0.0), (1.0, 1e-4), (1.0, 0.1), (0.05, 1.0)]:
        middle, radius = (scale * torch.randn(1, 6)).double(), (scale * share * torch.rand(1, 6)).double()
        value = Enclosure(middle, 1.001 * radius + 1e-7 * middle.abs() * (share > 0))
        value = value.as_noise() if noise else value
        if name in ("gelu", "relu"):
            result = getattr(arithmetic, name)(value)
        else:
            result = (arithmetic.linear if name == "linear" else arithmetic.norm)(value, wide)
        reach = result.reach[0].nan_to_num(math.inf)
        for _ in range(8):
            corner = (middle + radius * torch.randn(1, 6).sign()).float()
            assert ((layer(corner)[0] - result.middle[0]).abs() <= reach).all()
            with mpmath.workdps(60):
                values = precise(name, corner[0], getattr(layer, "weight", None))
                assert all(
                    abs(one - float(own)) <= float(most)
                    for one, own, most in zip(values, result.middle[0], reach, strict=True)
                )


def test_a_sum_in_its_worst_order_stays_inside_and_comes_near_the_bound():
    terms = torch.tensor([1.0, *[2.0**-24] * 200])  # each small one is lost when added to the first
    total = terms[0]
    for term in terms[1:]:
        total = total + term
    summed = Arithmetic(torch.float32).dot(exact(terms.double()), exact(torch.ones(201).double()), 0, 201)
    assert 0.9 * summed.radius < summed.middle - total <= summed.radius


def test_what_may_overflow_has_no_bound():
    huge = exact(torch.tensor([1e30], dtype=torch.float64))
    assert Arithmetic(torch.float32).multiply(huge, huge).radius.isinf().all()
