import json
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
import torch
from helpers import shared_case

import rulebound
from rulebound import DoubtError, RuleboundError
from rulebound.analysis.evaluation import draw_split
from rulebound.tasks.logic import samplers
from rulebound.tasks.logic.checker import first_fault
from rulebound.tasks.logic.files import read_problems
from rulebound.tasks.logic.problems import parse_problem, proof_text
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

PROBLEM = json.dumps({"rules": [[["a", "b"], "c"], [["c"], "d"], [["x"], "y"]], "facts": ["a", "b"], "query": "d"})
UNPROVABLE = PROBLEM.replace('"query": "d"', '"query": "y"')


def untrained(task, recipe="default", **settings):
    recipe = bundled_recipe(task, recipe).updated(settings)
    task = recipe.make_task()
    return task, build_model(recipe, task, 0).double()


@pytest.fixture(scope="module")
def prover(tmp_path_factory):
    settings = {"training.steps": 400, "evaluation.count": 14, "evaluation.lengths": [14]}
    return rulebound.train("simplelogic", out=tmp_path_factory.mktemp("prover"), settings=settings)


@pytest.mark.parametrize(
    ("problem", "steps", "verdict", "fault"),
    [
        (PROBLEM, "cd", True, None),
        (UNPROVABLE, "cd", False, None),
        (PROBLEM, "cz", True, "foreign symbol: step 2"),
        (PROBLEM, "dc", True, "unsupported step: no rule gives step 1"),
        (PROBLEM, "ca", True, "repeat: step 2"),
        (PROBLEM, "c", True, "unsupported YES"),
        (PROBLEM, "cd", False, "wrong NO"),
        (UNPROVABLE, "c", False, "early NO: 'd'"),
        (PROBLEM, "cd", None, "no verdict"),
    ],
)
def test_the_checker_names_the_first_fault(problem, steps, verdict, fault):
    found = first_fault(problem, list(steps), verdict)
    assert found is None if fault is None else found.startswith(fault)


@pytest.mark.parametrize("name", ["chains", "horn", "simplelogic"])
def test_traces_are_proofs_and_splits_differ_only_in_names(name):
    task = bundled_recipe(name).make_task()
    splits = {split.name: draw_split(split, 40, 0) for split in task.splits([])[1:]}
    for examples in zip(*splits.values(), strict=True):
        assert len({parse_problem(example.input)[0] for example in examples}) == 1
        seen, one, every = (
            [name for name in parse_problem(example.input)[1] if name[0] == "u"] for example in examples
        )
        assert (seen, one) == ([], [json.loads(examples[1].input)["query"]])
        assert every == parse_problem(examples[2].input)[1]
        *steps, verdict = examples[2].output.split()
        assert first_fault(examples[2].input, steps, verdict == "YES") is None
        assert first_fault(examples[2].input, steps, verdict != "YES") is not None


def depth_and_label(problem):
    rounds = problem.rounds()
    return (rounds[problem.query], 1) if problem.query in rounds else (problem.failing_depth(7), 0)


def test_depths_and_labels_equal_the_published_ones():
    for record in json.loads(shared_case("simplelogic_sample.json").read_text()):
        assert depth_and_label(parse_problem(json.dumps(record))[0]) == (record["depth"], record["label"])


def test_problems_are_balanced():
    counts = Counter(map(depth_and_label, samplers.balanced(Random(0), 28, range(20, 31))))
    assert counts == {(depth, label): 2 for depth in range(7) for label in (0, 1)}


@pytest.mark.parametrize("tied", [True, False])
def test_the_copy_head(tied):
    task, model = untrained("chains", **{"model.tied": tied, "model.identity": True})
    torch.nn.init.normal_(model.readout.gate.weight)
    located = task.draw_batch(Random(0), 3).coordinates
    logits = model(located)
    torch.testing.assert_close(model(located[:, :20]), logits[:, :20])
    torch.testing.assert_close(model(located, last=2), logits[:, -2:])

    order = torch.cat([torch.arange(7), 7 + torch.randperm(len(task.vocabulary) - 7)])
    tables = task.symbol_rows(model)[0].values()
    for table in tables:
        table.weight.data = table.weight.data[order]
    located = replace(located, tokens=order.argsort()[located.tokens])
    torch.testing.assert_close(model(located), logits[..., order])

    copied = located.tokens[0, -1]
    for table in tables:
        table.weight.data[7] = table.weight.data[copied]
    torch.testing.assert_close(*model(located)[..., [7, copied]].unbind(-1))

    _, plain = untrained("chains", **{"model.tied": tied, "model.identity": True, "model.readout": "token"})
    plain.load_state_dict(model.state_dict(), strict=False)
    assert not torch.allclose(model(located), plain(located))
    for parameter in model.readout.gate.parameters():
        parameter.data.zero_()
    torch.testing.assert_close(model(located), plain(located))


def test_the_sparse_path_finds_equal_symbols():
    task, model = untrained("simplelogic")
    torch.nn.init.normal_(model.prior.gates)
    located = task.locate(draw_split(task.splits([20])[-1], 3, 0))
    torch.testing.assert_close(model(located, last=1, sparse=True), model(located, last=1, sparse=False))


