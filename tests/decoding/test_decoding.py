from dataclasses import replace
from random import Random

import pytest
import torch
from helpers import Scramble, any_relations, bounded_relations, formats, random_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rulebound import Answer, ColumnLayout, Field, Format, KeyAt, KeyIn, Offset, Prior, Relation, RuleboundError
from rulebound.decoding import cached, forcing, remembering
from rulebound.decoding.contexts import Contexts
from rulebound.decoding.greedy import decode, decode_cached, decode_plain
from rulebound.decoding.remembering import RememberingDecoder
from rulebound.nn.transformer import TokenEmbedder
from rulebound.structure.coordinates import Points
from rulebound.structure.format import BOUNDARY
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.tasks.bases import columns
from rulebound.training.pool import collect_contexts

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
        patch.setattr(remembering, "_LONGEST_STRETCH", stretch)
        patch.setattr(cached, "_CHUNK", min(stretch, 128))
        assert decode_cached(model, *arguments, sparse=False) == expected
        assert decode_cached(model, *arguments, sparse=True) == expected
        assert decode(model, *arguments) == expected
        assert decode(model, *arguments, waves=True) == expected


@given(formats(), st.lists(bounded_relations, min_size=1, max_size=4), st.integers(1, 2), st.integers(0, 99))
def test_teacher_forcing_accepts_what_decoding_writes_and_nothing_else(format, relations, layers, seed):
    task, random = Scramble(format), Random(seed)
    model = random_model(task, relations, seed, layers=layers)
    (group,) = task.prompts([task.draw(random, 12).input] * 4)
    written = torch.tensor(decode_plain(model, group.coordinates, group.prompt_length, NEVER))
    for row in (1, 3):
        place = random.randrange(written.shape[1])
        written[row, place] = (written[row, place] + 1) % len(task.vocabulary)
    tokens = torch.cat([group.coordinates.tokens[:, : group.prompt_length], written[:, :-1]], 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forcing, "ENTRIES_PER_STRETCH", random.choice([1, 2**21]))
        right = forcing.would_write(model, replace(group.coordinates, tokens=tokens), written)
    assume(right is not None)
    assert right.tolist() == [True, False, True, False]


def test_long_problems_score_as_if_all_were_decoded(adder, monkeypatch):
    task, random, decoded = Addition(), Random(0), []
    examples = [task.families()["length"](random, 60) for _ in range(20)]
    examples[2::4] = [one._replace(output=str(int(one.output) + 10**30)) for one in examples[2::4]]
    decode_all = RememberingDecoder.decode

    def counting(self, *arguments):
        decoded.append(len(self.coordinates.tokens))
        return decode_all(self, *arguments)

    monkeypatch.setattr(RememberingDecoder, "decode", counting)
    assert task.score(adder.model, examples) == {"exact_match": 0.75}
    assert decoded == [5]
    monkeypatch.setattr(columns, "would_write", lambda *_: torch.ones(20, dtype=torch.bool))
    assert task.score(adder.model, examples) == {"exact_match": 0.75}
    assert decoded == [5, 5, 20]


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


LETTERS = Format(
    fields=[Field(name="a", symbols=tuple("abc"))], answer=Answer(symbols=tuple("abc"), closed=False, extra=2)
)
WORDS = ["bcbcbaacab", "abacaccbba", "cabbacabcc"]


class SmallerSymbol(Relation):
    def holds(self, query, key):
        return key.tokens < query.tokens

    def describe(self):
        return "a smaller symbol"


class BeforeAnA(Relation):
    """It reads the token after the key, so a new token changes what earlier ones see."""

    def holds(self, query, key):
        following = (key.positions + 1).clamp(max=key.coordinates.length - 1)
        return Points(key.coordinates, following).tokens == LETTERS.symbol_ids["a"]

    def describe(self):
        return "before an a"


class ShiftedBySymbol(Offset):
    def holds(self, query, key):
        return key.level("column") == query.level("column") + self.low - query.tokens % 2


class WaitsOnA(ColumnLayout):
    """The answer's column advances only when a symbol other than a is written."""

    def locate(self, tokens):
        located = super().locate(tokens)
        waits = (located.segments == self.segment_names.index("answer")) & (tokens == LETTERS.symbol_ids["a"])
        return replace(located, levels=located.levels - waits.cumsum(1)[..., None])


class Smearing(TokenEmbedder):
    def forward(self, coordinates):
        return super().forward(coordinates).cumsum(1)


class HidesA(Prior):
    def pattern(self, coordinates, queries, causal):
        found = super().pattern(coordinates, queries, causal)
        hidden = (coordinates.tokens == LETTERS.symbol_ids["a"])[:, None]
        return found._replace(relations=found.relations.masked_fill(hidden, len(self.relations)))


def assert_decodes_plainly(task, relations, change=lambda model: None):
    """Against the definition: locate the row so far, run the dense model on it alone, and take the best token."""
    answers = set()
    for seed in range(6):
        model = random_model(task, relations, seed, layers=1 + seed % 2, embed_segments=True)
        model.readout.weight.data[:2] = 0  # so that marks are rare, and answers long
        change(model)
        for index, written, shape in task.write(model, WORDS):
            row, _ = task.encode(WORDS[index])
            start = len(row)
            while len(row) < start + task.room(shape) and row[-1] != BOUNDARY:
                row.append(int(model(task.place(torch.tensor([row]), shape), sparse=False)[0, -1].argmax()))
            assert written == row[start:]
            answers.add(tuple(written))
    assert len(answers) > 3


@pytest.mark.parametrize(
    "relation",
    [
        Offset(1) & KeyAt(level="token", value=2),
        Offset(low=-2, high=0) & Offset(1, level="token"),
        SmallerSymbol(),
        BeforeAnA(),
        ShiftedBySymbol(1),
    ],
    ids=["a key's token", "an offset of tokens", "a user's own", "looks ahead", "a subclass"],
)
def test_a_relation_that_may_read_tokens_is_decoded_as_plainly(relation):
    assert not relation.reads_layout_only
    assert_decodes_plainly(Scramble(LETTERS), [relation, Offset(1) & KeyIn("a")])


def test_levels_that_read_the_written_tokens_are_located_after_each():
    task = Scramble(LETTERS)
    task.layout = WaitsOnA(format=LETTERS)
    assert_decodes_plainly(task, [Offset(1) & KeyIn("a")])
    task = Scramble(LETTERS)
    task.place = lambda tokens, shape: WaitsOnA(format=LETTERS).locate(tokens)
    assert_decodes_plainly(task, [Offset(1) & KeyIn("a")])


@pytest.mark.parametrize(("part", "kind"), [("embedder", Smearing), ("prior", HidesA)])
def test_a_users_own_module_is_decoded_plainly(part, kind):
    def change(model):
        getattr(model, part).__class__ = kind

    assert_decodes_plainly(Scramble(LETTERS), [Offset(1) & KeyIn("a")], change)


def test_a_subclass_of_a_relation_gets_its_own_keys_on_the_sparse_path():
    task = Scramble(LETTERS)
    model = random_model(task, [ShiftedBySymbol(1) & KeyIn("a")], 0, hardened=False)
    (group,) = task.prompts(WORDS)
    torch.testing.assert_close(model(group.coordinates, sparse=True), model(group.coordinates, sparse=False))


def test_windows_are_not_cut_out_for_a_relation_of_unknown_reach():
    task = Scramble(LETTERS)
    task.relations = [BeforeAnA()]
    with pytest.raises(RuleboundError, match="may need the whole sequence"):
        collect_contexts(task, [], blind=False)
