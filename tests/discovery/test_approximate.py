import json
import shutil
from itertools import accumulate, pairwise, product
from random import Random
from statistics import fmean
from unicodedata import normalize

import pytest
import safetensors.torch
import torch
from example_rows import write_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from sampling import cases

import rulebound
from rulebound import Example, RuleboundError, RuleboundWarning
from rulebound.decoding.beam import search
from rulebound.discovery.sources import Source
from rulebound.example_files.pairs import read_pairs
from rulebound.example_files.tables import FileOptions
from rulebound.nn.ensemble import members_of
from rulebound.rules.approximate.alignment import Aligner
from rulebound.rules.approximate.candidate import ApproximateCandidate
from rulebound.rules.approximate.confidence import Calibration
from rulebound.rules.approximate.drawing import LocatedRows
from rulebound.rules.approximate.layout import UNKNOWN, ActionLayout
from rulebound.rules.approximate.spelling import Spelling
from rulebound.rules.approximate.tags import Tags
from rulebound.rules.approximate.task import Guess
from rulebound.rules.approximate.word_errors import word_errors
from rulebound.training.build_model import build_model
from rulebound.training.loop import Trainer
from rulebound.training.members import MemberTrainer

SMALL = {"model.width": 32, "model.heads": 6, "model.head_width": 8, "model.feed_forward": 32, "model.layers": 1}
BRIEF = {**SMALL, "training.steps": 4, "training.members": 2, "data.beam": 1}
SOUNDS = {"p": "p", "t": "t", "k": "k", "x": "k s", "sh": "ʃ", "<": "<b>", "a": "a", "é": "ɛ", "i": "i"}


def words(count, seed=0):
    """Each letter has its sound, but a last `a` is `ə` in one word of four."""
    random, rows = Random(seed), {}
    while len(rows) < count:
        syllables = [(random.choice([*"ptkx<", "sh"]), random.choice("aéi")) for _ in range(random.randint(2, 4))]
        letters = sum(syllables, ())
        sounds = " ".join(SOUNDS[letter] for letter in letters)
        rows["".join(letters)] = f"{sounds[:-1]}ə" if letters[-1] == "a" and random.random() < 0.25 else sounds
    return [Example(*row) for row in rows.items()]


