from random import Random

import pytest

import rulebound
from rulebound.errors import RuleboundError
from rulebound.rules.shared.formats import find_readings
from rulebound.structure.example import Example

RANDOM = Random(0)
WORDS = ["", *("".join(RANDOM.choices("abc", k=RANDOM.randint(1, 12))) for _ in range(300))]


def test_a_window_answers_an_empty_input(tmp_path):
    run = rulebound.train([(word, f"{word.upper()}!") for word in WORDS], out=tmp_path / "run")
    assert (run.results["verdict"], run.results["hypothesis"]) == ("ok", "window")
    assert run.answers(["", WORDS[1]]) == [("!", None), (f"{WORDS[1].upper()}!", None)]


def test_a_format_takes_an_empty_input_only_if_a_row_has_one():
    rows = [Example(word, word[::-1]) for word in WORDS]
    format = find_readings(rows)[0].format
    assert (format.split(""), format.width([0]), format.decode_answer([], 0)) == ([""], 0, "")
    with pytest.raises(RuleboundError, match="has nothing"):
        find_readings(rows[1:])[0].format.split("")


def test_a_language_with_the_empty_string_is_learned(tmp_path, command):
    path, run = tmp_path / "language.csv", tmp_path / "run"
    path.write_text("input,output\n" + "".join(f"{word},{'no' if 'aa' in word else 'yes'}\n" for word in WORDS))
    outcome = command("train", path, "--out", run)
    assert "Verdict: ok" in outcome.out
    assert "inputs from column 1 ('input'), outputs from column 2 ('output')" in outcome.err
    assert command("predict", run, "") == (0, "yes\n", "")


def test_an_answer_of_no_columns_is_empty(tmp_path):
    run = rulebound.train([(word, word[::-1]) for word in WORDS], out=tmp_path / "run")
    assert (run.results["verdict"], run.results["hypothesis"]) == ("ok", "window")
    assert run.answers([WORDS[1], "", WORDS[2]]) == [(WORDS[1][::-1], None), ("", None), (WORDS[2][::-1], None)]
