"""The tuned path for a GPU: drawing on the device, fixed shapes, replay and evaluation. None of it needs a GPU."""

import copy
import math
from collections import Counter
from random import Random

import pytest
import torch
from helpers import train_until_interrupted
from sampling import cases
from stand_in_gpu import GPU, stand_in_gpu

import rulebound
from rulebound import Example, RuleboundError
from rulebound.analysis.evaluation import evaluate
from rulebound.experiments.speed import gpu as on_gpu
from rulebound.experiments.speed.training import make_trainer
from rulebound.structure.coordinates import NO_TARGET, PADDING
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.training.device_batches import SHAPES, DeviceBatches
from rulebound.training.loop import Trainer
from rulebound.training.recipe import bundled_recipe

SMALL = {"model.width": 16, "model.feed_forward": 16, "training.batch_size": 8, "evaluation.lengths": [10]}
ON_DEVICE = {**SMALL, "training.draw": "device"}
FORMATS = [
    ("addition", {}),
    ("addition", {"data.leading_zeros": True, "data.chain_share": 0.7}),
    ("addition", {"data.chain_share": 0.0, "data.reversal": "all", "data.padding": "answer"}),
    ("addition", {"data.reversal": "none"}),
    ("multiplication-nx2", {}),
    ("multiplication-nx2", {"data.reversal": "all"}),
    *((task, {}) for task in ("copy", "reverse", "parity")),
]
ANSWERS = {
    "addition": lambda first, second: str(int(first) + int(second)),
    "multiplication-nx2": lambda first, second: str(int(first) * int(second)),
    "copy": lambda text: text,
    "reverse": lambda text: text[::-1],
    "parity": lambda text: str(text.count("1") % 2),
}


def make_task(name, settings):
    return bundled_recipe(name, "coupled").updated(settings).make_task()


@pytest.mark.parametrize(("name", "settings"), FORMATS)
def test_drawn_rows_are_the_encodings_of_right_answers(name, settings):
    task, generator = make_task(name, settings), torch.Generator().manual_seed(0)
    format = task.layout.format
    for length in (1, 2, 3, 9, 60):
        rows = task.draw_rows(generator, 200, length)
        examples = []
        for row in rows.tolist():
            parts = format.cut("".join(task.vocabulary[token] for token in row[1:]).partition("=")[0])
            fields = [part[:: -1 if field.backwards else 1] for part, field in zip(parts, format.fields, strict=True)]
            fields = [part[format.spare :] for part in fields]
            examples.append(Example(format.join(fields), ANSWERS[name](*fields)))
        assert rows.equal(task.locate(examples).tokens)


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize(("name", "settings"), FORMATS)
def test_drawn_rows_have_the_distribution_of_the_hosts(name, settings, length):
    """Chi-square tests of two samples, on every pair of columns."""
    task, random, count = make_task(name, settings), Random(0), 4000
    host = task.batch_at_once([task.draw(random, length) for _ in range(count)]).coordinates.tokens
    device = task.draw_rows(torch.Generator().manual_seed(0), count, length)
    for first, second in torch.combinations(torch.arange(host.shape[1])).tolist():
        ours, theirs = (Counter((100 * rows[:, first] + rows[:, second]).tolist()) for rows in (device, host))
        cells = ours + theirs
        statistic = sum((ours[cell] - theirs[cell]) ** 2 / total for cell, total in cells.items())
        assert statistic < len(cells) + 5 * math.sqrt(2 * len(cells))


def test_batches_have_the_hosts_lengths_in_a_few_shapes():
    host, device = (
        make_trainer("addition", "coupled-narrow", own | {"data.max_length": 30}) for own in (SMALL, ON_DEVICE)
    )
    batches = [device.batches.take(step) for step in range(100)]
    assert len({(batch.coordinates.length, batch.targets.shape) for batch in batches}) == SHAPES
    for step, batch in enumerate(batches):
        expected, real = host.batches.draw(step), batch.coordinates.segments[0] != PADDING
        assert batch.coordinates.levels[:, real].equal(expected.coordinates.levels)
        assert (batch.targets != NO_TARGET).sum() == expected.targets.numel()
    assert len({int(batch.coordinates.position_ids[0, -1]) for batch in batches}) > 50


@pytest.mark.parametrize(
    ("name", "recipe", "settings"),
    [
        ("addition", "default", {"model.layers": 2}),
        ("multiplication-nx2", "default", {"training.pool": 0}),
        *(
            ("addition", "coupled", {"positions.scheme": scheme, "model.layers": 2})
            for scheme in ("none", "absolute", "random-start", "rope", "rope-coupled", "alibi", "fire", "coupled")
        ),
        ("reverse", "coupled", {"positions.scheme": "abacus"}),
    ],
)
def test_a_padded_step_has_the_loss_and_the_gradients_of_the_plain_one(name, recipe, settings):
    trainer = make_trainer(name, recipe, ON_DEVICE | settings)
    model, paddings = trainer.model, 0
    for step in range(6):
        batch = trainer.batches.take(step)
        padding = int((batch.coordinates.segments[0] == PADDING).sum())
        targets = batch.targets[:, batch.targets[0] != NO_TARGET]
        plain, paddings = copy.deepcopy(model), paddings + padding
        expected = trainer.task.loss(plain, batch._replace(coordinates=batch.coordinates[:, padding:], targets=targets))
        expected.backward()
        torch.testing.assert_close(trainer._fixed.backward(batch, steady=True), expected.detach())
        for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)
            ours.grad = None
    assert paddings


