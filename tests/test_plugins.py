"""Classes of a user's own: by name in recipes, runs and sweeps, and safe by default."""

import copy
import json
import re
from random import Random

import jaxtyping
import pytest
import torch
from helpers import ROOT
from processes import Python
from pydantic import Field
from torch import nn

import rulebound
from rulebound import Example, KeyIn, Offset, PositionScheme, RuleboundError, TextLayout, TextTask, register
from rulebound.decoding.greedy import decode, decode_plain
from rulebound.decoding.parts import unknown_parts
from rulebound.nn.positions.bundled import Rope
from rulebound.runs.folder import Config
from rulebound.runs.train_run import train_run
from rulebound.sweeps.grid import Point
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.tasks.registry import import_task
from rulebound.training.build_model import build_model
from rulebound.training.loop import Trainer
from rulebound.training.recipe import bundled_recipe, read_recipe

QUICK = {
    "model.width": 8,
    "model.feed_forward": 8,
    "training.steps": 4,
    "training.batch_size": 4,
    "training.optimiser": "adam",
    "evaluation.lengths": [3],
    "evaluation.count": 2,
}
DEFINITIONS, USE = (ROOT / "docs" / "extending.md").read_text().split("\n## Using them\n")
LAYOUT = """
@register("mirror")
class Mirror(rulebound.TextLayout):
    @property
    def level_names(self):
        return ("place",)

    def levels(self, tokens, segments):
        read, written = (segments == 1).cumsum(1), (segments == 3).cumsum(1)
        return (read + (segments >= 2) - written)[..., None]


Backwards.layout = Mirror()
"""

# One process runs several commands. Its first argument is their list.
COMMANDS = """
import contextlib, io, json, sys
from rulebound.cli.main import main
from rulebound.training.optimiser import Optimiser

def interrupt(step=Optimiser.update, calls=[]):
    def third_fails(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        step(*arguments)
    Optimiser.update = third_fails

outcomes = []
for arguments in json.loads(sys.argv[1]):
    if arguments == ["interrupt"]:
        interrupt()
        continue
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(arguments)
        except SystemExit as end:
            outcomes.append([end.code, out.getvalue(), err.getvalue()])
print(json.dumps(outcomes))
"""


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def in_new_process(folder, *commands):
    listed = json.dumps([command.split() for command in commands])
    return json.loads(Python(COMMANDS, listed, cwd=folder).succeed()[0])


def test_the_documented_module_trains_sweeps_resumes_and_reopens(tmp_path):
    assert len(blocks(DEFINITIONS, "python")[1].splitlines()) < 40
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "ideas.py").write_text("\n\n".join([*blocks(DEFINITIONS, "python"), LAYOUT]))
    quick = {**QUICK, "training.checkpoint_seconds": 0}
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in quick.items())
    sweep = blocks(USE, "toml")[0].replace('"alibi"', '"coupled"')  # which reads the layout
    (tmp_path / "schemes.toml").write_text(sweep.replace("[settings]\n", f"[settings]\n{table}"))
    own = {**quick, "positions.scheme": "gaps", "positions.max_gap": 2}
    train = "train mine/ideas.py:Backwards --out run " + " ".join(f"--set {key}={own[key]}" for key in own)
    plugin = "--plugin mine/ideas.py"

    unnamed, swept, killed = in_new_process(
        tmp_path, "sweep schemes.toml", f"sweep schemes.toml {plugin} --jobs 2 --out grid --json", "interrupt", train
    )
    assert unnamed[0] == 2
    assert "needs the plug-in 'ideas'" in unnamed[2]
    assert swept[0] == 0, swept[2]
    runs = {run["settings"]["positions.scheme"]: f"grid/{run['run']}" for run in json.loads(swept[1])["runs"]}
    assert list(runs) == ["gaps", "rope", "coupled"]
    assert all(name in (tmp_path / "grid" / "report.html").read_text() for name in runs)
    assert killed[0] == 130
    assert (tmp_path / "run" / "checkpoint.safetensors").exists()

    no_scheme, no_relation, *others = in_new_process(
        tmp_path,
        f"predict {runs['gaps']} abc",
        f"predict {runs['rope']} abc",
        f"eval {runs['gaps']} {plugin} --json",
        f"{train} --resume",
        f"predict run abc {plugin} --guess",
        f"report run {runs['rope']} {runs['coupled']} {plugin}",
        f"data ideas:Backwards {plugin}",
        f"certify run {plugin} --json",
    )
    for (code, _, message), name in ((no_scheme, "scheme named 'gaps'"), (no_relation, "layout named 'mirror'")):
        assert code == 2
        assert name in message
        assert "--plugin" in message
    assert [code for code, *_ in others] == [0, 0, 0, 0, 0, 1], others
    stored = json.loads((tmp_path / runs["gaps"] / "results.json").read_text())
    assert json.loads(others[0][1])["splits"] == stored["splits"]
    assert json.loads(others[-1][1])["status"] == "unsupported"
    resumed, unbroken = ((tmp_path / run / "model.safetensors").read_bytes() for run in ("run", runs["gaps"]))
    assert resumed == unbroken


