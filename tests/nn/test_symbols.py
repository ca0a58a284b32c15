import pytest
import torch
from torch import nn

import rulebound
from rulebound import Attention, RuleboundError, SymbolRows, measure_collapse
from rulebound.nn.attention import KeyValueCache
from rulebound.training.loop import Trainer

IDS = [2, 3, 7]


def train(policy, steps, tied=True, **options):
    """The rows after each step of AdamW with decay, in a model of a user's own."""
    torch.manual_seed(0)
    embedding, readout = nn.Embedding(10, 6), nn.Linear(6, 10, bias=False)
    if tied:
        readout.weight = embedding.weight
    model = nn.Sequential(embedding, readout)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.5)
    SymbolRows([embedding, readout], IDS, policy, **options).attach(optimiser)
    history = [torch.stack([embedding.weight, readout.weight]).detach()]
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(torch.arange(10)), torch.arange(10).roll(1)).backward()
        optimiser.step()
        history.append(torch.stack([embedding.weight, readout.weight]).detach())
    return torch.stack(history)


@pytest.mark.parametrize("tied", [True, False])
def test_frozen_rows_are_bit_identical_and_the_others_learn(tied):
    history = train("frozen", 20, tied)
    moved = (history[-1] != history[0]).any(-1)
    assert moved.tolist() == [[row not in IDS for row in range(10)]] * 2


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    ("policy", "steps"), [("trainable", []), ("reset", [3, 6, 9]), ("temporary", [3, 6]), ("fresh", [*range(1, 11)])]
)
def test_rows_are_drawn_again_when_due(policy, steps, tied):
    history = train(policy, 10, tied, every=3, until=6, norm=2.0)
    jumped = history.diff(dim=0).norm(dim=-1) > 0.2
    assert jumped.nonzero().tolist() == [[step - 1, side, row] for step in steps for side in (0, 1) for row in IDS]
    assert history[steps][:, :, IDS].norm(dim=-1).allclose(torch.tensor(2.0))


@pytest.mark.parametrize(("ids", "policy"), [([10], "frozen"), ([], "frozen"), ([-1], "reset"), ([1], "thawed")])
def test_bad_policies(ids, policy):
    with pytest.raises(RuleboundError):
        SymbolRows(nn.Embedding(10, 4), ids, policy)


@pytest.mark.parametrize(
    "mistake",
    [
        {"ids": torch.arange(10) > 7},
        {"ids": torch.tensor([1.5])},
        {"modules": []},
        {"modules": nn.Sequential(nn.Embedding(10, 4))},
        {"norm": 0.0},
    ],
)
def test_bad_arguments(mistake):
    with pytest.raises(RuleboundError):
        SymbolRows(**{"modules": nn.Embedding(10, 4), "ids": IDS} | mistake)


@pytest.mark.parametrize("sparse", [True, False])
def test_frozen_rows_keep_a_checkpoint_that_is_loaded_later(sparse):
    embedding, saved = nn.Embedding(10, 4, sparse=sparse), nn.Embedding(10, 4)
    optimiser = (torch.optim.SparseAdam if sparse else torch.optim.AdamW)(embedding.parameters())
    SymbolRows(embedding, torch.tensor(IDS)).attach(optimiser)
    embedding.load_state_dict(saved.state_dict())
    embedding(torch.arange(10)).sum().backward()
    optimiser.step()
    assert (embedding.weight == saved.weight).all(1).nonzero()[:, 0].tolist() == IDS


@pytest.mark.parametrize("policy", ["frozen", "reset", "fresh"])
def test_policies_survive_resuming(policy, tmp_path, monkeypatch):
    settings = {"training.steps": 8, "training.checkpoint_seconds": 0, "evaluation.count": 1, "model.tied": False}
    settings |= {"symbols.policy": policy, "symbols.every": 3}
    monkeypatch.setattr("rulebound.api.report", lambda run: None)
    whole = rulebound.train("chains", out=tmp_path / "whole", settings=settings)
    step = Trainer.step

    def interrupted(self, *arguments):
        if self.progress.step == 4:
            raise KeyboardInterrupt
        step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", interrupted)
        rulebound.train("chains", out=tmp_path / "broken", settings=settings)
    resumed = rulebound.train("chains", out=tmp_path / "broken", resume=True)
    assert (resumed.path / "model.safetensors").read_bytes() == (whole.path / "model.safetensors").read_bytes()
    assert resumed.metrics == whole.metrics


