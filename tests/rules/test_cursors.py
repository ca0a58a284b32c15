import copy
import runpy
from random import Random

import numpy as np
import pytest
import torch
from sampling import slow

import rulebound
from rulebound import Cursors, DoubtError, NoRuleError, RuleboundError
from rulebound.discovery import choice
from rulebound.experiments.studies.cursor_rules import RULES
from rulebound.nn.cursor_prior import by_heads
from rulebound.rules.cursors.closing import close
from rulebound.rules.cursors.decoding import open_cursors, widened
from rulebound.rules.cursors.lead import ignores_lead
from rulebound.rules.cursors.packed import Packed, hard_contexts, soft_reads
from rulebound.rules.cursors.reading import logits_in_training, logits_of_mass
from rulebound.rules.cursors.search import find_separators
from rulebound.rules.cursors.walker import Walk
from rulebound.tasks.arithmetic.addition import add_column
from rulebound.tasks.registry import TASKS
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

QUICK = {"cursors.steps": 100, "cursors.rows": 1500, "cursors.candidates": 4, "cursors.attempts": 4}
SCORED = {"evaluation.lengths": [300], "evaluation.count": 10}


def random_rows(seed, count=5, vocabulary=6):
    random = Random(seed)

    def symbols(most):
        return random.choices(range(2, vocabulary), k=random.randint(0, most))

    return [([0, *symbols(8), 1], symbols(6)) for _ in range(count)]


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, -1)


def scrambled(cursors):
    for table in cursors.parameters():
        table.data.normal_(std=0.7)
    return cursors


