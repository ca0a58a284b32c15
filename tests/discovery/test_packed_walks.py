"""State merging on arrays against the plain one on strings, and the other fast paths of the searches."""

import gc
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulebound.memory import collector_paused
from rulebound.rules.transducer.search import merging, onward
from rulebound.rules.transducer.search.packed_walks import PackedWalks
from rulebound.rules.transducer.search.stores import NO_STORE, CounterStore, StackStore
from rulebound.rules.transducer.search.walks import Walks

SYMBOLS = "\0\1\2\3\4"
STORES = (
    NO_STORE,
    CounterStore({"\0": 1, "\1": -1}, signed=True),
    CounterStore({"\0": 1, "\1": -1}, signed=False, sees_one=True),
    *(StackStore("\0\2", "\1\3", [(code,) for code in SYMBOLS], afresh) for afresh in (False, True)),
)


def noisy_rows(random, noise, count):
    def text(most):
        return "".join(random.choices(SYMBOLS, k=random.randint(0, most)))

    states = range(random.randint(1, 4))
    table = [{column: (text(2), random.choice(states)) for column in (*SYMBOLS, "")} for _ in states]
    tapes = [text(9) for _ in range(count)]
    return table, [(tape, text(9) if random.random() < noise else merging.run_table(table, 0, tape)) for tape in tapes]


@pytest.mark.parametrize("seed", range(60))
def test_every_step_of_merging_is_the_plain_one(seed, monkeypatch):
    random, store = Random(seed), STORES[seed % len(STORES)]
    tolerance = random.choice([0.0, 0.0, 0.05, 0.15])
    table, rows = noisy_rows(random, tolerance or random.choice([0, 0, 0.01]), random.choice([30, 300, 1500]))
    pairs = [(store.marked(tape), output) for tape, output in rows]
    options = random.choice([{}, {}, {"labels": True}, {"pace": merging.as_early_as_it_can}, {"edges": table}])
    if "edges" in options:
        options = {"edges": [{column: edge for column, edge in own.items() if column != "\4"} for own in table]}

    def history(walks):
        monkeypatch.setattr(merging, "_walks_for", lambda *_: walks)
        merger, steps = merging.StateMerger(pairs[::2], tolerance, store, **options), []
        for later in (pairs[1::2], []):
            for _ in range(40):
                merger.run(max_work=merger.work + 1)
                steps.append((merger.work, merger.done, merger.failed, merger.table()))
            merger.add(later)
        return steps

    assert history(PackedWalks) == history(Walks)


@given(st.lists(st.tuples(st.text("ab", min_size=4, max_size=6), st.text("xy", max_size=40)), min_size=1))
def test_promises_of_all_rows_at_once_are_those_noted_one_by_one(pairs):
    noted = {}
    for pair in pairs:
        onward._note(noted, *pair)
    assert onward._promises_of(pairs) == noted


@pytest.mark.parametrize("is_running", [True, False])
def test_the_collector_is_left_as_it_was_even_after_an_error(is_running):
    (gc.enable if is_running else gc.disable)()
    try:
        with pytest.raises(KeyboardInterrupt), collector_paused():
            assert not gc.isenabled()
            raise KeyboardInterrupt
        assert gc.isenabled() == is_running
    finally:
        gc.enable()
