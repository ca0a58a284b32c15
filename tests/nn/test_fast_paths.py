"""Training's fast paths against their plain references."""

import sys
from random import Random

import pytest
import safetensors.torch
import torch
from helpers import TINY, Scramble, any_relations, as_flags, formats, random_model
from hypothesis import given
from hypothesis import strategies as st
from processes import Python
from sampling import slow

import rulebound
from rulebound import Example, Offset, RuleboundError, Transformer
from rulebound.experiments.speed import training as training_benchmark
from rulebound.experiments.speed.timing import peak_mib
from rulebound.nn import kernels
from rulebound.nn.attention import attend_plainly, normalise
from rulebound.nn.kernels import BlockAttention, RMSNorm, dropout_by_bits
from rulebound.nn.transformer import FeedForward
from rulebound.structure import pattern
from rulebound.structure.pattern_table import PatternTable
from rulebound.structure.rows import RowEncoder
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.tasks.registry import TASKS
from rulebound.training import batches, loop, pool
from rulebound.training.recipe import bundled_recipe

TRAINABLE = [name for name in TASKS if name not in ("gotu", "gotu-f2", "gotu-f3", "gotu-f4")]


def gradients(output, inputs):
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0), dtype=output.dtype)
    return output, *torch.autograd.grad(output, inputs, direction)


def same_batch(found, expected):
    for name in ("tokens", "segments", "levels"):
        assert torch.equal(getattr(found.coordinates, name), getattr(expected.coordinates, name))
    assert torch.equal(found.targets, expected.targets)
    assert found.coordinates.id_levels == expected.coordinates.id_levels


@pytest.mark.parametrize("shape", [(5, 8), (2, 3, 33), (1, 1, 1)])
def test_the_fused_norm_is_torchs(shape):
    norm = RMSNorm(shape[-1], eps=1e-6).double()
    torch.nn.init.normal_(norm.weight)
    hidden = torch.randn(shape, dtype=torch.float64).add_(2).requires_grad_()
    hidden.data[0] = 0
    expected = gradients(norm(hidden), (hidden, norm.weight))
    norm.fused = True
    assert "Fused" in type(norm(hidden).grad_fn).__name__
    torch.testing.assert_close(gradients(norm(hidden), (hidden, norm.weight)), expected)


@given(st.integers(0, 999), st.integers(1, 150), st.sampled_from([0, 0.5, 0.99, 1]), st.booleans(), st.booleans())
def test_attention_in_blocks_is_plain_attention(seed, queries, masked, shared, one_head):
    torch.manual_seed(seed)
    query, key, value = (torch.randn(2, 2, count, 3).double().requires_grad_() for count in (queries, 150, 150))
    gates = torch.randn(1 if shared else 2, 2 - one_head, queries, 150).double().requires_grad_()
    closed = (torch.rand(gates.shape) < masked) | torch.ones(queries, 150, dtype=torch.bool).triu(151 - queries)
    found, expected = (
        gradients(way(query, key, value, gates.masked_fill(closed, -torch.inf)), (query, key, value, gates))
        for way in (BlockAttention.apply, attend_plainly)
    )
    torch.testing.assert_close(found, expected)


@given(st.lists(any_relations | st.just(Offset(1, level="token")), min_size=1, max_size=3) | st.none(), st.booleans())
def test_rows_that_share_a_pattern_get_what_they_would_alone(relations, alike):
    task = Scramble(Addition.layout.format)
    model = random_model(task, relations, 0, hardened=False, layers=2)
    rows = task.locate([Example("11+10", "21"), Example("12+21", "33") if alike else Example("1+1", "2")])
    torch.testing.assert_close(model(rows), torch.cat([model(rows[row : row + 1, :]) for row in range(2)]))


@given(st.lists(any_relations, min_size=1, max_size=5), st.booleans())
def test_a_large_pattern_is_the_plain_one(relations, causal):
    rows = Scramble(Addition.layout.format).locate([Example("110+10", "120"), Example("1+1", "2")])
    expected = pattern.dense_pattern(relations, rows, rows.positions(), causal)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pattern, "_MANY_PAIRS", 0)
        torch.testing.assert_close(pattern.dense_pattern(relations, rows, rows.positions(), causal), expected)


@given(formats(), st.integers(0, 999), st.integers(1, 4))
def test_a_drawn_batch_is_the_plain_one_on_any_format(format, seed, count):
    task = Scramble(format)
    for offset in range(3):
        same_batch(task.draw_batch(Random(seed + offset), count), task.batch(task.sample(Random(seed + offset), count)))


