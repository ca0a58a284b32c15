import json
import re
from random import Random

import pytest
from helpers import as_flags

import rulebound
from rulebound import RuleboundError
from rulebound.experiments.speed.training import make_trainer
from rulebound.sweeps.methods import base_recipe, trials_of
from rulebound.tasks.registry import TASKS

TINY = {
    "data.max_length": 2,
    "training.steps": 3,
    "evaluation.count": 4,
    "evaluation.lengths": [2, 3],
    "model.layers": 1,
}


def test_the_command_writes_a_table_and_figures_and_then_resumes(command, tmp_path):
    words = ["compare", "copy", "--method", "lstm", "--method", "coupled", "--seed", 3, "--seed", 4, "--out", tmp_path]
    first = command(*words, *as_flags(TINY), "--json")
    methods = json.loads(first.out)["methods"]
    assert (first.code, list(methods)) == (0, ["lstm", "coupled"])
    assert [methods[name]["given"] for name in methods] == ["plain text", "which tokens belong together"]
    assert not methods["lstm"]["fitted"]
    assert list(methods["lstm"]["splits"]) == ["train", "length-2", "length-3"]
    assert [run["seed"] for run in methods["lstm"]["runs"]] == [3, 4]
    written = {path.name for path in (tmp_path / "figures").iterdir()}
    assert {"methods.csv", "methods.tex", "accuracy-by-length.pdf", "accuracy-by-length.csv"} <= written
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/model.safetensors")}
    assert len(stamps) == 6  # two rates on the first seed, and the better one on the second
    assert "does not count as beaten" in command(*words, *as_flags(TINY)).out
    assert stamps == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/model.safetensors")}
    assert {record["arm"] for record in rulebound.records(tmp_path)} == {"lstm", "coupled"}
    page = (tmp_path / "report.html").read_text()
    assert rulebound.report(tmp_path).read_text() == page


def test_methods_differ_in_nothing_else_and_get_the_same_rates():
    base = base_recipe("addition", {})
    tried = [trials_of(name, base, {}) for name in ("rope", "forget-gate", "scalable-softmax+alibi")]
    for recipes in zip(*tried, strict=True):
        settings = [recipe.flattened() for recipe in recipes]
        differing = {key for key in settings[0] if any(own.get(key) != settings[0][key] for own in settings)}
        assert {key for key in differing if not key.startswith("positions.")} == {
            "name",
            "model.attention",
        }
    assert tried[0][0].training.muon_rate != tried[0][1].training.muon_rate


def test_a_file_trains_on_its_short_rows_and_tests_on_others(tmp_path):
    random = Random(0)
    words = {"".join(random.choices("ab$=", k=random.randint(3, 8))) for _ in range(200)}
    (file := tmp_path / "rows.csv").write_text(
        "input,output\n" + "".join(f"q{word},{word[::-1]}q\n" for word in sorted(words))
    )
    settings = {"training.steps": 2, "evaluation.count": 3, "model.layers": 1}
    result = rulebound.compare(file, methods=["rope"], seeds=[0], settings=settings, out=tmp_path / "out")
    task = rulebound.load(result["methods"]["rope"]["runs"][0]["run"]).task
    trained = {row for seed in range(100) for row in task.sample(Random(seed), 30)}
    tests = [row for split in task.splits([result["training_length"], 9])[1:] for row in split.problems(1000, 0)]
    assert max(len(row.input) for row in trained) == result["training_length"] < 9
    assert trained.isdisjoint(tests)
    stored = "".join(path.read_text() for path in (tmp_path / "out").rglob("*") if path.suffix in (".json", ".html"))
    assert not any(f"q{word}" in stored for word in words if len(word) > 5)


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("copy", {"methods": ["stickbreaking"]}, "Did you mean 'stick-breaking'"),
        ("copy", {"methods": ["lstm+rope"]}, "--method lstm+rope: model.attention: lstm cannot go with"),
        ("flip-flop", {"methods": ["rope", "coupled"]}, "--method coupled"),
        ("copy", {"settings": {"positions.scheme": "rope"}}, "each method has its own"),
        ("copy", {"seeds": [-1]}, "seeds"),
        ("gotu-f1", {}, "token by token"),
        ("coppy", {}, "Did you mean 'copy'"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_anything_is_written(tmp_path, task, arguments, message):
    with pytest.raises(RuleboundError, match=re.escape(message)):
        rulebound.compare(task, out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_training_ends_soon_after_it_fits_with_a_falling_rate():
    settings = {"data.max_length": 1, "training.fit": 0.99, "training.steps": 900, "model.layers": 1, "model.width": 16}
    trainer = make_trainer("copy", "vanilla", settings)
    trainer.train()
    progress = trainer.progress
    assert progress.step == progress.fitted_at + 50 < 300
    assert progress.metrics[-1]["validation"] == 1
    assert progress.metrics[-1]["rate"] < 0.05


@pytest.mark.parametrize(("family", "ignored"), [("length", 0.8), ("sparse", 0.98), ("dense", 0.1)])
def test_each_read_of_a_flip_flop_gives_the_last_bit_written(family, ignored):
    text, answer = TASKS["flip-flop"]().families()[family](Random(0), 2000)
    assert text.count("i") / 2000 == pytest.approx(ignored, abs=0.03)
    for order, bit in re.findall("(.)(.)", text + answer):
        if order == "w":
            written = bit
        assert order != "r" or bit == written
