import json
from random import Random

import pytest
import torch
from helpers import TINY, random_model

import rulebound
from rulebound import RuleboundError
from rulebound.analysis.evaluation import draw_split
from rulebound.example_files.reader import read_examples
from rulebound.structure.layouts.words import TURN
from rulebound.tasks.templatic.task import Templatic, TemplaticSettings
from rulebound.tasks.templatic.templates import DELIMITERS

SPLITS = {split.name: split for split in Templatic().splits([3, 5, 7, 10])}


def constituents(words):
    runs = " ".join("|" if word in DELIMITERS else word for word in words).split("|")
    return [run.split() for run in runs if run.strip()]


def sides(example):
    """The first example's question and answer, and the cue's."""
    shots = [shot.split() for shot in f"{example.input} {example.output}".split(" .")[:-1]]
    return [side for shot in (shots[0], shots[-1]) for side in (shot[1 : shot.index("A")], shot[shot.index("A") + 1 :])]


@pytest.mark.parametrize("name", [name for name, split in SPLITS.items() if split.scored])
def test_the_continuation_fills_the_examples_template_with_the_cues_words(name):
    for example in draw_split(SPLITS[name], 30, 0):
        question, answer, cue, continuation = sides(example)
        assert all(len(set(side)) == len(side) for side in (question, answer, cue))
        assert set(question) & set(cue) <= set(DELIMITERS)
        filling = {old[0]: new for old, new in zip(constituents(question), constituents(cue), strict=True)}
        assert continuation == [new for word in answer for new in filling.get(word, [word] * (word in DELIMITERS))]


def test_each_split_leaves_the_training_distribution_in_its_own_way():
    def sizes(name, side):
        found = [constituents(sides(example)[side]) for example in draw_split(SPLITS[name], 60, 0)]
        return {len(parts) for parts in found}, {len(part) for parts in found for part in parts}

    usual = {1, 2, 4}
    assert sizes("train", 2) == (usual, usual)
    assert sizes("ood_cons_len_7", 0) == sizes("dyn_ood_cons_len", 2) == sizes("dyn_rev_cons_len", 0) == (usual, {7})
    assert sizes("ood_cons_count_10", 2) == ({10}, usual)
    assert all(example.input.isupper() for example in draw_split(SPLITS["ood_lexical"], 20, 0))
    assert Templatic(TemplaticSettings(shots=5, echo_share=0)).sample(Random(0), 1)[0].input.count("Q ") == 6


@pytest.mark.parametrize(("program", "shots", "words"), [("parse-gen", 1, "rlw"), ("templatic", 3, "eng")])
def test_the_bundled_programs_are_exact_on_the_splits_they_cover(program, shots, words):
    scores = rulebound.evaluate(program, count=10, settings={"data.shots": shots, "data.words": words})
    missed = {name for name, score in scores.items() if score["exact_match"] < 1}
    assert missed == ({"stutter"} if program == "parse-gen" else set())


def test_the_authors_files_are_read_without_their_echo_rows(tmp_path, command):
    rows = [('Q a , " A " , a . Q x , y A', "y , x .", {"cons_len": "Q11.Q11"}), ("Q a A", "a .", {"type": "echo"})]
    lines = {
        "xy": [f"{text}\t{label}\t{json.dumps(note)}" for text, label, note in rows],
        "jsonl": [
            json.dumps({"text": text, "label": label, "annotation": json.dumps(note)}) for text, label, note in rows
        ],
    }
    for suffix, content in lines.items():
        path = tmp_path / f"dev.{suffix}"
        path.write_text("\n".join(content))
        assert read_examples(path) == {1: rows[0][:2]}
        outcome = command("eval", "templatic", "--data", path, "--json")
        assert json.loads(outcome.out)["splits"] == {"data": {"exact_match": 1.0, "count": 1}}


def test_cached_batched_answers_are_those_of_plain_greedy_decoding():
    task = Templatic()
    model = random_model(task, task.relations, 0, layers=2)
    prompts = [example.input for example in draw_split(SPLITS["test"], 4, 0)]
    for prompt, answer in zip(prompts, task.predict(model, prompts), strict=True):
        tokens = [*task.layout.encode(prompt), TURN]
        for word in answer.split():
            tokens.append(int(model(task.layout.locate(torch.tensor([tokens])))[0, -1].argmax()))
            assert task.vocabulary[tokens[-1]] == word


def test_a_reproduction_sets_programs_beside_trained_models(tmp_path):
    result = rulebound.reproduce("templatic", seeds=[0], out=tmp_path, settings={**TINY, "training.steps": 2})
    assert result["programs"]["templatic"]["splits"].keys() == result["arms"]["vanilla"]["median"].keys()
    assert not result["arms"]["vanilla"]["fitted"]
    assert "Compiled and trained" in (tmp_path / "report.html").read_text()
    with pytest.raises(RuleboundError, match="'unheard' as word 2"):
        rulebound.load(tmp_path / "default-0").predict("Q unheard A")


def test_an_answer_without_its_full_stop_is_doubted(monkeypatch):
    task = Templatic()
    monkeypatch.setattr(task, "predict", lambda model, inputs: ["y + x .", "y + x", ""])
    assert [doubt is not None for _, doubt in task.answers(None, ["", "", ""])] == [False, True, True]
