import pytest
import torch

import rulebound
from rulebound import Attention, Example, KeyIn, PositionScheme, Readout, Relation, RuleboundError, TextTask
from rulebound.nn.attention import ATTENTIONS
from rulebound.nn.positions.schemes import SCHEMES
from rulebound.nn.readouts import READOUTS
from rulebound.tasks.registry import import_task

SMALL = {"training.steps": 1, "model.width": 16, "model.heads": 2, "model.head_width": 8, "evaluation.count": 1}


class Echo(TextTask):
    symbols = "ab"

    def draw(self, random, length):
        text = "".join(random.choices(self.symbols, k=length))
        return Example(text, text)


class Distance(Relation):
    def holds(self, query, key):
        return query.positions - key.positions

    def describe(self):
        return "distance"


class Textbook(Attention):
    def mix(self, query, key, value, bias):
        return (query @ key.mT + bias).softmax(-1) @ value


class Head(Readout):
    def __init__(self, settings, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(settings.width, outputs.count)


@pytest.mark.parametrize(
    ("base", "method", "function", "message"),
    [
        (PositionScheme, "score_biases", lambda *_: 0, "Slip gives no signal"),
        (PositionScheme, "score_bias", lambda _, q, k, layer: q - k, r"heads, queries, keys\), here \(3, 2, .* \(3, "),
        (PositionScheme, "embedding", lambda _, ids: ids.expand(-1, -1, 7), r"here \(3, \d+, 16\), .* \(3, \d+, 7\)"),
        (PositionScheme, "embedding", lambda *_: None, "Slip.embedding .* returned NoneType"),
        (PositionScheme, "rotation", lambda _, ids, width: ids * torch.ones(width), r"\d+, 4\), .* \(3, \d+, 8\)"),
        (PositionScheme, "bias", lambda _, q, k, layer: 0, "Slip.bias replaces .* Did you mean `score_bias`"),
        (Attention, "mixx", lambda *_: 0, "Slip overrides no method"),
        (Head, "forward", lambda self, streams: self.layer(streams.final), r"Slip.forward .* here \(3, 2, \d+\)"),
        (Head, "forward", lambda _, streams: streams.final[:, streams.first :], r"returned \(3, 2, 16\)"),
    ],
)
def test_a_slip_is_named_before_training(monkeypatch, tmp_path, base, method, function, message):
    registry, key = {
        PositionScheme: (SCHEMES, "positions.scheme"),
        Attention: (ATTENTIONS, "model.attention"),
        Head: (READOUTS, "model.readout"),
    }[base]
    monkeypatch.setitem(registry, "slip", type("Slip", (base,), {method: function, "__module__": __name__}))
    with pytest.raises(RuleboundError, match=message):
        rulebound.train(Echo, settings=SMALL | {key: "slip"}, out=tmp_path / "run")


def test_a_relation_must_be_boolean(monkeypatch, tmp_path):
    monkeypatch.setattr(Echo, "relations", [KeyIn("input") & Distance()])
    with pytest.raises(RuleboundError, match=r"Distance.holds must return torch.bool.* not torch.int64"):
        rulebound.train(Echo, recipe="prior", settings=SMALL, out=tmp_path / "run")


@pytest.mark.parametrize("relations", [Distance(), [Distance]])
def test_relations_must_be_a_list_of_instances(monkeypatch, relations):
    monkeypatch.setattr(Echo, "relations", relations)
    with pytest.raises(RuleboundError, match="Echo must define relations as a list of instances"):
        import_task(Echo)


def test_a_textbook_mix_equals_ours_where_a_query_has_no_key():
    torch.manual_seed(0)
    ours, theirs = Attention(8, 2, 4), Textbook(8, 2, 4)
    theirs.load_state_dict(ours.state_dict())
    hidden, bias = torch.randn(3, 5, 8), torch.full((1, 1, 5, 5), -torch.inf).triu(-1).requires_grad_()
    results = []
    for attention in (ours, theirs):
        mixed = attention(hidden, bias)
        gradients = torch.autograd.grad(mixed.square().sum(), [bias, *attention.parameters()])
        results.append([mixed, attention.weights(hidden, bias), *gradients])
    torch.testing.assert_close(*results)
