import pytest
import torch
from helpers import random_model

from rulebound import Attention, Example, RuleboundError
from rulebound.certificate.checker import check
from rulebound.certificate.columns import ColumnProof
from rulebound.decoding.parts import runs_in_steps
from rulebound.nn.attention import ATTENTIONS
from rulebound.nn.readouts import READOUTS, Readout
from rulebound.tasks.arithmetic.addition import Addition

TASK = Addition()
ROWS = TASK.locate([Example(f"{number}+45", str(number + 45)) for number in range(100, 130)])


class Averaging(Attention):
    """It takes query i for token i, so it is wrong on any shortcut that leaves queries out."""

    def mix(self, query, key, value, bias):
        return value.cumsum(2) / torch.arange(1, query.shape[2] + 1)[:, None]


class Summing(Readout):
    def __init__(self, settings, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(settings.width, outputs.count)

    def forward(self, streams):
        return self.layer(streams.final.cumsum(1)[:, streams.first :])


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(ATTENTIONS, "averaging", Averaging)
    monkeypatch.setitem(READOUTS, "summing", Summing)


@pytest.mark.parametrize("choice", [{"attention": "averaging", "sharpness": 0.0}, {"readout": "summing"}])
def test_a_users_part_takes_no_shortcut_and_is_not_certified(choice):
    model = random_model(TASK, TASK.relations[2:5], 0, **choice)
    assert any(isinstance(module, Averaging | Summing) for module in model.modules())
    whole = model(ROWS, sparse=False)
    torch.testing.assert_close(model(ROWS, sparse=True), whole)
    for last in (1, 3):
        torch.testing.assert_close(model(ROWS, last=last), whole[:, -last:])
    assert not runs_in_steps(model)
    assert check(ColumnProof(TASK), model)[0].status == "unsupported"


def test_the_weights_of_a_users_attention_are_those_it_mixes_with():
    weights = random_model(TASK, None, 0, attention="averaging").attention_weights(ROWS)
    assert weights[0, 0, 0, 3, :5].tolist() == [0.25, 0.25, 0.25, 0.25, 0]


@pytest.mark.parametrize("part", ["attention", "readout"])
def test_an_unknown_name_is_refused(part):
    with pytest.raises(RuleboundError, match=f"no {part} named 'nothing'"):
        random_model(TASK, None, 0, **{part: "nothing"})


def test_dropout_draws_numbers_only_in_training_and_above_zero():
    plain, dropping = (random_model(TASK, None, 0, dropout=rate) for rate in (0.0, 0.5))
    before = torch.get_rng_state()
    assert torch.equal(dropping.eval()(ROWS), plain(ROWS))
    assert torch.equal(torch.get_rng_state(), before)
    alike = dropping.train()(ROWS[torch.zeros(30, dtype=torch.long), :], last=1)
    assert len(alike.unique(dim=0)) == 30
