import json
import shutil
from random import Random

import pytest
from example_rows import plan_of, write_rows
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from sampling import cases, slow

import rulebound
from rulebound import Answer, DoubtError, Example, Field, Format, RuleboundError
from rulebound.experiments.studies.rare_rules import RARE
from rulebound.experiments.studies.rules import RULES
from rulebound.experiments.studies.trials import count_doubts
from rulebound.rules.shared.forms import gather_forms
from rulebound.rules.shared.portable.forms import Forms
from rulebound.rules.window import twin_inputs as twins

STORED_FORMS = TypeAdapter(Forms)
QUICK = {"training.steps": 100}


def learned(folder, rows, **options):
    return rulebound.train(write_rows(folder / "rows.csv", rows), out=folder / "run", **options)


@pytest.fixture(scope="module")
def incrementer(tmp_path_factory):
    rows = RARE["binary increment, never all ones"].rows(Random(0), 2000)
    return learned(tmp_path_factory.mktemp("incrementer"), rows, settings=QUICK)


@pytest.mark.parametrize("name", ["ordinals, never the teens", *cases([], ["increment, never all nines"])])
def test_every_wrong_answer_comes_with_a_doubt(name, tmp_path):
    random = Random(0)
    run = learned(tmp_path, RARE[name].rows(random, 2000))
    _, doubted, wrong, silent = count_doubts(run, [RARE[name].probe(random) for _ in range(400)])
    assert (run.results["verdict"], silent) == ("ok", 0)
    assert 0 < wrong <= doubted < 300


def test_the_command_says_its_doubts(incrementer, command):
    plain = command("predict", incrementer.path, "1011", "1111")
    assert (plain.code, plain.out, plain.err.count("no answer for '1111'")) == (1, "1100\n\n", 1)
    strict = command("predict", incrementer.path, "--json", "--strict", stdin=b"1011\n1111\n")
    sure, unsure = json.loads(strict.out)["answers"]
    assert (strict.code, strict.err, sure) == (1, "", {"input": "1011", "answer": "1100", "doubt": None})
    assert "no row" in unsure["doubt"]
    assert command("predict", incrementer.path, "--strict", "10" * 500).code == 0


def test_python_says_its_doubts(incrementer):
    assert incrementer.answers("1011") == [("1100", None)]
    with pytest.raises(DoubtError) as raised:
        incrementer.predict(["1011", "1111"])
    assert raised.value.index == 1


def test_a_run_without_evidence_vouches_for_no_answer(command):
    arguments = ("predict", ROOT / "tests" / "stored" / "run-1-file", "1011", "1111")
    outcome = command(*arguments)
    assert (outcome.code, outcome.out, outcome.err.count("no record of its rows")) == (1, "\n\n", 2)
    assert command(*arguments, "--guess")[:2] == (0, "1100\n10000\n")


@pytest.mark.parametrize("kept", [None, 40])
def test_lost_evidence_is_an_error(incrementer, tmp_path, kept):
    path = shutil.copytree(incrementer.path, tmp_path / "copy") / "evidence.safetensors"
    path.write_bytes(path.read_bytes()[:kept]) if kept else path.unlink()
    with pytest.raises(RuleboundError, match=r"evidence\.safetensors"):
        rulebound.load(path.parent)


