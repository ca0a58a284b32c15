from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
import torch
from helpers import random_model
from hypothesis import given, settings
from hypothesis import strategies as st

from rulebound import AfterSameSymbol, KeyAt, KeyIn, Offset, Other, Prior, QueryIn, RuleboundError, SameSymbol
from rulebound.decoding import cached
from rulebound.decoding.cached import CachedDecoder
from rulebound.decoding.generation import generate, with_room
from rulebound.decoding.parts import runs_in_steps
from rulebound.nn.positions.schemes import SCHEMES, PositionScheme, PositionSettings
from rulebound.nn.readouts import CopyHead, Outputs, make_readout
from rulebound.nn.transformer import TokenEmbedder, evaluating
from rulebound.structure import growing_index
from rulebound.structure.layouts.pointer import PointerLayout

NEVER = -1
STORED = {"vocabulary": tuple("$|=ab><^"), "moves": {5: "right", 6: "left", 7: "last"}, "places": 2}
LAYOUT = PointerLayout(fields=("x",), **STORED)
LOCAL = [
    KeyIn("x") & Offset(0, level="pointer"),
    KeyIn("move") & Offset(0, level="step"),
    Offset(low=-1, high=0, level="position"),
]
ANY = [
    *LOCAL,
    QueryIn("move", "x") & Offset(-1, level="pointer"),
    KeyAt(level="pointer", value=1) | KeyIn("end mark"),
    Offset(0, level="step", key_level="pointer"),
    SameSymbol(),
    AfterSameSymbol(),
    Other(),
]


def ends(settings):
    embedder = TokenEmbedder(8, settings.width, len(LAYOUT.segment_names))
    return embedder, make_readout(settings, Outputs(8))


def model_of(relations, seed, scheme=None, size=202, **options):
    torch.manual_seed(seed)
    sizes = {"heads": 2, "layers": options.get("layers", 1)}
    positions = scheme and PositionScheme(PositionSettings(scheme=scheme, size=size), 2, 8, **sizes)
    model = random_model(SimpleNamespace(make_ends=ends), relations, seed, positions=positions, **options)
    model.readout.weight.data[0] *= 0.3  # so that most answers are long
    return model


def prompts_of(seed, lengths=(3, 1, 6, 3, 12)):
    random = Random(seed)
    return [[0, *random.choices((3, 4), k=length), 1, 2] for length in lengths]


def by_definition(model, layout, prompt, stop, limit):
    """Locate the row so far, run the dense model on it alone, and take the best token."""
    row = list(prompt)
    with evaluating(model):
        while len(row) < len(prompt) + limit and (len(row) == len(prompt) or row[-1] != stop):
            row.append(int(model(layout.locate(torch.tensor([row])), sparse=False)[0, -1].argmax()))
    return row[len(prompt) :]


def assert_generates_plainly(model, layout=LAYOUT, seed=0):
    prompts, limits = prompts_of(seed), [9, 12, 7, 1, 10]
    expected = [by_definition(model, layout, prompt, 0, limit) for prompt, limit in zip(prompts, limits, strict=True)]
    assert generate(model, layout, prompts, 0, limits) == expected


class ByParity(PointerLayout):
    """It has no `locate_next`, and must not use its base's."""

    def locate(self, tokens):
        located = super().locate(tokens)
        return replace(located, levels=located.levels + (tokens == 3).cumsum(1)[..., None] % 2)


@pytest.mark.parametrize("scheme", [name for name, kind in SCHEMES.items() if kind.stepwise and not kind.hinted])
def test_prompts_of_many_lengths_are_answered_as_each_would_be_alone(scheme):
    model = model_of(None, 1, scheme, layers=2, dropout=0.5, query_key_scale=3.0)
    assert runs_in_steps(model)
    assert_generates_plainly(model)
    assert model.training


@pytest.mark.parametrize("seed", range(3))
def test_a_subclass_of_a_layout_is_located_again(seed):
    assert_generates_plainly(model_of(LOCAL, seed, hardened=False), ByParity(fields=("x",), **STORED), seed)


