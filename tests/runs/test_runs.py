import errno
import json
import os
import signal
import time

import pytest
import safetensors.torch
import torch
from helpers import ROOT, TINY, as_flags
from processes import COMMAND, Python
from sampling import cases

import rulebound
from rulebound import RuleboundError
from rulebound.files import write_atomically
from rulebound.runs import folder as files
from rulebound.runs.claim import claim
from rulebound.training.build_model import build_model
from rulebound.training.feasibility import check_evaluation
from rulebound.training.loop import Trainer
from rulebound.training.recipe import bundled_recipe

EVERY_STEP = {**TINY, "training.checkpoint_seconds": 0}


def stored(folder):
    return [(folder / name).read_bytes() for name in ("model.safetensors", "metrics.jsonl")]


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_has_its_files_and_can_be_moved(adder_copy):
    assert set(snapshot(adder_copy)) == {
        "config.json",
        "model.safetensors",
        "metrics.jsonl",
        "results.json",
        "report.html",
    }
    assert rulebound.load(adder_copy).predict(["653+49", "0+0"]) == ["702", "0"]
    assert not any(str(adder_copy.parent.parent).encode() in content for content in snapshot(adder_copy).values())


def test_a_run_of_format_version_1_still_opens(tmp_path):
    run = rulebound.load(ROOT / "tests" / "stored" / "run-1")
    assert run.predict("9" * 500 + "+1") == "1" + "0" * 500
    certificate, kept = run.certify().to_dict(), run.results["certificate"]
    assert all(certificate[key] == kept[key] for key in ("certified", "weights_sha256", "structure_sha256"))
    assert rulebound.report(run, out=tmp_path / "report.html").exists()


def test_a_run_of_format_version_2_still_opens(tmp_path):
    run = rulebound.load(ROOT / "tests" / "stored" / "run-2-counter")
    (deep,) = run.answers(["abc" * 100 + "<" * 298])
    assert (deep.answer, deep.doubt, run.results["verdict"]) == ("ab", None, "ok")
    assert "needs a counter" in run.certify().reason
    assert "goes up at '<'" in " ".join(rulebound.explain(run.path)["words"])
    assert rulebound.report(run, out=tmp_path / "report.html").exists()


def test_the_seed_decides_the_weights_and_the_callers_state_is_untouched(tmp_path):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    settings = {**TINY, "prior.harden": False, "training.threads": 2}
    runs = [
        rulebound.train("addition", out=tmp_path / name, seed=int(name[0]), settings=settings)
        for name in ("1a", "1b", "2")
    ]
    assert stored(runs[0].path) == stored(runs[1].path) != stored(runs[2].path)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_test_splits_do_not_steer_training(tmp_path):
    first = rulebound.train("addition", out=tmp_path / "a", settings=TINY)
    second = rulebound.train("addition", out=tmp_path / "b", settings={**TINY, "evaluation.lengths": [7, 9]})
    assert stored(first.path) == stored(second.path)


@pytest.mark.parametrize(
    ("recipe", "settings", "stops"),
    [
        ("default", {"feedback.rounds": 2, "feedback.steps": 4}, cases([7, 14], [2, 7, 14, 18])),
        ("coupled-decoys", {}, [1, 6, 11]),
        ("vanilla", {}, [5]),
    ],
)
def test_resuming_anywhere_gives_the_unbroken_run(tmp_path, monkeypatch, recipe, settings, stops):
    settings = {**EVERY_STEP, **settings}
    unbroken = rulebound.train("addition", recipe=recipe, seed=3, out=tmp_path / "unbroken", settings=settings)
    step = Trainer.step
    pending, taken = list(stops), []

    def interrupted(self, *arguments):
        step(self, *arguments)
        taken.append(self.progress.step)
        if pending and self.progress.step == pending[0]:
            pending.pop(0)
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "step", interrupted)
    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            rulebound.train("addition", recipe=recipe, seed=3, out=tmp_path / "broken", settings=settings, resume=True)
    with pytest.raises(RuleboundError, match="has not finished"):
        rulebound.load(tmp_path / "broken")
    resumed = rulebound.train("addition", out=tmp_path / "broken", resume=True)
    assert stored(resumed.path) == stored(unbroken.path)
    assert len(taken) == unbroken.results["steps"] + len(stops)
    for key in ("splits", "feedback", "examples_seen", "certificate"):
        assert resumed.results[key] == unbroken.results[key]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_resuming_after_a_real_signal(tmp_path, sent, code):
    settings = {**EVERY_STEP, "training.steps": 40}
    folder = tmp_path / "killed"
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {COMMAND}"
    process = Python(program, "train", "addition", "--out", folder, *as_flags(settings))
    while not (folder / files.CHECKPOINT).exists():
        assert process.returncode is None
        time.sleep(0.01)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    resumed = rulebound.train("addition", out=folder, resume=True)
    assert stored(resumed.path) == stored(rulebound.train("addition", out=tmp_path / "whole", settings=settings).path)
    assert not [name for name in snapshot(folder) if name.startswith(".") or name == files.CHECKPOINT]


