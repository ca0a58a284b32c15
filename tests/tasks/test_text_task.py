"""A user's task without columns."""

from random import Random

import pytest
import torch

import rulebound
from rulebound import Example, InputError, KeyIn, Offset, RuleboundError, RuleboundWarning, TextLayout, TextTask
from rulebound.nn.positions.schemes import SCHEMES
from rulebound.nn.readouts import Readout
from rulebound.plugins import register
from rulebound.structure.coordinates import NO_TARGET
from rulebound.tasks.registry import import_task
from rulebound.training.loop import Trainer
from rulebound.training.recipe import bundled_recipe

SMALL = {"model.width": 16, "model.feed_forward": 16, "model.heads": 2, "model.head_width": 8}
QUICK = {**SMALL, "training.steps": 3, "data.max_length": 4, "evaluation.lengths": [5], "evaluation.count": 3}
NEED_LEVELS = ("coupled", "rope-coupled", "hints", "hints-random-start")
NEED_NONE = (
    *("none", "absolute", "random-start", "rope", "alibi", "fire", "abacus"),
    *("sinusoidal", "relative", "clipped", "randomised", "randomised-sinusoidal", "untied"),
)


class Doubled(TextTask):
    """Drop each a, and write each other symbol twice."""

    symbols = "a$="

    def draw(self, random, length):
        text = "".join(random.choices(self.symbols, k=length))
        return Example(text, "".join(2 * symbol for symbol in text if symbol != "a"))


@register("test-mirror")
class Mirror(TextLayout):
    @property
    def level_names(self):
        return ("place",)

    def levels(self, tokens, segments):
        read, written = ((segments == self.segment_names.index(name)).cumsum(1) for name in ("input", "answer"))
        return (read + (segments >= self.segment_names.index("equals")) - written)[..., None]


class Backwards(TextTask):
    symbols = "abcd"
    layout = Mirror()
    relations = ((KeyIn("input") & Offset(-1, level="place")).named("source"),)

    def draw(self, random, length):
        text = "".join(random.choices(self.symbols, k=length))
        return Example(text, text[::-1])


@register("test-two-layers")
class TwoLayers(Readout):
    def __init__(self, settings, outputs):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(settings.width, 8), torch.nn.Linear(8, outputs.count))

    def forward(self, streams):
        return self.layers(streams.final[:, streams.first :])


def trainer_of(kind, settings):
    recipe = bundled_recipe(import_task(kind)).updated({**QUICK, **settings}).completed()
    return Trainer(recipe, recipe.make_task(), 0, torch.device("cpu"), None)


def test_targets_are_the_answer_and_its_end():
    batch = Doubled().batch([Example("a", ""), Example("$=", "$$==")])
    assert batch.coordinates.tokens.tolist() == [[0, 2, 1, 0, 0, 0, 0, 0], [0, 3, 4, 1, 3, 3, 4, 4]]
    assert batch.targets.tolist() == [[0, *[NO_TARGET] * 5], [NO_TARGET, 3, 3, 4, 4, 0]]


def test_it_trains_resumes_reopens_and_predicts(tmp_path, monkeypatch):
    settings = {"training.steps": 200, "data.max_length": 3, "evaluation.lengths": [3], "evaluation.count": 20}
    settings |= {"model.width": 32, "model.feed_forward": 32, "training.checkpoint_seconds": 0.01}
    step = Trainer.step

    def interrupted(self, *arguments):
        if self.progress.step == 150:
            raise KeyboardInterrupt
        step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", interrupted)
        rulebound.train(Doubled, out=tmp_path, settings=settings)
    assert (tmp_path / "checkpoint.safetensors").exists()
    rulebound.train(Doubled, out=tmp_path, settings=settings, resume=True)
    run = rulebound.load(tmp_path, task=Doubled)
    assert run.predict(["aa", "$", "=a$", "$$="]) == ["", "$$", "==$$", "$$$$=="]
    assert run.results["splits"]["length-3"] == {"exact_match": 1, "count": 20}
    assert run.certify().status == "unsupported"
    assert "reads plain text" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="'x' as symbol 2") as caught:
        run.predict(["a", "ax"])
    assert caught.value.index == 1


def test_every_bundled_scheme_is_listed():
    assert {name for name, kind in SCHEMES.items() if kind.__module__.startswith("rulebound.")} == {
        *NEED_LEVELS,
        *NEED_NONE,
    }