def hypothesis(rows, recipe="default", dev=None, **changes):
    return ApproximateCandidate(Source(rows, approximate=True, dev=dev).request(recipe, changes, 0, "cpu"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("approximate")
    quick = {**SMALL, "training.steps": 100, "training.members": 2, "model.dropout": 0}
    return rulebound.train(
        write_rows(folder / "w.csv", words(400)), approximate=True, out=folder / "run", settings=quick
    )


def test_it_learns_the_regular_words_and_is_less_sure_of_the_irregular(run):
    fresh = words(500)[400:]
    ranked = run.rank([row.input for row in fresh], top=2)
    regular = [(one, row) for one, row in zip(ranked, fresh, strict=True) if row.input[-1] != "a"]
    others = [one for one, row in zip(ranked, fresh, strict=True) if row.input[-1] == "a"]
    assert fmean(one.answer == row.output for one, row in regular) > 0.9
    assert fmean(one.confidence for one in others) < fmean(one.confidence for one, _ in regular) - 0.03
    assert fmean({answer[-1] for answer, _ in one.top} == {"a", "ə"} for one in others) > 0.8
    assert all(one.top[0] == (one.answer, one.confidence) and sum(own for _, own in one.top) <= 1 for one in ranked)
    assert all(one.doubt for one in ranked if one.confidence < run.results["approximation"]["threshold"])


def test_it_is_never_ok_or_certified(run, command):
    assert (run.results["verdict"], run.results["certificate"]["status"]) == ("approximate", "unsupported")
    assert (command("certify", run.path).code, run.certify(rule="no:such").status) == (1, "unsupported")
    page = (run.path / "report.html").read_text()
    assert ("were found by counting" in page, "did not fit" in page, "learned by counting" in page) == (
        False,
        False,
        True,
    )
    assert ("badge certified" in page, "Wrong answers" in page, "<b>" in page) == (False, True, False)
    explained = command("explain", run.path).out
    assert ("Verdict: approximate" in explained, "k s" in explained, "ertifi" in explained) == (True, True, False)
    for kind in ("python", "onnx"):
        assert "cannot be exported" in command("export", run.path, "--to", kind, "--out", run.path / "x").err


def test_answers_come_from_the_weights_of_every_member(run, tmp_path):
    inputs = [row.input for row in words(20, seed=1)]
    for prefix in ("readout", "others.0.readout"):
        copy = shutil.copytree(run.path, tmp_path / prefix)
        weights = safetensors.torch.load_file(copy / "model.safetensors")
        weights[f"{prefix}.weight"] *= -3
        safetensors.torch.save_file(weights, copy / "model.safetensors")
        changed = rulebound.load(copy)
        assert changed.is_changed
        assert changed.rank(inputs) != run.rank(inputs)


def test_what_no_row_had_is_doubted_and_never_a_crash(run):
    unknown, empty, long, composed, decomposed = run.answers(["pa漢i", "", "ki" * 30, "téki", normalize("NFD", "téki")])
    assert ("'漢'" in unknown.doubt, "has 0" in empty.doubt, "has 60" in long.doubt) == (True, True, True)
    assert max(one.confidence for one in run.rank(["pa漢i", "ki" * 30])) <= 0.5
    assert composed.answer == decomposed.answer == "t ɛ k i"
    with pytest.raises(rulebound.InputError, match="limit of 2,000"):
        run.answers(["pa", "k" * 2001])


def test_the_command_gives_confidences_and_errors(run, command, tmp_path):
    (entry,) = json.loads(command("predict", run.path, "pika", "--top", "2", "--json").out)["answers"]
    cells = command("predict", run.path, "pika", "--top", "2").out.rstrip("\n").split("\t")
    assert cells == [part for one in entry["top"] for part in (one["answer"], f"{one['confidence']:.3f}")]
    assert json.loads(command("predict", run.path, "pika", "--json").out)["answers"][0].keys() == entry.keys() - {"top"}
    assert command("predict", run.path, "pa漢", "--strict").code == 1
    assert command("predict", run.path, "a", "--top", "0").code == 2
    data = write_rows(tmp_path / "data.csv", [("piki", "p i k u"), ("piki", "p i k i"), ("tipi", "t i b i")])
    scores = json.loads(command("eval", run.path, "--data", data, "--json").out)["splits"]["data"]
    assert (scores["count"], scores["word_error"], scores["symbol_error"]) == (2, 0.5, 1 / 8)
    assert scores["confusions"] == [{"expected": "b", "written": "p", "count": 1}]


def test_pairs_are_scored_as_a_file_is_and_another_form_is_pointed_out(run, tmp_path):
    rows = words(10, seed=2)
    assert run.evaluate(data=rows) == run.evaluate(data=write_rows(tmp_path / "rows.csv", rows))
    with pytest.warns(RuleboundWarning, match="data: 10 of 10 outputs have a symbol"):
        run.evaluate(data=[(text, sounds.replace(" ", "")) for text, sounds in rows])
    with pytest.warns(RuleboundWarning, match="--dev: 20 of 20 inputs have a symbol"):
        hypothesis(words(100), dev=[row[::-1] for row in words(20)])


def test_a_baselines_table_holds_the_longest_held_out_row():
    dev = [*words(120)[100:], ("pa" * 30, "p a " * 30)]
    assert hypothesis(words(100), "vanilla", dev=dev).recipe(None).positions.size > 120


@pytest.mark.parametrize(("wrong", "most_doubted"), [(0, 0), (1, 0.25)])
def test_a_model_that_is_hardly_ever_wrong_doubts_little(wrong, most_doubted):
    guesses = [[Guess("a", -0.1 - number / 1000, [])] for number in range(100)]
    calibration = Calibration.fit(guesses, [[number >= wrong] for number in range(100)], [1])
    assert fmean(calibration.confidences(own)[0] < calibration.threshold for own in guesses) <= most_doubted


def test_no_member_trains_on_the_rows_that_judge_it():
    rows = [*words(100), *((row.input, f"{row.output} h") for row in words(100)[::2])]
    task = hypothesis(rows).task()
    members = [task.member(number) for number in range(6)]
    for member in members:
        assert {row.input for row in member.rows}.isdisjoint(row.input for row in member.held_out)
        assert len(member.rows) + len(member.held_out) == len(rows) > len(member.rows)
    assert [member.backwards for member in members] == [False, True] * 3
    assert set(members[0].held_out) == set(members[1].held_out) != set(members[2].held_out)
    with pytest.warns(RuleboundWarning, match="5 repeat a training input and 0 are too long"):
        task = hypothesis(words(100), dev=words(120)[95:]).task()
    assert (set(task.member(3).held_out), len(task.member(3).rows)) == (set(words(120)[100:]), 100)


def test_the_baseline_gets_the_steps_of_all_members():
    ours, plain = (hypothesis(words(100), name).recipe(None).training for name in ("default", "vanilla"))
    assert (plain.members, plain.steps) == (1, ours.members * ours.steps)


def test_a_member_goes_back_to_its_best_weights_when_held_out_rows_get_worse(monkeypatch):
    step = Trainer.step

    def spoiling(self, rate):
        step(self, rate)
        if self.progress.step > 18:
            self.model.readout.weight.data *= 0.5

    monkeypatch.setattr(Trainer, "step", spoiling)
    found = hypothesis(words(80), **{**SMALL, "training.members": 1, "training.steps": 60, "training.patience": 2})
    trainer = MemberTrainer(found.recipe(None), found.task(), 0, torch.device("cpu"), None)
    trainer.train()
    (stop,) = trainer.progress.stops
    assert (stop.kept, stop.step) == (18, 30)
    trainer._average = trainer.model
    trainer._score(found.task().held_out_batches(0))
    assert trainer.progress.checks[-1][1] == pytest.approx(min(stop.errors))


@pytest.mark.parametrize("fatal", cases([4], [3, 4, 6]))
def test_an_interrupted_ensemble_resumes_exactly(fatal, tmp_path, monkeypatch):
    options = {"approximate": True, "settings": {**BRIEF, "training.checkpoint_seconds": 0}}
    monkeypatch.setattr("rulebound.api.report", lambda run: None)
    whole, step = rulebound.train(words(30), out=tmp_path / "whole", **options), Trainer.step

    def dying(self, *arguments):
        if self.progress.step == fatal:
            raise KeyboardInterrupt
        step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", dying)
        rulebound.train(words(30), out=tmp_path / "cut", **options)
    resumed = rulebound.train(words(30), out=tmp_path / "cut", resume=True, **options)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert (resumed.results["stops"], len(members_of(resumed.model))) == (whole.results["stops"], 2)


def test_a_file_is_swept_over_baselines_and_schemes(tmp_path):
    write_rows(tmp_path / "words.csv", words(30))
    small = "\n".join(f'"{key}" = {value}' for key, value in {**BRIEF, "training.members": 1}.items())
    grid = 'recipe = ["vanilla", "coupled"]\n"positions.scheme" = ["rope", "coupled"]'
    (tmp_path / "sweep.toml").write_text(f'task = "words.csv"\nseeds = [0]\n[settings]\n{small}\n[grid]\n{grid}')
    rows = rulebound.sweep(tmp_path / "sweep.toml", out=tmp_path / "out")["runs"]
    assert [row.get("verdict") for row in rows] == ["approximate", None, "approximate", "approximate"]
    assert ("reads a layout's levels" in rows[1]["error"], "held-out word_error" in rows[0]["figures"]) == (True, True)
    write_rows(tmp_path / "words.csv", words(31))
    assert rulebound.sweep(tmp_path / "sweep.toml", out=tmp_path / "out")["runs"][0]["run"] != rows[0]["run"]


def test_the_study_reads_a_folder_or_says_where_to_get_it(tmp_path):
    with pytest.raises(RuleboundError, match="sigmorphon/2021-task1"):
        rulebound.reproduce("pronunciation", data=tmp_path, out=tmp_path / "out")
    (folder := tmp_path / "data" / "low").mkdir(parents=True)
    for part, rows in {"train": words(30), "dev": words(45)[30:], "test": words(50)[45:]}.items():
        (folder / f"rum_{part}.tsv").write_text("".join(f"{text}\t{sounds}\n" for text, sounds in rows))
    (table,) = rulebound.reproduce("pronunciation", data=tmp_path, out=tmp_path / "out", settings=BRIEF)["tables"]
    row = dict(zip(table["columns"], table["rows"][0], strict=True))
    assert (row["language"], row["published"]) == ("rum", 10)
    assert (row["plain: word error"], row["plain: fitted"]) == (100, False)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (words(10), {"approximate": True}, "only 10 different inputs"),
        ([*words(30), ("p" * 251, "p")], {"approximate": True}, "line 31: .* limit of 250"),
        (words(30), {"dev": words(50)}, "--dev is for --approximate"),
        (words(30), {"approximate": True, "dev": words(30)}, "at least 10 new inputs"),
        (words(30), {"approximate": True, "layout": "layout.toml"}, "for an exact rule"),
        ("addition", {"approximate": True}, "for a file of examples"),
        ("addition", {"settings": {"training.members": 2}}, "with --approximate"),
        ([("a", "b"), ("c", float("nan")), ("d", "e")], {}, "line 2: the float 'nan' is not text"),
        (["ab", "cd", "ef"], {}, "line 1: expected an input and an output"),
        ((["a"] * 3, ["b"] * 4), {}, "3 inputs but 4 outputs"),
        ([(text, str(hash(tuple(text.encode())))) for text, _ in words(30)], {}, "pass --approximate"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(source, options, message, tmp_path):
    with pytest.raises(RuleboundError, match=message):
        rulebound.train(source, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_pairs_in_memory_may_have_any_usual_shape():
    class Frame(dict):
        columns = property(list)

    inputs, outputs = ["a", "e\u0301", "c"], [1, 2, 3]
    wanted = {1: ("a", "1"), 2: ("é", "2"), 3: ("c", "3")}
    pairs = list(zip(inputs, outputs, strict=True))
    for shape in (pairs, iter(pairs), dict(pairs), (inputs, outputs), Frame(x=inputs, y=outputs)):
        assert read_pairs(shape, FileOptions(), "pairs") == wanted
    assert read_pairs(Frame(y=outputs, x=inputs), FileOptions("x"), "pairs") == wanted
    with pytest.raises(RuleboundError, match="name input_column and output_column"):
        read_pairs(Frame(x=inputs, y=outputs, z=outputs), FileOptions("x"), "pairs")


def test_symbols_are_words_only_where_words_recur():
    sounds, spellings = ([row[side] for row in words(200)] for side in (1, 0))
    phrases = [f"{first} {second}" for first, second in zip(spellings[::2], spellings[1::2], strict=True)]
    assert [Spelling.of(texts).spaced for texts in (sounds, spellings, phrases)] == [True, False, False]
    hangul = Spelling.of(["한글", "그날"])
    assert (len(hangul.cut("한글")), hangul.join(hangul.cut("한글"))) == (6, "한글")
    assert Spelling.of([text.replace("sh", "s") for text in spellings]).vowels == ("a", "e", "i")


def test_the_alignment_finds_what_each_letter_writes():
    pairs = [(row.input, row.output.split()) for row in words(300)]
    assert Aligner(pairs).align([("xati", ["k", "s", "a", "t", "i"]), ("a", ["a"] * 40)]) == [[2, 1, 1, 1, 0], [20, 20]]


@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=4), st.text("abx", max_size=4)), min_size=1, max_size=6))
@settings(max_examples=15)
def test_alignments_are_the_best_of_all_and_actions_write_them(pairs):
    aligner = Aligner(pairs)
    layout = ActionLayout.of(*(Spelling.of(side, spaced=False) for side in zip(*pairs, strict=True)))
    for (symbols, output), sizes in zip(pairs, aligner.align(pairs), strict=True):
        (lattice,) = aligner._lattices([(symbols, output)])
        scores = aligner._scores(lattice, torch.searchsorted(aligner._codes, lattice.codes))[0].tolist()
        ways = {
            way: sum(own[end][size] for own, end, size in zip(scores, accumulate(way), way, strict=True))
            for way in product(range(aligner._longest + 1), repeat=len(symbols) + 1)
            if sum(way) == len(output)
        }
        assert ways[tuple(sizes)] == pytest.approx(max(ways.values()), abs=1e-2)
        prompt, actions = layout.prompt(symbols), layout.actions(symbols, output, sizes)
        chunks = [list(output[start:end]) for start, end in pairwise([0, *accumulate(sizes)])]
        assert layout.chunks(symbols, actions) == chunks
        whole, state = layout.locate(torch.tensor([prompt + actions])), layout.prompt_state(prompt)
        for place, token in enumerate(actions, len(prompt)):
            assert layout.allowed(whole[:, :place])[0, token]
            state, segment, levels = layout.locate_next(state, token)
            assert (segment, list(levels)) == (whole.segments[0, place], whole.levels[0, place].tolist())