def test_feedback_is_short_counted_and_declared(tmp_path):
    settings = {**TINY, "training.steps": 150, "feedback.rounds": 10, "evaluation.lengths": [200]}
    results = rulebound.train("addition", out=tmp_path, settings=settings).results
    feedback = results["feedback"]
    assert feedback["rounds"][0]["certificate"]["status"] == "refuted"
    assert results["certificate"]["certified"]
    assert results["examples_seen"] == 32 * (150 + 200 * len(feedback["rounds"]))
    assert feedback["counterexamples_seen"] == 8 * 200 * len(feedback["rounds"])
    assert feedback["splits_before"]["length-200"]["exact_match"] < results["splits"]["length-200"]["exact_match"] == 1


def test_counterexamples_are_no_longer_than_the_training_length(tmp_path):
    settings = {**TINY, "data.max_length": 2, "feedback.rounds": 1, "feedback.steps": 1}
    (only,) = rulebound.train("addition", out=tmp_path, settings=settings).results["feedback"]["rounds"]
    assert max(len(operand) for text, _ in only["counterexamples"] for operand in text.split("+")) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "in use"),
        ({"resume": True, "seed": 5}, "seed = 0"),
        ({"resume": True, "settings": {"model.width": 16}}, "model.width = 32"),
        ({"resume": True, "recipe": "vanilla"}, "cannot resume"),
        ({"resume": True, "overwrite": True}, "only one"),
        ({"overwrite": True, "settings": {"prior.keep": ["nothing"]}}, "no relation named"),
        ({"overwrite": True, "device": "nowhere"}, "not available"),
    ],
)
def test_a_used_folder_is_left_alone(adder_copy, arguments, cause):
    before = snapshot(adder_copy)
    with pytest.raises(RuleboundError, match=cause):
        rulebound.train("addition", out=adder_copy, **arguments)
    rulebound.train("addition", out=adder_copy, resume=True)
    assert snapshot(adder_copy) == before


@pytest.mark.parametrize(
    ("task", "recipe", "settings", "cause"),
    [
        ("addition", "default", {"evaluation.lengths": [1000], "evaluation.count": 10**6}, "count times length"),
        ("addition", "default", {"evaluation.lengths": [7000], "prior.keep": ["far behind"]}, "limited to 20,000"),
        ("addition", "vanilla", {"evaluation.lengths": [7000], "positions.scheme": "none"}, "limited to 20,000"),
        ("addition", "coupled", {"evaluation.lengths": [3, 7000], "positions.size": 7100}, "limited to 20,000"),
        ("addition", "coupled", {"evaluation.lengths": [500], "positions.grow": False}, "table ends at"),
        ("multiplication", "default", {"evaluation.lengths": [2, 3000]}, "limit of 4,000,000 tokens"),
        ("simplelogic", "default", {"evaluation.lengths": [1, 10]}, "predicates, not 1"),
    ],
)
def test_an_evaluation_beyond_a_limit_is_refused_before_training(tmp_path, task, recipe, settings, cause):
    with pytest.raises(RuleboundError, match=f"see evaluation.lengths.*{cause}"):
        rulebound.train(task, recipe=recipe, out=tmp_path / "run", settings=TINY | settings)
    assert not (tmp_path / "run").exists()


