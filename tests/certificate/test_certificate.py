import json
from random import Random
from string import ascii_letters

import pytest
import safetensors.torch
import torch
from helpers import Scramble, bounded_relations, formats, random_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sampling import cases
from torch.testing import assert_close

from rulebound import Example, KeyAt, KeyIn, Offset, Other, RuleboundError, SameSymbol
from rulebound.certificate.checker import check
from rulebound.certificate.columns import ColumnProof, collect_cases
from rulebound.certificate.problem_graph import ProblemGraph
from rulebound.certificate.proof import UnsupportedError
from rulebound.decoding.contexts import Contexts, row_bytes
from rulebound.nn.positions.schemes import PositionScheme, PositionSettings
from rulebound.structure.format import Answer, Field, Format
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.tasks.machine import Machine


def true_sum(text):
    return str(sum(map(int, text.split("+"))))


def assert_covers(model, task, enumerated, examples):
    """Each context met in the examples was enumerated with the same target, and gives the dense model's logits."""
    met = collect_cases(model, task, examples, enumerated.widths)
    known = set(zip(row_bytes(enumerated.rows), enumerated.targets.tolist(), strict=True))
    assert set(zip(row_bytes(met.rows), met.targets.tolist(), strict=True)) <= known
    contexts = Contexts(model, task.layout.segment_names, enumerated.widths)
    for example in examples[:5]:
        coordinates, targets, _ = task.batch([example])
        count = targets.shape[1]
        positions, frame = contexts.frame(model.key_indexes(coordinates, True), coordinates.positions()[-count:])
        dense = model(coordinates, last=count, sparse=False)[0]
        assert_close(contexts.logits(frame + coordinates.tokens[0, positions]), dense, atol=1e-4, rtol=1e-5)


def test_the_default_adder_is_certified(adder):
    certificate = adder.certify()
    assert certificate.certified
    # 100 first columns; 2 carries in x 100 x 100 inside; 200 before the top column; 2 at the end.
    assert certificate.contexts == 20_302
    assert certificate.min_margin > certificate.required_margin >= 2 * certificate.rounding_bound
    assert certificate.rounding_bound > certificate.rounding_error > 0
    assert certificate.weights_sha256 == adder.results["certificate"]["weights_sha256"]


def test_long_sums_meet_only_enumerated_contexts(adder):
    cases = ColumnProof(adder.task).cases(adder.model)
    assert cases.complete
    random = Random(0)
    examples = [draw(random, length) for length in (300, 1, 2, 3000) for draw in adder.task.families().values()]
    assert_covers(adder.model, adder.task, cases, examples)


@settings(max_examples=cases(25, 50))
@given(formats(), st.lists(bounded_relations, min_size=1, max_size=3), st.integers(1, 2), st.integers(0, 99))
def test_any_format_and_window_is_covered(format, relations, layers, seed):
    task = Scramble(format)
    model = random_model(task, relations, seed, layers=layers, embed_segments=True)
    try:
        ColumnProof(task).check_covered(model)
        cases = ColumnProof(task).cases(model, 4000)
    except UnsupportedError:
        cases = None
    assume(cases and cases.complete)
    assert all(task.machine.answer(format, witness.input) == witness.output for witness in cases.origins[::17])
    assert_covers(model, task, cases, task.examples(20, 16) + task.examples(20, 3))


FIRST, LAST = (KeyAt(level=level, value=1) & KeyIn("b") for level in ("from_start", "from_end"))


@pytest.mark.parametrize("align", cases(["left"], ["left", "right"]))
@pytest.mark.parametrize(
    ("relations", "closed"),
    [
        ([FIRST & KeyAt(level="from_end", value=3)], []),
        ([LAST, FIRST], [0]),
        ([FIRST & ~LAST], []),
        ([FIRST, LAST], []),
    ],
    ids=["at one length", "shadowed", "negated", "both ends"],
)
def test_what_is_seen_of_a_distant_field_may_depend_on_its_length(relations, closed, align):
    """The machine counts further than any window reaches, so no view near the short field can stand in."""
    fields = (Field(name="a", symbols=("0",)), Field(name="b", symbols=("0",), align=align))
    task = Scramble(Format(fields=fields, separators=("+",), answer=Answer(symbols=tuple(ascii_letters[:26]))))
    task.machine = Machine(0, lambda count, column: (min(count + 1, 25), ascii_letters[count]))
    task.sample = lambda random, count: []
    model = random_model(task, relations, 0, hardened=False)
    model.prior.open[..., closed] = False
    cases = ColumnProof(task).cases(model)
    assert cases.complete
    inputs = [f"{'0' * 40}+{'0' * length}" for length in (1, 2, 3, 4, 20)]
    assert_covers(model, task, cases, [Example(text, task.machine.answer(task.layout.format, text)) for text in inputs])


class Fault(torch.nn.Module):
    """A readout that prefers a wrong token when the model is in one particular state."""

    def __init__(self, readout, state, token):
        super().__init__()
        self.readout = readout
        self.register_buffer("state", state)
        self.token = token

    def forward(self, hidden):
        logits = self.readout(hidden)
        logits[..., self.token] += 1000 * ((hidden - self.state).norm(dim=-1) < 1e-4)
        return logits


