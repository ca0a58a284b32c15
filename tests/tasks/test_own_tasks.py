import sys

import pytest
from helpers import TINY, as_flags
from processes import COMMAND, Python

MODULE = """
from pathlib import Path
from rulebound import Answer, ColumnLayout, ColumnTask, Example, Field, Format, Machine

Path("imported").touch()

class Flip(ColumnTask):
    bits = ["0", "1"]
    layout = ColumnLayout(format=Format(fields=[Field(name="bits", symbols=bits)], answer=Answer(symbols=bits)))
    machine = Machine(0, lambda state, column: (0, "10"[int(column[0])]))
    recipe = {"training.steps": 3, "training.pool": 100, "feedback.steps": 40, "evaluation.lengths": [20]}

    def draw(self, random, length):
        bits = "".join(random.choices("01", k=length))
        return Example(bits, bits.translate(str.maketrans("01", "10")))

class Unfinished(ColumnTask):
    pass

class Untyped(Flip):
    def draw(self, random, length):
        return Example("1", 0)

class Unplaced(Flip):
    layout = Flip.layout.format

class Numeric(Flip):
    machine = Machine(0, lambda state, column: (0, 1))

class Failing(Flip):
    machine = Machine(0, lambda state, column: int(None))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "flipping", raising=False)
    (tmp_path / "flipping.py").write_text(MODULE)
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    return tmp_path


def test_a_task_is_trained_until_certified_and_its_code_runs_only_when_named(folder, command):
    assert "Certificate: certified" in command("train", "flipping:Flip", "--out", "run").out
    assert command("predict", "run", "0011", "--task", "flipping.py:Flip").out == "1100\n"
    for name in ("eval", "certify", "report"):
        assert command(name, "run", "--task", "flipping:Flip").code == 0
    (folder / "imported").unlink()
    fresh = Python(f"import sys; sys.path.insert(0, ''); {COMMAND}", "predict", "run", "01")
    _, message = fresh.communicate()
    assert (fresh.returncode, "--task" in message, (folder / "imported").exists()) == (2, True, False)


def test_a_task_has_a_baseline_and_shows_its_data(folder, command):
    assert command("train", "flipping:Flip", "--recipe", "vanilla", *as_flags(TINY)).code == 0
    assert (folder / "runs" / "Flip-vanilla-0" / "results.json").exists()
    assert len(command("data", "flipping:Flip", "--count", 3).out.splitlines()) == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing:Flip", "No module named 'missing'"),
        ("broken:Flip", "broken.py, line 2"),
        ("flipping:Flop", "Did you mean 'Flip'"),
        ("flipping:Path", "subclass of rulebound.Task"),
        ("flipping:Unfinished", "must define draw"),
        ("flipping:Untyped", "Example of two strings"),
        ("flipping:Unplaced", "rulebound.ColumnLayout"),
        ("flipping:Numeric", "a state and a string"),
        ("flipping:Failing", "flipping.py, line 31"),
    ],
)
def test_bad_sources(folder, command, source, message):
    outcome = command("train", source)
    assert (outcome.code, message in outcome.err) == (2, True)