def test_a_model_that_will_be_hardened_may_be_evaluated_beyond_the_dense_limit():
    recipe = bundled_recipe("addition").updated({"evaluation.lengths": [7000]}).completed()
    task = recipe.make_task()
    model = build_model(recipe, task, 0)
    check_evaluation(model, task, recipe)
    assert not model.prior.hardened


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_still_has_one_trainer(tmp_path, monkeypatch, number):
    def missing(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", missing)
    (tmp_path / ".lock").touch()
    with claim(tmp_path, may_hold_run=False), pytest.raises(RuleboundError, match=r"another process.*\.in-use"):
        rulebound.train("addition", out=tmp_path, settings=TINY)
    with claim(tmp_path, may_hold_run=False):
        pass
    assert set(snapshot(tmp_path)) == {".lock"}


def test_overwrite_replaces_the_run_and_only_the_run(adder_copy):
    (adder_copy / "notes.txt").write_text("mine")
    assert rulebound.train("addition", out=adder_copy, settings=TINY, overwrite=True).results["steps"] == 12
    assert (adder_copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("flag", ["resume", "overwrite"])
def test_another_tools_model_is_never_touched(tmp_path, flag):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    (tmp_path / "model.safetensors").write_text("weights")
    before = snapshot(tmp_path)
    with pytest.raises(RuleboundError, match="run"):
        rulebound.train("addition", out=tmp_path, settings=TINY, **{flag: True})
    assert snapshot(tmp_path) == before


def test_two_trainers_cannot_share_a_folder(tmp_path):
    with claim(tmp_path, may_hold_run=False), pytest.raises(RuleboundError, match="another process"):
        rulebound.train("addition", out=tmp_path, settings=TINY, resume=True)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "file", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(RuleboundError, match="No space left"):
        write_atomically(tmp_path / "file", "new")
    assert snapshot(tmp_path) == {"file": b"old"}


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "results.json", "metrics.jsonl"])
@pytest.mark.parametrize("kept", [7, -7])
def test_a_truncated_file_is_named(adder_copy, command, name, kept):
    (adder_copy / name).write_bytes((adder_copy / name).read_bytes()[:kept])
    outcome = command("report", adder_copy)
    assert outcome.code == 2
    assert name in outcome.err
    assert "cut short" in outcome.err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda config: config.update(format_version=99, novelty=1), "format version 99.*Upgrade"),
        (lambda config: config.pop("format_version"), "no valid format_version"),
        (lambda config: config["recipe"]["model"].update(width=16), r"shape \(32, 16\).*shape \(32, 32\)"),
        (lambda config: config["recipe"]["model"].update(width=16384, layers=256, heads=256), "exceeds the limit"),
        (lambda config: config["recipe"].update(task="os:system"), "never run because a file names it"),
        (lambda config: config["vocabulary"].reverse(), "vocabulary"),
        (lambda config: config["relations"][0].update(kind="exec"), "relations.0"),
    ],
)
def test_bad_settings_in_a_run(adder_copy, change, cause):
    config = json.loads((adder_copy / "config.json").read_text())
    change(config)
    (adder_copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(RuleboundError, match=cause):
        rulebound.load(adder_copy)


def test_weights_that_are_not_numbers_or_are_pickled(adder_copy):
    path = adder_copy / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    weights["readout.weight"][0, 0] = torch.nan
    safetensors.torch.save_file(weights, path)
    with pytest.raises(RuleboundError, match=r"'readout\.weight' holds NaN"):
        rulebound.load(adder_copy)
    torch.save(weights, path)
    with pytest.raises(RuleboundError, match="damaged"):
        rulebound.load(adder_copy)


def test_a_recipe_file_builds_on_a_bundled_one(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('task = "addition"\r\nbase = "coupled-narrow"\r\n[positions]\r\nsize = 12\r\n'.encode("utf-8-sig"))
    run = rulebound.train(path, out=tmp_path / "run", settings=TINY)
    assert [run.settings[key] for key in ("name", "positions.size", "model.width")] == ["mine", 12, 64]
    assert run.predict("1" * 10 + "+1", guess=True)
    with pytest.raises(RuleboundError, match="position ID 13, but the model's table ends at 12"):
        run.predict("1" * 11 + "+1")


def test_a_wrong_answer_on_a_test_split_withdraws_the_certificate(adder_copy):
    results = json.loads((adder_copy / "results.json").read_text())
    results["splits"]["length-100"]["exact_match"] = 0.95
    (adder_copy / "results.json").write_text(json.dumps(results))
    assert "length-100" in rulebound.load(adder_copy).certify().reason


@pytest.mark.parametrize("part", ["weights", "machine"])
def test_a_stored_certificate_is_shown_only_for_what_it_was_made_for(adder, part):
    if part == "weights":
        adder.model.readout.weight.data *= 2
    else:
        adder.task.machine = rulebound.Machine(1, adder.task.machine.step)
    shown = adder.results["certificate"]
    assert (shown["certified"], part in shown["reason"]) == (False, True)
