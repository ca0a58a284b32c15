import runpy
from dataclasses import replace
from random import Random

import pytest
import torch
from example_rows import write_rows
from hypothesis import given, settings
from hypothesis import strategies as st

import rulebound
from rulebound import Example, RuleboundError
from rulebound.experiments.studies.discovery import corrupt
from rulebound.experiments.studies.further_rules import FURTHER
from rulebound.experiments.studies.machine_rules import MACHINES, UNBOUNDED
from rulebound.experiments.studies.rules import Rule, several, string
from rulebound.rules.shared.module_source import module_source
from rulebound.rules.transducer.decoding import context_logits
from rulebound.rules.transducer.export import transducer_values
from rulebound.rules.transducer.search.rivals import find_rivals
from rulebound.rules.transducer.search.search import WORK, find_transducer
from rulebound.rules.transducer.search.selection import TransducerSearches
from rulebound.rules.transducer.stack_layout import layout_of
from rulebound.rules.transducer.task import TransducerTask
from rulebound.rules.transducer.trace_layout import TraceLayout
from rulebound.rules.transducer.transducer import COPY, END, OTHER, Edge, Pass, Tape, Transducer
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

PARTS = "its input cut into equal parts"


def rows_of(rule, count, longest=10):
    return list(dict.fromkeys(rule.rows(Random(0), count, longest)))


def wrong_on(found, rule):
    random = Random(1)
    tests = [rule.example(random, random.randint(1, 150)) for _ in range(20)]
    return [test for test in tests if found.rule.answer(test.input) != test.output]


@pytest.mark.parametrize(
    ("name", "count", "needs"),
    [
        ("three-sums-lowest-first", 400, None),
        ("five-a-plus-b", 800, None),
        ("best-of-three-copies", 200, PARTS),
        ("dna-palindrome", 600, PARTS),
        ("backspace", 800, "a counter"),
        ("who-leads", 600, "a counter"),
        ("outer-commas", 2000, "a stack"),
        ("boolean-formulas", 600, "a stack"),
    ],
)
def test_each_kind_finds_its_rules(name, count, needs):
    found = find_transducer(rows_of(FURTHER[name], count), further=True)
    assert (found.settled, found.rule.needs, wrong_on(found, FURTHER[name])) == (True, needs, [])


def test_brackets_are_known_by_their_balance_and_symbols_may_be_words():
    formulas, words = (
        FURTHER["boolean-formulas"],
        dict(zip("()TF!&|^", ["p", "q", "yes", "no", "not", "and", "or", "xor"], strict=True)),
    )

    def spelled(row):
        return Example(*(" ".join(map(words.get, text)) for text in row))

    found = find_transducer(list(map(spelled, rows_of(formulas, 600))), further=True)
    long = spelled(formulas.example(Random(1), 100))
    assert (found.settled, found.rule.store, found.rule.answer(long.input)) == (True, "stack", long.output)


@pytest.mark.parametrize(("zero", "mark"), [("0", ""), ("", ""), ("0", ".")])
def test_zeros_are_stripped_before_a_closing_mark_and_down_to_what_the_rows_leave(zero, mark):
    def answer(text):
        total = sum(int(field[::-1], 2) for field in text.split("+"))
        return (f"{total:b}"[::-1] if total else zero) + mark

    rule = Rule(several(string("01"), "+", 3), answer)
    found = find_transducer(rows_of(rule, 400, 8), further=True)
    assert (found.settled, found.rule.answer("000+0+00"), wrong_on(found, rule)) == (True, zero + mark, [])


def test_wrong_labels_beside_a_counter_are_left_unexplained():
    rows = rows_of(FURTHER["empty-shelf"], 1000)
    wrong = {rows[index] for index in corrupt(rows, Random(0))}
    found = find_transducer(rows, tolerance=0.05, further=True)
    assert (found.settled, found.unexplained) == (True, wrong)


@pytest.mark.parametrize("longest", [10, 24])
@pytest.mark.parametrize("name", ["count-ones", "deepest-nesting"])
def test_a_second_count_never_hides_in_the_states(name, longest):
    found = find_transducer(rows_of(UNBOUNDED[name], 600, longest), work=3_000_000, further=True)
    assert found is None or not found.settled


def test_a_stack_that_the_rows_hardly_fill_is_not_settled():
    rows = [row for row in rows_of(FURTHER["outer-commas"], 1200) if row.input.count("(") < 3]
    found = find_transducer(rows, work=1_000_000, further=True)
    assert (found.shallow, found.settled) == (True, False)