@pytest.mark.parametrize(
    ("text", "step", "symbol"),
    [("77+77", 0, "5"), ("3885+3885", 2, "1"), ("66+66", 2, "0"), ("5+5", 2, "0"), ("1+1", 1, "$")],
    ids=["first column", "inside", "top column", "never ends", "ends early"],
)
def test_a_fault_in_one_context_is_found(adder, text, step, symbol):
    model, task = adder.model, adder.task
    coordinates, targets, _ = task.batch([Example(text, true_sum(text))])
    readout, model.readout = model.readout, torch.nn.Identity()
    state = model(coordinates, last=targets.shape[1])[0, step].detach()
    model.readout = Fault(readout, state, task.vocabulary.index(symbol))

    certificate = adder.certify()
    assert (certificate.status, certificate.failing_contexts) == ("refuted", 1)
    assert (
        adder.predict(certificate.counterexample, guess=True)
        != true_sum(certificate.counterexample)
        == certificate.expected
    )
    assert adder.predict("20+30") == "50"


DAMAGE = {
    "noise": lambda weights: weights["blocks.0.feed_forward.up.weight"].add_(0.2 * torch.randn(128, 32)),
    "the first column": lambda weights: weights["embedder.tokens.weight"][1].neg_(),
    "the end": lambda weights: weights["readout.weight"][0].zero_(),
    "one digit": lambda weights: weights["embedder.tokens.weight"][10].copy_(weights["embedder.tokens.weight"][11]),
    "a lost gate": lambda weights: weights["prior.open"][0, 1].zero_(),
    "a wide window": lambda weights: (weights["prior.open"][0, 1, 2].fill_(True), weights["prior.gates"].fill_(6)),
    "overflow": lambda weights: weights["readout.weight"].mul_(1e38).clamp_(-3e38, 3e38),
}


@pytest.mark.parametrize("damage", list(DAMAGE)[:: cases(3, 1)])
def test_damaged_weights_are_refuted_by_an_input_that_predict_gets_wrong(adder_copy, command, damage):
    torch.manual_seed(0)
    weights = safetensors.torch.load((adder_copy / "model.safetensors").read_bytes())
    DAMAGE[damage](weights)
    safetensors.torch.save_file(weights, adder_copy / "model.safetensors")
    outcome = command("certify", adder_copy, "--json", "--max-contexts", 50_000)
    certificate = json.loads(outcome.out)
    assert (outcome.code, certificate["certified"], certificate["status"]) == (1, False, "refuted")
    answer = command("predict", adder_copy, certificate["counterexample"], "--guess").out.strip()
    assert answer == certificate["predicted"] != true_sum(certificate["counterexample"])


def test_a_thin_margin_is_inconclusive(adder):
    adder.model.readout.weight.data *= 1e-4
    certificate = adder.certify()
    assert certificate.status == "inconclusive"
    assert 0 < certificate.min_margin < certificate.required_margin
    assert certificate.counterexample is None


def test_too_many_contexts_are_inconclusive(adder):
    certificate = adder.certify(max_contexts=5000)
    assert certificate.status == "inconclusive"
    assert "5,000 contexts" in certificate.reason


def test_a_cast_does_not_inherit_the_certificate(adder):
    stored = adder.results["certificate"]
    adder.model.bfloat16()
    certificate = adder.certify()
    assert (certificate.precision, certificate.certified) == ("bfloat16", False)
    assert certificate.weights_sha256 != stored["weights_sha256"]


@pytest.mark.parametrize(
    ("relations", "settings", "reason"),
    [
        (None, {}, "no prior"),
        ([Offset(0)], {"positions": PositionScheme(PositionSettings(scheme="coupled"), 3, 8)}, "position table"),
        ([Offset(0)], {"causal": False}, "not causal"),
        ([Offset(0), Other()], {}, "more keys the longer"),
        ([Offset(high=-2)], {}, "more keys the longer"),
        ([KeyIn("a")], {}, "more keys the longer"),
        ([SameSymbol()], {}, "compares symbols"),
        ([KeyAt(level="column", value=7)], {}, "absolute position"),
        ([Offset(-30, level="position")], {}, "other than the column"),
        ([Offset(0), KeyAt(level="from_end", value=1) & KeyIn("a")], {"layers": 2}, "second window"),
    ],
)
def test_unbounded_models_are_refused_with_the_reason(relations, settings, reason):
    task = Scramble(Format(fields=(Field(name="a", symbols=("0", "1")),), answer=Answer(symbols=("0", "1"))))
    certificate, _ = check(ColumnProof(task), random_model(task, relations, 0, hardened=False, **settings))
    assert certificate.status == "unsupported"
    assert reason in certificate.reason


def test_a_machine_that_contradicts_its_task_is_an_error(adder):
    task = Addition()
    task.machine = Machine(0, lambda state, column: (0, str(sum(int(cell or 0) for cell in column) % 10)))
    with pytest.raises(RuleboundError, match="its machine gives"):
        check(ColumnProof(task), adder.model)


@given(formats())
def test_a_machine_is_shown_only_columns_that_occur(format):
    def recording(columns):
        return Machine(0, lambda state, column: columns.add(column) or (0, "0"))

    shown, occurring = set(), set()
    ProblemGraph(format, recording(shown), (), 10_000)
    for example in Scramble(format).examples(150, 6):
        recording(occurring).answer(format, example.input)
    assert shown == occurring


def test_a_machine_with_endless_states_is_inconclusive():
    task = Scramble(Format(fields=(Field(name="a", symbols=("0", "1")),), answer=Answer(symbols=("0", "1"))))
    task.machine = Machine(0, lambda count, column: (count + 1, column[0]))
    assert check(ColumnProof(task), random_model(task, [Offset(1)], 0))[0].status == "inconclusive"
