import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, as_flags
from processes import CONTEXT
from sampling import slow

import rulebound
from rulebound.training.recipe import bundled_recipe


def test_train_prints_one_json_object(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = command("train", "addition", "--seed", 4, "--json", *as_flags(TINY))
    result = json.loads(outcome.out)
    assert outcome.code == 0
    assert Path(result["run"]) == Path("runs/addition-default-4")
    assert result["examples_seen"] == 12 * 32
    assert result["parameters"] == sum(tensor.numel() for tensor in rulebound.load(result["run"]).model.parameters())
    assert result["train_cpu_seconds"] > 0
    assert list(result["splits"]) == ["train", "length-3", "carry-chain-3", "nines-3", "uneven-3", "zero"]
    assert "without a certificate" in outcome.err


def test_the_main_job(adder_folder, command):
    assert "Certificate: certified" in command("train", "addition", "--out", adder_folder, "--resume").out
    assert command("predict", adder_folder, "653+49") == (0, "702\n", "")
    outcome = command("certify", adder_folder)
    assert outcome.code == 0
    assert outcome.out.startswith("certified")


def test_predict_takes_arguments_as_typed(adder_folder, command):
    assert command("predict", adder_folder, "653 + 49", "007+003", "0+0").out == "702\n10\n0\n"
    assert command("predict", adder_folder, "653", "+", "49").out == "702\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_predict_reads_standard_input(adder_folder, command, encoding, ending):
    text = ending.join(["653+49", "", "9" * 5000 + "+1", "1 + 2", ""])
    assert command("predict", adder_folder, stdin=text.encode(encoding)) == (0, f"702\n\n1{'0' * 5000}\n3\n", "")


@pytest.mark.parametrize(
    ("inputs", "stdin", "out", "message"),
    [
        (["12+"], b"", "", "'12+' has nothing for b"),
        (["1+1", "1a+2"], b"", "2\n\n", "input 2: '1a+2' has 'a'"),
        ([], b"1+1\n\n1a+2\n2+2", "2\n\n\n4\n", "standard input, line 3: '1a+2'"),
        ([], b"1+1\n\xff+2\n", "", "standard input, line 2: this is not Unicode"),
        ([], b"1+1\n\x1b[2J+" + b"2" * 10_000, "2\n\n", r"line 2: '\x1b[2J+2"),
    ],
)
def test_predict_names_the_bad_input(adder_folder, command, inputs, stdin, out, message):
    outcome = command("predict", adder_folder, *inputs, stdin=stdin)
    assert (outcome.code, outcome.out) == (2, out)
    assert message in outcome.err
    assert len(outcome.err) < 200


def test_eval_always_includes_the_hard_cases(adder_folder, command):
    splits = json.loads(command("eval", adder_folder, "--length", 300, "--count", 7, "--json").out)["splits"]
    assert splits.pop("zero") == {"exact_match": 1.0, "count": 1}
    names = ["train", "length-300", "carry-chain-300", "nines-300", "uneven-300"]
    assert splits == {name: {"exact_match": 1.0, "count": 7} for name in names}


@pytest.mark.parametrize(
    "content",
    [
        '{"input": "1+2", "output": "3"}\n\n{"input": "007+1", "output": 8}\n{"input": "2+2", "output": "5"}\n',
        '\ufeffInput,Output\r\n1+2,3\r\n"007+1",008\r\n2+2,5\r\n',
        "1+2\t3\n007+1\t8\n2+2\t5",
        "1 + 2 = 3\n007+1=8\n2+2=5\n",
    ],
)
def test_eval_scores_a_file(adder_folder, command, tmp_path, content):
    (tmp_path / "sums").write_bytes(content.encode())
    result = json.loads(command("eval", adder_folder, "--data", tmp_path / "sums", "--json").out)
    assert result["splits"] == {"data": {"exact_match": 2 / 3, "count": 3}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('1+2,"3\n4+4,8\n5+5,10', "line 1"),
        ("1+2,3\n5+5,10.0", "line 2"),
        ("1+2=3\n1000+200=1,200", "line 2"),
        ("1+2,3\n\n1+x,3\n", "line 3"),
        ("1+2,3\n1+2\n", "line 2"),
        ('{"input": "1+2"}', "line 1"),
        ("", "no examples"),
    ],
)
def test_eval_names_the_bad_line(adder_folder, command, tmp_path, content, message):
    (tmp_path / "sums").write_text(content)
    outcome = command("eval", adder_folder, "--data", tmp_path / "sums")
    assert outcome.code == 2
    assert message in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "adition"], "Did you mean 'addition'"),
        (["train", "addition", "--recipe", "copled"], "Did you mean 'coupled'"),
        (["train", "addition", "--set", "steps=5"], "unknown setting 'steps'. Did you mean 'training.steps'"),
        (["train", "addition", "--set", "data.max_lenght=5"], "Did you mean 'data.max_length'"),
        (["train", "addition", "--set", "training.steps"], "KEY=VALUE"),
        (["train", "addition", "--set", "training.steps=many"], "training.steps: input should be a valid integer"),
        (["train", "addition", "--set", "training.learning_rate=nan"], "finite"),
        (["train", "addition", "--set", "data.max_length=0"], "data.max_length"),
        (["train", "addition", "--set", "model.causal=false"], "must be causal"),
        (["train", "addition", "--seed", "-1"], "seed"),
        (
            [
                "train",
                "addition",
                "--recipe",
                "coupled-narrow",
                "--set",
                "positions.size=50",
                "--set",
                "positions.grow=false",
            ],
            "table ends at 50",
        ),
        (["predict", "nowhere", "1+1"], "no such run"),
        (["certify", "."], "not a run"),
        (["data", "addition", "--split", "lenght-5"], "Did you mean 'length-5'"),
        (["data", "addition", "--count", "0"], "at least 1"),
        (["data", "addition", "--split", "length-9999999999"], "exceed the limit"),
        (["reproduce", "nothing"], "no reproduction named"),
        (["bench", "nothing"], "no benchmark named"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    outcome = command(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_nan_loss_is_a_clear_error(command, tmp_path):
    outcome = command("train", "addition", "--out", tmp_path, "--set", "training.learning_rate=1e30")
    assert outcome.code == 2
    assert "the loss is NaN" in outcome.err
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda run: run.predict(5),
        lambda run: run.evaluate(50),
        lambda run: run.evaluate([5.5]),
        lambda run: rulebound.report([run, run]),
        lambda run: rulebound.train("addition", settings=["training.steps=3"]),
    ],
)
def test_python_arguments_of_the_wrong_kind(adder, call):
    with pytest.raises(rulebound.RuleboundError):
        call(adder)


