"""Looking at a model during training, through callbacks, and afterwards, through `inspect` and a notebook."""

import json
import math
import shutil
from random import Random
from xml.etree import ElementTree

import pytest
import torch
from helpers import ROOT, TINY

import rulebound
from rulebound import Example, RuleboundError
from rulebound.analysis.inspection import inspect_model
from rulebound.experiments.studies.machine_rules import FORMATS
from rulebound.nn.ensemble import members_of
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

SMALL = {"model.width": 16, "model.feed_forward": 16, "training.log_every": 4}
PLAIN = TINY | SMALL | {"model.dropout": 0.1, "data.max_length": 3}
WORDS = [(f"{a}{b}{c}", f"{a} {b}{c}") for a in "ptkm" for b in "aeio" for c in "nslr"]


@pytest.fixture(scope="module", autouse=True)
def _no_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rulebound.api.report", lambda run: None)
        yield


def copier(folder, *callbacks, **options):
    return rulebound.train("copy", recipe="coupled", out=folder, settings=PLAIN, callbacks=callbacks, **options)


def weights(run):
    return (run.path / "model.safetensors").read_bytes()


def stop_at(*steps):
    return lambda state: state.step in steps and state.stop("<b>enough")


@pytest.fixture(scope="module")
def unwatched(tmp_path_factory):
    return copier(tmp_path_factory.mktemp("unwatched"))


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    """Two members, of which the second reads backwards, and what a callback saw of them."""
    seen = []
    settings = SMALL | {"model.layers": 1, "training.steps": 20, "training.members": 2, "data.beam": 1}
    callbacks = [stop_at(4, 12), lambda state: seen.append((state.step, state.member, *state.predict(["pan"])))]
    folder = tmp_path_factory.mktemp("ensemble")
    return rulebound.train(WORDS, approximate=True, out=folder, settings=settings, callbacks=callbacks), seen


@pytest.fixture(scope="module")
def dates(tmp_path_factory):
    rows, settings = FORMATS["dates"].rows(Random(0), 30), {"training.steps": 500, "training.log_every": 60}
    return rulebound.train(rows, out=tmp_path_factory.mktemp("dates"), settings=settings, callbacks=[stop_at(60)])


def test_callbacks_see_each_logged_step_and_cannot_change_training(unwatched, tmp_path):
    seen, states = [], []

    def meddle(state):
        seen.append((dict(state.metrics), state.predict(["12", "345"]), state.model.readout.weight.clone()))
        state.metrics["loss"] = 0.0
        state.model.readout.weight.data.normal_()

    run = copier(tmp_path, meddle, states.append)
    assert weights(run) == weights(unwatched)
    assert [metrics for metrics, *_ in seen] == run.metrics == unwatched.metrics
    assert [state.step for state in states] == [1, 4, 8, 12]
    assert seen[-1][1] == run.predict(["12", "345"], guess=True)
    assert seen[-1][2].equal(run.model.readout.weight)
    assert not any(isinstance(getattr(states[0], name), rulebound.Task) for name in dir(states[0]) if name[0] != "_")
    assert run.results["stopped"] is None
    with pytest.raises(RuleboundError, match="gone on since step 1"):
        states[0].stop()


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failing_callback_loses_no_step(unwatched, tmp_path, failure):
    def fail(state):
        if state.step == 8:
            raise failure

    with pytest.raises(failure, match="saved at step 8"):
        copier(tmp_path, fail)
    steps = []
    run = copier(tmp_path, lambda state: steps.append(state.step), resume=True)
    assert (steps, weights(run), run.metrics) == ([12], weights(unwatched), unwatched.metrics)


def test_a_stopped_run_is_whole_and_has_no_feedback(tmp_path):
    settings = {"training.log_every": 2, "feedback.rounds": 2, "evaluation.lengths": [3], "evaluation.count": 4}
    rulebound.train("parity", out=tmp_path, settings=settings, callbacks=[stop_at(4)])
    run = rulebound.train("parity", out=tmp_path, resume=True)
    assert run.results["stopped"] == {"step": 4, "reason": "<b>enough"}
    assert (run.results["steps"], run.results["feedback"], run.is_changed) == (4, None, False)
    assert run.model.prior.hardened
    assert run.certify().min_margin == run.results["certificate"]["min_margin"]
    assert "after step 4. &lt;b&gt;enough" in run._repr_html_()


def test_a_run_from_a_file_stops_and_gets_its_verdict(dates):
    assert (dates.results["steps"], dates.results["stopped"]["step"]) == (60, 60)
    assert dates.results["hypothesis"] == "machine"


def test_a_stop_ends_one_member_of_an_ensemble(ensemble):
    run, seen = ensemble
    assert [one[:2] for one in seen] == [(1, 0), (4, 0), (8, 1), (12, 1)]
    assert [stop["step"] for stop in run.results["stops"]] == [4, 12]
    assert len(members_of(run.model)) == 2


@pytest.mark.parametrize(("callbacks", "message"), [(print, "a list"), ([3], r"callbacks\[0\]"), ([print], "torchrun")])
def test_callbacks_that_cannot_work_are_refused_at_once(tmp_path, monkeypatch, callbacks, message):
    monkeypatch.setattr("rulebound.training.callbacks.launched_ranks", lambda: 2)
    with pytest.raises(RuleboundError, match=message):
        rulebound.train("copy", out=tmp_path / "run", callbacks=callbacks)
    assert not (tmp_path / "run").exists()


