"""A run notices damage, keeps the user's edits, and does not carry the user's rows."""

import json
import re
import shutil
from itertools import product
from random import Random

import pytest
import safetensors.torch
import torch
from helpers import ROOT, TINY

import rulebound
from rulebound import DoubtError, RuleboundError, RuleboundWarning
from rulebound.nn.weights import read_tensors, with_checksum
from rulebound.reporting.page import render_report
from rulebound.training.loop import Trainer

STORED = ROOT / "tests" / "stored"
BRIEF = {"training.members": 1, "training.steps": 20, "model.width": 16, "model.feed_forward": 16}
KINDS = ("window", "machine", "pointer")


def rows_of(kind):
    random = Random(0)
    if kind == "window":
        numbers = [(random.getrandbits(size), random.getrandbits(size)) for size in random.choices(range(2, 16), k=600)]
        return sorted({(f"{one:b}^{two:b}", f"{one ^ two:0{len(f'{max(one, two):b}')}b}") for one, two in numbers})
    if kind == "machine":
        days = [(random.randint(1900, 2099), random.randint(1, 12), random.randint(1, 28)) for _ in range(80)]
        return [(f"{year}-{month:02}-{day:02}", f"{day:02}/{month:02}/{year}") for year, month, day in days]
    words = random.sample(["".join(letters) for letters in product("cptxm", "aeio", "clr", "aeo", "nst", "iu")], 150)
    return [(word, " ".join(word.replace("c", "k"))) for word in words]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    options = {"pointer": {"approximate": True, "settings": BRIEF}}
    made = {kind: rulebound.train(rows_of(kind), out=folder / kind, **options.get(kind, {})) for kind in KINDS}
    assert [run.results["hypothesis"] for run in made.values()] == list(KINDS)
    return made


def copied(run, tmp_path):
    return shutil.copytree(getattr(run, "path", run), tmp_path / "copy")


def flip_last_digit(path):
    """Change one bit, so that the file still parses: of the last digit in a header alone, or else of a tensor."""
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    place = start if start < len(content) else list(re.finditer(rb"[2-9][,\]}]", content))[-1].start()
    content[place] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["model.safetensors", "evidence.safetensors"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_wrong_bit_is_an_error_that_names_the_file(runs, kind, name, tmp_path):
    flip_last_digit(copied(runs[kind], tmp_path) / name)
    with pytest.raises(RuleboundError, match=f"{name}: the file is damaged; it does not match its checksum"):
        rulebound.load(tmp_path / "copy")


def test_a_checksum_changes_nothing_that_is_read(tmp_path):
    for tensors in {}, {"a": torch.arange(3.0), "b": torch.ones(2, dtype=torch.bool)}:
        (path := tmp_path / "file").write_bytes(with_checksum(safetensors.torch.save(tensors, {"note": "é"})))
        found, metadata = read_tensors(path)
        assert metadata == {"note": "é"}
        torch.testing.assert_close(found, tensors)


def test_a_damaged_checkpoint_is_not_resumed(tmp_path, monkeypatch):
    def interrupted(self):
        self.save()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "save_if_due", interrupted)
        rulebound.train("addition", out=tmp_path, settings=TINY)
    flip_last_digit(tmp_path / "checkpoint.safetensors")
    with pytest.raises(RuleboundError, match=r"checkpoint\.safetensors: the file is damaged"):
        rulebound.train("addition", out=tmp_path, resume=True)


@pytest.mark.parametrize(("name", "text"), [("run-1", "1+2"), ("run-2-counter", "ab<"), ("pointer", "pacani")])
def test_changed_weights_without_a_checksum_give_only_guesses(runs, name, text, tmp_path, command):
    path = copied(runs.get(name, STORED / name), tmp_path) / "model.safetensors"
    assert command("predict", path.parent, text).code == 0
    weights = safetensors.torch.load(path.read_bytes())
    weights["readout.weight"][0, 0] += 1
    safetensors.torch.save_file(weights, path)
    outcome = command("predict", path.parent, text)
    assert (outcome.code, outcome.out, f"{path}: " in outcome.err) == (2, "", True)
    assert "model.safetensors" in rulebound.load(path.parent).answers(text)[0].doubt
    assert command("predict", path.parent, text, "--guess").code == 0


def test_a_changed_rule_gives_only_guesses(runs, tmp_path):
    path = copied(runs["machine"], tmp_path) / "config.json"
    config = json.loads(path.read_text())
    config["layout"]["rule"]["passes"][1]["edges"][0][2] = ["-"]
    path.write_text(json.dumps(config))
    with pytest.raises(RuleboundError, match=r"config\.json: the file was damaged or edited"):
        rulebound.load(path.parent).predict("2011-12-25")


