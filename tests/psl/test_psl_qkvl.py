import json
from collections import Counter
from random import Random

import pytest
from helpers import shared_case
from psl_helpers import naive_trace, outcome, random_prompt, random_source
from sampling import cases

from rulebound import RuleboundError, psl
from rulebound.psl.qkvl.tables import from_qkvl, to_qkvl
from rulebound.psl.sources import read_program

REFERENCE = ["classify", "induction", "lookahead", "tgt_causal", "tm_fixed", "tm_universal"]
HEAD = "registers: {s: s, p: p, x: x, y: y}\nconstants: {A, B, 1, 2}\ncausal_attn: false\n"
SMALL = HEAD + (
    "where s[N] in [A, B]:\n  x[N] = s[N]\n"
    "repeat:\nwhere_rm p[n] == p[N]@pos_decrement and x[n] != A:\n  x[N] = x[n]\nuntil x[N] == B\n"
)


def written(program):
    return json.dumps(to_qkvl(program), indent=1)


def without_comments(text):
    """Keeps the order of keys, which is the layout order."""
    return json.loads(text, object_pairs_hook=lambda pairs: [pair for pair in pairs if pair[0] != "layer_comment"])


def assert_same_behaviour(program, prompts):
    read = from_qkvl(written(program))
    for prompt in prompts:
        traces = [outcome(lambda one=one, prompt=prompt: naive_trace(one, prompt, 2)) for one in (program, read)]
        assert traces[0] == traces[1], (prompt, program.source)


@pytest.mark.parametrize("name", REFERENCE)
def test_the_reference_files_are_written_and_read(name):
    folder = shared_case("psl/programs")
    program, theirs = read_program(folder / f"{name}.psl"), folder / f"{name}.qkvl.json"
    assert without_comments(written(program)) == without_comments(theirs.read_text())
    assert read_program(theirs) == program


@pytest.mark.parametrize("name", psl.bundled_programs())
def test_bundled_programs_come_back_unchanged(name):
    program = read_program(name)
    read = from_qkvl(written(program))
    assert read == program
    assert [one.comment for one in read.productions] == [one.comment for one in program.productions]
    assert psl.check(read) == []


def test_random_programs_come_back_the_same_or_are_refused():
    counts = Counter()
    for seed in range(cases(200, 500)):
        random = Random(f"qkvl/{seed}")
        program = psl.parse(random_source(random))
        try:
            to_qkvl(program)
        except RuleboundError as error:
            assert "QKVL cannot express" in str(error) and str(error).endswith("^")
            continue
        assert_same_behaviour(program, [random_prompt(random) for _ in range(2)])
        counts.update(written=1, until=any(loop.until for loop in program.loops))
    assert counts["written"] > cases(60, 150) and counts["until"] > cases(3, 10)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "where s[N] != A and s[N] != B and s[N] != 1 and s[n] != A and s[n] != 1:\n  x[N] = s[n]",
        HEAD + "where p[N] == 2:\n  x[N] = s[N]",
        HEAD + "where p[N] != 1:\n  x[N] = s[N]",
        HEAD + "where_rm p[N] == 1:\n  x[N] = s[N]",
        HEAD + "where p[N] == s[N]:\n  x[N] = A",
        HEAD + "where p[n]@pos_increment not != p[N]:\n  x[N] = s[n]",
        HEAD + "where s[N] == A:\n  p[N] = 2",
        HEAD + "constants: {A: 's', B: 'p@pos_increment', C: 'x`', D: 's_2'}\nwhere x[n] != C:\n  y[N] = D\n"
        "where s[N] != A:\n  x[N] = A  y[N] = B",
        "registers: {s: s, alt_s: 's`', x: 's@pos_increment'}\nwhere s[n] != s[N]:\n  alt_s[N] = s[n]  x[N] = s[n]",
    ],
)
def test_what_the_reference_would_miscompile_is_written_correctly(text):
    assert_same_behaviour(psl.parse(text), ["A B C 1 s", "3 2 1 B"])


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ("where s[n] == A and x[n] == y[n]:", "line 4, column 21"),
        ("where s[n] == A and x[N] != y[N]:", "line 4, column 21"),
        ("where s[N] == A:\n  p[N] = 1\nwhere s[N] == B:\n  x[N] = s[N]", "line 6, column 1"),
    ],
)
def test_what_qkvl_cannot_express_is_refused(body, place, tmp_path):
    with pytest.raises(RuleboundError, match=f"mine.psl, {place}: QKVL cannot express"):
        psl.write_qkvl(psl.parse(HEAD + body, "mine.psl"), tmp_path / "out.json")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("rightmost", "expected"), [(False, ["C", "C", "E"]), (True, ["C", "E", "E"])])