def test_a_report_notices_edited_relations(adder_copy):
    config = json.loads((adder_copy / "config.json").read_text())
    config["relations"][4].update(low=2, high=2)
    (adder_copy / "config.json").write_text(json.dumps(config))
    assert "model changed" not in (adder_copy / "report.html").read_text()
    assert "model changed" in rulebound.report(adder_copy).read_text()


def test_report_never_replaces_a_file_that_is_no_page(adder_copy, command):
    assert command("report", adder_copy, "--out", adder_copy / "config.json").code == 2
    assert command("report", adder_copy).out.strip() == str(adder_copy / "report.html")


def test_tasks_lists_recipes_that_all_load(command):
    listing = json.loads(command("tasks", "--json").out)
    assert {"default", "coupled", "coupled-decoys", "vanilla"} <= listing["addition"]["recipes"].keys()
    printed = command("tasks").out
    for task, entry in listing.items():
        for recipe in entry["recipes"]:
            assert (own := bundled_recipe(task, recipe)).description in printed
            assert recipe != "prior" or own.completed().prior.enabled


def test_data_writes_json_lines(command):
    assert json.loads(command("data", "addition", "--split", "zero").out) == {
        "input": "0+0",
        "output": "0",
        "tokens": list("$0+0=00$"),
        "segments": ["opening", "a", "separator", "b", "equals", "answer", "answer", "closing"],
        "levels": [[0, 2, 1, 2, 1, 2, 3, 0]],
    }
    first, again, other = (command("data", "addition", "--count", 40, "--seed", seed).out for seed in (1, 1, 2))
    assert first == again != other
    assert all(json.loads(line)["tokens"].count("$") == 2 for line in first.splitlines())


@slow
def test_reproduce_shows_every_arm_and_keeps_finished_runs(command, tmp_path, monkeypatch):
    monkeypatch.setattr("multiprocessing.get_context", lambda method: CONTEXT)  # the tests of sweeps spawn theirs
    arguments = ["reproduce", "addition", "--out", tmp_path, "--seed", 1, *as_flags(TINY)]
    result = json.loads(command(*arguments, "--jobs", 2, "--json").out)
    assert list(result["arms"]) == ["default", "coupled-decoys", "coupled-narrow", "vanilla"]
    written = (tmp_path / "vanilla-1" / "model.safetensors").stat().st_mtime_ns
    text = command(*arguments).out
    assert text.index("Published") < text.index("2405.20671") < text.index("Measured") < text.index("vanilla")
    assert (tmp_path / "vanilla-1" / "model.safetensors").stat().st_mtime_ns == written
    assert all(arm in (tmp_path / "report.html").read_text() for arm in result["arms"])


def test_reproduce_full_starts(command, tmp_path):
    settings = {**TINY, "training.steps": 1, "training.batch_size": 4, "training.threads": 1}
    outcome = command("reproduce", "addition", "--full", "--out", tmp_path, "--seed", 1, "--json", *as_flags(settings))
    assert json.loads(outcome.out)["arms"]["coupled-full"]["runs"][0]["parameters"] > 4_000_000


def test_help_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rulebound", "--help"], capture_output=True, text=True
    )
    assert "certify" in result.stdout
    assert "torch" not in result.stderr
