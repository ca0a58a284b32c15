"""Certificates of runs from a file that a window explains."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from example_rows import write_rows

import rulebound
from rulebound import Example, RuleboundError
from rulebound.certificate.checker import certify
from rulebound.certificate.trials import as_trials
from rulebound.rules.shared.file_task import FileSettings
from rulebound.rules.window import twin_inputs
from rulebound.rules.window.as_transducer import window_as_transducer
from rulebound.rules.window.contexts import Contexts
from rulebound.rules.window.inferred import as_machine
from rulebound.rules.window.placements import is_blind
from rulebound.rules.window.plan import Plan, read_plan
from rulebound.rules.window.proof import TableProof
from rulebound.rules.window.rule import WindowRule
from rulebound.rules.window.search import plan_taps
from rulebound.rules.window.table import Entry, WindowTable
from rulebound.rules.window.table_inputs import InputSearch
from rulebound.rules.window.task import WindowTask
from rulebound.runs.stored_rule import rule_bytes
from rulebound.training.build_model import build_model


def added(a, b):
    return Example(f"{np.base_repr(a, 4)}+{np.base_repr(b, 4)}", np.base_repr(a + b, 4))


def sums(count, longest=8):
    random = Random(0)
    sizes = ([4 ** random.randint(1, longest) for _ in "ab"] for _ in range(count))
    return list(dict.fromkeys(added(*map(random.randrange, pair)) for pair in sizes))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sums")
    path = write_rows(folder / "sums.csv", sums(500))
    with pytest.MonkeyPatch.context() as patch:
        for name, smaller in {"COUNT": 20, "VARIED": 10, "SHORT": 100}.items():
            patch.setattr(twin_inputs, name, smaller)
        run = rulebound.train(path, out=folder / "run", settings={"training.steps": 150})
    assert (run.results["verdict"], run.results["hypothesis"]) == ("ok", "window")
    return run.path


@pytest.fixture
def run(folder):
    return rulebound.load(folder)


def against(run, table):
    return certify(replace(run.rule, table=table).proofs(run.model, None), run.model, run.task)


def test_the_table_is_that_of_the_rows(run):
    table, rows = run.rule.table, sums(500)
    assert table.tap_names[:2] == ["1 to the right in the answer", "here in a"]
    assert all(table.answer(row.input) == row.output for row in rows)
    assert table.entries[None, "2", None, "3", None] == (
        "1",
        sum(row.input.count("2+") * (row.input[-1] == "3") for row in rows),
    )
    assert table.answer("12") is None
    assert replace(table, entries={}).answer("1+1") is None


def test_sums_are_certified_at_every_length(folder, command):
    found = json.loads(command("certify", folder, "--json").out)
    assert found["certified"]
    assert found["trials"] > 100
    assert "2 states and 34 edges, on every input of any length. Only the examples vouch" in found["reason"]


def test_a_table_alone_says_what_it_covers(run):
    certificate = against(run, replace(run.rule.table, machine=None))
    assert (certificate.status, certificate.contexts) == ("certified", len(run.rule.table.entries))
    assert "all of whose contexts are in that table. Only the examples vouch" in certificate.reason
    assert run.certify(max_contexts=50).status == "inconclusive"


def test_noise_is_refuted(run):
    for weights in run.model.blocks.parameters():
        weights.data.normal_(generator=torch.Generator().manual_seed(0))
    certificate = run.certify()
    assert certificate.status == "refuted"
    assert run.answers(certificate.counterexample)[0].answer == certificate.predicted != certificate.expected
    assert certificate.expected == added(*(int(part, 4) for part in certificate.counterexample.split("+"))).output


def test_one_rare_context_is_enough_to_refute(run):
    run.task.rows = run.task.rows[:1]
    table = run.rule.table
    reading = min((read for read in table.entries if all(read)), key=lambda read: table.entries[read].rows)
    total = int(reading[1]) + int(reading[3])
    (other_carry,) = {str(total % 4), str((total + 1) % 4)} - {table.entries[reading].writes}
    table = replace(table, entries={**table.entries, reading: Entry(other_carry, 1)})
    certificate = against(run, table)
    assert (certificate.status, certificate.failing_contexts) == ("refuted", 1)
    assert run.answers(certificate.counterexample)[0].answer != table.answer(certificate.counterexample)


def test_only_a_usual_input_refutes_against_the_machine(run, monkeypatch):
    machine = run.rule.table.machine
    edges = [edge._replace(writes=("0",)) if edge[:2] == (1, ("1", "1")) else edge for edge in machine.edges]
    table = replace(run.rule.table, machine=type(machine)(direction=machine.direction, edges=tuple(edges)))
    monkeypatch.setattr(WindowRule, "is_usual", lambda rule, row: True)
    assert against(run, table).status == "refuted"
    monkeypatch.setattr(WindowRule, "is_usual", lambda rule, row: False)
    certificate = against(run, table)
    assert certificate.certified
    assert "in that table" in certificate.reason
    assert "is not proved" in certificate.reason


def test_a_machine_is_kept_only_if_the_rows_settle_it(run):
    plan = read_plan(run.path / "layout.toml")
    long = added(4**300 - 1, 3**200)
    assert as_machine(window_as_transducer(plan, sums(500), 0)).answer(plan, long.input) == long.output
    assert window_as_transducer(plan, sums(15), 0) is None
    assert window_as_transducer(plan, sums(500, longest=2), 0) is None
    assert window_as_transducer(plan, [*sums(7000), Example("123+321", "1111")], 0) is None


def test_a_stored_certificate_is_that_of_its_table(run, tmp_path, monkeypatch):
    assert run.results["certificate"]["certified"]
    path = shutil.copytree(run.path, tmp_path / "run") / "evidence.safetensors"
    shorter = replace(run.rule.table, entries=dict(list(run.rule.table.entries.items())[1:]))
    path.write_bytes(rule_bytes(replace(run.rule, table=shorter)))
    assert "the table of the inferred rule has changed" in rulebound.load(path.parent).results["certificate"]["reason"]
    stored = run.rule.save()
    stored.tensors["table"] += 9
    monkeypatch.setattr(WindowRule, "save", lambda rule: stored)
    path.write_bytes(rule_bytes(run.rule))
    with pytest.raises(RuleboundError, match="damaged"):
        rulebound.load(path.parent)


def test_what_has_no_argument_or_no_record_is_unsupported(run, command):
    run.model.blocks[0].register_forward_hook(lambda *arguments: None)
    assert run.certify().status == "unsupported"
    outcome = command("certify", Path(__file__).parents[1] / "stored" / "run-1-file")
    assert outcome.code == 1
    assert "no record of its rows" in outcome.out


def random_plan(random):
    padded, step = random.random() < 0.3, random.choice((1, -1))
    fields = [
        {
            "name": name,
            "symbols": ["0", "1"],
            "align": random.choice(("left", "right")),
            "mirrored": random.random() < 0.3,
            "backwards": random.random() < 0.3,
            "pad": "0" if padded else None,
            "offsets": random.sample(range(-2, 3), random.randint(1, 2)),
            "ends": random.sample(("first", "last"), random.randint(0, 2) * (name == "a")),
        }
        for name in "ab"[: random.randint(1, 2)]
    ]
    answer = {
        "symbols": ["x", "y"],
        "direction": "left-to-right" if step > 0 else "right-to-left",
        "width_of": "longest" if padded else random.choice(("longest", "shortest", "a")),
        "extra": random.randint(-1, 2),
        "offsets": random.sample((-step, -2 * step), random.randint(0, 1)),
    }
    return Plan.model_validate({"fields": fields, "separators": ["+"] * (len(fields) - 1), "answer": answer})


@pytest.mark.parametrize("seed", range(7))
def test_every_context_of_a_covered_input_is_enumerated(run, seed):
    """With random weights and a random table, so that only the enumeration is on trial."""
    random = Random(seed)
    plan = random_plan(random)
    format, taps = plan.layout().format, plan_taps(plan)
    shapes = [[random.randint(1, random.choice((3, 14))) for _ in plan.fields] for _ in range(150)]
    rows = [
        Example(plan.join([random.choices("01", k=size) for size in shape]), "".join(random.choices("xy", k=width)))
        for shape in shapes
        if (width := plan.width(shape)) > 0
    ]
    table = WindowTable.of_tokens(format, taps, *Contexts(format, taps, rows).table())
    task = WindowTask(FileSettings())
    task.layout, task.relations, task.rows = plan.layout(), plan.relations(), rows
    aims = plan.aims(shared=False)
    settings = {"prior.aims": aims, "model.heads": len(aims), "model.blind_queries": seed % 3 > 0}
    model = build_model(run._config.recipe.updated(settings), task, seed).eval()
    search = InputSearch(table, random)
    found = list(filter(None, (search.find(list(map(len, plan.split(row.input)))) for row in rows[:30])))
    assert found
    assert all(map(table.answer, found))
    proof = TableProof(task, table)
    proof.check_covered(model)
    trials = as_trials(task, found, lambda text: table.written(format.split(text)))
    checked = proof.compare(model, proof.cases(model), trials, 1e-3, is_blind(model))
    assert (checked.trials, checked.fault) == (len(set(found)), None)
