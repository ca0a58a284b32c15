import json
from collections import Counter, defaultdict
from random import Random

import pytest
import torch
from example_rows import plan_of, write_rows
from helpers import Scramble, bounded_relations, formats, random_model
from hypothesis import given, settings
from hypothesis import strategies as st
from sampling import slow

import rulebound
from rulebound import Answer, Example, Field, Format, NoRuleError, RuleboundError
from rulebound.experiments.studies.discovery import corrupt
from rulebound.experiments.studies.rules import RULES
from rulebound.rules.shared.rows import distinct_rows
from rulebound.rules.window.collisions import Collisions
from rulebound.rules.window.plan import Plan, read_plan
from rulebound.rules.window.search import discover, plan_taps
from rulebound.rules.window.task import WindowTask
from rulebound.structure.coordinates import NO_TARGET, PADDING
from rulebound.training.pool import as_coordinates, collect_contexts
from rulebound.training.updates import Muon32

QUICK = ("--set", "training.steps=60")


def rows_of(name, count=1000, longest=10):
    return RULES[name].rows(Random(0), count, longest)


@pytest.fixture
def only_windows(monkeypatch):
    """Most of these files have a machine too, which would hide what is said of the window."""
    monkeypatch.setattr("rulebound.rules.transducer.search.selection.find_transducer", lambda *_, **__: None)


@pytest.fixture(scope="module")
def reverser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reverser")
    path = write_rows(folder / "notes.csv", rows_of("notes-reversed"))
    return path, rulebound.train(path, out=folder / "run", settings={"training.steps": 60})


@pytest.mark.parametrize(
    ("name", "labels", "pad"),
    [
        ("addition", {"a +0", "a +1", "b +0", "b +1", "answer +1"}, "0"),
        ("divide-by-3", {"a -1", "a +0", "answer -1"}, "0"),
        ("rule-110", {"a -1", "a +0", "a +1"}, None),
        ("bitwise-and", {"a +0", "b +0"}, None),
        ("spell-digits", {"a +0"}, None),
    ],
)
def test_the_taps_are_found(name, labels, pad):
    plan = plan_of(rows_of(name))
    assert ({relation.label for relation in plan.relations()}, plan.answer.pad) == (labels, pad)


def test_the_second_zero_candidate_is_tried():
    # No output starts with 0 or with 1, and it is 1 that is left out.
    numbers = [row.input for row in rows_of("sorting", 3000) if row.input.lstrip("1")[:1] > "1"]
    plan = plan_of([Example(number, number.lstrip("1")) for number in numbers])
    assert (plan.answer.pad, [relation.label for relation in plan.relations()]) == ("1", ["a +0"])


@pytest.mark.parametrize("shape", ["{} + {} =", "({},{})", "{} {}", "sum {} & {}"])
def test_marks_around_fields(shape):
    rows = [Example(shape.format(*row.input.split("|")), row.output) for row in rows_of("digitwise-maximum")]
    plan = plan_of(rows)
    assert plan.read(shape.format("12", "3")) == ["12", "3"] == plan.read(plan.join(["12", "3"]))


@pytest.mark.parametrize(
    "shape", ["Please write this word backwards: {}", "{} when read from its end", "say '{}' back"]
)
def test_an_instruction_may_share_letters_with_the_field(shape):
    plan = plan_of([Example(shape.format(row.input), row.output) for row in rows_of("reverse")])
    assert (plan.read(shape.format("say")), plan.fields[0].mirrored, plan.answer.extra) == (["say"], True, 0)


@pytest.mark.parametrize("count", [3000, 10_000])
def test_a_rare_final_carry_widens_the_answer(count):
    plan = plan_of([Example(row.input, str(int(row.input) + 1)) for row in rows_of("times-7", count)])
    assert (plan.answer.extra, plan.answer.pad, plan.fields[0].align) == (1, "0", "right")


def test_a_long_ending_is_appended():
    rows = [Example(row.input, row.input + "ation") for row in rows_of("copy")]
    finding = discover(distinct_rows(dict(enumerate(rows)), "rows"))
    assert (finding.plan.answer.extra, finding.score.conflict) == (5, 0)