@pytest.mark.parametrize("reversal", ["none", "answer", "all"])
@pytest.mark.parametrize("padding", ["none", "operands", "answer"])
def test_a_drawn_batch_of_sums_is_the_plain_one(reversal, padding):
    task = bundled_recipe("addition").updated({"data.reversal": reversal, "data.padding": padding}).make_task()
    for seed in range(20):
        examples = task.sample(Random(seed), 8)
        same_batch(task.draw_batch(Random(seed), 8), task.batch(examples))
        assert padding == "none" or RowEncoder(task.layout).encode(examples) is not None


@pytest.mark.parametrize("row", [("1+x", "2"), ("1+", "1"), ("1+1", "x"), ("1+1", "222"), ("1+1", ""), ("1 +1", "2")])
def test_odd_rows_are_left_to_the_plain_encoder(row):
    assert RowEncoder(Addition.layout).encode([("1+1", "2"), row]) is None


@pytest.mark.parametrize("null_key", [False, True])
def test_a_short_softmax_is_the_plain_one(null_key, monkeypatch):
    gates, null = torch.randn(3, 2, 5, 7).requires_grad_(), torch.randn(2) if null_key else None
    closed = torch.rand(gates.shape) < torch.linspace(0, 1, 5)[:, None]
    found = gradients(normalise(gates.masked_fill(closed, -torch.inf), null), gates)
    monkeypatch.setattr(kernels, "_LANES", 0)
    torch.testing.assert_close(found, gradients(normalise(gates.masked_fill(closed, -torch.inf), null), gates))


@pytest.mark.parametrize("name", ["multiplication-nx2", "reverse"])
def test_a_pool_of_rows_that_share_a_layout_is_the_plain_one(name, monkeypatch):
    task = bundled_recipe(name).make_task()
    examples = task.pool(Random(0), 400)
    model = random_model(task, task.relations, 0)

    def contents():
        cells, targets, counts = pool.collect_contexts(task, examples, blind=False)
        return model(pool.as_coordinates(cells.long(), task), last=1), targets, counts

    with monkeypatch.context() as patch:
        patch.setattr(pool, "_SYMBOLS_PER_CHUNK", 200)
        found = contents()
    monkeypatch.setattr(rulebound.Coordinates, "rows_share_layout", lambda _: False)
    monkeypatch.setattr(RowEncoder, "encode", lambda *_: None)
    torch.testing.assert_close(found, contents())


@pytest.mark.parametrize("longest", [3, 100])
def test_seeded_losses_are_those_of_the_plain_paths(longest, monkeypatch):
    def losses():
        trainer = training_benchmark.make_trainer(
            "addition", "default", {"training.log_every": 1, "data.max_length": longest}
        )
        with loop.tuned(trainer.model, trainer.recipe.training):
            for _ in range(20):
                trainer.step(0.3)
        return [entry["loss"] for entry in trainer.progress.metrics]

    fast = losses()
    monkeypatch.setattr(RMSNorm, "forward", torch.nn.RMSNorm.forward)
    monkeypatch.setattr(BlockAttention, "apply", attend_plainly)
    monkeypatch.setattr(FeedForward, "fused", property(lambda _: False, lambda *_: None))
    monkeypatch.setattr(kernels, "_LANES", 0)
    monkeypatch.setattr(Addition, "draw_batch", rulebound.Task.draw_batch)
    monkeypatch.setattr(Transformer, "_share_pattern", lambda *_: False)
    assert fast == pytest.approx(losses(), rel=1e-4)


@slow
def test_batches_drawn_ahead_give_the_same_run_through_feedback(tmp_path, monkeypatch):
    settings = {**TINY, "feedback.rounds": 2, "feedback.steps": 5}
    plain = rulebound.train("addition", out=tmp_path / "plain", settings=settings)
    monkeypatch.setattr(batches, "draws_in_thread", lambda device: True)
    ahead = rulebound.train("addition", out=tmp_path / "ahead", settings=settings)
    assert len(ahead.results["feedback"]["rounds"]) == 2
    assert (ahead.path / "model.safetensors").read_bytes() == (plain.path / "model.safetensors").read_bytes()


