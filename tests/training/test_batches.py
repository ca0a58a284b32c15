"""The batch source, and the random numbers of a step."""

import multiprocessing
import pickle
import sys
from functools import partial

import pytest
import torch
from helpers import train_until_interrupted
from processes import CONTEXT

from rulebound import Example, RuleboundError
from rulebound.tasks.registry import TASKS, import_task
from rulebound.training import batches, drawing_workers
from rulebound.training.loop import Trainer
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import bundled_recipe

SMALL = {"model.width": 16, "model.feed_forward": 16, "training.steps": 6, "training.log_every": 1}


def make(settings=None, checkpoint=None):
    recipe = bundled_recipe("reverse", "coupled").updated({**SMALL, **(settings or {})}).completed()
    return Trainer(recipe, recipe.make_task(), 0, torch.device("cpu"), checkpoint)


def losses(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.progress.metrics]


@pytest.mark.parametrize("in_thread", [False, True])
def test_batches_taken_are_those_drawn_and_an_error_waits_for_its_step(in_thread, monkeypatch):
    monkeypatch.setattr(batches, "draws_in_thread", lambda device: in_thread)
    source = make().batches
    draw = source.draw

    def failing(step, counterexamples):
        if step == 13:
            raise RuleboundError("a bad batch")
        return draw(step, counterexamples)

    source.draw = failing
    for step in (*range(13), 2):
        taken, drawn = source.take(step), draw(step)
        assert taken.targets.equal(drawn.targets)
        assert taken.coordinates.position_ids.equal(drawn.coordinates.position_ids)
    with pytest.raises(RuleboundError, match="a bad batch"):
        source.take(13)


def test_resuming_with_dropout_is_exact(tmp_path):
    settings = {"model.dropout": 0.3, "training.checkpoint_seconds": 0}
    state = torch.get_rng_state()
    whole = losses(make(settings))
    assert torch.get_rng_state().equal(state)
    assert whole[0] != losses(make())[0]
    first = make(settings, tmp_path / "checkpoint")
    train_until_interrupted(first, 3)
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        assert losses(make(settings, tmp_path / "checkpoint")) == whole


def test_dropout_differs_between_steps_and_between_ranks():
    drawn = []
    for rank in (0, 1, 0):
        trainer = make({"model.dropout": 0.3})
        trainer.ranks = Ranks(rank)
        trainer.model.embedder.register_forward_hook(lambda *_: drawn.append(float(torch.rand(()))))
        trainer.step(1.0)
        trainer.step(1.0)
    assert len(set(drawn)) == 4
    assert drawn[:2] == drawn[4:]


def test_workers_draw_the_same_batches_and_end_with_training():
    before = set(multiprocessing.active_children())
    assert losses(make({"training.workers": 2})) == losses(make())
    assert set(multiprocessing.active_children()) <= before


def test_workers_follow_a_jump_and_feedback_and_pass_on_an_error():
    source, fed = make({"training.workers": 1}).batches, [Example("12", "21")]
    for step, counterexamples in ((0, []), (1, []), (5, []), (6, fed)):
        assert source.take(step, counterexamples).targets.equal(source.draw(step, counterexamples).targets)
    with pytest.raises(RuleboundError, match=r"^Training step 8: .*'x'"):
        source.take(7, [Example("x", "x")] * 2)
    source.close()


@pytest.mark.parametrize("name", TASKS)
def test_every_bundled_task_can_be_sent_to_a_spawned_worker(name):
    recipe = bundled_recipe(name, "default").updated({"training.batch_size": 2, "training.pool": 0}).completed()
    source = Trainer(recipe, recipe.make_task(), 0, torch.device("cpu"), None).batches
    expected = source.draw(1)
    received = pickle.loads(pickle.dumps(drawing_workers._Steps(source.draw)))[1]
    assert received.coordinates.tokens.equal(expected.coordinates.tokens)
    assert received.targets.equal(expected.targets)


ELSEWHERE = """
import rulebound

class Echo(rulebound.TextTask):
    symbols = "ab"

    def draw(self, random, length):
        text = "".join(random.choices(self.symbols, k=length))
        return rulebound.Example(text, text)
"""


def test_a_worker_that_is_not_forked_finds_a_module_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(
        drawing_workers, "DataLoader", partial(drawing_workers.DataLoader, multiprocessing_context=CONTEXT)
    )
    (tmp_path / "elsewhere.py").write_text(ELSEWHERE)
    recipe = bundled_recipe(import_task(f"{tmp_path}/elsewhere.py:Echo"), "default")
    recipe = recipe.updated({**SMALL, "training.workers": 1}).completed()
    source = Trainer(recipe, recipe.make_task(), 0, torch.device("cpu"), None).batches
    assert str(tmp_path) not in sys.path
    assert source.take(0).targets.equal(source.draw(0).targets)
    source.task.unsendable = lambda: None
    with pytest.raises(RuleboundError, match=r"training\.workers=0"):
        source.take(5)
    source.close()
