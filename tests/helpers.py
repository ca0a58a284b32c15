"""Random formats, relations and models, and other things that several test files need."""

from pathlib import Path
from random import Random

import pytest
import torch
from hypothesis import strategies as st

from rulebound import (
    KeyAt,
    KeyIn,
    ModelSettings,
    Offset,
    Other,
    Prior,
    QueryIn,
    RuleboundError,
    SameSymbol,
    Transformer,
)
from rulebound.structure.example import Example
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.tasks.bases.columns import ColumnTask
from rulebound.tasks.machine import Machine

ROOT = Path(__file__).parent.parent
TINY = {"training.steps": 12, "feedback.rounds": 0, "evaluation.lengths": [3], "evaluation.count": 4}


def train_until_interrupted(trainer, steps):
    """As Ctrl-C would, after so many steps."""
    step = trainer.step

    def interrupted(*arguments):
        if trainer.progress.step == steps:
            raise KeyboardInterrupt
        step(*arguments)

    trainer.step = interrupted
    with pytest.raises(KeyboardInterrupt):
        trainer.train()


def shared_case(name):
    path = ROOT.parent / "shared" / "cases" / name
    if not path.exists():
        pytest.skip(f"the reference data {name} is not beside this checkout")
    return path


def as_flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={str(value).lower()}")]


@st.composite
def formats(draw):
    names = "ab"[: draw(st.integers(1, 2))]
    width_of = draw(st.sampled_from(["longest", "longest", "shortest", "a"]))
    fields = tuple(
        Field(
            name=name,
            symbols=("0", "1"),
            align=draw(st.sampled_from(["left", "right"])),
            mirrored=draw(st.booleans()),
            backwards=draw(st.booleans()),
            pad=draw(st.sampled_from([None, "0"])) if width_of == "longest" else None,
        )
        for name in names
    )
    answer = Answer(
        symbols=("0", "1"),
        direction=draw(st.sampled_from(["left-to-right", "right-to-left"])),
        width_of=width_of,
        extra=draw(st.integers(-1, 2)),
        closed=draw(st.booleans()),
    )
    return Format(fields=fields, separators=("+",) * (len(names) - 1), answer=answer)


class Scramble(ColumnTask):
    """An arbitrary two-state rule on any binary format."""

    def __init__(self, format):
        super().__init__()
        self.layout = ColumnLayout(format=format, levels=("column", "from_start", "from_end"))
        self.machine = Machine(0, self.step)

    @staticmethod
    def step(state, column):
        total = state + column.count("1")
        return (total + column.count(None)) % 2, str(total // 2 % 2)

    def draw(self, random, length):
        while True:
            lengths = [random.randint(1, length + 1) for _ in self.layout.format.fields]
            text = "+".join("".join(random.choices("01", k=count)) for count in lengths)
            try:
                return Example(text, self.machine.answer(self.layout.format, text))
            except RuleboundError:  # too short to have an answer
                continue

    def examples(self, count, longest):
        random = Random(0)
        return [self.draw(random, random.randint(1, longest)) for _ in range(count)]


_segments = st.lists(st.sampled_from(["a", "answer", "opening", "separator", "equals"]), min_size=1, max_size=3)
_places = st.builds(KeyAt, level=st.sampled_from(["from_start", "from_end"]), value=st.integers(1, 2))
_near = st.integers(-2, 2).map(Offset)
_filters = st.one_of(
    _segments.map(lambda names: KeyIn(*names)), _segments.map(lambda names: QueryIn(*names)), _places, _near
)

bounded_relations = st.one_of(
    _near,
    st.just(KeyIn("opening")),
    st.just(KeyIn("equals")),
    _places.map(lambda place: place & KeyIn("a") & QueryIn("answer", "equals")),
    st.builds(lambda near, condition: near & condition, _near, _filters),
    st.builds(lambda near, condition: near & ~condition, _near, _filters),
)

any_relations = st.recursive(
    st.one_of(
        _filters,
        st.sampled_from(
            [
                Other(),
                SameSymbol(),
                Offset(high=-2),
                Offset(low=-1, high=2),
                Offset(-1, level="position"),
                Offset(0, level="from_start", key_level="from_end"),
            ]
        ),
    ),
    lambda inner: st.one_of(
        st.builds(lambda first, second: first & second, inner, inner),
        st.builds(lambda first, second: first | second, inner, inner),
        inner.map(lambda relation: ~relation),
    ),
    max_leaves=4,
)


def random_model(task, relations, seed, *, hardened=True, positions=None, **settings):
    """Random weights and gates, in float64 so that paths which agree do so to many digits."""
    torch.manual_seed(seed)
    settings = ModelSettings(**{"width": 8, "head_width": 4, "feed_forward": 8, "readout_scale": 3.0, **settings})
    prior = None
    if relations is not None:
        named = [relation.named(f"relation {number}") for number, relation in enumerate(relations)]
        prior = Prior(named, settings.heads, settings.layers)
        torch.nn.init.normal_(prior.gates, mean=0.3)
        prior = prior.harden() if hardened else prior
    return Transformer(settings, *task.make_ends(settings), prior=prior, positions=positions).double()
