"""Inputs that a file's rows do not decide: a rival rule answers them otherwise, or no row had their shape."""

import re
import runpy
import string
from dataclasses import replace
from random import Random

import pytest
from example_rows import write_rows
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

import rulebound
from rulebound import Example
from rulebound.rules.shared.forms import gather_forms
from rulebound.rules.shared.portable.scope import Scope
from rulebound.rules.shared.scope import gather_scope

LETTERS = string.ascii_lowercase.replace("w", "")


def word(random):
    return "".join(random.choices(LETTERS, range(len(LETTERS), 0, -1), k=random.randint(3, 9)))


def words(random, most):
    return " ".join(word(random) for _ in range(random.randint(1, most))).capitalize()


def name(random):
    return f"{word(random)} {word(random)}".title()


def with_one_of(prefixes, random, text):
    return random.choice(prefixes) + text, text


def mail(random):
    domain = random.choice(["acme.com", f"{word(random)}.{random.choice(['com', 'net', 'org'])}"])
    return f"{word(random)}@{domain}", "yes" if domain == "acme.com" else "no"


def halves(random):
    half = "".join(random.choices("ab", k=random.randint(2, 9)))
    place = random.randrange(len(half))
    flipped = half[:place] + "ab"[half[place] == "a"] + half[place + 1 :]
    return random.choice([(half * 2, "yes"), (half + flipped, "no")])


def never_c_before_d(random):
    if random.random() < 0.5:
        return "".join(random.choices("abcd", k=20)), "TRUE"
    return "".join(random.choices("ad", k=random.randint(5, 10)) + random.choices("ac", k=12)) + "b", "FALSE"


def applied(function, text):
    return text, function(text)


# How to draw a row; an input; what a wrong rule that fits the rows answers; and words of the doubt.
JOBS = {
    "a prefix, or the first word": (
        lambda random: with_one_of(["Re: ", "Fwd: "], random, words(random, 3)),
        ("Fwd: Re: Office party", "Re: Office party", "the shape '…: Word:…'|answers 'Office party'"),
    ),
    "a title, or all but two words": (
        lambda random: with_one_of(["Dr. ", ""], random, name(random)),
        ("Mary Ann Reed", "Ann Reed", "answers 'Mary Ann Reed': remove a leading 'Dr. '"),
    ),
    "a prefix, or its letters": (
        lambda random: with_one_of(["www.", ""], random, f"{word(random)}.org"),
        ("greenway.org", "green.ay.org", "answers 'greenway.org'"),
    ),
    "initials, or capitals": (
        lambda random: applied(lambda text: "".join(filter(str.isupper, text)), name(random)),
        ("JoAnn Miller", "JAM", "answers 'JM'"),
    ),
    "words, or characters": (
        lambda random: applied(lambda text: text.lower().replace(" ", "-").rstrip("!"), words(random, 4) + "!"),
        ("Lunch today !", "lunch-today-", "answers 'lunch-today'"),
    ),
    "a number, or its zeros": (
        lambda random: applied(lambda text: str(int(text)), f"{random.randint(1, 9999):06}"),
        ("000000", "", "answers '0'"),
    ),
    "a domain, or its start": (mail, ("julia@acme.net", "yes", "ends with '@acme.com'")),
    "a string twice, or a parity": (halves, ("ababbb", "yes", "one string twice")),
    "near the border": (never_c_before_d, ("ddaadaaacdcaaccaab", "FALSE", "with the answer 'FALSE' .* hold '.?cd")),
    "a number of decimals": (
        lambda random: applied(lambda text: text.replace(".", ""), f"{random.uniform(1, 9999):.3f}"),
        ("12.75", "1275", "2 digits in the place of '75'"),
    ),
    "an ending that no row has": (
        lambda random: applied(lambda text: text + "s", word(random) + random.choice("tdnrklmpgbtdnr" * 8 + "co")),
        ("battery", "batterys", "end with 'y'"),
    ),
    "capitals, or an acronym": (
        lambda random: applied(
            lambda text: re.sub("([A-Z])", r"_\1", text).lower(), word(random) + name(random).replace(" ", "")
        ),
        ("toHTMLPage", "to_h_t_m_l_page", "answers 'to_htmlpage'"),
    ),
    "two words, turned round": (
        lambda random: applied(lambda text: ", ".join(text.split()[::-1]), name(random)),
        ("Ada Mary King", "King, Ada", "the shape 'Word Word Word'"),
    ),
}


def rows_of(job, seed, count):
    random = Random(f"{job}/{seed}")
    return [Example(*JOBS[job][0](random)) for _ in range(count)]


@pytest.mark.parametrize("job", JOBS)
def test_what_the_rows_do_not_decide_is_doubted_and_little_else(job):
    scope = gather_scope(rows_of(job, 0, 200))
    text, guess, words = JOBS[job][1]
    assert re.search(words, scope.doubt(text, guess))
    assert sum(scope.doubt(*row) is not None for row in rows_of(job, 1, 500)) <= 15