def test_a_small_training_proves_larger_problems_in_any_names(prover, tmp_path, command):
    assert prover.results["splits"]["predicates-14"]["valid_proofs"] == 1
    odd = PROBLEM.replace('"c"', '"YES"').replace('"d"', '"<b> é"')
    cycle = {"rules": [[["a"], "b"], [["b"], "a"], [["a"], "b"], [["c"], "c"]], "facts": ["a"], "query": "c"}
    others = [cycle, cycle | {"facts": []}, cycle | {"rules": []}, {"rules": [], "facts": ["q"], "query": "q"}]
    answers = prover.predict([PROBLEM, odd, *map(json.dumps, others)])
    assert answers == ["c d YES", '"YES" "<b> é" YES', "b NO", "NO", "NO", "YES"]

    records = [json.loads(PROBLEM) | {"label": 1}, json.loads(UNPROVABLE) | {"label": 0}]
    for text in (json.dumps(records, indent=1), "\r\n".join(map(json.dumps, records))):
        (tmp_path / "prop_examples.txt").write_text(text, encoding="utf-16")
        outcome = command("eval", prover.path, "--data", tmp_path / "prop_examples.txt", "--json")
        assert json.loads(outcome.out)["splits"]["data"] == {"valid_proofs": 1, "verdicts": 1, "count": 2}


def test_a_failed_proof_is_withheld_and_collapse_is_plotted(tmp_path, command):
    run = rulebound.train("horn", out=tmp_path, settings={"training.steps": 2, "evaluation.count": 2})
    assert "Collapse of the held-out input rows" in (tmp_path / "report.html").read_text()
    with pytest.raises(DoubtError, match="fails the checker"):
        run.predict(PROBLEM)
    many = json.dumps({"rules": [], "facts": [f"n{number}" for number in range(600)], "query": "n1"})
    assert "rows for 544" in command("predict", tmp_path, many).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -> b", "is not JSON"),
        ('{"rules" []}', "at line 1, column 10"),
        ("[]", "needs a list 'rules'"),
        ('{"rules": [], "facts": []}', "needs the key 'query'"),
        ('{"rules": [["a", "b"]], "facts": [], "query": "a"}', "rule 1 is"),
        ('{"rules": [[[], "b"]], "facts": [], "query": "a"}', "without premises"),
        ('{"rules": [], "facts": [1], "query": "a"}', "facts has '1'"),
    ],
)
def test_malformed_problems(prover, command, text, message):
    outcome = command("predict", prover.path, text)
    assert (outcome.code, message in outcome.err) == (2, True)


@pytest.fixture(scope="module")
def beginner(tmp_path_factory):
    settings = {"training.steps": 2, "evaluation.count": 1}
    return rulebound.train("chains", out=tmp_path_factory.mktemp("beginner"), settings=settings)


@pytest.mark.parametrize(
    ("lay_out", "second"),
    [
        (lambda records: "\n\n" + "\r".join(map(json.dumps, records)), "line 4"),
        (lambda records: "\r\n".join(json.dumps(record, indent=1) for record in records), "line 30"),
        (lambda records: " ".join(map(json.dumps, records)), "line 1, problem 2"),
        (lambda records: json.dumps(records, indent=1), "problem 2"),
        (json.dumps, "problem 2"),
    ],
)
def test_problems_in_any_json_layout(beginner, command, tmp_path, lay_out, second):
    records = [json.loads(PROBLEM) | {"label": 1}, json.loads(UNPROVABLE) | {"label": 0}]
    outcome = command("predict", beginner.path, "--guess", stdin=lay_out(records).encode())
    blank = "\n\n" if second == "line 4" else ""
    answers = command("predict", beginner.path, "--guess", PROBLEM, UNPROVABLE).out.splitlines()
    assert (outcome.code, outcome.out) == (0, f"{blank}{answers[0]}\n{answers[1]}\n")
    outcome = command("predict", beginner.path, "--guess", stdin=lay_out([records[0], {"rules": []}]).encode())
    assert (outcome.out, f"standard input, {second}: " in outcome.err) == (f"{blank}{answers[0]}\n\n", True)
    outcome = command("predict", beginner.path, "--guess", stdin=lay_out(records)[:-3].encode())
    assert (outcome.code, ("standard input, line 4: " if blank else "cut short") in outcome.err) == (2, True)

    (tmp_path / "problems").write_bytes(lay_out(records).encode())
    assert json.loads(read_problems(tmp_path / "problems")[second].input) == records[1]


def test_names_that_cannot_be_shown_are_quoted():
    assert proof_text(["é", "a\x1b", "a\u2028"], True) == 'é "a\\u001b" "a\\u2028" YES'


@pytest.mark.parametrize(
    ("task", "settings", "key"),
    [
        ("chains", {"model.readout": "pointer"}, "model.readout"),
        ("simplelogic", {"model.tied": False}, "model.tied"),
        ("simplelogic", {"data.held_out": 10, "data.max_length": 12}, "data.held_out"),
        ("simplelogic", {"data.symbols": 10, "data.max_length": 12}, "data.symbols"),
    ],
)
def test_settings_that_do_not_go_together_are_refused_before_training(task, settings, key, tmp_path):
    with pytest.raises(RuleboundError, match=f"^{key}:"):
        rulebound.train(task, out=tmp_path, settings=settings | {"training.steps": 1})
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("task", "setting", "message"),
    [
        ("addition", "model.readout=copy", "model.readout"),
        ("addition", "model.tied=false", "model.tied"),
        ("addition", "symbols.policy=frozen", "symbols.policy"),
        ("chains", "data.decoding=re-encode", "prior.layer_aims"),
    ],
)
def test_settings_that_cannot_apply_are_named(task, setting, message, tmp_path, command):
    outcome = command("train", task, "--set", setting, "--out", tmp_path / "run")
    assert (outcome.code, message in outcome.err) == (2, True)
