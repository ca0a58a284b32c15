"""Machines from files in which no row is short, and the borders that their rows leave open."""

import re
from random import Random

import pytest

from rulebound import Example
from rulebound.rules.transducer.search.borders import with_borders
from rulebound.rules.transducer.search.search import find_transducer


@pytest.fixture(autouse=True)
def _merge_briefly(monkeypatch):
    monkeypatch.setattr("rulebound.rules.transducer.search.search._WORK_FOR_OTHER_LEARNERS", 0)


def found_from(rows):
    return find_transducer(list(dict.fromkeys(rows)), work=240_000)


def rows_of(symbols, rule, count, seed=0, longest=30):
    random = Random(seed)
    texts = ("".join(random.choices(symbols, k=random.randint(15, longest))) for _ in range(count))
    return [Example(text, str(rule(text))) for text in texts]


def is_sure(rule, text):
    runs = [one.steps(rule.tape.columns(text)) for one in rule.passes]
    return None not in runs and all(step.edge.sure for steps in runs for step in steps)


def by_table(table):
    def rule(text):
        state, output = 0, ""
        for symbol in text:
            written, state = table[state][symbol]
            output += written
        return output

    return rule


# Both edges of the last state write x, which is known a step before it may be written.
EARLY = [{"a": ("y", 1), "b": ("", 0)}, {"a": ("zz", 0), "b": ("z", 2)}, {"a": ("x", 2), "b": ("xy", 0)}]


@pytest.mark.parametrize(
    ("symbols", "rule", "states"),
    [
        ("abc", lambda text: "aaa" in text, 4),
        ("abcdefgh", lambda text: bool(re.search("a.*b.*c", text)), 4),
        ("abcd", lambda text: text.count("a") % 3 == 0, 3),
        ("01", lambda text: int(text, 2) % 7 == 0, 7),
        ("ab", by_table(EARLY), 3),
        ("123456789", lambda text: f"{int(text):,}", 4),
    ],
    ids=["factor", "subsequence", "count", "remainder", "transducer", "commas"],
)
def test_a_small_machine_is_found_though_no_row_is_short(symbols, rule, states):
    found = found_from(rows_of(symbols, rule, 500))
    tests = rows_of(symbols, rule, 50, seed=1, longest=100)
    assert (found.settled, max(one.states for one in found.rule.passes)) == (True, states)
    assert [found.rule.answer(test.input) for test in tests] == [test.output for test in tests]


@pytest.mark.parametrize(
    ("count", "rule"),
    [(30, lambda text: Random(text).random() < 0.5), (200, lambda text: text.count("a") > text.count("b"))],
    ids=["chance", "majority"],
)
def test_labels_that_no_machine_gives_settle_none(count, rule):
    found = found_from(rows_of("ab", rule, count, longest=20))
    assert found is None or not found.settled


def test_the_descent_repeats_itself():
    rows = rows_of("abc", lambda text: "aaa" in text, 300)
    assert found_from(rows).rule == found_from(rows).rule


def nested(random, pairs):
    text, stack = "", []
    while pairs or stack:
        if pairs and len(stack) < 3 and (not stack or random.random() < 2 / 3):
            stack.append(random.choice(["()", "[]"]))
            text, pairs = text + stack[-1][0], pairs - 1
        else:
            text += stack.pop()[1]
    return text


def is_nested(text):
    stack = []
    for symbol in text:
        if symbol in "([":
            stack.append(symbol)
        if len(stack) > 3 or (symbol in ")]" and (not stack or stack.pop() + symbol not in ("()", "[]"))):
            return False
    return not stack


def bracket_rows(random, count):
    for _ in range(count):
        text = nested(random, random.randint(5, 12))
        if random.random() < 0.5:
            place = random.randrange(len(text))
            text = text[:place] + random.choice("()[]") + text[place + random.randint(0, 1) :]
        yield Example(text, "01"[is_nested(text)])


def test_the_well_formed_rows_show_a_machine_that_labels_alone_do_not():
    found = found_from(bracket_rows(Random(0), 1500))
    tests = [*bracket_rows(Random(1), 200), Example("(((())))", "0")]
    assert (found.settled, found.rule.passes[0].states) == (True, 16)
    assert [found.rule.answer(test.input) for test in tests] == [test.output for test in tests]


def test_where_well_formed_rows_are_told_from_random_ones_the_nearly_well_formed_are_doubted(monkeypatch):
    monkeypatch.setattr("rulebound.rules.transducer.search.long_rows.infer_acceptor", lambda tapes: None)
    random, language = Random(0), re.compile("(a|b[ab]c)*")

    def formed():
        return "".join(random.choices(["a", "bac", "bbc"], k=9))

    def labelled(text):
        return Example(text, "yes" if language.fullmatch(text) else "no")

    def drawn(count):
        return [
            labelled(text)
            for _ in range(count)
            for text in (formed(), "".join(random.choices("abcdef", k=random.randint(12, 27))))
        ]

    def edited(text):
        place = random.randrange(len(text))
        return labelled(text[:place] + random.choice("abcd") + text[place + 1 :])

    def silently_wrong(rule):
        return sum(is_sure(rule, test.input) and rule.answer(test.input) != test.output for test in near)

    rows, near = drawn(300), [edited(formed()) for _ in range(300)]
    small = found_from(rows)
    rule = with_borders(small, rows).rule
    assert (small.settled, silently_wrong(small.rule) > 0, silently_wrong(rule)) == (True, True, 0)
    usual = [row for row in drawn(100) if is_sure(small.rule, row.input)]
    assert len(usual) > 150
    assert [row for row in usual if not is_sure(rule, row.input) or rule.answer(row.input) != row.output] == []


@pytest.mark.parametrize("rule", [lambda text: "aaa" in text, lambda text: text.count("a") % 2])
def test_rows_that_were_drawn_alike_have_no_border(rule):
    rows = rows_of("abc", rule, 400)
    found = found_from(rows)
    assert (found.settled, with_borders(found, rows) is found) == (True, True)