@pytest.mark.parametrize("keys", [[""], ["1: ", "2: "]])
def test_a_rule_on_letters_is_not_read_as_one_on_words(keys):
    random = Random(0)
    words = [row.input for row in rows_of("copy", 300, 5)]
    texts = [" ".join(random.choices(words, k=random.randint(1, 4))) for _ in range(1000)]
    rows = [Example(random.choice(keys) + text, text.upper()) for text in texts]
    finding = discover(distinct_rows(dict(enumerate(rows)), "rows"))
    assert (finding.plan.spaced, finding.score.conflict, len(finding.plan.fields)) == (False, 0, len(keys))


def test_words_round_trip_with_padding():
    field = Field(name="a", symbols=("nil", "or", "on"), align="right", pad="nil")
    answer = Answer(symbols=("nil", "on"), spaced=True, extra=1, pad="nil")
    format = Format(
        fields=(field, field.model_copy(update={"name": "b"})), separators=("o",), spaced=True, answer=answer
    )
    assert format.split("on  or o on") == [("on", "or"), ("nil", "on")]
    assert format.decode_answer(format.encode_answer("on nil", 3), 3) == "on nil"


@st.composite
def plans(draw):
    content = draw(formats()).model_dump()
    for field in content["fields"]:
        field["offsets"] = sorted(draw(st.sets(st.integers(-2, 2), min_size=1, max_size=2)))
        field["ends"] = [] if field["pad"] else sorted(draw(st.sets(st.sampled_from(["first", "last"]))))
    back = -1 if content["answer"]["direction"] == "left-to-right" else 1
    content["answer"].update(closed=False, offsets=[back * far for far in draw(st.sets(st.integers(1, 2)))])
    return Plan.model_validate(content)


@given(plans())
@settings(max_examples=40)
def test_the_search_counts_what_the_model_sees(tmp_path_factory, plan):
    path = tmp_path_factory.mktemp("plan") / "layout.toml"
    path.write_text(plan.to_toml())
    assert read_plan(path) == plan

    task = WindowTask()
    task.layout, task.relations = plan.layout(), plan.relations()
    rows = Scramble(task.layout.format).examples(40, 6)
    table, taps = Collisions(plan, rows, 10**6), plan_taps(plan)
    groups = defaultdict(Counter)
    for *read, target in zip(*(table.read(tap).tolist() for tap in taps), table._targets.tolist(), strict=True):
        groups[tuple(read)][target] += 1
    repeated = [group for group in groups.values() if group.total() > 1]
    covered = sum(group.total() for group in repeated)
    agreeing = sum(count * (count - 1) / (group.total() - 1) for group in repeated for count in group.values())
    if covered:
        assert table.score(taps) == pytest.approx((1 - agreeing / covered, covered / len(table._targets)))

    # Each head of the model reads exactly one tap.
    prior = rulebound.Prior(task.relations, len(taps), aims=plan.aims(shared=False)).harden()
    by_heads = []
    for row in rows:
        coordinates, targets, _ = task.batch([row])
        seen = prior(coordinates)[0, :, -targets.shape[1] :].isfinite()
        by_heads.append((seen * coordinates.tokens[0]).sum(-1).flip(1 if plan.answer.direction[0] == "r" else ()))
    assert sorted(torch.cat(by_heads, 1).tolist()) == sorted(table.read(tap).tolist() for tap in taps)


@given(formats(), st.lists(bounded_relations, min_size=1, max_size=3), st.booleans(), st.sampled_from([0.0, 1.0]))
@settings(max_examples=40)
def test_windows_give_the_loss_of_whole_problems(format, relations, blind, sharpness):
    task = Scramble(format)
    model = random_model(task, relations, 0, blind_queries=blind, sharpness=sharpness, embed_segments=True)
    task.relations = model.prior.relations
    examples = task.examples(30, 6)
    batch = task.batch(examples)
    windows = collect_contexts(task, examples, blind)
    assert windows.counts.sum() == (batch.targets != NO_TARGET).sum()
    coordinates = as_coordinates(windows.cells.long().repeat(8, 1, 1), task)
    assert (coordinates.segments[:, -1] != PADDING).all()
    logits = model(coordinates, last=1)[: len(windows.targets), 0]
    torch.testing.assert_close(logits, model(coordinates, sparse=True)[: len(logits), -1])
    losses = torch.nn.functional.cross_entropy(logits, windows.targets, reduction="none")
    torch.testing.assert_close((losses * windows.counts).sum() / windows.counts.sum(), task.loss(model, batch))


