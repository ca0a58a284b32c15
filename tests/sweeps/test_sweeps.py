"""Sweeps, and what kills and a full disk leave of runs and sweeps."""

import csv
import errno
import json
import os
import subprocess
import sys
import time
from itertools import count

import filelock
import pytest
from helpers import TINY
from kills import after_each_kill, partial_files
from sampling import slow

import rulebound
from rulebound import RuleboundError
from rulebound.blocks import Table
from rulebound.files import as_cell
from rulebound.reporting import page
from rulebound.sweeps.workers import Failure, try_all

EMPTY_PAGE = page.render_report([], title="Empty", tables=[Table("None", (), ())])
SMALL = """
task = "addition"
recipe = "coupled"
seeds = [0, 1]

[settings]
training.steps = 6
training.optimiser = "adam"
training.checkpoint_seconds = 0
model = { width = 8, feed_forward = 8, heads = 1 }
data.max_length = 2
evaluation = { lengths = [1], count = 1 }

[slurm]
cluster = "local"
timeout_min = 5

[grid]
"""


def sweep_file(folder, grid='positions.scheme = ["coupled", "rope"]', text=SMALL):
    (folder / "grid.toml").write_text(text + grid)
    return folder / "grid.toml"


def weights(folder):
    return {path.parent.name: path.read_bytes() for path in folder.glob("*/model.safetensors")}


def test_a_sweep_ends_in_a_table_and_a_report_and_keeps_finished_runs(command, tmp_path):
    file, out = sweep_file(tmp_path), tmp_path / "out"
    result = json.loads(command("sweep", file, "--out", out, "--json").out)
    rows = list(csv.DictReader((out / "results.csv").open()))
    assert [(row["positions.scheme"], row["seed"]) for row in rows] == [
        (s, n) for s in ("coupled", "rope") for n in "01"
    ]
    seconds = [rulebound.load(out / row["run"]).results["train_cpu_seconds"] for row in rows[:2]]
    assert [float(row["train_cpu_seconds"]) for row in rows[:2]] == seconds
    spread = {"median": sum(seconds) / 2, "min": min(seconds), "max": max(seconds)}
    assert result["arms"][0]["figures"]["train_cpu_seconds"] == pytest.approx(spread)
    assert "Median and range over seeds" in (out / "report.html").read_text()

    written = {path: path.stat().st_mtime_ns for path in out.glob("*/*")}
    wider = command("sweep", sweep_file(tmp_path, 'positions.scheme = ["alibi", "coupled", "rope"]'), "--out", out)
    assert (wider.code, len(weights(out)), "alibi" in wider.out) == (0, 6, True)
    rulebound.sweep(sweep_file(tmp_path, 'model.layers = [1]\npositions.scheme = ["rope"]'), out=out)
    assert len(weights(out)) == 6
    assert written == {path: path.stat().st_mtime_ns for path in written}

    (out / rows[2]["run"] / "results.json").write_text("{}")
    assert ["delete its" in str(run["error"]) for run in rulebound.sweep(file, out=out)["runs"]] == [True, False]


