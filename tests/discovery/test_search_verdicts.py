"""What the search says of rows that it misses, and of fields that cannot be longer."""

from pathlib import Path
from random import Random

import pytest
from example_rows import write_rows

import rulebound
from rulebound import Example
from rulebound.rules.shared.disputes import review_reason
from rulebound.rules.shared.lengths import looks_bounded
from rulebound.rules.shared.rule import Request
from rulebound.rules.shared.verdict import Dispute
from rulebound.rules.transducer.search.search import find_transducer
from rulebound.training.recipe import bundled_recipe


def reason_for(answer, is_missed, allow_noise, seed=0):
    """The review of a rule that gives this `answer`, in a file where the missed rows have another."""
    random = Random(seed)
    texts = ["".join(random.choices("abcdefgh", k=random.randint(1, 12))) for _ in range(1000)]
    missed = {line for line, text in enumerate(texts) if is_missed(text, random)}
    examples = {line: Example(text, "?" if line in missed else answer(text)) for line, text in enumerate(texts)}
    disputes = [Dispute(line=line, input=texts[line], output="?", predicted=answer(texts[line])) for line in missed]
    request = Request(Path("rows.csv"), examples, bundled_recipe("machine"), {}, 0, "cpu", allow_noise=allow_noise)
    assert 0 < len(disputes) <= 60
    return review_reason(request, disputes, len(examples))


def parity(text):
    return str(text.count("a") % 2)


@pytest.mark.parametrize("allow_noise", [False, True])
@pytest.mark.parametrize(
    ("answer", "is_missed", "trait"),
    [
        (parity, lambda text, random: parity(text) == "0" and random.random() < 0.07, "'0'"),
        (str.upper, lambda text, random: "abc" in text, "holds 'abc'"),
        (str.upper, lambda text, random: text.endswith("hh"), "ends with 'hh'"),
        (str.upper, lambda text, random: len(text) > 10 and random.random() < 0.2, "at least 11"),
    ],
    ids=["one label", "a stretch", "an end", "long rows"],
)
def test_disputed_rows_with_something_in_common_are_the_searchs_miss(answer, is_missed, trait, allow_noise):
    reason = reason_for(answer, is_missed, allow_noise)
    assert (trait in reason, "fallen short" in reason, "--allow-noise" in reason) == (True, True, False)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("chance", [lambda text: 0.005, lambda text: 0.04, lambda text: 0.005 * len(text)])
def test_scattered_mistakes_may_be_allowed(chance, seed):
    def is_missed(text, random):
        return random.random() < chance(text)

    assert "pass --allow-noise" in reason_for(str.upper, is_missed, False, seed)
    assert reason_for(parity, is_missed, True, seed) is None


@pytest.mark.parametrize("change", [str.title, str.capitalize, lambda text: text.title().swapcase()])
def test_a_change_of_case_is_one_rule_for_all_letters(change):
    random = Random(0)
    words = ["".join(random.choices("abcdefghiklmnoprstuvwy", k=random.randint(3, 8))) for _ in range(80)]
    texts = dict.fromkeys(" ".join(random.choices(words, k=random.randint(1, 3))) for _ in range(80))
    found = find_transducer([Example(text, change(text)) for text in texts], work=2_000_000)
    assert (found.settled, found.rule.answer("new york")) == (True, change("new york"))
    assert found.rule.answer("zed") == change("zed")


def test_few_lengths_or_a_crowd_at_the_longest_show_a_bound():
    assert looks_bounded([5] * 100)
    assert looks_bounded([len(str(number)) for number in range(1, 4000)])
    assert not looks_bounded(list(range(1, 11)) * 100)


def test_a_window_on_a_bounded_field_is_ok_and_doubts_longer_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("rulebound.rules.transducer.search.selection.find_transducer", lambda *_, **__: None)
    numbers = [5, 6, 7, 42, 57, *Random(0).sample(range(100, 4000), 400)]
    rows = [(str(number), "".join(str(9 - int(digit)) for digit in str(number))) for number in numbers]
    run = rulebound.train(
        write_rows(tmp_path / "rows.csv", rows), out=tmp_path / "run", settings={"training.steps": 80}
    )
    usual, longer = run.answers(["1234", "12345"])
    assert (run.results["verdict"], run.results["hypothesis"]) == ("ok", "window")
    assert (tuple(usual), "5 symbols" in longer.doubt) == (("8765", None), True)


def test_a_machine_on_a_bounded_field_is_ok_and_doubts_longer_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("rulebound.rules.window.candidate.MIN_ROWS", 10_000)
    monkeypatch.setattr("rulebound.discovery.choice.WORK", 600_000)
    monkeypatch.setattr("rulebound.rules.transducer.search.selection.NOISY_SEARCHES", ())
    numbers = [*range(100), *Random(0).sample(range(100, 1000), 80), *Random(0).sample(range(1000, 10_000), 500)]
    rows = [(str(number), f"{number:,}") for number in numbers] + [(f"0{number}",) * 2 for number in range(10, 20)]
    run = rulebound.train(
        write_rows(tmp_path / "rows.csv", rows), out=tmp_path / "run", settings={"training.steps": 80}
    )
    usual, longer = run.answers(["1234", "1234567"])
    assert (run.results["verdict"], run.results["hypothesis"]) == ("ok", "machine")
    assert (tuple(usual), longer.doubt is not None) == (("1,234", None), True)