class SpreadSettings(rulebound.PositionSettings):
    reach: int = Field(default=64, ge=2)


@register("test-spread")
class Spread(PositionScheme):
    """All three signals. Its IDs depend on the row's length and its bias on all keys, so a fast path would be wrong."""

    settings_type = SpreadSettings

    def setup(self):
        self.table = nn.Embedding(self.settings.reach, self.width)

    def number(self, coordinates):
        return super().number(coordinates) * self.settings.reach // coordinates.length

    def draw(self, ids, generator):
        return (
            torch.rand(len(ids), self.settings.reach, 1, generator=generator).argsort(1)[:, : ids.shape[1]].sort(1)[0]
        )

    def embedding(self, ids):
        return self.table(ids[..., 0])

    def rotation(self, ids, head_width):
        return ids / 3

    def score_bias(self, queries, keys, layer):
        return (queries - keys).float().softmax(-1)[:, None] * 9


def spread_recipe(**more):
    return bundled_recipe("addition", "coupled").updated({**QUICK, "positions.scheme": "test-spread", **more})


def test_a_scheme_has_settings_of_its_own():
    recipe = spread_recipe(**{"positions.reach": 50})
    assert recipe.updated({"model.width": 4}).flattened()["positions.reach"] == 50
    plain = bundled_recipe("addition", "coupled").updated({**QUICK, "positions.scheme": "rope"})
    assert recipe.updated({"positions.scheme": "rope", "positions.reach": 9}) == plain
    for change, message in [
        ({"positions.reach": 1}, "positions.reach: input should be greater than or equal to 2"),
        ({"positions.raech": 9}, "Did you mean 'positions.reach'"),
        ({"positions.scheme": "absent"}, "no position scheme named 'absent'.*--plugin"),
        ({"positions.scheme": "absent", "positions.its_key": 1}, "no position scheme named 'absent'.*--plugin"),
    ]:
        with pytest.raises(RuleboundError, match=message):
            recipe.updated(change)


def test_drawn_positions_depend_on_the_seed_alone():
    recipe = spread_recipe()

    def drawn(seed):
        trainer = Trainer(recipe, recipe.make_task(), seed, torch.device("cpu"), None)
        return trainer.batches.draw(0).coordinates.position_ids

    assert torch.equal(drawn(0), drawn(0))
    assert not torch.equal(drawn(0)[0], drawn(0)[1])


def test_a_scheme_takes_no_fast_path_unless_its_own_class_says_so():
    class Changed(Rope):
        pass

    assert Rope.stepwise
    assert not Changed.stepwise
    recipe = spread_recipe(**{"prior.enabled": True, "model.readout_scale": 3.0})
    task = recipe.make_task()
    model = copy.deepcopy(build_model(recipe, task, 0))
    assert "positions" in unknown_parts(model)
    whole = task.locate([Example("653+49", "702"), Example("111+22", "133")])
    expected = model(whole, sparse=False)
    torch.testing.assert_close(model(whole, last=2), expected[:, -2:])
    torch.testing.assert_close(model(whole, sparse=True), expected)
    assert decode(model, whole, 9, -1) == decode_plain(model, whole, 9, -1)