@pytest.mark.parametrize("gated", [False, True])
def test_the_copy_head_decodes_with_a_cache(gated):
    model = model_of(LOCAL, 2, layers=2)
    prior = Prior([*LOCAL, Other()], heads=1) if gated else None
    model.readout = CopyHead(model.embedder.tokens, prior=prior, scale=3.0).double()
    assert runs_in_steps(model)
    assert_search_sees_the_dense_logits(model, Random(0))


def assert_search_sees_the_dense_logits(model, random, sparse=None):
    """Random tokens are appended, while rows are dropped, repeated and reordered as in a beam search."""
    rows = prompts_of(random.random(), (2, 4, 5))
    decoder = CachedDecoder(model, with_room(LAYOUT, rows, 16), list(map(len, rows)), LAYOUT, sparse)
    with evaluating(model):
        while decoder.length < 16:
            dense = [model(LAYOUT.locate(torch.tensor([row])), sparse=False)[0, decoder.length - 1] for row in rows]
            torch.testing.assert_close(decoder.logits(), torch.stack(dense))
            chosen = random.choices(range(len(rows)), k=3) if decoder.length % 3 == 0 else [0, 1, 2]
            tokens = random.choices(range(8), [1, *[5] * 7], k=3)
            decoder.reorder(chosen)
            rows = [
                rows[row] + [token] * (len(rows[row]) == decoder.length)
                for row, token in zip(chosen, tokens, strict=True)
            ]
            decoder.append(tokens)


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from(ANY), min_size=1, max_size=4),
    st.integers(1, 2),
    st.sampled_from([None, "alibi", "rope-coupled"]),
    st.sampled_from([3, 128]),
    st.integers(0, 99),
)
def test_a_growing_index_and_a_reordered_cache_give_the_dense_logits(relations, layers, scheme, chunk, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cached, "_CHUNK", chunk)
        patch.setattr(growing_index, "_FEW_KEYS", 2 * chunk)
        assert_search_sees_the_dense_logits(model_of(relations, seed, scheme, layers=layers), Random(seed), sparse=True)


def test_a_step_along_a_pointer_reads_a_few_keys_and_locates_nothing(monkeypatch):
    model = model_of(LOCAL, 0, hardened=False, layers=2)
    model.prior.harden_(-torch.inf)
    model.readout.weight.data[0] = 0
    located, slots = [], []
    locate, bias = PointerLayout.locate, Prior.bias
    monkeypatch.setattr(PointerLayout, "locate", lambda self, tokens: located.append(1) or locate(self, tokens))
    monkeypatch.setattr(Prior, "bias", lambda self, found, at: slots.append(found[0].shape[2]) or bias(self, found, at))
    (written,) = generate(model, LAYOUT, prompts_of(0, [cached.MAX_DENSE_TOKENS]), NEVER, 30)
    assert (len(written), len(located), max(slots)) == (30, 1, 4)


@pytest.mark.parametrize("stepwise", [True, False])
def test_an_answer_ends_where_the_position_table_does_and_a_prompt_beyond_it_is_refused(stepwise):
    model = model_of(None, 0, "absolute", size=11)
    model.positions.stepwise = stepwise
    model.readout.weight.data[0] = 0
    prompts = prompts_of(0, (2, 6, 2))
    expected = [by_definition(model, LAYOUT, prompt, NEVER, 13 - len(prompt)) for prompt in prompts]
    assert generate(model, LAYOUT, prompts, NEVER, 20) == expected
    with pytest.raises(RuleboundError, match="table ends at 11"):
        generate(model, LAYOUT, prompts_of(0, (8, 10)), NEVER, 20)


@pytest.mark.parametrize(("prompts", "limit"), [([[]], 3), ([[0, 1, 2]], 0), ([[0, 1, 2]], [3, 3])])
def test_bad_prompts_and_limits_are_refused(prompts, limit):
    with pytest.raises(RuleboundError, match="a limit of at least 1"):
        generate(model_of(None, 0), LAYOUT, prompts, 0, limit)
