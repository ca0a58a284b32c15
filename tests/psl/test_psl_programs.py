"""The bundled programs give the right answers on every back end."""

import itertools
import json
import re
from random import Random

import pytest
from helpers import shared_case
from sampling import ALL_CASES, cases

from rulebound import psl
from rulebound.psl.compiler import BACKENDS

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def brackets(symbols):
    opened = []
    for symbol in symbols:
        if symbol in "([":
            opened.append(symbol)
        elif symbol in ")]" and (not opened or opened.pop() + symbol not in ("()", "[]")):
            return ["NO", "."]
    return ["NO" if opened else "YES", "."]


def induction(symbols):
    text = list(symbols)
    for _ in range(12):
        followers = [after for before, after in itertools.pairwise(text) if before == text[-1]]
        text.append(followers[-1] if followers else ".")
        if not followers:
            break
    return text[len(symbols) :]


def reverse(symbols):
    return [*reversed(symbols), "."]


def assert_follows(oracle, backend, prompts):
    answers = psl.run(oracle.__name__, map(" ".join, prompts), backend=backend, max_new_tokens=12)
    assert answers == [" ".join(oracle(prompt)) for prompt in prompts]


@every_backend
def test_brackets(backend):
    random = Random(0)
    prompts = [prompt for length in range(1, cases(3, 5)) for prompt in itertools.product("()[]", repeat=length)]
    for _ in range(cases(6, 20)):
        balanced = []
        for _ in range(random.randint(3, 10)):
            place = random.randint(0, len(balanced))
            balanced[place:place] = random.choice(["()", "[]", "a"])
        damaged = balanced.copy()
        damaged[random.randrange(len(damaged))] = random.choice("()[]")
        prompts += [balanced, damaged]
    assert_follows(brackets, backend, prompts)


@every_backend
@pytest.mark.parametrize("oracle", [induction, reverse])
def test_induction_and_reverse(oracle, backend):
    random = Random(0)
    symbols = ["a", "b", "c", "0", "1", "EOP"]
    assert_follows(oracle, backend, [random.choices(symbols, k=random.randint(1, 10)) for _ in range(cases(15, 60))])


@every_backend
@pytest.mark.parametrize("name", ["templatic", "parse-gen"])
def test_templatic_generation_is_exact(name, backend):
    rows = [json.loads(line) for line in shared_case("psl/tgt.jsonl").read_text(encoding="utf-8").splitlines()]
    assert len(rows) == 320
    if name == "parse-gen":
        rows = [row for row in rows if row["prompt"].split().count("Q") == 2]
    if not ALL_CASES and (name, backend) != ("templatic", "engine"):
        longest, count = (100, 40) if backend == "engine" else (30, 3) if name == "parse-gen" else (60, 8)
        rows = Random(0).sample([row for row in rows if len(row["prompt"].split()) <= longest], count)
    assert psl.run(name, [row["prompt"] for row in rows], backend=backend) == [row["continuation"] for row in rows]


@pytest.mark.parametrize("name", psl.bundled_programs())
def test_the_examples_in_a_programs_heading_hold(name):
    engine = psl.compile(name)
    examples = re.findall(r"^#   (.+?) {4,}gives {4}(.+?)(?: \.\.\..*)?$", engine.program.source, re.MULTILINE)
    assert examples or name == "turing-fixed"
    for prompt, answer in examples:
        assert engine.run(prompt, max_new_tokens=len(answer.split())) == answer


def test_run_says_when_the_limit_ended_a_continuation(command):
    short, long = "Q a + b A a . Q x + y A", "Q a + b A b + a . Q x + y A"
    assert command("psl", "run", "templatic", long, "--max-new-tokens", 4) == (0, "y + x .\n", "")
    cut = command("psl", "run", "templatic", long, "--max-new-tokens", 3)
    assert (cut.code, cut.out, "stopped at --max-new-tokens 3" in cut.err) == (0, "y + x\n", True)
    for prompts, stdin in ([short, long], b""), ([], f"{short}\n{long}".encode()):
        several = command("psl", "run", "templatic", *prompts, "--max-new-tokens", 3, stdin=stdin)
        assert f"1 of 2 continuations, first that of '{long}'" in several.err


def test_a_continuation_cut_by_a_limit_that_nobody_set_is_no_answer(command):
    long = " ".join("abcd" * 64)  # the full stop would be token 257
    assert command("psl", "run", "reverse", long)[:2] == (1, "\n")
    for prompts, stdin in (["a b", long, "c"], b""), ([], f"a b\n{long}\nc\n".encode()):
        outcome = command("psl", "run", "reverse", *prompts, stdin=stdin)
        assert (outcome.code, outcome.out, "--max-new-tokens" in outcome.err) == (1, "b a .\n\nc .\n", True)
    with pytest.raises(ValueError, match=r"^input 2: .* first 256 tokens"):
        psl.run("reverse", ["a b", long])
    assert psl.run("reverse", long[2:]) == f"{long[2:][::-1]} ."
    assert psl.run("reverse", long, max_new_tokens=256) == long[::-1]
