"""The bundled attentions against naive loops over their formulas, and the interface that they stand on."""

import math

import pytest
import torch
from pydantic import Field
from torch import nn

import rulebound
from rulebound import Attention, ModelSettings, RuleboundError
from rulebound.nn.attention import ATTENTIONS
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

QUICK = {"data.max_length": 3, "training.steps": 2, "evaluation.lengths": [4], "evaluation.count": 2, "model.width": 16}
LENGTH, WIDTH, HEADS, HEAD_WIDTH = 6, 8, 2, 4


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def softmax(scores):
    total = sum(map(math.exp, scores.values()))
    return {key: math.exp(score) / total for key, score in scores.items()}


def stick_breaking(part, head, i, s, bias, x, query):
    z = {j: s[j] + bias[j] for j in bias if j < i}
    return {j: sigmoid(z[j]) * math.prod(1 - sigmoid(z[k]) for k in z if k > j) for j in z}


def forget_gate(part, head, i, s, bias, x, query):
    gates = [sigmoid(float(part.gate(row)[head])) for row in x]
    return softmax({j: s[j] + bias[j] + sum(map(math.log, gates[j + 1 : i + 1])) for j in bias})


def cope(part, head, i, s, bias, x, query):
    scores = {}
    for j in bias:
        position = min(2, sum(sigmoid(s[k] + bias[k]) for k in bias if k >= j))
        row = part.table[:, math.floor(position)].lerp(part.table[:, math.ceil(position)], position % 1)
        scores[j] = s[j] + bias[j] + float(query @ row)
    return softmax(scores)


def threshold_relative(part, head, i, s, bias, x, query):
    left, gate = [j for j in bias if s[j] + 2 > 0], sigmoid(float(part.gate(x[i])[head]))
    return softmax({j: s[j] + bias[j] + sum(k >= j for k in left) * math.log(gate) for j in left})


def scalable_softmax(part, head, i, s, bias, x, query):
    return softmax({j: float(part.scale[head]) * math.log(len(bias)) * s[j] + bias[j] for j in bias})


FORMULAS = {
    one.__name__.replace("_", "-"): one
    for one in (stick_breaking, forget_gate, cope, threshold_relative, scalable_softmax)
}


def made(name, seed):
    torch.manual_seed(seed)
    kind = ATTENTIONS[name]
    part = kind(
        WIDTH, HEADS, HEAD_WIDTH, settings=kind.settings_type(**({"cope_positions": 3} if name == "cope" else {}))
    )
    for parameter in part.parameters():
        parameter.data.normal_(std=0.6)
    return part.double(), torch.randn(1, LENGTH, WIDTH, dtype=torch.float64)


@pytest.mark.parametrize("with_prior", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_an_attention_follows_its_formula(name, with_prior):
    part, x = made(name, with_prior)
    bias = torch.full((1, HEADS, LENGTH, LENGTH), -math.inf, dtype=torch.float64).triu(1)
    if with_prior:
        bias = (bias - torch.rand_like(bias)).masked_fill(
            (torch.rand_like(bias) < 0.3) & ~torch.eye(LENGTH).bool(), -math.inf
        )
    part(x, bias).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in part.parameters())
    with torch.no_grad():
        query, key, value = (layer(x[0]).view(LENGTH, HEADS, -1) for layer in (part.query, part.key, part.value))
        weights = torch.zeros(HEADS, LENGTH, LENGTH, dtype=torch.float64)
        for head in range(HEADS):
            for i in range(LENGTH):
                asking = query[i, head] / math.sqrt(HEAD_WIDTH)
                visible = {j: one for j, one in enumerate(bias[0, head, i].tolist()) if one > -math.inf}
                for j, weight in FORMULAS[name](
                    part, head, i, (key[:, head] @ asking).tolist(), visible, x[0], asking
                ).items():
                    weights[head, i, j] = weight
        torch.testing.assert_close(
            part(x, bias)[0], part.output(torch.einsum("hij,jhd->ihd", weights, value).flatten(1))
        )
        torch.testing.assert_close(part.weights(x, bias)[0], weights)


@pytest.mark.parametrize("padding", [0, 2])
@torch.no_grad()
def test_the_lstm_follows_its_formula_and_skips_padding(padding):
    part, x = made("lstm", 0)
    bias = torch.full((1, 1, LENGTH, LENGTH), -math.inf, dtype=torch.float64).triu(1)
    bias[..., :padding] = -math.inf
    lstm, states = part.lstm, []
    state = cell = torch.zeros(HEADS * HEAD_WIDTH, dtype=torch.float64)
    for row in x[0, padding:]:
        gates = lstm.weight_ih_l0 @ row + lstm.bias_ih_l0 + lstm.weight_hh_l0 @ state + lstm.bias_hh_l0
        enter, keep, new, leave = gates.chunk(4)
        cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
        states.append(state := leave.sigmoid() * cell.tanh())
    torch.testing.assert_close(part(x, bias)[0, padding:], part.output(torch.stack(states)))