def test_muon_in_float32_follows_torchs():
    results = []
    for kind in (torch.optim.Muon, Muon32):
        torch.manual_seed(0)
        matrices = [torch.nn.Parameter(torch.randn(shape) / 100) for shape in ((8, 16), (16, 8), (4, 12))]
        optimiser = kind(matrices, lr=0.1, weight_decay=0.5, momentum=0.9)
        for _ in range(3):
            for matrix in matrices:
                matrix.grad = torch.randn_like(matrix)
            optimiser.step()
        results.append(matrices)
    torch.testing.assert_close(*results, atol=0.006, rtol=0)


def test_a_file_of_words_gives_a_model_for_any_length(reverser, command):
    path, run = reverser
    example = RULES["notes-reversed"].example(Random(1), 1000)
    assert run.results["verdict"] == "ok"
    assert rulebound.load(run.path).predict(example.input) == example.output
    assert 'class="written"' in (run.path / "report.html").read_text()
    scores = json.loads(command("eval", run.path, "--data", path, "--output-column", "OUTPUT", "--json").out)
    assert scores["splits"]["data"] == {"exact_match": 1, "count": 1000}
    assert "--data" in command("eval", run.path, "--length", 50).err


@slow
def test_another_saving_and_the_written_layout_give_the_same_model(reverser, tmp_path, command):
    _, run = reverser
    path = write_rows(tmp_path / "other.csv", rows_of("notes-reversed")[::-1], delimiter=";", encoding="utf-16")
    outcome = command("train", path, "--out", tmp_path / "run", "--layout", run.path / "layout.toml", *QUICK)
    assert (outcome.code, "back to front" in outcome.out) == (0, True)
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == (run.path / "model.safetensors").read_bytes()


def test_an_edited_layout_is_used_and_checked(reverser, tmp_path):
    path, run = reverser
    text, layout = (run.path / "layout.toml").read_text(), tmp_path / "layout.toml"
    layout.write_text(text.replace("mirrored = true", "mirrored = false"))
    with pytest.raises(NoRuleError, match=r"In your layout.* line \d+ .* line \d+"):
        rulebound.train(path, layout=layout, out=tmp_path / "run")
    layout.write_text("".join(text.rsplit('"do",', 1)))
    with pytest.raises(NoRuleError, match="no room for outputs such as"):
        rulebound.train(path, layout=layout, out=tmp_path / "run")
    layout.write_text(text.replace("offsets = []", "offsets = [1]"))
    with pytest.raises(RuleboundError, match=r"layout\.toml.*negative offsets"):
        rulebound.train(path, layout=layout, out=tmp_path / "run")


def test_a_rule_certifies_a_discovered_run(reverser, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    source = "from rulebound import Machine\nright = Machine(0, lambda state, column: (0, column[0]))\n"
    (tmp_path / "notes_rule.py").write_text(source + "wrong = Machine(0, lambda state, column: (0, 'do'))\n")
    run = reverser[1].path
    assert command("certify", run).code == 0
    assert command("certify", run, "--rule", "notes_rule:right").code == 0
    refuted = command("certify", run, "--rule", "notes_rule:wrong")
    assert (refuted.code, "refuted" in refuted.out) == (1, True)
    assert "'right'" in command("certify", run, "--rule", "notes_rule:rihgt").err


def test_wrong_labels_are_named_and_tolerated_only_when_asked(tmp_path, command, only_windows):
    rows = rows_of("reverse-complement")
    lines = [index + 2 for index in corrupt(rows, Random(0))]
    rows += [Example("ACGTAC", "<b>"), Example(rows[0].input, rows[0].output * 2)]
    path = write_rows(tmp_path / "dna.csv", rows)
    for flags, verdict, code in (((), "review", 1), (("--allow-noise",), "ok", 0)):
        outcome = command("train", path, "--out", tmp_path / verdict, "--json", *QUICK, *flags)
        result = json.loads(outcome.out)
        assert (outcome.code, result["verdict"], result["disputed"]) == (code, verdict, [*lines, 1002, 1003])
    assert "&lt;b&gt;" in (tmp_path / "review" / "report.html").read_text()
    example = RULES["reverse-complement"].example(Random(1), 1000)
    assert rulebound.load(tmp_path / "ok").predict(example.input) == example.output


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (rows_of("copy", 15), "different examples"),
        (rows_of("copy", 60), "A window needs"),
        (rows_of("sorting", 1000), "only nearby symbols"),
        ([(row.input, row.input * 3) for row in rows_of("copy")], "cannot be lined up"),
    ],
    ids=["very few", "few", "sorting", "long"],
)
def test_refusals_write_nothing(rows, message, tmp_path, command, only_windows, without_templates):
    outcome = command("train", write_rows(tmp_path / "rows.csv", rows), "--out", tmp_path / "run", "--json")
    result = json.loads(outcome.out)
    assert (outcome.code, result["verdict"], (tmp_path / "run").exists()) == (1, "refused", False)
    assert message in result["reason"]


