from random import Random

import pytest
from helpers import Scramble, any_relations, bounded_relations, formats, random_model
from hypothesis import given, settings
from hypothesis import strategies as st

from rulebound import RuleboundError
from rulebound.nn import decoding
from rulebound.nn.contexts import Contexts
from rulebound.nn.decoding import RememberingDecoder, decode, decode_cached, decode_plain
from rulebound.tasks.addition import Addition

NEVER = -1  # random models would often stop at once


@settings(max_examples=60)
@given(
    formats(),
    st.lists(bounded_relations, min_size=1, max_size=4) | st.lists(any_relations, min_size=1, max_size=3),
    st.integers(1, 2),
    st.sampled_from([0, NEVER]),
    st.sampled_from([3, 16_384]),
    st.integers(0, 99),
)
def test_all_ways_of_decoding_agree(format, relations, layers, stop, stretch, seed):
    task = Scramble(format)
    model = random_model(task, relations, seed, layers=layers, embed_segments=seed % 2 == 0)
    text = task.draw(Random(seed), 12).input
    (group,) = task.prompts([text, text.translate(str.maketrans("01", "10"))])
    arguments = (group.coordinates, group.prompt_length, stop)
    expected = decode_plain(model, *arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_LONGEST_STRETCH", stretch)
        patch.setattr(decoding, "_CHUNK", min(stretch, 128))
        assert decode_cached(model, *arguments, sparse=False) == expected
        assert decode_cached(model, *arguments, sparse=True) == expected
        assert decode(model, *arguments) == expected
        assert decode(model, *arguments, waves=True) == expected


def test_an_untrained_hardened_model_decodes_alike_at_length():
    task = Addition()
    model = random_model(task, task.relations[2:5], 1)
    (group,) = task.prompts([task.draw(Random(0), 1500).input])
    remembered = RememberingDecoder(model, group.coordinates).decode(group.prompt_length, NEVER)
    assert remembered == decode_cached(model, group.coordinates, group.prompt_length, NEVER)


@pytest.mark.parametrize("family", ["length", "carry-chain", "nines", "uneven"])
def test_long_sums_are_right_and_take_few_torch_calls(adder, family, monkeypatch):
    calls = []
    logits = Contexts.logits
    monkeypatch.setattr(Contexts, "logits", lambda self, rows: calls.append(len(rows)) or logits(self, rows))
    example = adder.task.families()[family](Random(1), 40_000)
    assert adder.predict(example.input) == example.output
    assert 0 < len(calls) < 50


def test_dense_models_refuse_what_would_take_too_long():
    task = Addition()
    with pytest.raises(RuleboundError, match="limited to 20,000"):
        task.predict(random_model(task, None, 0), ["1" * 7000 + "+1"])
