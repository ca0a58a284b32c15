"""What a kill at each write leaves, and which files a command may replace."""

import errno
import os
import shutil
import sys
from itertools import count

import pytest
from helpers import ROOT
from kills import after_each_kill, partial_files

import rulebound
from rulebound import RuleboundError, files, psl
from rulebound.analysis import evaluation
from rulebound.reporting import page
from rulebound.runs import folder as names
from rulebound.runs import replacement
from rulebound.runs.folder import Config
from rulebound.runs.train_run import train_run
from rulebound.training.loop import Trainer
from rulebound.training.recipe import bundled_recipe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

SMALL = {
    **{"model.width": 8, "model.feed_forward": 8, "model.heads": 1, "training.optimiser": "adam"},
    **{"training.steps": 2, "training.checkpoint_seconds": 0, "evaluation.lengths": [2], "evaluation.count": 2},
}
MINE = "<!DOCTYPE html><title>Mine</title><footer>Written by rulebound 0.1.0.</footer>"
PROMPT = "Q a + b A b + a . Q x + y A"


def train(folder, seed, settings=None, **options):
    """The seed is also the width, so one run's settings do not open another's weights."""
    recipe = bundled_recipe("addition", "coupled").updated(SMALL | {"model.width": seed} | (settings or {}))
    return train_run(Config.new(recipe, seed), folder, **options)


def identity(run):
    return run.seed, run.results["certificate"]["weights_sha256"], str(run.metrics), run.predict("12+34", guess=True)


def listing(folder):
    return {path.name for path in folder.iterdir()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    old, new = (train(tmp_path_factory.mktemp("run"), seed) for seed in (8, 16))
    rulebound.report(old)
    for name in (names.EXPORT, "notes.txt"):
        (old.path / name).write_text("old")
    return old, new


@pytest.fixture
def folder(runs, tmp_path):
    return shutil.copytree(runs[0].path, tmp_path / "run")


def test_a_kill_at_each_write_of_training_can_be_resumed(runs, tmp_path):
    (out := tmp_path / "run").mkdir()
    states = after_each_kill(out, lambda: train(out, 16), tmp_path / "kills")
    assert sum(bool(partial_files(state)) for state in states) >= 6
    for state in states:
        assert identity(train(state, 16, resume=True)) == identity(runs[1])
        assert listing(state) == listing(runs[1].path)


def test_a_kill_at_each_write_of_an_overwrite_leaves_one_whole_run(runs, folder, tmp_path):
    old, new = map(identity, runs)
    found = []
    for state in after_each_kill(folder, lambda: train(folder, 16, overwrite=True), tmp_path / "kills"):
        begun = (state / replacement.UNFINISHED / names.CONFIG).exists()
        found.append(identity(rulebound.load(state)))
        assert {name for name in listing(state) if name[0] != "."} == (
            listing(runs[0].path) if found[-1] == old else listing(runs[1].path) | {"notes.txt"}
        )
        assert replacement.resumed_config(state).seed == (8 if found[-1] == old and not begun else 16)
        if found[-1] == old and not begun:
            assert identity(train(state, 8, resume=True)) == old
            assert listing(state) == listing(runs[0].path)
        else:
            assert identity(train(state, 16, resume=True)) == new
            assert listing(state) == listing(runs[1].path) | {"notes.txt"}
    assert found == [old] * found.count(old) + [new] * found.count(new)
    assert min(found.count(old), found.count(new)) > 10


def test_a_reader_at_each_write_of_an_overwrite_sees_one_whole_run(runs, folder, monkeypatch):
    """The trainer holds the lock, so the reader cannot finish the replacement for it."""
    seen = []

    def reading_before(change):
        def changed(*arguments, **options):
            if not seen or seen[-1]:
                seen.append(None)
                seen[-1] = identity(rulebound.load(folder))
            return change(*arguments, **options)

        return changed

    opened = rulebound.load(folder)
    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, reading_before(getattr(os, name)))
    train(folder, 16, overwrite=True)
    assert set(seen) == set(map(identity, runs))
    assert identity(opened) == identity(runs[0])


def test_a_run_that_is_replaced_while_it_is_read_is_read_again(folder):
    seeds = []

    def read(source):
        seeds.append(Config.read(source).seed)
        if len(seeds) == 1:
            train(folder, 16, overwrite=True)
        return seeds[-1]

    assert replacement.read_whole(folder, read) == 16