def test_short_examples_are_not_trusted(tmp_path, only_windows):
    path = write_rows(tmp_path / "rows.csv", rows_of("greek-shift", longest=4))
    results = rulebound.train(path, out=tmp_path / "run", settings={"training.steps": 60}).results
    assert (results["verdict"], "too short" in results["reason"]) == ("unsure", True)
    assert len((tmp_path / "run" / "questions.csv").read_text("utf-8").splitlines()[-1].rstrip(",")) > 4


def test_inputs_of_one_length_do_not_show_how_a_shorter_answer_grows(tmp_path, only_windows):
    texts = ["".join(Random(seed).choices("ACGT", k=8)) for seed in range(300)]
    path = write_rows(tmp_path / "rows.csv", [(text, text[:4]) for text in texts])
    results = rulebound.train(path, out=tmp_path / "run", settings={"training.steps": 60}).results
    assert (results["verdict"], "one length" in results["reason"]) == ("unsure", True)


def test_twins_that_differ_are_not_trusted(tmp_path, only_windows):
    # Neighbours are never equal in the file, so nothing says what follows from them.
    random = Random(0)
    rows = []
    for _ in range(600):
        digits = [random.randrange(6)]
        for _ in range(random.randrange(10)):
            digits.append((digits[-1] + random.randrange(1, 6)) % 6)
        output = [Random(f"{a}{b}").randrange(6) for a, b in zip([6, *digits], digits, strict=False)]
        rows.append(("".join(map(str, digits)), "".join(map(str, output))))
    results = rulebound.train(write_rows(tmp_path / "rows.csv", rows), out=tmp_path / "run").results
    assert (results["verdict"], results["disputed"], results["twin_agreement"] < 1) == ("unsure", [], True)


def test_a_stray_symbol_is_named_or_skipped(tmp_path, command):
    rows = rows_of("reverse-complement")
    rows[39] = Example("ACxT", "ACGT")
    arguments = ("train", write_rows(tmp_path / "dna.csv", rows), "--out", tmp_path / "run", *QUICK)
    outcome = command(*arguments)
    assert (outcome.code, "line 41: the input 'ACxT' has 'x', which is in no other row" in outcome.err) == (2, True)
    outcome = command(*arguments, "--skip-bad-rows")
    assert (outcome.code, "skipped line 41" in outcome.err) == (0, True)


@slow
def test_the_study_prints_its_tables_and_keeps_finished_rules(tmp_path, monkeypatch, command):
    study = "rulebound.experiments.studies.discovery"
    monkeypatch.setattr(f"{study}._GROUPS", {"Too hard": ["long-multiplication"], "Easy": ["reverse-complement"]})
    monkeypatch.setattr(f"{study}._NOISY", ())
    monkeypatch.setattr(f"{study}._ROWS", 400)
    monkeypatch.setattr("rulebound.rules.transducer.search.search._ROWS_FOR_ALL_WORK", 40_000)
    monkeypatch.setattr("rulebound.rules.transducer.search.search._LEAST_SHARE", 0.01)
    monkeypatch.setattr(f"{study}._TESTS", 5)
    first, second = (command("reproduce", "discovery", "--out", tmp_path, "--json", *QUICK) for _ in range(2))
    hard, easy = (table["rows"][0][2:4] for table in json.loads(first.out)["tables"][:2])
    assert (first.code, hard, easy, first.out) == (0, ["refused", None], ["ok", 5], second.out)
    assert "Too hard" in (tmp_path / "report.html").read_text()