def test_a_layer_without_a_self_test_copies_from_another_cell(rightmost, expected):
    document = to_qkvl(psl.parse(SMALL))
    tables = {"q": {"p": "p"}, "k": {"p": "2"}, "v": {"s": "s"}}
    document["weights"] = [{"weights": tables, "causal_attn": "false", "right_match": rightmost}]
    document["system_map"] |= {"parse": "a", "eop": "z"}
    passes = psl.compile(from_qkvl(json.dumps(document))).trace("C D E", max_new_tokens=1)
    assert passes[0].snapshots[-1].table["s"] == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"right_match": true', '"right_match": tru', "not valid JSON"),
        ('"right_match": true', '"right_match": 1', "must be true or false, not a number"),
        ('"causal_attn": "false"', '"causal_attn": false', "in quotes"),
        ('"y": "y"', '"y": "Y"', "must start with a letter"),
        ('"y": "y"', '"y": "x"', "is taken"),
        ('"y": "y"', '"x": "y"', "occurs twice"),
        ('"y": "y"', '"y": "y\\ud800"', "surrogate"),
        ('"output": "s"', '"outptu": "s"', "Did you mean 'output'"),
        ('"output": "s"', '"output": "p`"', "only a slot"),
        ('"x": "s"', '"x": "ss"', "neither a short name"),
        ('"x": "s"', '"x": ["in", "A"]', "must be a string, not a list"),
        ('"x": "s"', '"w": "s"', "'w' is not a short name"),
        ('"p`": "p@pos_decrement"', '"y": "p"', "in both 'q' and 'k'"),
        ('"p`": "p@pos_decrement"', '"p`": ["<", "A"]', "a list here is"),
        ('"p`": "p@pos_decrement"', '"p`": []', "a list here is"),
        ('"until": "[', '"until": "', "holds a condition"),
        ('\\"==\\"', '\\"<\\"', "the operator '<'"),
        ('\\"index_var\\": \\"N', '\\"index_var\\": \\"n', "index must be N"),
    ],
)
def test_malformed_qkvl_is_reported_at_its_line(old, new, cause):
    text = written(psl.parse(SMALL))
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(RuleboundError, match=rf"^mine.json, line {line}, column \d+: .*\n.*\n +\^$") as raised:
        from_qkvl(text.replace(old, new, 1), "mine.json")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    "text", ["", "{", "{}", "[]", "null", '{"a":' * 100_000, "9" * 5000], ids=lambda text: text[:9]
)
def test_other_text_is_refused(text):
    with pytest.raises(RuleboundError, match=r"^mine\.json, line 1"):
        from_qkvl(text, "mine.json")


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def damage(document, random):
    container = random.choice(list(containers(document)))
    key = random.choice(list(container) if isinstance(container, dict) else range(len(container)))
    choices = [None, True, 3, 0.5, "", "s", "x", "p`", "A", "n", "p@pos_increment", "in", [], {}, [[]], ["!=", "s"]]
    if random.random() < 0.25:
        del container[key]
    else:
        container[key] = random.choice(choices)


def test_damaged_qkvl_gives_only_clean_errors():
    program, counts = psl.parse(SMALL), Counter()
    for seed in range(cases(500, 1500)):
        random, document = Random(seed), to_qkvl(program)
        if seed % 5 == 0:
            until = json.loads(document["weights"][1]["until"])
            damage(until, random)
            document["weights"][1]["until"] = json.dumps(until)
        else:
            damage(document, random)
        text = json.dumps(document)
        if seed % 7 == 0:
            cut = random.randrange(len(text))
            text = text[:cut] + random.choice(["", *'"\\{}[],:\r\0é']) + text[cut + random.randint(0, 3) :]
        try:
            read = from_qkvl(text, "mine.json")
        except RuleboundError as error:
            assert str(error).startswith("mine.json, line ")
            counts["refused"] += 1
            continue
        psl.check(read)
        outcome(lambda read=read: psl.run(read, "A B C", max_new_tokens=2, max_rounds=12))
        counts["ran"] += 1
    assert min(counts["refused"], counts["ran"]) > cases(60, 200)
