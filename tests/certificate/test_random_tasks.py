from collections import Counter, defaultdict
from random import Random

import pydantic
import random_cursors
from random_tasks import RandomTask, try_task
from sampling import cases

from rulebound import Answer, ColumnLayout, Field, Format
from rulebound.structure.relation import RELATIONS


def test_no_certified_model_is_wrong_and_fast_decoding_is_plain_decoding():
    outcomes = [try_task(seed) for seed in range(100)]
    assert [error for outcome in outcomes for error in outcome.errors] == []
    statuses = Counter(outcome.status for outcome in outcomes)
    assert min(statuses["certified"], statuses["refuted"]) >= 20
    assert sum(outcome.tried for outcome in outcomes) >= 500
    assert not any(outcome.status == "certified" and outcome.fault == "one context" for outcome in outcomes)


def test_no_certified_cursors_are_wrong_and_no_context_of_theirs_is_overlooked():
    outcomes = [random_cursors.try_task(seed) for seed in range(cases(16, 100))]
    assert [error for outcome in outcomes for error in outcome.errors] == []
    assert {"certified", "refuted"} <= {outcome.status for outcome in outcomes}
    assert not any(outcome.status == "certified" and outcome.fault == "one context" for outcome in outcomes)


def test_the_random_tasks_vary_every_option_of_the_formats_and_relations():
    values = defaultdict(set)

    def note(settings):
        for name in type(settings).model_fields:
            value = getattr(settings, name)
            values[type(settings), name].add(repr(value))
            for part in value if isinstance(value, tuple) else (value,):
                if isinstance(part, pydantic.BaseModel):
                    note(part)

    for seed in range(2000):
        task = RandomTask(Random(f"random task/{seed}"))
        for settings in (task.layout, *task.relations):
            note(settings)
    bundled = [kind for kind in RELATIONS.values() if kind.__module__.startswith("rulebound.")]
    kinds = (Field, Answer, Format, ColumnLayout, *(kind for kind in bundled if "kind" in kind.model_fields))
    options = [(kind, name) for kind in kinds for name in kind.model_fields if name not in ("kind", "name")]
    assert {kind for kind, _ in values} == set(kinds)
    assert [option for option in options if len(values[option]) < 2] == []
