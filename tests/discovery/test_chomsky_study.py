"""`reproduce chomsky`, cut down to a few steps."""

import json
from random import Random

import pytest
import torch
from sampling import slow

from rulebound import Example
from rulebound.errors import NoRuleError
from rulebound.experiments.studies import chomsky, trials
from rulebound.experiments.studies.chomsky_tables import OURS, Trial, summary
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

BRIEF = ("--jobs", 1, "--set", "training.steps=2", "--set", "evaluation.count=2", "--json")


@pytest.fixture
def cut_down(monkeypatch):
    monkeypatch.setattr(chomsky, "_TASKS", ("parity-check",))
    monkeypatch.setattr(chomsky, "_SCHEMES", ("absolute", "randomised"))
    monkeypatch.setattr(chomsky, "_ROWS", 300)
    monkeypatch.setattr(chomsky, "_SMALL", chomsky._SMALL._replace(lengths=[41, 500]))
    monkeypatch.setattr(chomsky, "_FULL", chomsky._FULL._replace(seeds=[1], lengths=[41, 41]))


def records(table):
    return [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]


@slow
def test_the_study_sets_ours_beside_the_baselines_and_resumes(cut_down, tmp_path, monkeypatch, command):
    first = command("reproduce", "chomsky", "--out", tmp_path, *BRIEF)
    assert first.code == 0
    _, plain, (ours,), (row, *_) = map(records, json.loads(first.out)["tables"])
    assert [(one["scheme"], one["seed"]) for one in plain] == [("absolute", 101), ("randomised", 101)]
    assert (ours["verdict"], ours["whole answers"], row[OURS]) == ("ok", 1, "100 / 100")
    assert [path.name for path in tmp_path.rglob("*.csv")] == ["02-101.csv"]

    monkeypatch.delattr(trials, "learn_rows")
    monkeypatch.delattr(chomsky, "forced_scores")
    assert command("reproduce", "chomsky", "--out", tmp_path, *BRIEF).out == first.out


def test_the_full_size_starts_and_no_rule_is_a_result(cut_down, tmp_path, monkeypatch, command):
    def refuse(*_):
        raise NoRuleError("no rule")

    monkeypatch.setattr(trials, "learn_rows", refuse)
    result = command("reproduce", "chomsky", "--full", "--out", tmp_path, *BRIEF)
    protocol, *_, last = json.loads(result.out)["tables"]
    assert "5 layers, width 64, 8 heads" in [row["here"] for row in records(protocol)]
    assert (result.code, last["rows"][0][-2:]) == (0, ["no rule", "refused"])


def test_the_training_lengths_cannot_be_changed(tmp_path, command):
    result = command("reproduce", "chomsky", "--out", tmp_path, "--set", "data.max_length=100")
    assert result.code == 2
    assert "fixes data.max_length" in result.err


def test_teacher_forcing_counts_the_answers_that_greedy_decoding_writes():
    recipe = bundled_recipe("stack-manipulation").updated({"model.readout_scale": 3.0})
    task, random, kinds = recipe.make_task(), Random(0), set()
    for seed in range(4):
        model = build_model(recipe, task, seed).double()
        with torch.no_grad():
            model.readout.weight[1] = 0  # so that it seldom writes a stray `=`
        inputs = [task.draw(random, length).input for length in (5, 5, 5, 9, 9, 9)]
        for text, answer in zip(inputs, task.predict(model, inputs), strict=True):
            if set(answer) <= set(task.symbols):
                assert chomsky.forced_scores(model, task, [Example(text, answer)]) == {"score": 1, "whole answers": 1}
                if answer:
                    cut = chomsky.forced_scores(model, task, [Example(text, answer[:-1])])
                    assert cut == {"score": len(answer) > 1, "whole answers": 0}
                kinds.add(bool(answer))
    assert kinds == {False, True}


@pytest.mark.parametrize(
    ("written", "expected", "share"), [("0111", "0101", 0.75), ("0", "01", 0.5), ("", "", 1), ("1", "", 0)]
)
def test_the_score_is_the_share_of_symbols_in_their_place(written, expected, share):
    assert chomsky.share_right(written, expected) == share


def test_only_a_baseline_that_fitted_counts_as_beaten():
    def plain(fit, score):
        return {"score": score, "whole answers": 0.29, "training lengths": fit, "fitted": fit >= 0.95}

    outcomes = {
        Trial("solved", OURS, 1): {"verdict": "ok", "score": 1.0, "whole answers": 1.0},
        Trial("solved", "fits", 1): plain(1.0, 0.999),
        Trial("solved", "fails", 1): plain(0.9, 0.5),
        Trial("open", OURS, 1): {"verdict": "refused"},
        Trial("open", "fits", 1): plain(1.0, 0.5),
        Trial("open", "fails", 1): plain(0.9, 0.5),
    }
    assert summary(outcomes).rows == [
        ["solved", "99 / 29", "50 / 29 *", "100 / 100", "ok"],
        ["open", "50 / 29", "50 / 29 *", "no rule", "refused"],
        ["best seed scores 90", 1, 0, 1, None],
        ["all answers right", 0, 0, 1, None],
        ["fitted", 2, 0, None, None],
        ["fitted, and beaten by ours", 1, 0, None, None],
    ]