@pytest.mark.parametrize("seed", range(6))
def test_the_compiled_walk_gives_the_reads_and_gradients_of_the_plain_one(seed):
    torch.manual_seed(seed)
    fast, rows = scrambled(Cursors(6, count=1 + seed, states=1 + seed % 3)), random_rows(seed)
    fast.anneal(seed / 8)
    plain, prompts, answers = (
        copy.deepcopy(fast),
        padded([row[0] for row in rows]),
        padded([[*row[1], 0] for row in rows]),
    )
    mass, own = soft_reads(fast, Packed.of(rows, backwards=False))
    at = plain.distributions(prompts, answers[:, :-1])
    now = torch.einsum("btnsc,bnv->btvsc", at, torch.nn.functional.one_hot(prompts.clamp(min=0), 6).float())
    before = torch.nn.functional.pad(now.sum(3, True)[:, :-1], (0, 0, 0, 0, 0, 0, 1, 0))
    expected, weights = by_heads(now, before)[answers >= 0], torch.randn_like(mass)
    torch.testing.assert_close(mass, expected, atol=1e-5, rtol=1e-4)
    ((mass * weights).sum() + own).backward()
    ((expected * weights).sum() + plain.loss(prompts, answers)).backward()
    for one, other in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(one.grad, other.grad, atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize("seed", range(8))
def test_hardened_cursors_read_alike_in_all_three_walks(seed):
    torch.manual_seed(seed)
    model = build_model(bundled_recipe("copy", "cursors"), TASKS["copy"](), seed)
    cursors = scrambled(model.prior.cursors)
    for table in cursors.parameters() if seed % 2 else ():
        table.data.round_()  # so that many scores tie
    cursors.harden_()
    for prompt, answer in random_rows(seed, vocabulary=12):
        compiled = torch.from_numpy(hard_contexts(cursors, Packed.of([(prompt, answer)], False))).long()
        walk, walked = Walk(list(open_cursors(model).values()), prompt), []
        for token in [*answer, 0]:
            walked.append(walk.context())
            walk.advance(token)
        coordinates = rulebound.TextLayout().locate(torch.tensor([prompt + answer]))
        bias = model.prior(coordinates, first=len(prompt) - 1)[0]
        dense = coordinates.tokens[0, bias.argmax(-1)].masked_fill(bias.isneginf().all(-1), -1).T
        assert compiled.equal(widened(model, walked))
        assert compiled[:, :-1].equal(dense)


def test_closing_keeps_the_one_cursor_that_the_answer_needs():
    torch.manual_seed(0)
    cursors, rows = Cursors(6, count=4, states=1), [(prompt, prompt[1:-1]) for prompt, _ in random_rows(0, 300)]
    cursors.bias.data[:, 1:, :] = torch.eye(6)[[2, 1, 3, 2]].T * 9  # only the third steps to the right
    cursors.places.data[1, 0, 0] = 9  # all start just after the opening
    packed = Packed.of(rows, False)
    kept = close(cursors.harden(), packed, np.ones(len(packed.answers), bool), [0, 1], most=4)
    assert (kept.numbers, kept.heads, kept.tally.suffices) == ((2,), (0,), True)


def test_a_separator_is_what_nearly_all_inputs_hold_equally_often():
    rows = [([0, *prompt[1:-1], 7, 2, 1], []) for prompt, _ in random_rows(0, 100)]
    assert find_separators([*rows, ([0, 3, 1], [])]) == [7]


@pytest.fixture(scope="module")
def reverser(tmp_path_factory):
    return rulebound.train("reverse", recipe="cursors", settings=QUICK | SCORED, out=tmp_path_factory.mktemp("reverse"))


def test_a_learned_rule_is_certified_explained_drawn_and_right_on_long_inputs(reverser):
    run, text = rulebound.load(reverser.path), "".join(Random(0).choices("0123456789", k=20_000))
    assert run.predict(text) == text[::-1]
    assert run.results["certificate"]["status"] == "certified"
    assert run.results["examples_seen"] > run.results["steps"] * run.settings["training.batch_size"]
    assert "Cursor 1 starts just before '='" in rulebound.explain(run)["words"][1]
    assert "steps 1 left" in rulebound.explain(run)["words"][1]
    page = (run.path / "report.html").read_text()
    assert all(f"Cursor 1, {stage}" in page for stage in ("at the start", "while soft", "hardened"))
    assert run.inspect("123").answer == "321"


@pytest.mark.parametrize("table", ["around", "places"])
def test_a_move_that_goes_wrong_in_one_rare_place_is_never_certified(reverser, table):
    run = rulebound.load(reverser.path)
    before, cursors, seven = run.certify(), run.model.prior.cursors, run.task.symbol_ids["7"]
    if table == "around":
        cursors.around.data[0, seven, :, cursors.states + 2, 0] = 99  # it stays if a 7 is two places to its left
    else:
        cursors.places.data[2, seven, 0, 0] = 99  # it starts on the first 7
    after = run.certify()
    assert after.status == ("refuted" if table == "around" else "inconclusive")
    assert after.weights_sha256 != before.weights_sha256
    if table == "around":
        assert run.predict(after.counterexample, guess=True) != after.counterexample[::-1]


@pytest.mark.parametrize("seed", range(20))
def test_a_lead_counts_as_ignored_only_if_it_changes_no_answer(seed):
    format, random = TASKS["addition"].layout.format, Random(seed)
    odd_after, odd_digit = random.randint(1, 8), random.choice("01")

    def step(state, column):
        carry, zeros = state
        carry, digit = add_column(carry, column)
        zeros = min(zeros + 1, odd_after) if column == ("0", "0") else zeros if column[0] is None else 0
        return (carry, zeros), odd_digit if zeros == odd_after else digit

    machine = rulebound.Machine((0, 0), step)
    sums = [f"{a}+{b}" for a in ("0", "5", "1" + "0" * 9) for b in ("0", "7")]
    padded = {text: [machine.answer(format, "0" * count + text) for count in range(22)] for text in sums}
    if ignores_lead(format, machine, "0", 10**6):
        assert all(len(set(answers)) == 1 for answers in padded.values())
    assert ignores_lead(format, TASKS["addition"].machine, "0", 10**6)
    assert not ignores_lead(format, TASKS["addition"].machine, "1", 10**6)


def test_a_coded_task_exports_to_python_and_not_to_onnx(reverser, tmp_path):
    rulebound.export(reverser, to="python", out=tmp_path / "rule.py")
    predict = runpy.run_path(tmp_path / "rule.py")["predict"]
    assert predict("0123456789" * 30) == "9876543210" * 30
    with pytest.raises(ValueError, match="'x'"):
        predict("1x")
    with pytest.raises(RuleboundError, match="--to python"):
        rulebound.export(reverser, out=tmp_path / "model.onnx")


def rows_of(rule, count, noise=0.0):
    random = Random(0)
    rows = [RULES[rule](random, random.randint(1, 8)) for _ in range(count)]
    return [
        (text, "".join(random.choices("0123456789", k=len(answer))) if random.random() < noise else answer)
        for text, answer in rows
    ]


def test_a_file_with_wrong_labels_gets_its_rule_its_doubts_and_a_module(tmp_path, command):
    (file := tmp_path / "rows.csv").write_text(
        "input,output\n" + "".join(f"{x},{y}\n" for x, y in rows_of("copy", 1200, 0.15))
    )
    run = rulebound.train(
        file, recipe="cursors", allow_noise=True, settings=QUICK | {"cursors.steps": 150}, out=tmp_path / "run"
    )
    assert (run.results["verdict"], run.results["hypothesis"]) == ("ok", "cursors")
    assert 0.1 < len(run.results["disputed"]) / 1200 < 0.2
    assert run.results["certificate"]["status"] == "certified"
    assert run.predict("0123456789" * 30) == "0123456789" * 30
    assert command("predict", run.path, "12x").code == 2
    with pytest.raises(DoubtError):
        run.predict("")
    rulebound.export(run, to="python", out=tmp_path / "rule.py")
    module = runpy.run_path(tmp_path / "rule.py")
    assert module["answer"]("907") == ("907", None)
    assert module["answer"]("")[1]

    twin = run.rule.twin
    twin.readout.weight.data[[2, 3]] = twin.readout.weight.data[[3, 2]]
    assert "a second model" in run.answers("907")[0].doubt


def test_where_counting_finds_nothing_cursors_are_tried_briefly_and_the_refusal_names_them(tmp_path, monkeypatch):
    def refuse(*_):
        raise NoRuleError("Nothing was counted.")

    tried = []
    monkeypatch.setattr(choice, "_window_or_transducer", refuse)
    monkeypatch.setattr("rulebound.rules.cursors.candidate.FileCandidate", lambda *given: tried.append(given[2]))
    for count, attempts in ((100, []), (600, [2])):
        with pytest.raises(NoRuleError, match="--recipe cursors"):
            rulebound.train(
                [(text, str(hash(int(text)) ** 3 % 9973)) for text, _ in rows_of("copy", count)], out=tmp_path / "run"
            )
        assert tried == attempts


def test_a_file_with_no_rule_is_refused_and_nothing_is_written(tmp_path):
    settings = QUICK | {"cursors.steps": 10, "cursors.attempts": 2}
    with pytest.raises(NoRuleError, match="No cursors were learned"):
        rulebound.train(rows_of("copy", 600, 1.0), recipe="cursors", settings=settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.heads": 5}, "multiple of 4"),
        ({"model.layers": 2}, "model.layers = 1"),
        ({"positions.scheme": "rope"}, "positions.scheme"),
        ({"feedback.rounds": 1}, "feedback.rounds"),
    ],
)
def test_settings_that_cursors_cannot_use_are_refused(tmp_path, settings, message):
    with pytest.raises(RuleboundError, match=message):
        rulebound.train("copy", recipe="cursors", settings=settings, out=tmp_path / "run")