@pytest.mark.parametrize("name", TRAINABLE)
def test_bfloat16_trains_float32_weights_on_nearly_the_same_loss(name):
    losses = []
    small = {"training.batch_size": 4, "training.pool": 0, "data.max_length": 5}
    small = {key: value for key, value in small.items() if key in bundled_recipe(name).flattened()}
    for precision in ("float32", "bfloat16"):
        trainer = training_benchmark.make_trainer(name, "default", {**small, "training.precision": precision})
        with loop.tuned(trainer.model, trainer.recipe.training):
            trainer.step(1.0)
        assert all(one.dtype == torch.float32 and one.isfinite().all() for one in trainer.model.parameters())
        losses.append(trainer.progress.metrics[0]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


@slow
def test_a_compiled_run_matches_a_plain_one(tmp_path):
    """In a process of its own, away from the type checks, and with a backend that needs no C++ compiler."""
    settings = {**TINY, "prior.harden": False, "training.learning_rate": 1e-3}
    program = (
        "import functools, sys, torch, rulebound.cli.main as cli;"
        "torch.compile = functools.partial(torch.compile, backend='aot_eager')\n"
        "try: cli.main(sys.argv[1:])\n"
        "finally: print(torch._dynamo.utils.counters['stats']['unique_graphs'], file=sys.stderr)"
    )
    flags = as_flags({**settings, "training.compile": True})
    _, printed = Python(program, "train", "addition", "--out", tmp_path / "fast", *flags).succeed()
    assert int(printed.split()[-1]) > 0
    plain = rulebound.train("addition", out=tmp_path / "plain", settings=settings).model.state_dict()
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "fast" / "model.safetensors"), plain, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_by_bits_drops_and_scales_as_torchs_does(rate):
    torch.manual_seed(0)
    ones = torch.ones(25_001, 4)
    fast, plain = dropout_by_bits(ones, rate), torch.nn.functional.dropout(ones, rate)
    assert torch.allclose(fast.unique(), plain.unique())
    assert torch.allclose((fast == 0).float().mean(0), (plain == 0).float().mean(), atol=0.015)


def test_the_peers_have_our_size_read_coupled_ids_and_decode_as_they_predict():
    pytest.importorskip("x_transformers")
    # Fewer IDs than tokens.
    settings = {**training_benchmark._NARROW, "data.max_length": 5, "positions.size": 9, "evaluation.lengths": [5]}
    trainer = training_benchmark.make_trainer("addition", "coupled-narrow", settings)
    arms = training_benchmark._arms(trainer)
    ours = sum(parameter.numel() for parameter in arms.pop("rulebound")[0].parameters())
    (group,) = trainer.task.prompts(["653+149", "111+222"])
    for peer, step in arms.values():
        assert sum(parameter.numel() for parameter in peer.parameters()) == pytest.approx(ours, rel=0.02)
        step(0, 1.0)
        written = peer.eval().decode(group.coordinates, group.prompt_length)
        group.coordinates.tokens[:, group.prompt_length :] = written[:, :-1]
        logits = peer(group.coordinates, last=written.shape[1])
        assert torch.equal(logits.argmax(-1), written)
        shifted = trainer.model.positions.augment(group.coordinates, torch.Generator().manual_seed(0))
        assert not torch.allclose(peer(shifted, last=written.shape[1]), logits)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a peak that can be reset")
def test_the_memory_gauge_sees_a_passing_allocation():
    assert 90 < peak_mib(lambda: torch.ones(100 * 2**20, dtype=torch.uint8).sum(dtype=torch.uint8)) < 130


def test_an_unknown_benchmark_is_refused():
    with pytest.raises(RuleboundError, match="Did you mean 'training'"):
        rulebound.bench("trainign")


@given(formats(), st.lists(any_relations, min_size=1, max_size=4), st.booleans(), st.integers(0, 5))
def test_a_pattern_from_a_table_is_the_plain_one(format, relations, causal, first):
    task = Scramble(format)
    coordinates = task.batch(task.examples(4, 6)).coordinates
    table, queries = PatternTable.of(relations, coordinates, causal), coordinates.positions(first % coordinates.length)
    atoms = [atom for relation in relations for atom in relation.atoms()]
    is_known = all(atom.kind in ("key_in", "query_in", "other", "offset") for atom in atoms)
    assert (table is not None) == (is_known and not any(getattr(atom, "key_level", None) for atom in atoms))
    if table is not None:
        expected = pattern.dense_pattern(relations, coordinates, queries, causal)
        assert torch.equal(table.pattern(coordinates, queries).relations, expected.relations)


def test_no_table_is_made_for_a_subclass_or_a_wide_offset():
    class Odd(Offset):
        def holds(self, query, key):
            return key.positions % 2 == 1

    coordinates = Addition().draw_batch(Random(0), 2).coordinates
    for relation in (Odd(1), ~Odd(1) & Offset(0), Offset(low=-(2**31), high=2**31)):
        assert PatternTable.of([relation], coordinates, True) is None
