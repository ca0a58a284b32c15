from dataclasses import replace
from random import Random

import jaxtyping
import pytest
import shape_checks
import torch
from helpers import Scramble, any_relations, formats, random_model
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rulebound import Attention, Example, KeyIn, Offset, Other, Prior, RuleboundError
from rulebound.nn.positions.schemes import PositionScheme, PositionSettings
from rulebound.tasks.arithmetic.addition import Addition

TASK = Addition()
EXAMPLES = [Example("653+49", "702"), Example("1+2", "3")]

variations = st.fixed_dictionaries(
    {
        "layers": st.integers(1, 3),
        "causal": st.booleans(),
        "null_key": st.booleans(),
        "embed_segments": st.booleans(),
        "norm": st.sampled_from(["rms", "layer", "none"]),
        "activation": st.sampled_from(["geglu", "gelu", "relu"]),
        "feed_forward": st.sampled_from([0, 8]),
        "sharpness": st.sampled_from([1.0, 3.0]),
    }
)


@given(formats(), st.lists(any_relations, min_size=1, max_size=4), variations, st.integers(0, 99))
def test_sparse_and_dense_paths_agree_in_outputs_and_gradients(format, relations, settings, seed):
    task = Scramble(format)
    model = random_model(task, relations, seed, **settings)
    coordinates = task.locate(task.examples(3, 5))
    dense, sparse = model(coordinates, sparse=False), model(coordinates, sparse=True)
    assert_close(sparse, dense)
    parameters = list(model.parameters())
    assert_close(*(torch.autograd.grad(logits.sin().sum(), parameters) for logits in (sparse, dense)))
    with torch.no_grad():  # the fused kernel
        assert_close(model(coordinates, sparse=False, last=2), dense[:, -2:])


@pytest.mark.parametrize("relations", [None, TASK.relations])
def test_later_tokens_and_padding_change_nothing(relations):
    model = random_model(TASK, relations, 0, layers=2, hardened=False)
    coordinates = TASK.locate(EXAMPLES)
    logits = model(coordinates)
    tokens = coordinates.tokens.clone()
    tokens[0, 10] = 12
    changed = model(replace(coordinates, tokens=tokens))
    assert_close(changed[0, :10], logits[0, :10])
    assert not torch.allclose(changed[0, 10], logits[0, 10])

    model = random_model(TASK, relations, 0, layers=2, hardened=False, causal=False)
    assert_close(model(coordinates)[1, :8], model(TASK.locate(EXAMPLES[1:]))[0])


def test_shapes_are_checked_in_a_tests_first_calls_and_now_and_then_after():
    attention, caught = Attention(8, 2, 4), []
    for _ in range(2 * shape_checks.EVERY):
        with pytest.raises(Exception) as raised:
            attention(torch.zeros(8), None)
        caught.append(raised.type is jaxtyping.TypeCheckError)
    assert all(caught[: shape_checks.FIRST])
    assert caught[-1]


def test_equal_gates_are_no_prior():
    model = random_model(TASK, [Offset(0), Other()], 0, hardened=False)
    torch.nn.init.constant_(model.prior.gates, -1.5)
    coordinates = TASK.locate(EXAMPLES)
    gated = model(coordinates)
    model.prior = None
    assert_close(model(coordinates), gated)


@pytest.mark.parametrize("trainable", [False, True])
def test_a_query_without_keys_reads_zero(trainable):
    prior = Prior([KeyIn("answer")], heads=2).requires_grad_(trainable)
    coordinates = TASK.locate(EXAMPLES[:1])
    hidden = torch.randn(1, coordinates.length, 8, requires_grad=True)
    output = Attention(8, 2, 4)(hidden, prior(coordinates))
    assert not output[0, :9].any()
    assert output[0, 9:].all()
    output.sum().backward()
    assert hidden.grad.isfinite().all()


def test_hardening_copies_and_removes_closed_gates_only():
    prior = Prior(TASK.relations, heads=2, aims=[["next column"], ["same column"]], keep=["opening"])
    prior.gates.data[..., 0] = -3
    hardened = prior.harden()
    assert prior.open.all()
    assert not prior.hardened
    assert hardened.open[0].int().tolist() == [[1, 0, 0, 0, 1, 0], [1, 0, 0, 1, 0, 0]]
    hardened.gates.data.fill_(5)
    assert torch.equal(hardened.harden().open, hardened.open)
    bias = hardened(TASK.locate(EXAMPLES[:1]))[0, :, 9]  # the first digit of $653+049=2070$
    assert [row.isfinite().nonzero()[:, 0].tolist() for row in bias] == [[0, 2, 6], [0, 3, 7, 9]]


def test_a_hardened_model_takes_the_sparse_path_on_long_input(adder):
    coordinates = TASK.locate([Example("9" * 50_000 + "+1", "1" + "0" * 50_000)])[:, :-1]
    with torch.no_grad():  # dense scores would take 60 GB
        written = adder.model(coordinates, last=50_002).argmax(-1)[0].tolist()
    assert TASK.layout.format.decode_answer(written, 50_001) == "1" + "0" * 50_000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"aims": [["next colum"]]}, "Did you mean 'next column'"), ({"aims": [[], [], []]}, "aims 3 heads")],
)
def test_bad_priors(arguments, cause):
    with pytest.raises(RuleboundError, match=cause):
        Prior(TASK.relations, heads=2, **arguments)


def augmented(**settings):
    table = PositionScheme(PositionSettings(scheme="coupled", size=12, random_start=True, **settings), 1, 4)
    coordinates = TASK.locate([TASK.draw(Random(seed), 3) for seed in range(400)])
    return coordinates, table.augment(coordinates, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("margin", [0, 3])
def test_random_starts_cover_the_table_and_keep_the_coupling(margin):
    plain, moved = augmented(start_margin=margin)
    starts = moved.position_ids[:, 4:5]  # of '+'
    assert set(starts.flatten().tolist()) == set(range(1, 9))
    assert torch.equal(moved.position_ids, torch.where(plain.levels > 0, plain.levels + starts - 1, 0))
    assert torch.equal(moved.levels, plain.levels)


def test_decoys_are_symbols_at_ids_that_the_problem_cannot_match():
    plain, moved = augmented(cyclic=True, decoys=5)
    decoys = moved.length - plain.length
    assert decoys > 0
    assert torch.equal(moved.tokens[:, decoys:], plain.tokens)
    assert all(TASK.vocabulary[token].isdigit() for token in moved.tokens[:, :decoys].flatten())
    starts = moved.position_ids[:, decoys + 4 : decoys + 5]
    assert set(starts.flatten().tolist()) == set(range(1, 13))
    # The problem has the first five IDs from its start, and its last query looks one further.
    assert set(((moved.position_ids[:, :decoys] - starts) % 12).flatten().tolist()) == set(range(6, 12))
