from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rulebound import Example
from rulebound.experiments.studies.discovery import corrupt
from rulebound.experiments.studies.machine_rules import EVERYDAY, FORMATS, MACHINES, PASSES, UNBOUNDED, random_machine
from rulebound.rules.shared.rows import distinct_rows
from rulebound.rules.transducer.search.coding import encode
from rulebound.rules.transducer.search.picks import _picks
from rulebound.rules.transducer.search.search import find_transducer
from rulebound.rules.transducer.search.selection import has_pattern
from rulebound.rules.transducer.transducer import Tape, Transducer

RULES = {**MACHINES, **PASSES, **FORMATS, **UNBOUNDED}


def rows_of(name, count, longest=10):
    return list(dict.fromkeys(RULES[name].rows(Random(0), count, longest)))


def is_sure(rule, text):
    runs = [one.steps(rule.tape.columns(text)) for one in rule.passes]
    return None not in runs and all(step.edge.sure for steps in runs for step in steps)


@pytest.mark.parametrize(
    ("name", "count", "states"),
    [
        ("parity", 300, [2]),
        ("crc-4", 3000, [16]),
        ("thousands", 50, [4]),
        ("camel-case", 400, [2]),
        ("odds-first", 30, [2, 2]),
        ("bucket-sort", 30, [1] * 5),
        ("mirrored-copy", 30, [1, 1, 1]),
        ("phones", 30, [1, 4, 1, 7, 1, 5]),
    ],
)
def test_the_smallest_rule_is_found(name, count, states):
    found = find_transducer(rows_of(name, count))
    long = RULES[name].example(Random(1), 300)
    assert (found.settled, [one.states for one in found.rule.passes]) == (True, states)
    assert found.rule.answer(long.input) == long.output


def test_many_short_rows_do_not_crowd_out_those_that_tell_states_apart():
    rows = list(dict.fromkeys(EVERYDAY["groups-of-four"].rows(Random(0), 7000)))
    assert find_transducer(rows, work=400_000).settled


def test_a_rule_on_letters_beats_one_on_words_and_splits_outputs_evenly():
    random = Random(0)
    words = ["łódź", *("".join(random.choices("abcdefgh", k=random.randint(1, 5))) for _ in range(30))]
    texts = dict.fromkeys(" ".join(random.choices(words, k=random.randint(1, 4))) for _ in range(400))
    rule = find_transducer([Example(text, text.upper().replace(" ", "--")) for text in texts]).rule
    assert rule.answer("gał dó 1") == "GAŁ--DÓ--1"


def test_a_check_digit_is_found_from_rows_of_one_length():
    found = find_transducer(rows_of("card-numbers", 800), work=200_000)
    fresh = RULES["card-numbers"].example(Random(1), 15)
    assert (found.settled, found.bounded, found.rule.answer(fresh.input)) == (True, True, fresh.output)


def test_decimals_are_lined_up_at_the_point():
    found = find_transducer(rows_of("decimal-sums", 1000, 8), work=8_000_000)
    assert (found.rule.tape.anchor, found.rule.answer("999.5+0.625")) == (".", "1000.125")


@pytest.mark.parametrize("seed", range(8))
def test_sure_edges_are_right_however_few_the_rows(seed):
    rule, random = random_machine(seed), Random(seed)
    found = find_transducer(list(dict.fromkeys(rule.rows(random, 600))), work=300_000)
    tests = [rule.example(random, random.randint(1, 30)) for _ in range(100)]
    trusted = [test for test in tests if found and found.settled and is_sure(found.rule, test.input)]
    assert [found.rule.answer(test.input) for test in trusted] == [test.output for test in trusted]


@pytest.mark.parametrize("longest", [9, 12])
@pytest.mark.parametrize("name", ["majority", "balanced-brackets", "count-ones", "deepest-nesting"])
def test_a_counter_is_never_settled(name, longest):
    found = find_transducer(rows_of(name, 1500, longest), work=200_000)
    assert found is None or not found.settled


def test_an_order_of_passes_that_the_rows_leave_open_is_not_settled():
    found = find_transducer(rows_of("sort-letters", 30), work=20_000)
    assert found is None or not found.settled


def test_wrong_labels_are_left_unexplained():
    rows = rows_of("thousands", 800)
    wrong = {rows[index] for index in corrupt(rows, Random(0))}
    found = find_transducer(rows, tolerance=0.05, work=300_000)
    assert (found.settled, found.unexplained, has_pattern(found, None)) == (True, wrong, False)


def test_rare_long_runs_are_not_taken_for_wrong_labels():
    rows = list(dict.fromkeys(UNBOUNDED["run-lengths"].rows(Random("run-lengths/101"), 5000)))
    noisy = find_transducer(distinct_rows(dict(enumerate(rows)), "rows"), tolerance=0.05, work=2_000_000)
    assert (noisy.settled, has_pattern(noisy, None)) == (True, True)


@pytest.mark.parametrize("name", ["run-lengths", "deepest-nesting"])
def test_the_few_rows_beyond_a_counters_last_state_are_not_taken_for_wrong_labels(name):
    rows = distinct_rows(dict(enumerate(UNBOUNDED[name].rows(Random(f"{name}/102"), 5000))), "rows")
    noisy = find_transducer(rows, tolerance=0.05, work=2_000_000)
    dearer = noisy._replace(rule=noisy.rule.model_copy(update={"passes": 2 * noisy.rule.passes}))
    assert (noisy.settled, len(noisy.unexplained) < 5, has_pattern(noisy, dearer)) == (True, True, True)


def test_a_rare_case_beyond_the_searched_rows_is_learned(monkeypatch):
    monkeypatch.setattr("rulebound.rules.transducer.search.search._SEARCHED_ROWS", 300)
    rows = [*rows_of("escaping", 400), *(Example(f'{text}"', f"{text}&quot;") for text in ("a", "bc", "fed"))]
    assert find_transducer(rows).rule.answer('"<') == "&quot;&lt;"


def test_the_search_repeats_itself():
    rows = rows_of("digraphs", 500)
    assert find_transducer(rows).rule == find_transducer(rows).rule


@given(st.lists(st.text("ab-", max_size=7), min_size=1, max_size=3))
@settings(max_examples=10)
def test_a_picks_machine_writes_what_its_function_takes(texts):
    coded = encode(Tape(), False, [Example(text, "") for text in texts])
    for pick in _picks(coded):
        rule = Transducer(tape=Tape(), passes=(pick.build(),))
        taken = ["".join(coded.names[ord(code)][0] for code in pick.take(tape)) for tape, _ in coded.pairs]
        assert list(map(rule.answer, texts)) == taken