def test_a_layout_that_the_proof_does_not_know_is_inconclusive(tmp_path):
    settings = QUICK | {"cursors.steps": 10, "cursors.attempts": 1, "training.steps": 2, "evaluation.lengths": []}
    certificate = rulebound.train("parity", recipe="cursors", settings=settings, out=tmp_path).results["certificate"]
    assert (certificate["status"], "cannot decide" in certificate["reason"]) == ("inconclusive", True)


@slow
def test_the_adder_is_certified_without_feedback(tmp_path):
    run = rulebound.train("addition", recipe="cursors", settings=SCORED, out=tmp_path)
    assert run.results["certificate"]["status"] == "certified"
    assert run.predict(["9" * 100_000 + "+1", "007+0"]) == ["1" + "0" * 100_000, "7"]


@pytest.mark.parametrize("change", [{}, {"model.sharpness": 1.0}, {"model.identity": True}])
def test_the_reading_in_training_is_the_plain_one(change):
    recipe = bundled_recipe("reverse", "cursors").updated(change)
    model = build_model(recipe, recipe.make_task(), 0).double()
    torch.manual_seed(0)
    for parameter in (model.prior.gates, model.blocks[0].attention.null_score):
        torch.nn.init.normal_(parameter)
    model.prior.open[0, 3] = False
    symbols = model.prior.cursors.vocabulary
    mass = (torch.rand(7, symbols, recipe.model.heads).double() * (torch.rand(7, 1, 1) < 0.8)).requires_grad_()
    previous, wanted = torch.randint(symbols, (7,)), [*model.blocks.parameters(), model.prior.gates, mass]

    def result(read):
        logits = read(model, mass, previous)
        *others, of_mass = torch.autograd.grad(logits.square().sum(), wanted, materialize_grads=True)
        return logits, others, of_mass * (mass > 0)  # a logarithm has no slope at 0

    torch.testing.assert_close(result(logits_in_training), result(logits_of_mass))
