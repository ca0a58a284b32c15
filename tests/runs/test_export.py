"""ONNX files against torch."""

import json
from random import Random

import pytest
import torch
from helpers import ROOT, TINY
from sampling import cases

import rulebound
from rulebound.runs.folder import Config
from rulebound.runs.train_run import train_run
from rulebound.tasks.strings.minesweeper import Minesweeper
from rulebound.training.recipe import bundled_recipe

onnxruntime = pytest.importorskip("onnxruntime")


def test_onnxruntime_adds_at_other_lengths_than_the_exported_one(adder_copy, command):
    outcome = command("export", adder_copy, "--json")
    assert outcome.code == 0, outcome.err
    result, run = json.loads(outcome.out), rulebound.load(adder_copy)
    session = onnxruntime.InferenceSession(result["out"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"]) == list(run.task.vocabulary)
    for digits, rows in ((1, 1), (200, 5)):
        coordinates, targets, _ = run.task.batch([run.task.draw(Random(row), digits) for row in range(rows)])
        (found,) = session.run(None, {name: getattr(coordinates, name).numpy() for name in result["inputs"]})
        torch.testing.assert_close(torch.from_numpy(found), run.model(coordinates), atol=1e-4, rtol=1e-4)
        assert found.argmax(-1)[:, -targets.shape[1] :].tolist() == targets.tolist()
    content = (adder_copy / "model.onnx").read_bytes()
    assert str(ROOT).encode() not in content
    for out in (adder_copy / "model.onnx", adder_copy / "model.safetensors"):
        again = command("export", adder_copy, "--out", out, *["--overwrite"] * (out.suffix != ".onnx"))
        assert (again.code, "exists already" in again.err) == (2, True)


ONE_LAYER = {"evaluation.lengths": [], "model.layers": 1}  # exporting takes seconds for each layer
KINDS = {
    **{name: ("addition", "coupled-narrow", {"positions.scheme": name}) for name in ("abacus", "rope-coupled", "fire")},
    "minesweeper": ("minesweeper", "default", {"training.pool": 0, "prior.aims": []}),
    "templatic": ("templatic", "default", {"model.layers": 2}),
    "taught": ("recall", "taught", {}),
    **{task: (task, "default", {"evaluation.lengths": []}) for task in ("horn", "gotu-f1")},
    "untied": ("gotu-f1", "query-key", {}),
    **{task: (task, "default", ONE_LAYER) for task in ("chains", "images", "text")},
}


@pytest.mark.parametrize("kind", cases(["abacus", "images"], KINDS))
def test_every_kind_of_model_is_exported(kind, tmp_path, monkeypatch):
    task, recipe, settings = KINDS[kind]
    monkeypatch.setattr(Minesweeper, "relations", Minesweeper.relations[::4])  # all nine differ only in their offsets
    chosen = bundled_recipe(task, recipe).updated({**TINY, "training.steps": 1, "evaluation.count": 1, **settings})
    result = rulebound.export(train_run(Config.new(chosen, 0), tmp_path))
    assert result["max_difference"] < 1e-4
    assert len(result["checked_lengths"]) > 1 or task in ("gotu-f1", "images")
