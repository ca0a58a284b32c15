"""The coupling papers' tasks: their formats, their coordinates, their recipes and the constructed models."""

import json
import math
from random import Random

import pytest
import torch
from helpers import random_model, shared_case
from sampling import slow

import rulebound
from rulebound import Example, RuleboundError
from rulebound.certificate.checker import check
from rulebound.certificate.columns import ColumnProof
from rulebound.decoding.greedy import decode, decode_plain
from rulebound.nn.positions.schemes import PositionScheme, PositionSettings
from rulebound.structure.hints import Hints
from rulebound.tasks.bases.two_sizes import TwoSizeTask
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe, recipe_names

PROBLEMS = {
    "addition": ("653+49", "702", "$653+049=2070$"),
    "copy": ("565", "565", "$565=565$"),
    "reverse": ("93", "39", "$93=39$"),
    "parity": ("110", "0", "$110=100$"),
    "multiplication-nx2": ("312*24", "7488", "$312*24=88470$"),
    "minesweeper": ("MEE/EEE", "M10/110", "$MEEEEE=M10110$"),
    "multi-addition": ("57+8+96", "161", "$057+008+096=000>750>560>161$"),
    "multiplication": ("37*25", "925", "$37*25=581+470=5810>5290$"),
}
CASE_TASKS = {
    "addition_random_start_ape": ("addition", {"positions.scheme": "random-start"}),
    "addition_index_hint": ("addition", {"positions.scheme": "hints-random-start"}),
    "nx2_multiplication": ("multiplication-nx2", {}),
    "multi_addition": ("multi-addition", {"data.scratchpad": False}),
    "multi_addition_scratchpad": ("multi-addition", {}),
    "multiplication_scratchpad": ("multiplication", {}),
    "parity_scratchpad": ("parity", {}),
}
FORMATS = [
    *((name, {}) for name in PROBLEMS),
    *((name, {"data.reversal": one}) for name in PROBLEMS if "add" in name or "mul" in name for one in ("none", "all")),
    *(
        (name, {"data.padding": one})
        for name in ("addition", "multi-addition")
        for one in ("none", "operands", "answer")
    ),
    ("multi-addition", {"data.scratchpad": False}),
]


def make(name, settings=None, recipe="coupled"):
    return bundled_recipe(name, recipe).updated(settings or {}).completed().make_task()


def spelled(task, coordinates):
    return "".join(task.vocabulary[token] for token in coordinates.tokens[0])


def oracle(name, text):
    """The answer, by code that shares nothing with the tasks."""
    if name == "minesweeper":
        rows = text.split("/")

        def cell(y, x):
            around = "".join(row[max(0, x - 1) : x + 2] for row in rows[max(0, y - 1) : y + 2])
            return "M" if rows[y][x] == "M" else str(around.count("M"))

        return "/".join("".join(cell(y, x) for x in range(len(row))) for y, row in enumerate(rows))
    if "+" in text or "*" in text:
        return str(sum(math.prod(map(int, term.split("*"))) for term in text.split("+")))
    return {"copy": text, "reverse": text[::-1], "parity": str(text.count("1") % 2)}[name]


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_task_has_its_published_format(name):
    text, answer, tokens = PROBLEMS[name]
    task = make(name)
    assert spelled(task, task.locate([Example(text, answer)])) == tokens


def test_all_rows_of_the_authors_data_code_match():
    cases = [json.loads(line) for line in shared_case("position_ids.jsonl").read_text().splitlines()]
    assert len(cases) == 61
    for case in cases:
        name, settings = CASE_TASKS.get(case["task"], (case["task"], {}))
        task = make(name, settings)
        scheme = PositionScheme(PositionSettings(scheme=settings.get("positions.scheme", "coupled")), 1, 1)
        joiner = "*" if "multiplication" in name else "/" if "board" in case else "+"
        text = joiner.join(case.get("operands") or case.get("board") or [case["string"]])
        example = Example(text, oracle(name, text))
        whole, (shown, targets, _) = task.locate([example]), task.batch([example])
        tokens, size = spelled(task, whole), len(task.vocabulary)
        if scheme.hinted:
            whole, (_, targets) = Hints(size, 99).insert(whole)[0], Hints(size, 99).insert_with_targets(shown, targets)
            words = [*task.vocabulary, *(str(case["first_hint"] + hint) for hint in range(99))]
            tokens = " ".join(words[token] for token in whole.tokens[0])
        assert tokens == case["tokens"]
        ids = scheme.number(whole)[0]
        assert torch.where(ids > 0, ids + torch.tensor(case["start"]) - 1, 0).T.tolist() == case["position_ids"]
        assert targets[0].tolist() == whole.tokens[0, case["first_target"] :].tolist()


