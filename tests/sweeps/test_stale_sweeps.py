"""A sweep never reports runs that other code, data or settings gave."""

import sys

import pytest

import rulebound
from rulebound import RuleboundError
from rulebound.blocks import Table
from rulebound.reporting import page
from rulebound.sweeps.provenance import RECORD

EMPTY_PAGE = page.render_report([], title="Empty", tables=[Table("None", (), ())])
TASK = """
import rulebound
from stale_helper import TIMES

class Mine(rulebound.TextTask):
    symbols = "ab"

    def draw(self, random, length):
        return rulebound.Example("a" * length, "b" * (TIMES + 1))
"""
SCHEME = """
import rulebound

@rulebound.register("stale-scheme")
class Scheme(rulebound.PositionScheme):
    def rotation(self, ids, head_width):
        return ids * 1.0
"""
FILES = {"stale_task.py": TASK, "stale_scheme.py": SCHEME, "stale_helper.py": "TIMES = 1", "stale_patch.py": "X = 1"}
SETTINGS = """
seeds = [0]
[settings]
training.steps = 1
training.batch_size = 2
model = { width = 8, feed_forward = 8 }
evaluation.count = 1
"""
OWN = f'task = "stale_task:Mine"{SETTINGS}evaluation.lengths = [1]\n'


def forget_modules():
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(page, "render_report", lambda *_, **__: EMPTY_PAGE)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "grid.toml").write_text(OWN + '[grid]\npositions.scheme = ["stale-scheme", "rope"]')
    yield
    forget_modules()


def sweep():
    """As a new process would."""
    forget_modules()
    result = rulebound.sweep("grid.toml", out="out", task="stale_task:Mine", plugins=["stale_scheme.py", "stale_patch"])
    assert not result["failed"], result
    return [run["run"] for run in result["runs"]]


def trained(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("out/*/model.safetensors")}


def test_changed_code_is_refused_by_name_for_the_runs_that_used_it(tmp_path):
    own, baseline = sweep()
    before = trained(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text.replace("1", "2"))
        with pytest.raises(RuleboundError, match=f"{name}: changed since these runs .*{own}") as refusal:
            sweep()
        assert (baseline in str(refusal.value)) == (name != "stale_scheme.py")
        (tmp_path / name).write_text(f"# a comment changes nothing\n{text}")
    sweep()
    assert trained(tmp_path) == before

    (tmp_path / "stale_helper.py").write_text("TIMES = 3")
    with pytest.raises(RuleboundError, match=r"stale_helper\.py: changed since it was imported"):
        rulebound.sweep("grid.toml", out="other", task="stale_task:Mine")
    for path in tmp_path.glob(f"out/*/{RECORD}"):  # as in a sweep of the first releases
        path.unlink()
    sweep()
    assert trained(tmp_path) == before
    assert len(list(tmp_path.glob(f"out/*/{RECORD}"))) == 2


def test_a_run_that_failed_at_once_goes_on_with_mended_code(tmp_path):
    (tmp_path / "stale_scheme.py").write_text(SCHEME.replace("1.0", "missing"))
    assert rulebound.sweep("grid.toml", out="out", task="stale_task:Mine", plugins="stale_scheme.py")["failed"] == 1
    (tmp_path / "stale_scheme.py").write_text(SCHEME)
    forget_modules()
    assert rulebound.sweep("grid.toml", out="out", task="stale_task:Mine", plugins="stale_scheme.py")["failed"] == 0


def test_a_class_without_a_file_counts_by_what_it_holds(tmp_path):
    def cell(times):
        names = {"__name__": "notebook"}
        exec(TASK.replace("from stale_helper import TIMES", "").replace("TIMES", str(times)), names)
        return rulebound.sweep("grid.toml", out="out", task=names["Mine"])

    (tmp_path / "grid.toml").write_text(OWN.replace("stale_task", "notebook"))
    assert cell(1)["runs"] == cell(1)["runs"]
    with pytest.raises(RuleboundError, match="The class Mine: changed"):
        cell(2)


def test_changed_data_is_refused_and_a_changed_recipe_gets_new_runs(tmp_path):
    (tmp_path / "grid.toml").write_text(f'task = "text"\nrecipe = "mine.toml"{SETTINGS}data.path = "prose.txt"')
    (tmp_path / "prose.txt").write_text("some words " * 400)
    for rate in (0.01, 0.02):
        (tmp_path / "mine.toml").write_text(f'base = "vanilla"\ntraining.learning_rate = {rate}')
        assert not rulebound.sweep("grid.toml", out="out")["failed"]
    assert len(trained(tmp_path)) == 2
    (tmp_path / "prose.txt").write_text("more words " * 400)
    with pytest.raises(RuleboundError, match=r"prose\.txt: changed"):
        rulebound.sweep("grid.toml", out="out")