@pytest.mark.parametrize("name", [*FORMULAS, "lstm"])
def test_an_attention_goes_with_a_prior_or_says_why_not(name):
    recipe = bundled_recipe("addition").updated({"model.attention": name})
    task = recipe.make_task()
    if name == "lstm":
        with pytest.raises(RuleboundError, match="lstm cannot go with a prior: it has no keys"):
            build_model(recipe, task, 0)
        return
    model = build_model(recipe, task, 0)
    task.loss(model, task.batch([rulebound.Example("653+49", "702")])).backward()
    assert model.prior.gates.grad.any()
    assert model.prior.gates.grad.isfinite().all()


@pytest.fixture
def registry(monkeypatch):
    before = dict(ATTENTIONS)
    ATTENTIONS.pop("gated", None)  # which the manual's examples register too
    yield
    ATTENTIONS.clear()
    ATTENTIONS.update(before)


class GatedSettings(ModelSettings):
    gate_start: float = Field(default=1.0, gt=0)


class Gated(Attention):
    settings_type = GatedSettings

    def setup(self):
        self.gate = nn.Linear(self.width, self.head_width)
        self.start = self.settings.gate_start * (self.layer + 1)

    def attend(self, inputs, query, key, value, bias):
        return self.mix(query, key, value, bias) * (self.gate(inputs) + self.start).sigmoid()[:, None]


def test_an_attention_has_parameters_settings_and_its_layer_and_reopens(registry, tmp_path):
    rulebound.register("gated")(Gated)
    settings = QUICK | {"model.attention": "gated", "model.gate_start": 2.0}
    trained = rulebound.train("copy", recipe="vanilla", settings=settings, out=tmp_path)
    run = rulebound.load(tmp_path)
    assert [block.attention.start for block in run.model.blocks] == [2.0, 4.0]
    assert run.predict("123", guess=True) == trained.predict("123", guess=True)
    with pytest.raises(RuleboundError, match=r"model\.gate_start"):
        bundled_recipe("copy", "vanilla").updated(settings | {"model.gate_start": 0})
    assert "model.gate_start" not in bundled_recipe("copy", "vanilla").updated({"model.gate_start": 2.0}).flattened()


class ForgetsTheMask(Attention):
    def mix(self, query, key, value, bias):
        return (query @ key.mT).softmax(-1) @ value


class PoolsTheRow(Attention):
    def setup(self):
        self.share = nn.Parameter(torch.zeros(()))  # so it is harmless until trained

    def attend(self, inputs, query, key, value, bias):
        return self.mix(query, key, value + self.share * value.mean(2, keepdim=True), bias)


class SeesOneAhead(Attention):
    def attend(self, inputs, query, key, value, bias):
        return self.mix(query, key.roll(-1, 2), value, bias)


class ForgetsItInTraining(Attention):
    def mix(self, query, key, value, bias):
        return (query @ key.mT + (0 if self.training else bias)).softmax(-1) @ value


class MixesMaskedScores(Attention):
    def mix(self, query, key, value, bias):
        return ((query @ key.mT + bias) * -1).softmax(-1) @ value


class NumbersByTheNextToken(rulebound.PositionScheme):
    def number(self, coordinates):
        return coordinates.tokens.roll(-1, 1)[..., None]

    def embedding(self, ids):
        return (ids * torch.arange(self.width)).sin()


@pytest.mark.parametrize(
    ("kind", "key", "cause"),
    [(MixesMaskedScores, "model.attention", "gives NaN"), (NumbersByTheNextToken, "positions.scheme", "reads later")],
)
def test_other_slips_are_named_before_training(registry, tmp_path, kind, key, cause):
    rulebound.register("slips")(kind)
    with pytest.raises(RuleboundError, match=f"{kind.__name__} {cause}"):
        rulebound.train("copy", recipe="vanilla", settings=QUICK | {key: "slips"}, out=tmp_path / "run")


@pytest.mark.parametrize("kind", [ForgetsTheMask, PoolsTheRow, SeesOneAhead, ForgetsItInTraining])
def test_a_part_that_reads_later_tokens_is_refused_by_name(registry, tmp_path, kind):
    rulebound.register("peeks")(kind)
    with pytest.raises(RuleboundError, match=f"{kind.__name__} reads later tokens"):
        rulebound.train("copy", recipe="vanilla", settings=QUICK | {"model.attention": "peeks"}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_users_class_may_take_a_bundled_name_but_their_runs_never_mix(registry, tmp_path):
    rulebound.train("copy", recipe="vanilla", settings=QUICK | {"model.attention": "stick-breaking"}, out=tmp_path)

    @rulebound.register("stick-breaking")
    class Mine(Attention):
        def mix(self, query, key, value, bias):
            return (query @ key.mT + bias).sigmoid() @ value

    assert ATTENTIONS["stick-breaking"] is Mine
    with pytest.raises(RuleboundError, match="bundled"):
        rulebound.load(tmp_path)