@pytest.mark.parametrize(("name", "settings"), FORMATS, ids=str)
def test_generation_has_the_coordinates_of_training_and_reads_back_the_answer(name, settings):
    task = make(name, settings)
    examples = [example for seed in range(12) for example in task.sample(Random(seed), 2)]
    assert [example.output for example in examples] == [oracle(name, example.input) for example in examples]
    whole = task.locate(examples)
    for group in task.prompts([example.input for example in examples]):
        length = group.coordinates.length
        trained = whole[torch.tensor(group.indices), : length + 1]
        assert torch.equal(group.coordinates.levels, trained.levels[:, :-1])
        assert torch.equal(group.coordinates.segments, trained.segments[:, :-1])
        assert torch.equal(group.coordinates.tokens[:, : group.prompt_length], trained.tokens[:, : group.prompt_length])
        written = trained.tokens[0, group.prompt_length :].tolist()
        assert task.read(written, group.shape) == examples[group.indices[0]].output
        assert task.read([*written[:-1], written[0]], group.shape).endswith("?")
    if isinstance(task, TwoSizeTask) and name != "minesweeper":
        assert torch.equal(task.layout.locate(whole.tokens).levels, whole.levels)


@pytest.mark.parametrize("name", ["minesweeper", "multi-addition", "multiplication", "parity"])
@pytest.mark.parametrize(("layers", "blind"), [(1, True), (1, False), (2, True)])
def test_waves_agree_with_plain_decoding(name, layers, blind, monkeypatch):
    monkeypatch.setattr("rulebound.decoding.waves.ENTRIES_PER_STRETCH", 4000 if layers > 1 else 300)
    task = make(name)
    model = random_model(task, task.relations, 3, layers=layers, blind_queries=blind)
    (group,) = task.prompts([example.input for example in task.splits([4])[1].draw(Random(0), 3)])
    expected = decode_plain(model, group.coordinates, group.prompt_length, -1)
    assert decode(model, group.coordinates, group.prompt_length, -1, waves=True) == expected


@pytest.mark.parametrize("name", ["copy", "reverse", "parity"])
def test_rules_on_strings_are_learned_and_certified(name, tmp_path):
    run = rulebound.train(name, out=tmp_path, settings={"evaluation.lengths": [2000], "evaluation.count": 3})
    assert run.results["certificate"]["certified"]
    assert run.results["splits"]["length-2000"]["exact_match"] == 1
    assert run.predict(PROBLEMS[name][0]) == PROBLEMS[name][1]
    with torch.no_grad():
        run.model.readout.weight[[-1, -2]] = run.model.readout.weight[[-2, -1]]
    refuted = run.certify()
    assert refuted.status == "refuted"
    assert run.predict(refuted.counterexample, guess=True) != oracle(name, refuted.counterexample)


def test_the_machine_of_nx2_multiplies():
    task = make("multiplication-nx2")
    inputs = [task.draw(Random(seed), seed % 30 + 1).input for seed in range(300)] + ["999*99", "0*0", "7*3"]
    assert [task.machine.answer(task.layout.format, text) for text in inputs] == [oracle("", text) for text in inputs]


@slow
def test_nx2_has_a_finite_window_and_an_untrained_model_is_refuted():
    task = make("multiplication-nx2")
    certificate = check(ColumnProof(task), random_model(task, task.relations, 0), 300)[0]
    assert certificate.status == "refuted"
    assert certificate.expected == oracle("", certificate.counterexample)


def test_descending_ids_are_not_certified_where_they_could_reach_the_opening_token():
    task = make("reverse")
    model = random_model(task, [rulebound.Offset(-1, level="descending")], 0)
    assert check(ColumnProof(task), model)[0].status == "unsupported"


def test_minesweeper_generalises_and_its_report_has_a_heat_map(tmp_path):
    settings = {"training.pool": 1000, "training.steps": 400, "evaluation.lengths": [2, 20], "evaluation.count": 5}
    run = rulebound.train("minesweeper", out=tmp_path, settings=settings)
    assert list(run.results["splits"]) == ["train", "length-2", "size-2x20", "size-20x2", "length-20"]
    assert run.results["splits"]["length-20"]["exact_match"] == 1
    assert run.predict(["MEE/EEE", "E"]) == ["M10/110", "0"]
    assert (tmp_path / "report.html").read_text().count('class="heat"') == 1


