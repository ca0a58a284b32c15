import pytest
import torch
from helpers import Scramble, any_relations, formats
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from rulebound import Example, KeyAt, KeyIn, Offset, Other, QueryIn, RuleboundError, SameSymbol
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.pattern import KeyIndex, dense_pattern
from rulebound.structure.relation import StoredRelation
from rulebound.tasks.arithmetic.addition import Addition

ONE_FIELD = Scramble(Format(fields=(Field(name="a", symbols=("0", "1")),), answer=Answer(symbols=("0", "1"))))
MIRRORED = Offset(0, level="from_start", key_level="from_end") & KeyIn("a") & QueryIn("answer")
FIRST_SYMBOL = KeyAt(level="from_start", value=1) & KeyIn("a")


@pytest.mark.parametrize(
    ("relation", "keys"),
    [
        (Offset(0), [1, 5]),
        (Offset(1) & KeyIn("a"), [2]),
        (Offset(high=-1), [0, 4, 8]),
        (Offset(-1, level="position"), [4]),
        (MIRRORED, [3]),
        (FIRST_SYMBOL, [1]),
        (KeyAt(level="from_end", value=1) & KeyIn("a"), [3]),
        (SameSymbol(), [3, 5]),
        (KeyIn("opening") | FIRST_SYMBOL, [0, 1]),
        (KeyIn("a") & ~Offset(0), [2, 3]),
        (QueryIn("a"), []),
    ],
    ids=lambda value: getattr(value, "label", None),
)
def test_keys_of_the_first_answer_symbol(relation, keys):
    coordinates = ONE_FIELD.locate([Example("110", "011")])  # $110=011$
    assert relation.matrix(coordinates)[0, 5].nonzero()[:, 0].tolist() == keys


def test_the_first_match_wins_and_the_rest_is_masked():
    coordinates = ONE_FIELD.locate([Example("110", "011")])
    query = torch.tensor([5])
    relations = [FIRST_SYMBOL, KeyIn("a")]
    assert dense_pattern(relations, coordinates, query, True).relations[0, 0].tolist() == [2, 0, 1, 1, 2, 2, 2, 2, 2]
    relations.append(Other())
    assert dense_pattern(relations, coordinates, query, True).relations[0, 0].tolist() == [2, 0, 1, 1, 2, 2, 3, 3, 3]


@settings(max_examples=300)
@given(formats(), st.lists(st.tuples(any_relations, st.booleans()), min_size=1, max_size=4), st.booleans())
def test_the_index_finds_exactly_the_dense_keys(format, listed, causal):
    relations, wanted = zip(*listed, strict=True)
    task = Scramble(format)
    coordinates = task.locate(task.examples(3, 6))
    queries = coordinates.positions()
    masked = len(relations)
    dense = dense_pattern(relations, coordinates, queries, causal).relations
    dense[~torch.tensor([*wanted, False])[dense]] = masked

    found, keys, _ = KeyIndex(relations, wanted, coordinates, causal).pattern(queries[None])
    assert torch.equal(torch.full_like(dense, masked).scatter_reduce(2, keys, found, "amin"), dense)
    assert torch.equal((found < masked).sum(2), (dense < masked).sum(2))


@pytest.mark.parametrize("relation", [Offset(low=-1, high=1), MIRRORED, FIRST_SYMBOL, KeyIn("opening")])
def test_the_index_does_not_widen_with_length(relation):
    def width(length):
        return KeyIndex([relation], [True], ONE_FIELD.locate([Example("1" * length, "1" * length)]), True).width

    assert width(5) == width(5000) <= 6


@given(any_relations)
def test_a_relation_survives_being_stored(relation):
    adapter = TypeAdapter(StoredRelation)
    named = relation.named("mine")
    assert adapter.validate_json(adapter.dump_json(named)) == named


@pytest.mark.parametrize(("relation", "name"), [(KeyIn("anser"), "answer"), (Offset(0, level="colum"), "column")])
def test_unknown_names_get_a_suggestion(relation, name):
    with pytest.raises(RuleboundError, match=f"Did you mean '{name}'"):
        relation.matrix(Addition().locate([Example("1+2", "3")]))
