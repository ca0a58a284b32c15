import csv
import json
import shutil
from random import Random

import pytest
import torch
from example_rows import write_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from sampling import slow

import rulebound
from rulebound import Example, RuleboundError
from rulebound.experiments.studies.discovery import corrupt
from rulebound.experiments.studies.machine_rules import FORMATS, MACHINES, UNBOUNDED
from rulebound.rules.transducer.decoding import context_logits
from rulebound.rules.transducer.task import TransducerTask
from rulebound.rules.transducer.trace_layout import TraceLayout
from rulebound.rules.transducer.transducer import COPY, END, OTHER, Edge, Pass, Tape, Transducer
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

QUICK = {"training.steps": 60}


@pytest.fixture(autouse=True)
def _give_up_sooner(monkeypatch):
    monkeypatch.setattr("rulebound.rules.transducer.search.search._ROWS_FOR_ALL_WORK", 10_000)
    monkeypatch.setattr("rulebound.rules.transducer.search.search._LEAST_SHARE", 0.01)


def learned(folder, rows, **options):
    return rulebound.train(write_rows(folder / "rows.csv", rows), out=folder / "run", settings=QUICK, **options)


@pytest.fixture(scope="module")
def dates(tmp_path_factory):
    return learned(tmp_path_factory.mktemp("dates"), FORMATS["dates"].rows(Random(0), 30))


def test_thirty_dates_are_enough_and_other_forms_are_doubted(dates):
    results = rulebound.load(dates.path).results
    assert (results["verdict"], results["hypothesis"], results["certificate"]["certified"]) == ("ok", "machine", True)
    assert "Only the examples vouch" in results["certificate"]["reason"]
    usual, *others = dates.answers(["2011-12-25", "2026-1-5", "20-2612-25", "2026-12-25-1", "2o26-12-25", ""])
    assert (usual, others[0].answer) == (("25/12/2011", None), "5/1/2026")
    assert all(other.doubt for other in others)


def test_answers_come_from_the_weights(dates):
    run = rulebound.load(dates.path)
    torch.manual_seed(0)
    for parameter in run.model.parameters():
        parameter.data.normal_()
    certificate = run.certify()
    assert (certificate.status, run.answers("2011-12-25")[0].answer != "25/12/2011") == ("refuted", True)
    assert run.answers(certificate.counterexample)[0].answer == certificate.predicted != certificate.expected


def test_a_changed_rule_changes_no_answer_and_loses_the_certificate(dates, tmp_path):
    path = shutil.copytree(dates.path, tmp_path / "copy") / "config.json"
    config = json.loads(path.read_text())
    config["layout"]["rule"]["passes"][1]["edges"][0][2] = ["-"]
    path.write_text(json.dumps(config))
    run = rulebound.load(path.parent)
    assert (run.predict("2011-12-25", guess=True), run.results["certificate"]["certified"]) == ("25/12/2011", False)
    assert run.certify().status == "refuted"


def test_what_the_certificate_has_no_argument_for_is_unsupported(dates):
    run = rulebound.load(dates.path)
    run.model.blocks[0].register_forward_hook(lambda module, inputs, output: output)
    assert (run.certify().status, run.predict("2011-12-25")) == ("unsupported", "25/12/2011")


def test_a_finished_run_resumes(dates):
    before = (dates.path / "model.safetensors").stat().st_mtime_ns
    rulebound.train(dates.path.parent / "rows.csv", out=dates.path, settings=QUICK, resume=True)
    assert (dates.path / "model.safetensors").stat().st_mtime_ns == before


@st.composite
def rules(draw):
    fields = draw(st.integers(1, 2))
    columns = [("a",), ("b",), OTHER] if fields == 1 else [(x, y) for x in ("a", "b", "") for y in ("a", "b", "")]
    passes = []
    for direction in draw(st.lists(st.sampled_from(["forwards", "backwards", "constant"]), min_size=1, max_size=3)):
        states = range(1 if direction == "constant" else draw(st.integers(1, 2)))
        edges = []
        for state in states:
            for reads in [END, *columns * (direction != "constant")]:
                symbols = st.sampled_from(["x", "a", *[COPY] * (fields == 1 and reads != END)])
                target = 0 if reads == END else draw(st.sampled_from(states))
                edges.append(Edge(state, reads, tuple(draw(st.lists(symbols, max_size=2))), target))
        passes.append(Pass(direction=direction, turned=draw(st.booleans()), edges=edges))
    return Transducer(tape=Tape(separators=("+",) * (fields - 1)), passes=passes)