@pytest.mark.parametrize("recipe", ["default", "vanilla"])
def test_the_cached_search_equals_the_plain_one_and_scores_what_it_wrote(recipe):
    found = hypothesis(words(30), recipe, **{**SMALL, "model.layers": 2})
    model, layout = build_model(found.recipe(None), found.task(), 0).eval(), found.task().layout
    prompts = [found.task().encode(text)[0] for text in ("pa", "téxi", "", "shi漢")]
    cached, plain = (
        search(model, layout, prompts, 0, [6] * 4, layout.allowed, width=3, margin=5.0, cached=way)
        for way in (True, False)
    )
    for prompt, ours, theirs in zip(prompts, cached, plain, strict=True):
        assert [beam.tokens for beam in ours] == [beam.tokens for beam in theirs] != []
        for beam in ours:
            whole, score = layout.locate(torch.tensor([[*prompt, *beam.tokens]])), 0
            for place, token in enumerate(beam.tokens, len(prompt)):
                logits = model(whole[:, :place])[0, -1].masked_fill(~layout.allowed(whole[:, :place])[0], -torch.inf)
                score += logits.log_softmax(0)[token].item()
            assert beam.score == pytest.approx(score, abs=1e-4)


def test_calibration_undoes_overconfidence():
    random = Random(0)
    lags = [random.uniform(0, 4) for _ in range(2000)]
    guesses = [[Guess("a", -0.1, []), Guess("b", -0.1 - 3 * lag, [])] for lag in lags]
    right = [random.random() < 1 / (1 + 2.71828**-lag) for lag in lags]
    calibration = Calibration.fit(guesses, [[one, not one] for one in right], [1])
    assert calibration.sharpness == pytest.approx(1 / 3, abs=0.04)
    confidences = [calibration.confidences(own)[0] for own in guesses]
    kept = [one for one, own in zip(right, confidences, strict=True) if own >= calibration.threshold]
    assert fmean(confidences) == pytest.approx(fmean(right), abs=0.02)
    assert (1 - fmean(kept) < 0.6 * (1 - fmean(right)), len(kept) > 600) == (True, True)