def test_a_wrong_scratchpad_is_no_exact_match(monkeypatch):
    task = make("multi-addition")
    example = Example("57+8+96", "161")
    shape = task.encode(example.input)[1]
    written = task.target(example, shape)
    written[0] += 1
    monkeypatch.setattr(task, "write", lambda model, inputs: [(0, written, shape)])
    assert task.score(None, [example]) == {"exact_match": 0, "final_answer": 1}


@pytest.mark.parametrize(("name", "sign", "longest"), [("addition", "+", 510), ("multiplication-nx2", "*", 253)])
def test_constructed_models_are_exact_and_refuse_longer_input(name, sign, longest, tmp_path):
    run = rulebound.train(name, recipe="constructed", out=tmp_path, settings={"evaluation.lengths": [3]})
    assert run.results["steps"] == run.results["examples_seen"] == 0
    second = "9" * longest if name == "addition" else "99"
    inputs = [example.input for seed in range(20) for example in run.task.sample(Random(seed), 50)]
    inputs += [f"{'9' * longest}{sign}{other}" for other in (second, "1")] + [f"0{sign}0"]
    assert run.predict(inputs) == [oracle(name, text) for text in inputs]
    with pytest.raises(RuleboundError, match="table ends"):
        run.predict(f"{'9' * (longest + 1)}{sign}1")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("addition", {"model.width": 20}, "model.width: these constructed"),
        ("addition", {"model.norm": "rms"}, "no norm"),
        ("addition", {"data.padding": "none"}, "published format"),
        ("multiplication-nx2", {"model.feed_forward_layers": 1}, "model.feed_forward_layers"),
    ],
)
def test_constructions_refuse_a_model_that_cannot_hold_them(name, settings, message, tmp_path):
    with pytest.raises(RuleboundError, match=message):
        rulebound.train(name, recipe="constructed", out=tmp_path, settings=settings)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("minesweeper", "MEE/EE", "2 cells in row 2"),
        ("minesweeper", "MEE/E1E", "'1' in row 2"),
        ("minesweeper", "", "0 cells"),
        ("multi-addition", "12", "form a\\+b\\+"),
        ("multi-addition", "1++2", "nothing for operand 2"),
        ("multi-addition", "1+2.5", "'.' in operand 2"),
        ("multi-addition", "1+²", "in operand 2"),
        ("multiplication", "1*2*3", "form a\\*b"),
        ("multiplication", f"{'9' * 2000}*{'9' * 2000}", "exceed the limit"),
        ("multiplication-nx2", "12*345", "3 symbols for b"),
        ("parity", "102", "'2' as symbol 3"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_named(name, text, message):
    with pytest.raises(RuleboundError, match=message):
        make(name).encode(text)


def test_data_takes_two_sizes_and_a_recipe(command):
    result = command("data", "multi-addition", "--split", "size-4x3", "--count", 1, "--recipe", "coupled")
    record = json.loads(result.out)
    assert [len(operand) for operand in record["input"].split("+")] == [4, 4, 4]
    assert len(record["levels"]) == 2


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_recipe_takes_a_step(name):
    for recipe in (bundled_recipe(name, one).completed() for one in recipe_names(name)):
        # The published widths would take gigabytes here.
        recipe = recipe.updated({"model.width": 16, "model.feed_forward": 16} if "full" in recipe.name else {})
        task = recipe.make_task()
        assert task.loss(build_model(recipe, task, 0), task.draw_batch(Random(0), 2)).isfinite()


@pytest.mark.parametrize("setting", ["reversal=all", "padding=none", "scratchpad=false"])
def test_an_evaluation_cannot_change_the_format(setting, command, tmp_path):
    quick = {"evaluation.lengths": [2], "evaluation.count": 1, "data.max_length": 2}
    # The table must also hold the five operands of training, which are more than any length here.
    quick |= {"positions.scheme": "absolute", "positions.size": 1, "training.steps": 8, "training.batch_size": 1}
    rulebound.train("multi-addition", recipe="coupled", out=tmp_path, settings=quick)
    outcome = command("eval", tmp_path, "--set", f"data.{setting}")
    assert (outcome.code, "part of the format" in outcome.err) == (2, True)


def test_leading_zeros_do_not_count_towards_a_fields_size():
    task = rulebound.tasks.arithmetic.nx2.Nx2()
    assert task.encode("3*0024") == task.encode("3*24")
    with pytest.raises(rulebound.RuleboundError, match="takes 2"):
        task.encode("3*0124")