@torch.no_grad()
def test_inspection_agrees_with_attention_written_out(tmp_path):
    recipe = bundled_recipe("addition", "vanilla").updated(SMALL | {"model.layers": 2}).completed()
    task = recipe.make_task()
    model = build_model(recipe, task, 0).eval()
    seen = inspect_model(model, task, "57+8", "65", 0)
    assert ("".join(seen.tokens), seen.answer) == ("$57+08=560", "65")
    row = task.locate([Example("57+8", "65")])[:, :-1]
    torch.testing.assert_close(seen.residual[0], model.embed(row)[0])
    torch.testing.assert_close(model.read(seen.residual[-1:]), model(row))
    later = torch.full((row.length, row.length), -math.inf).triu(1)
    for layer, block in enumerate(model.blocks):
        normed, own = block.norm(seen.residual[layer]), block.attention
        parts = [part(normed).chunk(own.heads, -1) for part in (own.query, own.key, own.value)]
        for head, (query, key, value) in enumerate(zip(*parts, strict=True)):
            expected = (own.sharpness * query @ key.T / math.sqrt(key.shape[1]) + later).softmax(-1)
            torch.testing.assert_close(seen.attention[layer, head], expected)
            torch.testing.assert_close(seen.head_outputs[layer, head], expected @ value)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@torch.no_grad()
def test_inspection_of_a_hardened_model_is_what_its_sparse_path_computes(adder):
    text = "95" * 30 + "+" + "7" * 55
    seen = adder.inspect(text)
    assert seen.answer == str(int("95" * 30) + int("7" * 55))
    row = adder.task.locate([Example(text, seen.answer)])[:, : len(seen.tokens)]
    sparse = adder.model(row, sparse=True)
    torch.testing.assert_close(adder.model.read(seen.residual[-1:]), sparse, atol=1e-3, rtol=1e-3)
    assert int((seen.attention[0, :, -5] > 0).sum(-1).max()) < 10


def test_runs_from_files_are_inspected_on_their_own_answers(dates, ensemble):
    window = rulebound.load(ROOT / "tests" / "stored" / "run-1-file")
    for run in (dates, window):
        text, answer = run.task.rows[0]
        own, given = run.inspect(f" {text} "), run.inspect(text, answer)
        assert (own.answer, given.answer) == (answer, answer)
        assert own.tokens == given.tokens
        assert own.attention.equal(given.attention)
    forwards, backwards = (ensemble[0].inspect("pan", "p an", member=member) for member in (0, 1))
    assert (forwards.tokens[1:4], backwards.tokens[1:4]) == (list("pan"), list("nap"))
    assert ensemble[0].inspect("pan").tokens[:6] == forwards.tokens[:6]
    with pytest.raises(RuleboundError, match="writes out its steps"):
        dates.inspect(dates.task.rows[0].input, "1")
    with pytest.raises(RuleboundError, match="cannot write"):
        ensemble[0].inspect("pan", "q")


PROBLEM = json.dumps({"rules": [[["rain"], "wet"]], "facts": ["rain"], "query": "wet"})


@pytest.mark.parametrize(
    ("name", "changes", "text", "token"),
    [
        ("multi-addition", {}, "12+7+30", "+"),
        ("gotu-f1", {}, "1 -1 " * 7 + "1", "register"),
        ("simplelogic", {}, PROBLEM, "rain"),
        ("chains", {}, PROBLEM, "wet"),
        ("addition", {"positions.scheme": "hints", "positions.hints": 9, "prior.enabled": False}, "12+7", "h2"),
        ("text", {"data.context": 8, "data.continuation": 2}, "a longer prefix", "x"),
    ],
)
def test_other_ways_of_answering_are_inspected(name, changes, text, token, tmp_path):
    if name == "text":
        (tmp_path / "text.txt").write_text("a longer prefix " * 5000)
        changes = changes | {"data.path": str(tmp_path / "text.txt")}
    recipe = bundled_recipe(name).updated(changes).completed()
    task = recipe.make_task()
    seen = inspect_model(build_model(recipe, task, 0), task, text, None, 0)
    assert token in seen.tokens
    assert seen.attention.shape == (recipe.model.layers, recipe.model.heads, len(seen.tokens), len(seen.segments))
    assert float(seen.attention.sum(-1).max()) <= 1.001


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "1+x"}, "'x'"),
        ({"text": ["1+2"]}, "got list"),
        ({"text": "1+2", "member": 1}, "member must be from 0 to 0"),
        ({"text": "1" * 30 + "+1"}, "up to 50 tokens with the answer, and this input has 63"),
        ({"text": "1" * 20 + "+1"}, "up to 50 tokens"),
    ],
)
def test_what_cannot_be_inspected_is_refused(adder, arguments, message, monkeypatch):
    monkeypatch.setattr("rulebound.analysis.inspection.MAX_WEIGHTS", 50**2 * adder.model.settings.heads)
    with pytest.raises(RuleboundError, match=message):
        adder.inspect(**arguments)


def test_a_head_draws_its_weights(adder):
    seen = adder.inspect("57+8")
    shades = [one.get("fill-opacity") for one in ElementTree.fromstring(seen.draw(0, 1)).iter()]
    expected = [f"{weight:.2f}" for weight in seen.attention[0, 1].flatten().tolist() if weight >= 0.005]
    assert list(filter(None, shades)) == expected
    with pytest.raises(RuleboundError, match="layer must be"):
        seen.draw(1)


def test_a_run_shows_itself_in_a_notebook(adder_folder, tmp_path):
    run = rulebound.load(shutil.copytree(adder_folder, tmp_path / "<i>&"))
    shown = ElementTree.fromstring(run._repr_html_())
    assert {element.tag for element in shown.iter()} == {"div", "strong", "table", "tr", "th", "td"}
    assert [row[0].text for row in shown.iter("tr")][1:] == list(run.results["splits"])
    assert str(run.path) in shown.itertext()
    (run.path / "results.json").write_text("{")
    assert rulebound.load(run.path)._repr_html_() is None
