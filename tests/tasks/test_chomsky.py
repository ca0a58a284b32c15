"""The Chomsky-hierarchy tasks and the probes, against the authors' rows and against oracles written another way."""

import json
import re
from collections import Counter
from functools import reduce
from random import Random

import pytest
from helpers import ROOT, TINY, shared_case

import rulebound
from rulebound import RuleboundError
from rulebound.structure.format import symbols_of
from rulebound.tasks.chomsky import CHOMSKY_TASKS
from rulebound.tasks.probes import PROBE_TASKS

TASKS = {name: kind() for name, kind in (CHOMSKY_TASKS | PROBE_TASKS).items()}
ENDED_WITH_2 = ("stack-manipulation", "binary-addition", "binary-multiplication")
ODD_LENGTHS, EVEN_LENGTHS = ("modular-arithmetic", "associative-recall"), ("dyck",)


def drawn(name, length, count):
    random = Random(f"{name}/{length}")
    return [TASKS[name].draw(random, length) for _ in range(count)]


@pytest.mark.parametrize("name", CHOMSKY_TASKS)
def test_the_authors_rows_get_the_authors_answers(name):
    task = TASKS[name]
    rows = map(json.loads, shared_case("chomsky.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["task"] == name.replace("-", "_") and row["length"] >= 3]
    assert len(rows) >= 15
    for row in rows:
        codes = row["output"][: row["output"].index(2)] if name in ENDED_WITH_2 else row["output"]
        text, expected = ("".join(task.symbols[code] for code in part) for part in (row["input"], codes))
        assert task.answer(text) == expected
        assert len(drawn(name, row["length"], 1)[0].input) == len(text)


def rewritten(text, pattern):
    """The text, with every match deleted until none is left."""
    while (shorter := re.sub(pattern, "", text)) != text:
        text = shorter
    return text


def lowest_first(bits):
    return sum(int(bit) << place for place, bit in enumerate(bits))


def is_operation(text, answer):
    first, operator, second = re.split("([+*])", text)
    return lowest_first(answer) == eval(f"{lowest_first(first)}{operator}{lowest_first(second)}") and answer[-1] == "1"


def is_root(text, answer):
    return int(answer, 2) ** 2 <= int(text, 2) < (int(answer, 2) + 1) ** 2 and 2 * len(answer) - len(text) in (0, 1)


def is_product(text, answer):
    """Follows each place back through the shuffles, where the task moves the items forward."""
    shuffles = text.split()[::-1]
    return answer == "".join(reduce(lambda at, shuffle: shuffle[int(at) - 1], shuffles, place) for place in "12345")


def is_sorted(given, answer):
    return Counter(given) == Counter(answer) and all(
        int(answer[at - 1]) <= int(answer[at]) for at in range(1, len(answer))
    )


ORACLES = {
    "even-pairs": lambda text, answer: int(answer) == (text.count("01") + text.count("10")) % 2,
    "parity-check": lambda text, answer: int(answer) == reduce(int.__xor__, map(int, text)),
    "cycle-navigation": lambda text, answer: int(answer) == sum(int(move) - 1 for move in text) % 5,
    "modular-arithmetic": lambda text, answer: int(answer) == eval(text) % 5,
    "stack-manipulation": lambda text, answer: (
        answer[::-1] == rewritten(text.replace("a", "0").replace("b", "1"), "[01]-|^-")
    ),
    "reverse-string": lambda text, answer: list(answer) == list(reversed(text)),
    "modular-arithmetic-brackets": lambda text, answer: int(answer) == eval(text) % 5,
    "solve-equation": lambda text, answer: eval(text[:-2], {"x": int(answer)}) % 5 == int(text[-1]),
    "duplicate-string": lambda text, answer: answer.removeprefix(text) == text != answer,
    "missing-duplicate-string": lambda text, answer: re.fullmatch(r"([01]+)\1\.?", text.replace("_", answer)),
    "odds-first": lambda text, answer: (
        list(answer) == [text[at] for at in sorted(range(len(text)), key=lambda at: at % 2 == 0)]
    ),
    "binary-addition": is_operation,
    "binary-multiplication": is_operation,
    "compute-sqrt": is_root,
    "bucket-sort": is_sorted,
    "associative-recall": lambda text, answer: set(re.findall(f"{text[-1]}(.)", text)) == {answer},
    "sorting": lambda text, answer: is_sorted(text.split(), answer.split()),
    "dyck": lambda text, answer: int(answer) == (rewritten(text, r"\(\)|\[\]") == ""),
    "s5-words": is_product,
}


@pytest.mark.parametrize("name", TASKS)
def test_drawn_problems_have_their_length_and_the_oracles_answer(name):
    task = TASKS[name]
    for length in (*range(1, 13), 40, 41, 500):
        expected = max(length, task.shortest)
        expected -= name in (ODD_LENGTHS, EVEN_LENGTHS)[expected % 2]
        for text, answer in drawn(name, length, 8):
            assert len(symbols_of(text, task.spaced)) == expected
            assert len(symbols_of(answer, task.spaced)) <= task.limit(expected)
            assert task.answer(text) == answer
            assert ORACLES[name](text, answer), (text, answer)


@pytest.mark.parametrize("name", TASKS)
def test_the_example_in_a_tasks_description_is_right(name):
    text, answer = re.search(r".*: (.+?) gives (.+?)(?:, and |\.$|\. )", type(TASKS[name]).__doc__).groups()
    assert TASKS[name].answer(text) == answer


def assert_uniform(values, expected):
    counts = Counter(values)
    assert set(counts) == set(expected)
    mean = counts.total() / len(counts)
    assert all(abs(count - mean) < 4 * mean**0.5 for count in counts.values())


def test_training_lengths_are_uniform_from_1_to_40():
    random = Random(0)
    assert_uniform((len(TASKS["parity-check"].sample(random, 1)[0].input) for _ in range(4000)), range(1, 41))


def left_length(expression):
    """Of `(left operator right)`: the left side is the shortest start that is balanced and ends in a value."""
    starts = (expression[1:end] for end in range(2, len(expression)))
    return next(len(left) for left in starts if left.count("(") == left.count(")") and left[-1] != "-")


@pytest.mark.parametrize(
    ("name", "length", "feature", "expected"),
    [
        ("even-pairs", 2, str, ["00", "01", "10", "11"]),
        ("cycle-navigation", 1, str, "012"),
        ("bucket-sort", 1, str, "01234"),
        ("modular-arithmetic", 3, lambda text: text[1], "+-*"),
        ("stack-manipulation", 8, lambda text: len(text.rstrip("-ab")), range(1, 8)),
        ("stack-manipulation", 8, lambda text: text[-1], "-ab"),
        ("modular-arithmetic-brackets", 12, left_length, range(1, 9)),
        ("modular-arithmetic-brackets", 5, lambda text: text[2], "+-*"),
        ("solve-equation", 7, lambda text: (text.index("x"), text[2]), [(1, "+"), (1, "-"), (3, "+"), (3, "-")]),
        ("missing-duplicate-string", 7, lambda text: text.index("_"), range(6)),
        ("binary-addition", 8, lambda text: text.index("+"), range(1, 7)),
        ("binary-multiplication", 4, str, ["1*10", "1*01", "1*11", "10*1", "01*1", "11*1"]),
        ("compute-sqrt", 3, lambda text: int(text, 2), range(1, 8)),
        ("sorting", 40, lambda text: len(set(text.split())), [40]),
        ("dyck", 20, TASKS["dyck"].solve, "01"),
        ("dyck", 20, lambda text: (text.count("(") - text.count(")"), text.count("[") - text.count("]")), [(0, 0)]),
    ],
)
def test_inputs_follow_their_distribution(name, length, feature, expected):
    assert_uniform((feature(text) for text, _ in drawn(name, length, 1000)), expected)


def test_all_nestings_are_equally_likely():
    nested = [text for text, answer in drawn("dyck", 6, 3000) if answer == "1"]
    shapes = (text.replace("[", "(").replace("]", ")") for text in nested)
    assert_uniform(shapes, ["((()))", "(()())", "(())()", "()(())", "()()()"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("parity-check", "", "at least one symbol"),
        ("parity-check", "012", "'2' as symbol 3"),
        ("cycle-navigation", "013", "must be moves"),
        ("modular-arithmetic", "1+*2", "such as 1+2*3"),
        ("stack-manipulation", "0-1", "bits, and then actions"),
        ("modular-arithmetic-brackets", "(1+2+3)", "'+' as symbol 5"),
        ("modular-arithmetic-brackets", "(1+2))", "')' as symbol 6"),
        ("modular-arithmetic-brackets", "-(1)", "'(' as symbol 2"),
        ("modular-arithmetic-brackets", "((1+2)", "lacks a closing bracket after symbol 6"),
        ("solve-equation", "(x+x)=1", "with one x"),
        ("solve-equation", "(x+=1", "lacks a value after symbol 3"),
        ("missing-duplicate-string", "0_11", "symbols 1 and 3 differ"),
        ("missing-duplicate-string", "0_0", "has 3 bits"),
        ("binary-addition", "1+1+1", "two binary numbers"),
        ("associative-recall", "a1b2c", "asks for c"),
        ("associative-recall", "a1a2a", "second value as symbol 4"),
        ("sorting", " ", "at least one symbol"),
        ("dyck", "(1)", "round and square brackets"),
        ("s5-words", "12345 11345", "'11345' as symbol 2"),
    ],
)
def test_a_malformed_input_is_refused(name, text, message):
    with pytest.raises(RuleboundError, match=re.escape(message)):
        TASKS[name].encode(text)


def test_brackets_may_be_nested_to_any_depth():
    assert TASKS["modular-arithmetic-brackets"].answer("(1+" * 3001 + "1" + ")" * 3001) == "2"


def test_sorting_refuses_more_numbers_than_it_has():
    with pytest.raises(RuleboundError, match="cannot draw an input of 1,001"):
        drawn("sorting", 1001, 1)


@pytest.mark.parametrize(
    ("name", "scheme", "text"),
    [
        ("solve_equation", "randomised", "(x+2)=4"),
        ("stack-manipulation", "absolute", "0-"),
        ("s5-words", "alibi", "21345"),
    ],
)
def test_a_task_is_trained_reopened_and_asked(name, scheme, text, tmp_path):
    trained = rulebound.train(name, out=tmp_path, settings={**TINY, "training.steps": 2, "positions.scheme": scheme})
    run = rulebound.load(tmp_path)
    assert run.evaluate() == trained.results["splits"]
    assert run.predict(text, guess=True) == trained.predict(text, guess=True)
    (row,) = rulebound.data(name, split="length-45", count=1)
    assert run.task.answer(row["input"]) == row["output"]


def test_the_manual_has_a_right_example_of_every_task():
    rows = re.findall(r"\| `([\w-]+)` \| `(.+?)` \| `(.+?)` \|", (ROOT / "docs" / "chomsky.md").read_text("utf-8"))
    assert [name for name, _, _ in rows] == list(TASKS)
    assert [TASKS[name].answer(text) for name, text, _ in rows] == [answer for _, _, answer in rows]
