import pytest
import torch
from helpers import TINY

import rulebound
from rulebound import RuleboundError, RuleboundWarning
from rulebound.experiments.speed.training import make_trainer
from rulebound.nn.positions.schemes import SCHEMES
from rulebound.training.loop import DivergedError
from rulebound.training.stack import Stack, why_not_stacked

BRIEF = {"training.steps": 4, "training.log_every": 1, "training.batch_size": 6, "training.clip": 0.5}
NARROW = {"model.width": 16, "model.heads": 2, "model.head_width": 8, "model.feed_forward": 16}
BUNDLED = [name for name, kind in SCHEMES.items() if kind.__module__.startswith("rulebound.")]


def losses(trainer):
    return [entry["loss"] for entry in trainer.progress.metrics]


def sweep_file(folder, settings):
    lines = "\n".join(f'"{key}" = {value}' for key, value in {**TINY, **BRIEF, **settings}.items())
    (folder / "grid.toml").write_text(f'task = "addition"\nseeds = [0, 1, 2]\n[settings]\n{lines}')
    return folder / "grid.toml"


@pytest.mark.parametrize(
    ("task", "recipe", "settings"),
    [
        ("addition", "default", {}),
        ("addition", "default", {"model.layers": 2, "model.null_key": True, "data.padding": "none"}),
        ("addition", "coupled-decoys", NARROW),
        ("copy", "default", {"training.pool": 200, "training.batch_size": 64, "training.tolerance": 0.1}),
        ("multi-addition", "coupled", NARROW),
        *(("addition", "coupled", {**NARROW, "positions.scheme": name, "evaluation.lengths": []}) for name in BUNDLED),
    ],
)
def test_stacked_seeds_learn_as_they_do_alone(task, recipe, settings):
    alone, stacked = ([make_trainer(task, recipe, BRIEF | settings, seed) for seed in (0, 1)] for _ in range(2))
    assert why_not_stacked(stacked[0]) is None
    Stack(stacked).train()
    for one, other in zip(alone, stacked, strict=True):
        one._train_stage()
        assert losses(other) == pytest.approx(losses(one), rel=1e-3)
        assert other.optimiser.tensors().keys() == one.optimiser.tensors().keys()
    assert losses(alone[0]) != pytest.approx(losses(alone[1]), rel=1e-3)


def test_a_seed_that_diverges_spoils_no_other():
    sound, spoiled = ([make_trainer("addition", "coupled", BRIEF | NARROW, seed) for seed in (0, 1)] for _ in range(2))
    spoiled[0].model.readout.weight.data[0] = torch.nan
    Stack(sound).train()
    (stack := Stack(spoiled)).train()
    assert {place: type(error) for place, error in stack.errors.items()} == {0: DivergedError}
    assert losses(spoiled[1]) == losses(sound[1])


def test_a_stacked_sweep_gives_ordinary_runs_and_resumes_exactly(tmp_path, monkeypatch):
    file, step = sweep_file(tmp_path, {"training.checkpoint_seconds": 0}), Stack.step
    sizes = []

    def dying(self, number, rate):
        sizes.append(len(self.trainers))
        if len(sizes) == 7:
            raise KeyboardInterrupt
        step(self, number, rate)

    monkeypatch.setattr(Stack, "step", dying)
    monkeypatch.setattr("rulebound.reporting.page.render_report", lambda *_, **__: "")
    rows = rulebound.sweep(file, out=tmp_path / "whole", stack=2)["runs"]
    with pytest.raises(KeyboardInterrupt):
        rulebound.sweep(file, out=tmp_path / "cut", stack=2)
    assert rulebound.sweep(file, out=tmp_path / "cut", stack=2)["failed"] == 0
    assert sizes == [2] * 9
    for row in rows:
        whole, cut = (rulebound.load(tmp_path / name / row["run"]) for name in ("whole", "cut"))
        torch.testing.assert_close(cut.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
        assert (cut.seed, cut.metrics, bool(cut.model.prior.hardened)) == (row["seed"], whole.metrics, True)
        assert not (cut.path / "checkpoint.safetensors").exists()


def test_what_cannot_be_stacked_trains_one_by_one_and_failures_are_listed(tmp_path):
    file = sweep_file(tmp_path, {"model.dropout": 0.1, "training.learning_rate": 1e30})
    with pytest.warns(RuleboundWarning, match="one by one, since it has dropout"):
        rows = rulebound.sweep(file, out=tmp_path / "out", stack=3)["runs"]
    assert ["diverged" in row["error"] for row in rows] == [True] * 3
    with pytest.raises(RuleboundError, match="--stack must be from 1"):
        rulebound.sweep(file, out=tmp_path / "out", stack=0)