def test_symbol_error_counts_edits_to_the_nearest_right_answer():
    rows = [Example("1", "abcd"), Example("1", "xyz"), Example("2", "ab")]
    scores = word_errors({"1": "xz", "2": "abb"}, rows, Spelling.of(["abcdxyz"]))
    assert (scores["word_error"], scores["symbol_error"]) == (1, 2 / 5)
    assert [(one["expected"], one["written"]) for one in scores["confusions"]] == [("y", ""), ("", "b")]


@pytest.mark.parametrize("tags", [False, True])
def test_a_drawn_batch_is_located_as_its_rows_are_one_by_one(tags):
    inputs, random = Spelling.of(["paitko", "tea", "okapi"], False), Random(0)
    slots = Tags(slots=(("PL", "SG"),)) if tags else Tags()
    layout = ActionLayout.of(inputs, inputs, tags=slots)
    texts = [random.choices(inputs.symbols, k=random.randint(0, 9)) for _ in range(40)]
    rows = [layout.prompt(text, ["PL"]) + layout.actions(text, text * 2, [2] * len(text)) for text in texts]
    drawn = LocatedRows(layout, rows).draw(random, 16, unknown_share=0.3)
    assert layout._vowels and (drawn.tokens == UNKNOWN).any()
    torch.testing.assert_close(drawn.tensors(), layout.locate(drawn.tokens).tensors())
    for tokens, levels in zip(drawn.tokens.tolist(), drawn.levels.tolist(), strict=True):
        places = layout._surroundings(tokens)
        assert [tuple(own[:-2]) for own in levels] == [places[own[-2]] for own in levels]