@torch.no_grad()
def test_a_model_with_a_users_scheme_compiles_as_one_graph(monkeypatch):
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
    recipe = spread_recipe()
    task = recipe.make_task()
    model, coordinates = build_model(recipe, task, 0), task.draw_batch(Random(0), 2).coordinates
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(coordinates), model(coordinates))


def test_bad_registrations_and_modules_are_named(tmp_path):
    with pytest.raises(RuleboundError, match=r"'rope' is rulebound\..*Rope already"):
        register("rope")(Spread)
    with pytest.raises(RuleboundError, match="must be a subclass of PositionScheme"):
        register("task")(Addition)
    with pytest.raises(RuleboundError, match="register needs a name"):
        register(Spread)
    (tmp_path / "json.py").write_text("")
    (tmp_path / "broken_plugin.py").write_text("\n1 / 0")
    for name, message in [
        ("json.py", "another module is named 'json'"),
        ("broken_plugin.py", "line 2: cannot be imported: ZeroDivisionError"),
        ("missing_plugin.py", "No module named 'missing_plugin'"),
    ]:
        with pytest.raises(RuleboundError, match=message):
            rulebound.load(tmp_path, plugins=tmp_path / name)


class Flipped(Offset):
    """It has no name, does not hold where its base does, and cannot be made from its fields."""

    def __init__(self, by):
        super().__init__(by, level="position")

    def holds(self, query, key):
        return ~super().holds(query, key)


@register("test-flipped")
class NamedFlipped(Offset):
    times: int = 1

    def holds(self, query, key):
        return ~super().holds(query, key)


class Unnamed(TextLayout):
    pass


class Echo(TextTask):
    symbols = "ab"
    layout = Unnamed()
    relations = (Flipped(0), KeyIn("input") & ~Flipped(-1), KeyIn("answer") | ~NamedFlipped(1, level="token", times=2))

    def draw(self, random, length):
        text = "".join(random.choices(self.symbols, k=length))
        return Example(text, text)


def test_a_run_gets_back_the_classes_that_it_was_trained_with(tmp_path, monkeypatch):
    train_run(Config.new(bundled_recipe(import_task(Echo), "prior").updated(QUICK), 0), tmp_path)
    trained = Echo.relations
    monkeypatch.setattr(Echo, "relations", (*trained[:2], KeyIn("input")))
    run = rulebound.load(tmp_path, task=Echo)
    assert (type(run.task.layout), tuple(run.model.prior.relations)) == (Unnamed, trained)
    assert not run.is_changed

    monkeypatch.setattr(Echo, "relations", (Flipped(1), *trained[1:]))
    with pytest.raises(RuleboundError, match="trained with a relation of the class Flipped"):
        rulebound.load(tmp_path, task=Echo)
    monkeypatch.setattr(Echo, "layout", TextLayout())
    with pytest.raises(RuleboundError, match="trained with a layout of the class Unnamed"):
        rulebound.load(tmp_path, task=Echo)


@pytest.mark.parametrize(("version", "kind"), [(1, Flipped), (2, Offset)])
def test_only_the_first_format_stored_a_subclass_as_its_base(version, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(Echo, "relations", (~Offset(0, level="position"),))
    content = Config.new(bundled_recipe(import_task(Echo), "prior"), 0).model_dump(mode="json")
    (tmp_path / "config.json").write_text(json.dumps({**content, "format_version": version}))
    monkeypatch.setattr(Echo, "relations", (~Flipped(0),))
    assert type(Config.read(tmp_path, Echo).make_task("").relations[0].part) is kind


def test_later_settings_change_a_sweeps_hash_only_when_they_are_set(tmp_path):
    (tmp_path / "coupled.toml").write_text('base = "coupled-narrow"')  # the changelog's upgrade step
    recipe = read_recipe(tmp_path / "coupled.toml", "addition")
    assert Point({}, recipe).digest == "25cc5f4030"  # as in the first release
    assert Point({}, recipe.updated({"model.dropout": 0.1})).digest != Point({}, recipe).digest