def test_every_answer_of_a_run_that_is_not_ok_is_doubted(tmp_path):
    rows = RULES["greek-shift"].rows(Random(0), 1000, 4)
    run = learned(tmp_path, [*rows, Example("βγδ", "βββ")], settings=QUICK)
    assert "review" in run.answers("γδζ")[0].doubt


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (("5" * 30, "12"), None),
        (("123456", "123"), "field b 3 symbols"),
        (("123", "12"), "field a 3 symbols"),
        (("12", "34"), "as long as and below"),
        (("0123", "12"), "begin with '0"),
        (("123477", "12"), "end with '77'"),
        (("124856", "12"), "48'"),
    ],
)
def test_forms_that_no_row_had(fields, words):
    random = Random(0)
    drawn = (
        [str(random.randrange(10**size // 10, 10**size)) for size in (random.choice((2, 4, 6, 8)), 2)]
        for _ in range(6000)
    )
    rows = [(a, b) for a, b in drawn if int(a) >= int(b) and "48" not in a and not a.endswith("77")]
    forms = gather_forms("ab", rows, ["x"] * len(rows), long=6, run=2)
    doubt = forms.doubt(fields, "x")
    assert doubt is None if words is None else words in doubt


@pytest.mark.parametrize("count", [1500, 2000, 4000])
def test_a_missing_stretch_stands_out_among_well_repeated_ones(count):
    random = Random(0)
    words = ["".join(random.choices("acehnrst", k=random.randint(1, 12))) for _ in range(count)]
    rows = [(word,) for word in words if "sch" not in word]
    forms = gather_forms("a", rows, ["x"] * len(rows), long=6, run=2)
    assert "hold 'sch'" in forms.doubt(("atschen",), "x")
    assert forms.fields[0].size == 3


@given(st.lists(st.tuples(*[st.text("abc", min_size=1, max_size=9)] * 3), min_size=1, max_size=40), st.integers(1, 5))
def test_no_row_is_strange_to_its_own_file(rows, run):
    forms = gather_forms("ab", [row[:2] for row in rows], [row[2] for row in rows], long=4, run=run)
    stored = STORED_FORMS.validate_json(STORED_FORMS.dump_json(forms))
    assert [stored.doubt(row[:2], row[2]) for row in rows] == [None] * len(rows)


def test_the_twins_meet_other_ends_and_long_runs():
    random = Random(0)
    rows = RULES["times-7"].rows(random, 1000)
    plan = plan_of(rows)
    middles = twins.long_inputs(plan, rows, random)
    varied = twins.varied_inputs(plan, rows, middles, random)
    assert len({text[-2:] for text in varied}) > 30
    assert any(len(set(text)) == 1 for text in varied)


@pytest.mark.parametrize("mark", [".", "!?", ".00"])
def test_a_constant_mark_is_no_digit(mark):
    rows = [Example(row.input, row.output + mark) for row in RULES["halve"].rows(Random(0), 1500) if row.output != "0"]
    assert plan_of(rows).trim(f"000{mark}") == f"0{mark}"


@given(st.text("01.", max_size=6), st.integers(1, 3), st.sampled_from(["left", "right"]), st.booleans())
def test_stripping_leaves_the_least_number_of_symbols(text, least, side, spaced):
    answer = Answer(symbols=("0", "1", "."), pad="0", pad_side=side, least=least, spaced=spaced)
    trimmed = Format(fields=[Field(name="a", symbols=("0",))], answer=answer).trim((" " * spaced).join(text))
    expected = text.lstrip("0").rjust if side == "left" else text.rstrip("0").ljust
    assert trimmed.replace(" ", "") == expected(min(least, len(text)), "0")


def test_a_letter_that_never_begins_a_word_is_no_padding():
    random = Random(0)
    syllables = [first + second for first in "bdgklmnprst" for second in "aeiou"]
    words = ["".join(random.choices(syllables, k=random.randint(1, 5)))[: random.choice((-1, 99))] for _ in range(1500)]
    assert plan_of([Example(word, word.removesuffix("e") + "ing") for word in words]).answer.pad not in "aeiou"


@slow
def test_a_short_row_is_not_blamed(tmp_path):
    random = Random(0)
    texts = ["".join(random.choices("ab", k=random.randint(2, 14))) for _ in range(1000)]
    run = learned(tmp_path, [(text, "YN"[text[0] != text[-1]]) for text in texts], settings=QUICK)
    assert (run.results["verdict"], run.predict(["bb", "ab"])) == ("ok", ["Y", "N"])


@pytest.mark.parametrize(
    "extra",
    [[("AZGT", "ACZT")], [("AC-T", "AGT"), ("G-T", "AC")], [("A", "TTTTTTTTT")]],
    ids=["a rare symbol that is copied", "a rare symbol that is dropped", "a long answer"],
)
def test_a_well_formed_file_ends_in_a_verdict(extra, tmp_path, command):
    path = write_rows(tmp_path / "rows.csv", [*RULES["reverse-complement"].rows(Random(0), 800), *extra])
    outcome = command("train", path, "--out", tmp_path / "run", "--json", "--set", "training.steps=60")
    assert outcome.code in (0, 1)
    assert json.loads(outcome.out)["verdict"] in ("ok", "review", "unsure")