@pytest.mark.parametrize("count", [50, 2000])
def test_a_far_longer_row_is_trained_on_and_pads_no_other(count):
    inputs, random = Spelling.of(["pa"], False), Random(0)
    layout = ActionLayout.of(inputs, inputs)
    texts = ["pa" * (60 if number % 50 == 0 else 1 + number % 3) for number in range(count)]
    located = LocatedRows(layout, [layout.prompt(text) + layout.actions(text, text, [1] * len(text)) for text in texts])
    long = [(located.draw(random, 8, 0.0).segments >= 0).sum(1) > 100 for _ in range(1000)]
    assert all(rows.all() or not rows.any() for rows in long)
    assert sum(rows.all() for rows in long) / 1000 == pytest.approx(1 / 50, abs=0.012)


@pytest.mark.parametrize("approximate", [True, False])
def test_resuming_a_files_run_takes_left_out_settings_from_it(approximate, tmp_path):
    rows = [(f"{number}", f"{number}!") for number in range(30, 90)]
    settings = {"training.steps": 3, "training.clip": 0.5, **({"training.members": 1} if approximate else {})}
    options = {"approximate": approximate, "out": tmp_path / "run"}
    run = rulebound.train(rows, settings=settings, **options)
    weights = (run.path / "model.safetensors").read_bytes()
    (run.path / "results.json").unlink()
    with pytest.raises(RuleboundError, match=r"training\.steps = 3"):
        rulebound.train(rows, resume=True, settings={"training.steps": 4}, **options)
    with pytest.raises(RuleboundError, match="cannot resume"):
        rulebound.train(rows[1:], resume=True, **options)
    assert (rulebound.train(rows, resume=True, **options).path / "model.safetensors").read_bytes() == weights