@pytest.mark.parametrize(
    ("name", "symbols", "count"),
    [
        ("backspace", "abcde<<<", 300),
        ("backspace", "abcde<<<", 600),
        ("empty-shelf", "rsss", 300),
        ("empty-shelf", "rsss", 600),
        ("empty-shelf", "rrrrs", 3000),
    ],
)
def test_a_counter_is_preferred_to_states_that_count_as_far_as_the_rows_go(name, symbols, count):
    # From a tenth to three quarters of these rows reach the last state.
    searches = TransducerSearches(rows_of(Rule(string(symbols), FURTHER[name].answer), count))
    plain = searches.settled(WORK)
    assert (plain.settled, searches.simplest(WORK).rule.store) == (True, "counter")


def test_a_plain_machine_with_distant_states_is_kept_where_nothing_else_is_smaller():
    searches = TransducerSearches(rows_of(MACHINES["binary-to-hex"], 2000, 14))
    plain = searches.settled(WORK)
    assert (plain.settled, plain.thins_out, searches.simplest(WORK)) == (True, True, plain)


def test_a_depth_counts_only_as_far_as_the_rows_come_back_from_it():
    # In six events a shelf can fill to six, but hardly any row then sells three.
    searches = TransducerSearches(rows_of(Rule(string("rs"), FURTHER["empty-shelf"].answer), 2000, 6))
    found = searches.simplest(WORK)
    assert (found.rule.store, found.support.depth, found.settled) == ("counter", 2, False)


def test_a_checksum_that_fits_only_because_each_no_is_one_edit_away_names_its_rival(tmp_path):
    random, rows = Random(0), []
    for _ in range(400):
        text = ""
        for _ in range(random.randint(1, 10)):
            place = random.randint(0, len(text))
            text = text[:place] + "()" + text[place:]
        place = random.randrange(len(text))
        rows += [Example(text, "yes"), Example(text[:place] + "()"[text[place] == "("] + text[place + 1 :], "no")]
    path = write_rows(tmp_path / "rows.csv", rows)
    run = rulebound.train(path, out=tmp_path / "run", settings={"training.steps": 100})
    assert "needs a stack fits the rows too" in run.results["reason"]
    rulebound.export(run, to="python", out=tmp_path / "rule.py")
    module = runpy.run_path(str(tmp_path / "rule.py"))
    module["answer"].__globals__["SCOPE"] = None
    without_scope = replace(run.rule, scope=None)
    for text in ("(()))(()", "()())(()()"):
        ((guess, doubt),) = run.answers(text)
        assert (guess, "answers 'no'" in doubt) == ("yes", True)
        assert "needs a stack" in without_scope.doubt(text, guess, None)
        assert "needs a stack" in module["answer"](text)[1]


@pytest.mark.parametrize("name", ["parity", "even-pairs"])
def test_a_finite_rule_of_two_labels_has_no_rival(name):
    rows = rows_of(MACHINES[name], 500)
    found = find_transducer(rows)
    assert (found.settled, find_rivals(found, rows)) == (True, [])


@st.composite
def rules(draw):
    parts = draw(st.integers(1, 3))
    cut = {key: parts == 2 and draw(st.booleans()) for key in ("middle", "folded")}
    tape = Tape(parts=parts, **cut)
    columns = sorted(
        {
            column
            for size in range(1, 7)
            for text in ("ab" * 3, "aabb" * 2, "b" * 6, "a" * 6, "baa" * 2)
            for column in tape.columns(text[:size])
        }
    )
    symbols = st.lists(st.sampled_from(["x", "0"]), max_size=2).map(tuple)
    edges = [Edge(state, END, draw(symbols), 0, top=top) for state in (0, 1) for top in ("", "p", "q")]
    for state in (0, 1):
        for column in columns:
            for top in draw(st.sampled_from([(None,), ("", "p", "q")])):
                action = draw(st.sampled_from([{}, {"push": "p"}, {"push": "q"}, {"pop": True}]))
                edges.append(Edge(state, column, draw(symbols), draw(st.integers(0, 1)), top=top, **action))
    ways = {"direction": draw(st.sampled_from(["forwards", "backwards"])), "turned": draw(st.booleans())}
    zeros = {"drops": draw(st.sampled_from([None, "0"])), "least": draw(st.integers(0, 1))}
    passes = [Pass(edges=edges, store="stack", **ways, **zeros)]
    if parts == 1:
        passes.append(Pass(direction="forwards", edges=[Edge(0, OTHER, (COPY,), 0), Edge(0, END, (), 0)]))
    return Transducer(tape=tape, passes=draw(st.permutations(passes)))