def test_a_disk_without_links_that_fills_at_any_write_of_an_overwrite(runs, tmp_path, monkeypatch):
    def no_links(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", no_links)
    left = set()
    for room in count():
        out, writes = shutil.copytree(runs[0].path, tmp_path / str(room)), count()

        def filling(descriptor, room=room, writes=writes):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", filling)
        try:
            train(out, 16, overwrite=True)
            break
        except RuleboundError as error:
            assert "No space left" in str(error)
        left.add(identity(rulebound.load(out)))
    assert left == set(map(identity, runs))


def test_an_overwrite_that_diverges_leaves_no_trace(runs, folder):
    with pytest.raises(RuleboundError, match=r"diverged.*unchanged"):
        train(folder, 16, {"training.learning_rate": 1e30, "training.steps": 6}, overwrite=True)
    assert listing(folder) == listing(runs[0].path)
    assert identity(rulebound.train("addition", out=folder, resume=True)) == identity(runs[0])


@pytest.mark.parametrize("failing", ["step", "evaluation", "verdict"])
def test_resuming_goes_on_with_an_overwrite_that_failed(runs, folder, monkeypatch, failing):
    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        if failing != "verdict":
            patch.setattr(*{"step": (Trainer, "step"), "evaluation": (evaluation, "evaluate")}[failing], fail)
        else:
            patch.setattr(
                "rulebound.runs.train_run._finish", fail
            )  # a file's model is judged between training and writing
        train(folder, 16, overwrite=True)
    assert identity(train(folder, 8, resume=True)) == identity(runs[0])
    with pytest.raises(RuleboundError, match="is to replace this one has seed = 16"):
        train(folder, 24, resume=True)
    (folder / names.REPORT).write_text(MINE)
    assert identity(rulebound.train("addition", out=folder, resume=True)) == identity(runs[1])
    assert (folder / names.REPORT).read_text() == MINE


def test_a_kill_at_each_write_of_a_report(runs, tmp_path, monkeypatch):
    before = (runs[0].path / names.REPORT).read_text()
    monkeypatch.setattr(page, "render_report", lambda *_, **__: "new")
    files.write_page(tmp_path / "new.html", "new")
    (out := tmp_path / "out").mkdir()
    (out / "page.html").write_text(before)
    states = after_each_kill(out, lambda: rulebound.report(runs[1], out=out / "page.html"), tmp_path / "kills")
    assert {(state / "page.html").read_text() for state in states} == {before, (tmp_path / "new.html").read_text()}
    assert any(map(partial_files, states))
    for state in states:
        rulebound.report(runs[1], out=state / "other.html")
        assert listing(state) == {"page.html", "other.html"}


def test_a_kill_at_each_write_of_a_compiled_program(tmp_path):
    model = psl.load(ROOT / "tests" / "stored" / "dat-1")
    model.save((out := tmp_path / "out") / "model")
    stored = {path.name: path.read_bytes() for path in (out / "model").iterdir()}
    states = after_each_kill(out, lambda: model.save(out / "model", overwrite=True), tmp_path / "kills")
    assert any(map(partial_files, states))
    for state in states:
        kept = state / "model" if (state / "model").exists() else state / ".model.previous"
        assert {path.name: path.read_bytes() for path in kept.iterdir()} == stored
        model.save(state / "model", overwrite=True)
        assert listing(state) == {"model"}


def test_only_partial_files_of_dead_writers_are_cleared(tmp_path, monkeypatch):
    dead = 2**22 + 1  # above Linux's highest process number
    elsewhere, here = (f".a.{machine}-{dead}-{'0' * 8}.partial" for machine in ("0" * 8, files._machine()))
    kept = {".notes.partial", f".film.{dead}.partial", f".b.{os.getpid()}.partial"}
    for name in (elsewhere, here, *kept):
        (tmp_path / name).touch()
    with files.partial_beside(tmp_path / "b") as live:
        live.touch()
        files.write_atomically(tmp_path / "b", "")
        assert listing(tmp_path) == {"b", live.name, elsewhere, *kept}
        monkeypatch.setattr(files, "_ABANDONED_AFTER_SECONDS", -1)
        files.write_atomically(tmp_path / "b", "")
        assert listing(tmp_path) == {"b", live.name, *kept}


@pytest.mark.parametrize("name", ["report", "trace", "audit", "export", "qkvl", "dat"])
def test_a_file_of_the_users_is_replaced_only_when_asked(runs, tmp_path, command, name):
    if name in ("audit", "export"):
        pytest.importorskip({"audit": "transformers", "export": "onnxscript"}[name])
    arguments = {
        "report": ["report", runs[1].path],
        "trace": ["psl", "trace", "templatic", PROMPT, "--max-new-tokens", 1],
        "audit": ["audit", tmp_path / "model"],
        "export": ["export", runs[1].path],
    }.get(name, ["psl", "compile", ROOT / "tests" / "stored" / "dat-1", "--to", name])
    if name == "audit":
        from tiny_models import tiny_model

        tiny_model().save_pretrained(tmp_path / "model")
    (out := tmp_path / "mine.html").write_text(MINE)
    refused = command(*arguments, "--out", out)
    assert (refused.code, out.read_text()) == (2, MINE)
    assert "mine.html" in refused.err
    assert "--overwrite" in refused.err
    if name in ("report", "trace", "audit"):
        assert command(*arguments, "--out", out, "--overwrite").code == 0
        assert command(*arguments, "--out", out).code == 0
        out.write_bytes(edited := out.read_bytes().replace(b"</body>", b"My note.</body>"))
        refused = command(*arguments, "--out", out)
        assert (refused.code, out.read_bytes(), "was edited" in refused.err) == (2, edited, True)
        assert command(*arguments, "--out", out, "--overwrite").code == 0
        (notes := tmp_path / "notes.txt").write_text(MINE)
        assert (command(*arguments, "--out", notes, "--overwrite").code, notes.read_text()) == (2, MINE)


def test_a_reproduction_refuses_a_page_of_the_users_before_it_trains(tmp_path):
    (tmp_path / "report.html").write_text(MINE)
    with pytest.raises(RuleboundError, match="did not write this page"):
        rulebound.reproduce("addition", out=tmp_path)
    assert listing(tmp_path) == {"report.html"}