def test_a_failed_run_stops_no_other(command, tmp_path):
    outcome = command("sweep", sweep_file(tmp_path, "training.learning_rate = [1e30, 0.01]"), "--out", tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out" / "results.csv").open()))
    assert (outcome.code, ["diverged" in row["error"] for row in rows]) == (1, [True, True, False, False])
    assert "diverged" in outcome.err
    assert "1e+30" in outcome.out
    assert "Runs that failed" in (tmp_path / "out" / "report.html").read_text()


def test_a_process_that_dies_costs_only_its_job():
    outcomes = try_all(eval, ["1", "__import__('os')._exit(9)", "1 / 0", "4", "5"], 2)
    assert [one.reason[:12] if isinstance(one, Failure) else one for one in outcomes] == [
        1,
        "its process ",
        "ZeroDivision",
        4,
        5,
    ]


@slow
def test_slurm_through_the_local_executor_gives_the_same_runs(tmp_path):
    pytest.importorskip("submitit")
    file = sweep_file(tmp_path, "training.learning_rate = [1e30, 0.01]", SMALL.replace("[0, 1]", "[0]"))
    results = [rulebound.sweep(file, out=tmp_path / str(slurm), slurm=slurm) for slurm in (False, True)]
    assert [run["error"] for run in results[0]["runs"]] == [run["error"] for run in results[1]["runs"]]
    assert len(weights(tmp_path / "True")) == 1
    assert weights(tmp_path / "True") == weights(tmp_path / "False")
    assert list((tmp_path / "True" / "slurm").glob("*/*_log.out"))
    with pytest.raises(RuleboundError, match="timeout_mni"):
        rulebound.sweep(sweep_file(tmp_path, text=SMALL.replace("_min", "_mni")), out=tmp_path / "typo", slurm=True)


@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        ("model.layers = 2", "needs a list"),
        ("model.layers = []", "needs a list"),
        ("model.layer = [1]", "Did you mean 'model.layers'"),
        ("model.layers = [1, 0]", "model.layers"),
        ("model.width = [8]", "both in"),
        ('task = ["os:system"]', "never run because a file names it"),
        ('recipe = ["nope"]', "no recipe named"),
        (f"model.layers = {[1] * 101}\nmodel.head_width = {[1] * 50}", "exceed the limit"),
        ("seed = [1, 2]", "belong at the top"),
        ('task = ["sums.csv"]', "sums.csv: no such file"),
        ("[", "not a TOML sweep"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(grid, expected, command, tmp_path):
    outcome = command("sweep", sweep_file(tmp_path, grid), "--out", tmp_path / "out")
    assert (outcome.code, (tmp_path / "out").exists()) == (2, False)
    assert expected in outcome.err
    assert "grid.toml" in outcome.err


def test_a_folder_of_other_files_is_refused(tmp_path):
    with pytest.raises(RuleboundError, match="not a sweep"):
        rulebound.sweep(sweep_file(tmp_path), out=tmp_path)


def test_text_is_no_formula_in_the_table():
    assert all(as_cell(text) == f"'{text}" for text in ("-inf", "+nan", "-1_0", "+1", "\n=1", "\uff1d1"))
    assert list(map(as_cell, ["=1+1", " @a", "-x0*x1", "-1", -1.5, "a"])) == [
        "'=1+1",
        "' @a",
        "'-x0*x1",
        "-1",
        -1.5,
        "a",
    ]


def test_workers_end_with_a_killed_sweep(tmp_path):
    file = sweep_file(tmp_path, "", SMALL.replace("steps = 6", "steps = 100000").replace("[0, 1]", "[0]"))
    process = subprocess.Popen(
        [sys.executable, "-m", "rulebound", "sweep", file, "--out", tmp_path / "out", "--jobs", "2"]
    )
    while not (found := list(tmp_path.glob("out/*/checkpoint.safetensors"))):
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.wait()
    with filelock.FileLock(found[0].with_name(".lock"), timeout=60) as lock:
        assert lock.is_locked


def check_what_is_left(folder):
    """Every run opens, or says that it can be resumed."""
    for config in folder.glob("*/config.json"):
        if config.with_name("results.json").exists():
            assert rulebound.load(config.parent).results["steps"]
        elif not config.with_name("model.safetensors").exists():
            with pytest.raises(RuleboundError, match="--resume"):
                rulebound.load(config.parent)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_kill_at_each_write_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "render_report", lambda *_, **__: EMPTY_PAGE)
    file = sweep_file(tmp_path, "", SMALL.replace("steps = 6", "steps = 1"))
    rulebound.sweep(file, out=tmp_path / "whole")
    (out := tmp_path / "out").mkdir()
    states = after_each_kill(out, lambda: rulebound.sweep(file, out=out), tmp_path / "kills")
    assert any(list(state.glob(".report.html.*.partial")) for state in states)
    for state in states:
        check_what_is_left(state)
        assert not rulebound.sweep(file, out=state)["failed"]
        assert weights(state) == weights(tmp_path / "whole")
        assert not partial_files(state)


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_a_table_or_page_of_the_users_is_refused_before_training(tmp_path, name):
    (out := tmp_path / "out").mkdir()
    (out / "sweep.json").write_text('{"format_version": 1}')
    (out / name).write_text("seed,mine")
    with pytest.raises(RuleboundError, match=f"{name}: rulebound did not write"):
        rulebound.sweep(sweep_file(tmp_path), out=out)
    assert ((out / name).read_text(), weights(out)) == ("seed,mine", {})


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "render_report", lambda *_, **__: EMPTY_PAGE)
    file, sync = sweep_file(tmp_path, "", SMALL.replace("steps = 6", "steps = 2")), os.fsync
    rulebound.sweep(file, out=tmp_path / "whole")
    for room in count():
        out, writes = tmp_path / str(room), count()

        def filling(descriptor, room=room, writes=writes):
            if next(writes) >= room:
                os.ftruncate(descriptor, 3)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", filling)
        try:
            rulebound.sweep(file, out=out)
            break
        except RuleboundError as error:
            assert "No space left" in str(error)
        monkeypatch.setattr(os, "fsync", sync)
        check_what_is_left(out)
        assert not rulebound.sweep(file, out=out)["failed"]
        assert weights(out) == weights(tmp_path / "whole")
    assert room > 12


def test_tensorboard_gets_the_log(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    settings = {**TINY, "training.tensorboard": True, "prior.harden": False}
    rulebound.train("addition", out=tmp_path, settings=settings)
    (tmp_path / "model.onnx").touch()
    run = rulebound.train("addition", out=tmp_path, settings=settings, overwrite=True)
    assert not (tmp_path / "model.onnx").exists()
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [(one.step, one.value) for one in logged] == [(one["step"], one["loss"]) for one in run.metrics]
    assert len(list(tmp_path.glob("tensorboard/*"))) == 1