@given(rules(), st.lists(st.text("ab", min_size=1, max_size=4), min_size=2, max_size=2), st.integers(0, 99))
@settings(max_examples=25)
def test_contexts_and_fast_decoding_equal_the_plain_way(rule, parts, seed):
    task = TransducerTask()
    task.layout = layout = TraceLayout.of(rule)
    task.relations = layout.relations()
    small = {"model.width": 16, "model.heads": len(layout.aims()), "prior.aims": layout.aims(), "model.sharpness": 1}
    model = build_model(bundled_recipe("machine").updated(small), task, seed).eval()
    text = "+".join(parts) if rule.tape.separators else "é".join(parts)
    columns = task.columns(text)
    trace = layout.trace(columns)
    assert task.read(trace, columns) == rule.answer(text)

    # Every position of a whole trace gives the logits of an enumerated context that has the same target.
    batch = task.batch([Example(text, "")])
    whole = model(batch.coordinates, last=len(trace))[0]
    contexts, targets = zip(*layout.training_contexts(), strict=True)
    alike = (whole[:, None] - context_logits(model, layout, contexts)).abs().amax(-1) < 1e-4
    assert (alike & (batch.targets[0, :, None] == torch.tensor(targets))).any(1).all()

    # Favouring moves keeps an untrained model going for more than a step.
    model.readout.weight.data[list(layout.moves)] *= 4
    assert list(task.walks(model, [text])) == list(task.walks(model, [text], plain=True))


def test_answers_may_be_empty_and_unseen_symbols_are_copied_with_a_doubt(tmp_path):
    random = Random(0)
    words = ["".join(random.choices("aeibcdfgh", k=random.randint(1, 9))) for _ in range(500)]
    run = learned(tmp_path, [(word, word.translate(dict.fromkeys(b"aei"))) for word in words])
    empty, long, strange = run.answers(["aie", "bead" * 500, "baße"])
    assert (run.results["verdict"], empty, long) == ("ok", ("", None), ("bd" * 500, None))
    assert (strange.answer, "no row reads 'ß'" in strange.doubt) == ("bß", True)


@pytest.mark.parametrize("labelled", [30, 0])
def test_a_forgotten_label_is_an_error_with_its_line(tmp_path, labelled):
    rows = FORMATS["dates"].rows(Random(0), 31)
    with pytest.raises(RuleboundError, match=f"line {labelled + 2}: the output is empty"):
        learned(tmp_path, [*rows[:labelled], *((row.input, "") for row in rows[labelled:])])


@slow
def test_wrong_labels_are_named_and_tolerated_only_when_asked(tmp_path):
    rows = list(dict.fromkeys(MACHINES["cycle-navigation"].rows(Random(0), 700)))
    lines = [index + 2 for index in corrupt(rows, Random(0))]
    for allowed, verdict in ((False, "review"), (True, "ok")):
        results = learned(tmp_path, rows, allow_noise=allowed, overwrite=True).results
        assert (results["verdict"], results["disputed"]) == (verdict, lines)


def test_a_count_in_states_is_unsure_even_with_noise_allowed_and_gets_longer_questions(tmp_path):
    run = learned(tmp_path, UNBOUNDED["count-ones"].rows(Random(0), 1500, 8), allow_noise=True)
    with (run.path / "questions.csv").open(newline="") as file:
        questions = list(csv.DictReader(file))
    assert (run.results["verdict"], "still growing" in run.results["reason"]) == ("unsure", True)
    assert (len(questions[0]["input"]) > 8, {row["output"] for row in questions}) == (True, {""})
    assert run.answers("101")[0].doubt
    assert (run.results["certificate"]["status"], run.certify().status) == ("inconclusive", "inconclusive")


def test_answering_the_questions_settles_a_rule(tmp_path, without_templates):
    rule = MACHINES["initials"]
    rows = rule.rows(Random(0), 50)
    verdicts = [learned(tmp_path, rows).results["verdict"]]
    while verdicts[-1] == "unsure" and len(verdicts) < 4:
        with (tmp_path / "run" / "questions.csv").open(newline="") as file:
            rows += [Example(row["input"], rule.answer(row["input"])) for row in csv.DictReader(file)]
        verdicts.append(learned(tmp_path, rows, overwrite=True).results["verdict"])
    assert (verdicts[0], verdicts[-1], (tmp_path / "run" / "questions.csv").exists()) == ("unsure", "ok", False)
