"""Doubted answers are withheld, and every line in gets one line out."""

import json
import sys
from random import Random

import pytest

import rulebound
from rulebound import DoubtError, InputError, RuleboundError
from rulebound.cli.batches import answer_each

MARKS = {"_": "\u200c", ".": "\t"}


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    """Replaces marks between letters by characters that do not print."""
    random = Random(0)
    words = {"".join(random.choices("aoh-_.", k=random.randint(0, 8))) for _ in range(600)}
    inputs = [random.choice("aoh-") + word + random.choice("aoh") for word in sorted(words)]
    pairs = [(text, text.translate(str.maketrans(MARKS))) for text in inputs]
    return rulebound.train(pairs, out=tmp_path_factory.mktemp("marks") / "run")


def test_a_doubted_answer_is_withheld_unless_the_guess_is_asked_for(marks, command):
    (_, no_doubt), (guess, doubt) = marks.answers(["oh", "oh."])
    assert (no_doubt, bool(doubt), bool(guess)) == (None, True, True)
    for flags in [], ["--strict"]:
        outcome = command("predict", marks.path, "oh", "oh.", "ha", *flags)
        assert (outcome.code, outcome.out, doubt in outcome.err) == (1, "oh\n\nha\n", True)
    outcome = command("predict", marks.path, "oh", "oh.", "--guess")
    assert (outcome.code, outcome.out, doubt in outcome.err) == (0, f"oh\n{guess}\n", True)
    for flags, code in ([], 1), (["--guess"], 0):
        outcome = command("predict", marks.path, "oh.", "--json", *flags)
        assert outcome.code == code
        assert json.loads(outcome.out) == {"answers": [{"input": "oh.", "answer": guess, "doubt": doubt}]}
    for options in {}, {"strict": True}:
        with pytest.raises(DoubtError, match="input 2"):
            marks.predict(["oh", "oh."], **options)
    assert marks.predict(["oh", "oh."], guess=True) == ["oh", guess]


def test_guess_and_strict_exclude_each_other(marks, command):
    assert command("predict", marks.path, "oh", "--guess", "--strict")[:2] == (2, "")
    with pytest.raises(RuleboundError, match="Choose one"):
        marks.predict("oh", guess=True, strict=True)


def test_a_pipe_gets_the_characters_and_a_terminal_their_names(marks, command, monkeypatch):
    assert command("predict", marks.path, "a_o.h") == (0, "a\u200co\th\n", "")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert command("predict", marks.path, "a_o.h").out == "a\\u200co\\th\n"


def test_a_line_break_in_an_answer_shifts_no_line(marks, command, monkeypatch):
    def breaking(run, texts):
        return [rulebound.Prediction(text.replace("/", "\n"), None) for text in texts]

    monkeypatch.setattr(rulebound.Run, "answers", breaking)
    outcome = command("predict", marks.path, "a/o", "oh")
    assert (outcome.code, outcome.out, "--json" in outcome.err) == (1, "\noh\n", True)
    assert command("predict", marks.path, "a/o", "oh", "--guess")[:2] == (0, "a\\no\noh\n")
    outcome = command("predict", marks.path, "a/o", "--json")
    assert (outcome.code, json.loads(outcome.out)["answers"][0]["answer"]) == (0, "a\no")


def test_an_input_may_begin_with_a_minus_sign(marks, command):
    assert command("predict", marks.path, "-oh", "-ha", "-h") == (0, "-oh\n-ha\n-h\n", "")
    for flag in "-h", "--help":
        assert command("predict", flag).out.startswith("Usage")


def test_the_name_of_a_sheet_is_not_taken_for_an_input(marks, command, tmp_path):
    (tmp_path / "Sheet.CSV").write_text("input\noh\n")
    outcome = command("predict", marks.path, tmp_path / "Sheet.CSV", "--guess")
    assert (outcome.code, outcome.out, "standard input" in outcome.err) == (2, "", True)


@pytest.mark.parametrize("text", ["", "\n", "\n\noh\n", "oh\n \n\nha", "oh\r\n\r\n"])
def test_every_line_in_gets_a_line_out(marks, command, text):
    lines = [line.strip() for line in text.splitlines()]
    assert command("predict", marks.path, stdin=text.encode()).out.splitlines() == lines
    assert len(json.loads(command("predict", marks.path, "--json", stdin=text.encode()).out)["answers"]) == len(lines)


def test_refused_inputs_cost_only_their_own_answers():
    def doubled(texts):
        for index, text in enumerate(texts):
            if int(text) % 3 == 0:
                raise InputError(index, f"not {text}")
        return [text * 2 for text in texts]

    outcomes = answer_each(doubled, {f"line {number}": str(number % 700) for number in range(1000)})
    assert [one.result or one.refusal for one in outcomes] == [
        str(number % 700) * 2 if number % 700 % 3 else f"not {number % 700}" for number in range(1000)
    ]