def test_a_malformed_answer_is_withheld(adder):
    adder.model.readout.weight.data *= 0
    with pytest.raises(DoubtError, match="malformed"):
        adder.predict("12+34")
    assert adder.predict("12+34", guess=True).endswith("?")


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_quotes_only_the_rows_that_it_gets_wrong(runs, kind):
    run, inputs = runs[kind], {text for text, _ in rows_of(kind)}
    wrong = {row["input"] for row in (run.results["approximation"] or {}).get("mistakes", [])}
    assert len(wrong) <= 10
    for path in run.path.iterdir():
        words = set(re.findall(r"[\w^-]+", path.read_bytes().decode(errors="replace")))
        assert words & inputs <= (wrong if path.name in ("results.json", "report.html") else set()), path.name
    assert len(run.task.rows) >= 10
    assert [row.output for row in run.task.rows] == run.predict([row.input for row in run.task.rows], guess=True)


def test_a_report_draws_no_made_up_row_whose_answer_is_in_doubt(runs):
    run = rulebound.load(runs["machine"].path)
    run.task.rows = [
        rulebound.Example("1-2-3", run.predict("1-2-3", guess=True)),
        rulebound.Example(*rows_of("machine")[0]),
    ]
    assert [bool(doubt) for _, doubt in run.answers([row.input for row in run.task.rows])] == [True, False]
    page = render_report([run])
    assert ("1-2-3" in page, run.task.rows[1].input in page) == (False, True)


def test_eval_without_data_gives_what_training_measured(runs):
    scores = runs["pointer"].evaluate()
    assert (next(iter(scores)), scores) == ("held-out", runs["pointer"].results["splits"])
    with pytest.raises(RuleboundError, match="--data"):
        runs["pointer"].evaluate(settings={"data.beam": 1})
    with pytest.warns(RuleboundWarning, match="rows that the rule was found in"):
        assert runs["machine"].evaluate() == {"train": {"exact_match": 1.0, "count": 80}}


@pytest.mark.parametrize("edited", [(), ("layout.toml", "report.html", "questions.csv")])
def test_replacing_a_run_keeps_the_files_that_were_edited_and_no_others(runs, edited, tmp_path, command):
    folder = copied(runs["window"], tmp_path)
    (folder / "layout.kept-1.toml").write_text("earlier")
    for name in edited:
        with (folder / name).open("a") as file:
            file.write("# my note")
    wanted = {"earlier", *((folder / name).read_text() for name in edited)}
    flags = [f"--set={key}={value}" for key, value in TINY.items()]
    outcome = command("train", "addition", "--recipe", "vanilla", "--out", folder, "--overwrite", *flags)
    assert (outcome.code, outcome.err.count("is kept as")) == (0, len(edited))
    assert {path.read_text() for path in folder.glob("*.kept-*")} == wanted
    assert "my note" not in (folder / "report.html").read_text()


def test_a_page_of_a_release_without_checksums_is_kept(adder_copy):
    page = adder_copy / "report.html"
    page.write_bytes(earlier := page.read_bytes().rpartition(b"<!--")[0])
    with pytest.warns(RuleboundWarning, match=r"kept as report\.kept-1\.html"):
        rulebound.report(adder_copy)
    assert (adder_copy / "report.kept-1.html").read_bytes() == earlier != page.read_bytes()


@pytest.mark.parametrize("options", [{"approximate": True}, {"recipe": "vanilla"}])
def test_allow_noise_is_refused_where_it_would_do_nothing(options, tmp_path):
    with pytest.raises(RuleboundError, match="--allow-noise is for an exact rule"):
        rulebound.train(rows_of("pointer"), out=tmp_path / "run", allow_noise=True, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda run: rulebound.report(run, figures=True),
        lambda run: rulebound.report(run, out=True),
        lambda run: rulebound.export(run, out=True),
        lambda run: rulebound.export(run, to="python", out=True),
        lambda run: rulebound.train("addition", out=True),
        lambda run: rulebound.train(rows_of("machine"), layout=True),
        lambda run: rulebound.load(True),
        lambda run: rulebound.evaluate(True),
        lambda run: rulebound.sweep(True),
        lambda run: rulebound.reproduce("addition", slurm=True),
        lambda run: rulebound.bench("psl", data=True),
    ],
)
def test_an_argument_that_is_no_path_is_named(call):
    with pytest.raises(RuleboundError, match="must be the path of a file or folder, not 'True'"):
        call(STORED / "run-2-counter")