@given(rules(), st.sampled_from(["ababab", "aabba", "baab", "baabaa", "b"]), st.integers(0, 99))
@settings(max_examples=20)
def test_contexts_fast_decoding_and_the_module_equal_the_plain_way(rule, text, seed):
    task = TransducerTask()
    task.layout = layout = layout_of(rule)
    task.relations = layout.relations()
    small = {"model.width": 16, "model.heads": len(layout.aims()), "prior.aims": layout.aims(), "model.sharpness": 1}
    model = build_model(bundled_recipe("machine").updated(small), task, seed).eval()
    columns = task.columns(text)
    trace = layout.trace(columns)
    module = {}
    exec(module_source(transducer_values(rule), ["A test."], "ok", []), module)
    assert task.read(trace, columns) == rule.answer(text) == module["answer"](text)[0]
    assert type(layout).model_validate_json(layout.model_dump_json()) == layout

    # Token by token, the layout gives what it gives the whole row.
    prompt = layout.prompt(columns)
    located, state = layout.locate(torch.tensor([prompt + trace])), layout.prompt_state(prompt)
    for place, token in enumerate(trace, len(prompt)):
        state, segment, levels = layout.locate_next(state, token)
        assert (segment, list(levels)) == (located.segments[0, place], located.levels[0, place].tolist())
    assert state == layout.prompt_state(prompt + trace)

    # Every position of a whole trace gives the logits of an enumerated context that has the same target.
    batch = task.batch([Example(text, "")])
    whole = model(batch.coordinates, last=len(trace))[0]
    contexts, targets = zip(*layout.training_contexts(), strict=True)
    alike = (whole[:, None] - context_logits(model, layout, contexts)).abs().amax(-1) < 1e-4
    assert (alike & (batch.targets[0, :, None] == torch.tensor(targets))).any(1).all()

    model.readout.weight.data[list(layout.moves)] *= 4
    assert list(task.walks(model, [text])) == list(task.walks(model, [text], plain=True))


def test_a_rule_without_a_store_is_stored_as_before_and_may_not_use_one():
    plain = Pass(direction="constant", edges=[Edge(0, END, ("a",), 0)])
    assert plain.model_dump(mode="json", exclude_defaults=True)["edges"] == [[0, [], ["a"], 0, 0, False]]
    with pytest.raises(RuleboundError, match="only a pass with a store"):
        Pass.parse({"direction": "constant", "edges": [Edge(0, END, (), 0, pop=True)]}, "here")
    with pytest.raises(ValueError, match="layout with a stack"):
        TraceLayout.of(Transducer(tape=Tape(), passes=[plain.model_copy(update={"store": "stack"})]))


@pytest.fixture(scope="module")
def formulas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formulas")
    path = write_rows(folder / "rows.csv", rows_of(FURTHER["boolean-formulas"], 500, 8))
    return rulebound.train(path, out=folder / "run", settings={"training.steps": 100})


def test_a_stack_is_ok_without_a_certificate_and_says_what_it_rests_on(formulas, tmp_path):
    run = rulebound.load(formulas.path)
    results, certificate = run.results, run.certify()
    assert (results["verdict"], results["certificate"]["status"], certificate.status) == ("ok", *["unsupported"] * 2)
    assert ("needs a stack" in certificate.reason, "greater depths" in results["reason"]) == (True, True)
    deep = "(T^" * 5001 + "F" + ")" * 5001
    assert run.predict(deep) == "T"
    assert "')' (at place 6) in state" in run.answers("(T&F))")[0].doubt

    explained = rulebound.explain(run.path)
    assert any(edge["pop"] for edge in explained["passes"][0]["edges"])
    assert "At '(' it pushes" in " ".join(explained["words"])
    assert "on top" in (run.path / "report.html").read_text()
    rulebound.export(run.path, to="python", out=tmp_path / "formulas.py")
    assert runpy.run_path(tmp_path / "formulas.py")["predict"](deep) == "T"


def test_the_weights_work_the_stack(formulas):
    run = rulebound.load(formulas.path)
    tests = FURTHER["boolean-formulas"].rows(Random(5), 20, 30)
    assert run.predict([test.input for test in tests]) == [test.output for test in tests]
    # A model that can never push has nothing to pop, though the stored rule is untouched.
    pushes = [token for token, state in run.task.layout.states.items() if state.push]
    run.model.readout.weight.data[pushes] = 0
    answers = run.answers([test.input for test in tests])
    assert sum(one.answer == test.output for one, test in zip(answers, tests, strict=True)) < 15
