"""The built wheel, installed in an environment that cannot see the checkout, and the tutorials run there as written.

On a tutorial's page, a block after "Save this as `NAME`:" is a file. In a `console` block a command follows each `$`,
with its output below it. The other Python blocks make one script, and a `text` block is what the one before it prints.
In any output `...` stands for what the page leaves out.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT
from pages import TUTORIALS, read_blocks

NUMBER = r"(?<!\S)\d+(?:\.\d+)?(?!\S)"
NEXT_BLOCK = "-- the next block --"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def shell(wheel, tmp_path_factory):
    """Runs a command line where `rulebound` and `python` are those of the installed wheel, and returns its output."""
    home = tmp_path_factory.mktemp("installed")
    venv.create(home, symlinks=True)
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "COLUMNS")}
    variables["PATH"] = f"{home / 'bin'}{os.pathsep}{variables['PATH']}"
    install = [sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install", "--no-deps", "--no-index"]
    subprocess.run([*install, wheel], check=True, capture_output=True, env=variables)
    # The dependencies are borrowed. The .pth files among them are not read, so the editable install stays unseen.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(line, folder, errors=subprocess.STDOUT):
        done = subprocess.run(line, shell=True, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=errors)
        assert done.returncode == 0, f"{line}\n{done.stdout.decode()}{(done.stderr or b'').decode()}"
        return done.stdout.decode()

    assert Path(run("python -c 'import rulebound; print(rulebound.__file__)'", home).strip()).is_relative_to(home)
    return run


def test_the_wheel_holds_every_file_of_the_package(wheel):
    packed = set(zipfile.ZipFile(wheel).namelist())
    source = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT / "src").as_posix() for path in source} <= packed


def agrees(shown, printed, tolerance=None):
    """Whether a page shows this output, apart from spacing. With a tolerance, its numbers may differ by so much."""
    numbers, pieces = [], []
    for piece in shown.split("..."):
        words = [re.escape(word) for word in piece.split()]
        for index, word in enumerate(piece.split()):
            if tolerance is not None and re.fullmatch(NUMBER, word):
                numbers.append(float(word))
                words[index] = f"({NUMBER})"
        pieces.append(" ".join(words))
    found = re.fullmatch(".*?".join(pieces), " ".join(printed.split()))
    return bool(found) and all(abs(float(a) - b) <= tolerance for a, b in zip(found.groups(), numbers, strict=True))


@pytest.mark.parametrize(
    ("shown", "printed", "tolerance", "expected"),
    [
        ("a   b\n...\nd", "a b\nc\nd\n", None, True),
        ("a", "a\nb", None, False),
        ("", "a warning", None, False),
        ("score 0.9", "score 0.8", None, False),
        ("score 0.9", "score 0.8", 0.2, True),
        ("score 0.9", "score 0.6", 0.2, False),
        ("length-8 1", "length-9 1", 2, False),
    ],
)
def test_outputs_are_compared(shown, printed, tolerance, expected):
    assert agrees(shown, printed, tolerance) is expected


def skip_without_the_hub(text):
    for name in re.findall(r'^name = "(\S+/\S+)"$', text, re.MULTILINE):
        from transformers import AutoConfig

        try:
            AutoConfig.from_pretrained(name)
        except OSError as error:
            pytest.skip(f"{name} cannot be had from the Hugging Face hub: {error}")


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_the_tutorial_runs_as_written(page, shell, tmp_path):
    skip_without_the_hub(page.read_text())
    script, outputs = [], []
    for block in read_blocks(page.read_text()):
        if block.file:
            (tmp_path / block.file).write_text(block.code)
        elif block.language == "console":
            tolerance = float(block.note.removeprefix("scores within ")) if block.note else None
            for step in re.split(r"^\$ ", block.code, flags=re.MULTILINE)[1:]:
                line, _, shown = step.partition("\n")
                printed = re.sub(
                    r"(?m)^[^:\n]+: \d+%, about \S+ left\n", "", shell(line, tmp_path)
                )  # without lines of progress
                assert agrees(shown, printed, tolerance), f"{line}\n{printed}"
        elif block.language == "python":
            script.append(block.code)
            outputs.append("...")
        else:
            assert block.language == "text", "this block would go untested"
            outputs[-1] = block.code
    if script:
        (tmp_path / "tutorial.py").write_text(f"\nprint({NEXT_BLOCK!r})\n".join(script))
        printed = shell("python tutorial.py", tmp_path, errors=subprocess.PIPE).split(NEXT_BLOCK)
        for shown, part in zip(outputs, printed, strict=True):
            assert agrees(shown, part), part


EXPERIMENTS = """
import contextlib, sys
from rulebound.cli.main import main
from rulebound.experiments.studies import dependences

dependences._RULES = dict([dependences._RULES.popitem()])
dependences._ROWS, dependences._TESTS = 60, 2
with contextlib.suppress(SystemExit):
    main("reproduce dependences --set training.steps=2 --set training.members=1 --json".split())
assert "rulebound.experiments.speed" not in sys.modules, "only bench should load the benchmarks"

from rulebound.experiments.speed import stacking, timing

stacking._SEEDS, stacking._STEPS, timing.LEAST_SECONDS = 2, 1, 0
main("bench stack --json".split())
"""


def test_reproduce_and_bench_run_from_the_wheel(shell, tmp_path):
    """Both are cut down, and share one process, so that torch loads once."""
    (tmp_path / "both.py").write_text(EXPERIMENTS)
    study, speed = map(json.loads, shell("python both.py", tmp_path, errors=subprocess.PIPE).splitlines())
    ((rule, seed, *errors),) = study["tables"][0]["rows"]
    assert (seed, len(errors)) == (100, 2)
    assert rule in (tmp_path / study["report"]).read_text()
    assert speed["stack"]["2 seeds"]["share_of_the_time_alone"] > 0
