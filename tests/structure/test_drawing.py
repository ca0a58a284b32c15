"""Relations that draw themselves."""

from xml.etree import ElementTree

import pytest

from rulebound import Example, KeyAt, KeyIn, Offset, QueryIn, Relation, RuleboundError
from rulebound.tasks.arithmetic.addition import Addition


class Below(Relation):
    level: str = "column"

    def holds(self, query, key):
        return key.level(self.level) < query.level(self.level)

    def describe(self):
        return "<script>\0 & below"


def pairs(svg):
    marked = [one for one in ElementTree.fromstring(svg).iter() if one.get("fill-opacity")]
    return [[int(one.get("y")) // 18, int(one.get("x")) // 18] for one in marked]


def test_a_relation_is_drawn_on_a_given_row_without_its_padding():
    task, relation = Addition(), Offset(1) & KeyIn("a")
    short = Example("57+8", "65")
    drawn = relation.draw(task.locate([short, Example("123+4", "127")]), task.vocabulary)
    assert pairs(drawn) == relation.matrix(task.locate([short]))[0].nonzero().tolist()
    with pytest.raises(RuleboundError, match="limit of 200"):
        relation.draw(task.locate([Example("1" * 99 + "+0", "1" * 99)]))


def test_the_made_up_row_has_the_segments_and_levels_that_a_relation_names():
    relation = QueryIn("answer") & KeyIn("input") & KeyAt(level="depth", value=2)
    assert pairs(relation._repr_svg_()) == [[5, 2], [6, 2], [7, 2]]  # of $123=231$


def test_a_users_relation_is_drawn_or_left_to_its_repr():
    assert "<script>\\x00 & below" in ElementTree.fromstring(Below()._repr_svg_()).itertext()
    assert Below(level="undeclared")._repr_svg_() is None
    assert repr(Offset(1).named("next") & KeyIn("a")) == (
        "AllOf(parts=(Offset(name='next', low=1, high=1), KeyIn(segments=('a',))))"
    )