@pytest.mark.parametrize(
    ("kind", "scheme"), [*((Doubled, one) for one in NEED_NONE), (Backwards, "coupled"), (Backwards, "rope-coupled")]
)
def test_a_model_that_never_stops_is_stopped_at_the_limit(kind, scheme):
    trainer = trainer_of(kind, {"positions.scheme": scheme})
    trainer.train()
    task, model = trainer.task, trainer.model
    model.readout.register_forward_hook(
        lambda module, inputs, output: output + 1e4 * (torch.arange(output.shape[-1]) == 2)
    )
    assert task.predict(model, ["aaaaa", ""]) == ["a" * (task.limit(length) + 1) + "?" for length in (5, 0)]
    assert "malformed" in task.answers(model, ["a"])[0][1]


@pytest.mark.parametrize(("written", "is_doubted"), [([3, 0], False), ([3, 3], True), ([2], True), ([1, 0], True)])
def test_an_unfinished_answer_is_told_from_one_that_ends_in_a_question_mark(written, is_doubted):
    class Asking(Doubled):
        symbols = "a?"

        def write(self, model, inputs):
            return [(0, written, 1)]

    assert (Asking().answers(None, ["a"])[0][1] is not None) == is_doubted


@pytest.mark.parametrize(
    "settings", [*({"positions.scheme": scheme} for scheme in NEED_LEVELS), {"prior.enabled": True}], ids=str
)
def test_what_needs_a_layout_is_refused_before_training(settings, tmp_path):
    with pytest.raises(RuleboundError, match=r"layout|relations"):
        rulebound.train(Doubled, out=tmp_path / "run", settings={**QUICK, **settings})
    assert not (tmp_path / "run").exists()


def test_a_prior_on_a_users_layout_reverses_far_longer_inputs(tmp_path):
    settings = {"training.steps": 100, "evaluation.lengths": [40], "evaluation.count": 5}
    rulebound.train(Backwards, recipe="prior", out=tmp_path, settings=settings)
    assert rulebound.load(tmp_path, task=Backwards).predict("abcdd" * 20) == "ddcba" * 20


def test_a_tasks_own_settings_hold_for_every_scheme():
    class Tuned(Backwards):
        recipe = {"training.steps": 7, "positions": {"scheme": "alibi"}}  # noqa: RUF012

    recipes = [bundled_recipe(import_task(Tuned), name) for name in ("default", "coupled", "vanilla")]
    assert [recipe.positions.scheme for recipe in recipes] == ["alibi", "coupled", "absolute"]
    assert {recipe.training.steps for recipe in recipes} == {7}


@pytest.mark.parametrize("task", [Doubled, "reverse"])
def test_a_users_readout_trains_and_reopens(task, tmp_path):
    settings = {**QUICK, "model.readout": "test-two-layers"}
    run = rulebound.train(task, recipe="vanilla", out=tmp_path, settings=settings)
    assert isinstance(run.model.readout, TwoLayers)


def test_words_can_be_symbols():
    class Words(Doubled):
        symbols, spaced = ("jump", "JUMP"), True

    task = Words()
    prompt, length = task.encode(" jump  jump")
    assert prompt == [0, 2, 2, 1]
    assert task.matches(task.read([3, 3, 0], length), Example("", "JUMP  JUMP"))
    assert not task.matches(task.read([3, 3], length), Example("", "JUMP JUMP"))


class LooksAhead(Mirror):
    def levels(self, tokens, segments):
        return (segments == 3).flip(1).cumsum(1).flip(1)[..., None]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"symbols": None}, "must define symbols"),
        ({"symbols": ("ab", "c")}, "distinct characters"),
        ({"draw": lambda self, random, length: Example("a", "z")}, "the answer 'z' has 'z' as symbol 1"),
        ({"limit": lambda self, length: 1}, r"method limit\(length\)"),
        ({"limit": lambda self, length: length * 1.5}, "must be an int"),
        ({"layout": LooksAhead()}, "when more of the answer is written"),
    ],
)
def test_mistakes_in_a_task_are_named(changes, expected):
    with pytest.raises(RuleboundError, match=f"Faulty.*{expected}"):
        import_task(type("Faulty", (Backwards,), changes))


def test_test_problems_beyond_the_limit_get_a_warning():
    trainer = trainer_of(Doubled, {})
    examples = [trainer.task.draw(Random(0), 2), Example("a", "a" * 21)]
    with pytest.warns(RuleboundWarning, match="gives up after 20"):
        trainer.task.score(trainer.model, examples)
