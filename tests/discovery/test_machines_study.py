"""`reproduce machines`, and its two rivals."""

import json
from random import Random

import pytest
from sampling import slow

from rulebound.experiments.studies import automata_rival, machines
from rulebound.experiments.studies.discovery import corrupt
from rulebound.experiments.studies.machine_rules import MACHINES
from rulebound.experiments.studies.rules import RULES
from rulebound.structure.example import Example


@slow
def test_the_study_sets_rivals_beside_our_rows_and_keeps_them(tmp_path, monkeypatch, command):
    monkeypatch.setattr(machines, "_GROUPS", {"Formats": (["dates"], "")})
    monkeypatch.setattr(machines, "_TESTS", 5)
    monkeypatch.setattr(automata_rival, "find_spec", lambda name: None)
    first, second = (command("reproduce", "machines", "--out", tmp_path, "--json") for _ in range(2))
    assert (first.code, first.out) == (0, second.out)
    _, ours, automata, plain = (
        dict(zip(table["columns"], table["rows"][0], strict=True)) for table in json.loads(first.out)["tables"]
    )
    assert (ours["verdict"], ours["hypothesis"], ours["right of 5"]) == ("ok", "machine", 5)
    assert ours["certificate"] == "certified"
    assert "bench" in automata["not run"]
    assert plain["our CPU s"] == ours["CPU s"]
    assert (plain["comparison"] == "counts") == (plain["training rows"] >= 0.95)


@pytest.mark.parametrize(
    ("name", "learner", "right"),
    [("parity", "Moore, forwards", 5), ("negate-binary", "Mealy, backwards", 5), ("thousands", "cannot express", None)],
)
def test_aalpy_gets_the_kind_of_machine_and_the_direction_that_fit(name, learner, right, monkeypatch):
    pytest.importorskip("aalpy")
    monkeypatch.setattr(automata_rival, "_SECONDS", 0.5)
    random, rule = Random(0), {**MACHINES, **RULES}[name]
    outcome = automata_rival.try_automata(rule.rows(random, 200), [rule.example(random, 100) for _ in range(5)])
    assert (outcome["learner"].endswith(learner), outcome.get("right")) == (True, right)


def test_an_empty_output_can_be_given_a_wrong_label():
    rows = [Example("_", ""), Example("a", "a"), Example("b", "b")]
    assert corrupt(rows, Random(0), share=1) == [0, 1, 2]
    assert rows[0].output