def test_the_measures_equal_their_definitions():
    torch.manual_seed(0)
    rows, used = torch.randn(7, 5, dtype=torch.float64) / 3 + 1, torch.randn(40, 5, dtype=torch.float64)

    def cosine(rows):
        return float(torch.cosine_similarity(rows[:, None], rows, dim=-1)[~torch.eye(7, dtype=torch.bool)].mean())

    spreads = [float(some.var(0, correction=0).sum().sqrt()) for some in (rows, used)]
    expected = [
        cosine(rows),
        cosine(rows - used.mean(0)),
        spreads[0],
        spreads[0] / spreads[1],
        float(rows.norm(dim=1).mean()),
    ]
    assert list(measure_collapse(rows, used).values()) == pytest.approx(expected)


def test_the_contraction_lemma():
    """Under gradient descent with decay, two rows that are never targets approach each other at a bounded rate."""
    torch.manual_seed(0)
    rate, decay, radius = 0.1, 0.1, 2.0
    features = radius * nn.functional.normalize(torch.randn(64, 16, dtype=torch.float64), dim=1)
    targets, weights = torch.randint(8, (64,)), torch.randn(16, 16, dtype=torch.float64, requires_grad=True)
    start = measure_collapse(weights[8:], weights[:8])
    for _ in range(500):
        logits = features @ weights.T
        loss = nn.functional.cross_entropy(logits, targets) + decay / 2 * weights.square().sum()
        (gradient,) = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            before, chances = weights[8] - weights[9], logits.softmax(1)[:, 8:10]
            weights -= rate * gradient
            after = weights[8] - weights[9]
            between = (chances[:, 0] - chances[:, 1]) / (features @ before)
            curvature = features.T @ (between[:, None] * features) / len(features)
            torch.testing.assert_close(
                after, (1 - rate * decay) * before - rate * curvature @ before, atol=1e-12, rtol=0
            )
            lowest = 1 - rate * decay - rate * radius**2 * chances.max()
            assert lowest <= after.norm() / before.norm() <= 1 - rate * decay
    end = measure_collapse(weights[8:], weights[:8])
    assert end["spread"] <= start["spread"] * (1 - rate * decay) ** 500


def test_identity_attention_follows_its_formula_on_every_path():
    torch.manual_seed(0)
    attention = Attention(8, 2, 4, identity=True).double()
    nn.init.normal_(attention.identity_score)
    nn.init.normal_(attention.identity_value)
    hidden, bias = torch.randn(1, 5, 8, dtype=torch.float64), torch.randn(1, 2, 5, 5, dtype=torch.float64)
    query, key, value = (layer(hidden[0]).view(5, 2, 4) for layer in (attention.query, attention.key, attention.value))
    own, mixed = 0, []
    for head in range(2):
        scores = query[:, head] @ key[:, head].T / 2 + attention.identity_score[head] * hidden[0] @ hidden[0].T / 8**0.5
        weights = (scores + bias[0, head]).softmax(-1)
        mixed.append(weights @ value[:, head])
        own = own + attention.identity_value[head] * weights @ hidden[0]
    expected = (attention.output(torch.cat(mixed, 1)) + own)[None]
    for options in ({}, {"keys": torch.arange(5).expand(1, 5, 5)}, {"cache": KeyValueCache(5)}):
        torch.testing.assert_close(attention(hidden, bias, **options), expected)


def test_rows_of_low_rank_leave_the_other_dimensions_free():
    table = torch.nn.Embedding(6, 8)
    others = table.weight[:2].clone()
    SymbolRows(table, range(2, 6), "fresh", norm=2.0, rank=3).after_step()
    assert table.weight[2:, :3].norm(dim=1).tolist() == pytest.approx([2] * 4)
    assert not table.weight[2:, 3:].any() and table.weight[:2].equal(others)
    with pytest.raises(RuleboundError, match="from 1 to their width, 8"):
        SymbolRows(table, [0], rank=9)