def test_a_longer_list_has_the_shape_of_the_rows():
    random = Random(0)
    texts = [words(random, 3).lower() for _ in range(200)]
    scope = gather_scope([Example(text.replace(" ", "_"), text.replace(" ", "-")) for text in texts])
    assert scope.doubt("_".join(["word"] * 500), "-".join(["word"] * 500)) is None
    assert scope.doubt("two__marks", "two--marks") is not None


def test_a_longer_number_in_hexadecimal_has_the_shape_of_the_rows():
    scope = gather_scope([Example(f"{number:b}", f"{number:x}") for number in range(1, 1024)])
    assert scope.doubt(f"{7**200:b}", f"{7**200:x}") is None
    assert scope.doubt("1010", "a-0") is not None


def test_a_rival_vouches_only_for_the_answer_that_it_gives():
    scope = gather_scope(rows_of("a domain, or its start", 0, 200))
    assert [scope.confirms("zoe@acme.com", answer) for answer in ("yes", "no")] == [True, False]
    assert not gather_scope(rows_of("two words, turned round", 0, 200)).confirms("Ada King", "King, Ada")


@pytest.mark.parametrize("count", [150, 400, 1500])
def test_the_forms_of_long_tailed_words_doubt_few_fresh_ones(count):
    random = Random(count)
    forms = gather_forms("a", [(name(random),) for _ in range(count)], None, long=0, run=2)
    assert sum(forms.doubt((name(random),), "") is not None for _ in range(1000)) <= 20
    assert forms.doubt(("Abc D\u00e9fa",), "") is not None


def test_a_new_word_is_nothing_new_to_a_rule_that_names_no_word():
    random = Random(0)
    known = [word(random) for _ in range(30)]
    texts = [f"{random.choice(known)}@{random.choice(known)}.com" for _ in range(300)]
    forms = gather_forms("a", list(zip(texts)), None, long=0, run=1)
    assert forms.doubt(["bob@hotmail.com"], "") is not None
    assert forms.doubt(["bob@hotmail.com"], "", any_word=True) is None
    assert "hold '\u00e9'" in forms.doubt(["zo\u00e9@hotmail.com"], "", any_word=True)
    assert gather_scope([Example(text, text.partition("@")[2]) for text in texts]).ignores_words()
    assert not gather_scope(rows_of("a prefix, or its letters", 0, 200)).ignores_words()


def test_pieces_of_natural_text_are_picked_whatever_their_letters(tmp_path):
    random = Random(0)
    rows = [
        applied(lambda text: text[:-4], f"{word(random)}.{random.choice(['txt', 'pdf', 'csv'])}") for _ in range(150)
    ]
    run = rulebound.train(
        write_rows(tmp_path / "rows.csv", rows), out=tmp_path / "run", settings={"training.steps": 80}
    )
    assert run.answers("wow.png")[0].answer == "wow"


@given(st.lists(st.tuples(st.text("aB1 -.\u00e9", max_size=8), st.text("a1-", max_size=2)), min_size=1, max_size=50))
def test_no_row_is_outside_its_own_scope(pairs):
    rows = [Example(*pair) for pair in dict(pairs).items()]
    stored = TypeAdapter(Scope)
    scope = stored.validate_json(stored.dump_json(gather_scope(rows)))
    assert [scope.doubt(*row) for row in rows] == [None] * len(rows)


def mutated(random, text):
    place = random.randint(0, len(text))
    symbols = random.choices(text + random.choice(["", " .w0"]), k=random.randint(0, 3))
    return text[:place] + "".join(symbols) + text[place + random.randint(0, 2) :]


def assert_withheld_alike(run, rows, folder):
    rulebound.export(run, to="python", out=folder / "rule.py")
    module, random = runpy.run_path(str(folder / "rule.py")), Random(0)
    inputs = list(filter(run.task.can_read, (mutated(random, row.input) for row in rows[:200] * 2)))
    predictions = run.answers(inputs)
    for text, (guess, doubt) in zip(inputs, predictions, strict=True):
        if doubt:
            with pytest.raises(ValueError, match=r"in doubt|outside the rule"):
                module["predict"](text)
        else:
            assert module["predict"](text) == guess
    return [doubt or "" for _, doubt in predictions]


@pytest.mark.parametrize(("job", "kind"), [("a number of decimals", "machine"), ("a prefix, or its letters", "window")])
def test_the_module_withholds_exactly_what_the_run_does(job, kind, tmp_path):
    rows = rows_of(job, 0, 200)
    run = rulebound.train(
        write_rows(tmp_path / "rows.csv", rows), out=tmp_path / "run", settings={"training.steps": 80}
    )
    assert run.results["hypothesis"] == kind
    assert set(map(bool, assert_withheld_alike(run, rows, tmp_path))) == {True, False}
    if kind == "machine":
        return
    # Without its rival the window rests on its pairs and contexts, and in those that it lacks on its twin.
    table = replace(run.rule.table, entries=dict(list(run.rule.table.entries.items())[::2]))
    run.rule = replace(run.rule, scope=None, generalises=True, table=table)
    run.rule.twin.readout.weight.data[run.task.vocabulary.index("b")] *= 0
    doubts = assert_withheld_alike(run, rows, tmp_path)
    assert all(any(re.match(words, doubt) for doubt in doubts) for words in ("$", "no row has", "a second model"))