def losses(trainer):
    return [entry["loss"] for entry in trainer.progress.metrics]


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("recipe", ["default", "coupled-narrow", *cases([], ["coupled-full"])])
def test_a_gpu_is_read_only_at_log_steps_and_gives_the_losses_of_the_cpu(recipe, graphs, monkeypatch):
    settings = ON_DEVICE | {"training.steps": 40, "training.log_every": 8, "training.tolerance": 0.01}
    settings |= {"prior.harden_at": 0.2, "model.head_width": 8, "training.graphs": graphs}
    plain = make_trainer("addition", recipe, settings)
    plain._train_stage()
    with stand_in_gpu(monkeypatch) as stand_in:
        trainer = Trainer(plain.recipe, plain.task, plain.seed, GPU, None)
        step, read_by = trainer.step, set()

        def watched(*arguments):
            step(*arguments)
            read_by.update([trainer.progress.step] * bool(stand_in.reads))
            stand_in.reads.clear()

        trainer.step = watched
        trainer._train_stage()
    hardening = {9} if recipe == "default" else set()
    assert read_by == {1, 8, 16, 24, 32, 40} | hardening
    assert losses(trainer) == pytest.approx(losses(plain), rel=1e-4)
    assert bool(trainer._fixed._graphs) == graphs


def test_resuming_is_exact_with_feedback(tmp_path):
    settings = ON_DEVICE | {"training.steps": 8, "training.log_every": 1, "training.checkpoint_seconds": 0}
    settings |= {"feedback.rounds": 1, "feedback.steps": 3}
    whole, first, second = (make_trainer("addition", "default", settings) for _ in range(3))
    whole.train()
    first.checkpoint = second.checkpoint = tmp_path / "checkpoint"
    train_until_interrupted(first, 5)
    second.train()
    assert losses(second) == losses(whole)
    assert len(losses(whole)) == 11


@pytest.mark.parametrize(
    ("name", "recipe", "settings", "reason"),
    [
        ("minesweeper", "coupled", {}, "only addition"),
        ("addition", "coupled", {"data.padding": "none"}, "padded operands"),
        ("multiplication-nx2", "default", {}, "pool"),
        ("addition", "coupled-decoys", {}, "decoys"),
        ("addition", "coupled", {"positions.scheme": "hints"}, "hints"),
        ("addition", "coupled", {"model.dropout": 0.1}, "dropout"),
        ("addition", "coupled", {"training.draw": "host", "training.graphs": True}, "fixed shapes"),
    ],
)
def test_what_the_device_cannot_draw_is_refused(name, recipe, settings, reason, tmp_path):
    with pytest.raises(RuleboundError, match=reason):
        rulebound.train(name, recipe=recipe, settings=ON_DEVICE | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_subclass_does_not_inherit_drawing_on_the_device():
    class EvenSums(Addition):
        def draw(self, random, length):
            return Example("2+2", "4")

    trainer = make_trainer("addition", "default", {})
    with pytest.raises(RuleboundError, match="cannot draw on the device"):
        DeviceBatches(trainer.recipe, EvenSums(), trainer.model, trainer.device)


@pytest.mark.parametrize(
    ("name", "recipe", "settings"),
    [
        *(
            ("addition", "coupled-narrow", {"positions.scheme": scheme})
            for scheme in ("coupled", "rope", "fire", "abacus", "hints")
        ),
        *((name, "coupled", {}) for name in ("parity", "minesweeper", "multi-addition", "multiplication")),
        *((name, "default", {}) for name in ("chains", "horn", "gotu-f1", "images", "text")),
        *cases([], [("templatic", "default", {})]),
    ],
)
def test_scores_on_a_gpu_are_those_of_the_cpu(name, recipe, settings, monkeypatch):
    trainer = make_trainer(name, recipe, settings)
    lengths = sorted(trainer.recipe.evaluation.lengths)[:1] if recipe == "default" else [2]
    inputs = [example.input for example in trainer.task.splits(lengths)[0].problems(2, 0)]

    def results():
        return evaluate(trainer.model, trainer.task, lengths, 1), trainer.task.predict(trainer.model, inputs)

    expected = results()
    with stand_in_gpu(monkeypatch) as stand_in:
        trainer.model.to(GPU)
        assert results() == expected
    assert stand_in.reads


def test_the_benchmarks_for_a_gpu_run_small_on_a_cpu(monkeypatch):
    pytest.importorskip("x_transformers")
    monkeypatch.setattr(on_gpu, "_STEPS", 2)
    monkeypatch.setattr(on_gpu, "timed", lambda cases, clock: (dict.fromkeys(cases, 1.0), {}))
    cpu, settings = torch.device("cpu"), SMALL | {"model.head_width": 4, "training.compile": False}
    (step,) = on_gpu.step(cpu, settings, side=8).values()
    assert len([name for name in step if name.endswith("_ms_per_step")]) == 7
    assert step["share_of_matrix_product_rate"] > 0
    assert on_gpu.whole_schedule(cpu, settings | {"training.steps": 3})["coupled-full"]["steps"] == 3
    assert list(on_gpu.stack(cpu, seeds=2)) == ["2 seeds"]


@pytest.mark.parametrize(
    ("name", "device", "message"),
    [("psl", "cuda", "for a GPU are"), ("schedule", "cpu", "needs --device"), ("stack", "cpu:0", "a CUDA GPU")],
)
def test_a_benchmark_on_the_wrong_device_is_refused(name, device, message):
    with pytest.raises(RuleboundError, match=message):
        rulebound.bench(name, device=device)
