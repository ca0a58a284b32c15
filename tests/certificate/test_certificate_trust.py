"""What keeps a certificate from being false: the list of what is covered, the second check, and withdrawal."""

import copy
import os
import subprocess
import sys
from dataclasses import replace
from string import ascii_uppercase

import pytest
import torch
from helpers import ROOT, random_model
from random_tasks import fit_readout

import rulebound
from rulebound import (
    Answer,
    Certificate,
    ColumnLayout,
    ColumnTask,
    Example,
    Field,
    Format,
    KeyAt,
    KeyIn,
    Machine,
    Offset,
    Prior,
    QueryIn,
    Transformer,
)
from rulebound.certificate import columns, coverage
from rulebound.certificate import receptive_field as window
from rulebound.certificate.checker import check
from rulebound.certificate.columns import ColumnProof
from rulebound.certificate.fingerprint import machine_fingerprint
from rulebound.certificate.validity import withdraw_if_contradicted, withdraw_if_stale
from rulebound.decoding.contexts import Contexts
from rulebound.nn.transformer import Block, TokenEmbedder
from rulebound.tasks.arithmetic.addition import Addition, add_column

BITS = ("0", "1")
ABOVE = KeyIn("a") & Offset(1)
WIDE = {"width": 96, "feed_forward": 96, "embed_segments": True}


class Flip(ColumnTask):
    layout = ColumnLayout(format=Format(fields=[Field(name="a", symbols=BITS)], answer=Answer(symbols=BITS)))
    machine = Machine(0, lambda state, column: (0, "10"[int(column[0])]))
    relations = (ABOVE,)

    def draw(self, random, length):
        text = "".join(random.choices(BITS, k=length))
        return Example(text, text.translate(str.maketrans("01", "10")))


def fitted(task, **settings):
    """A model that is right in the contexts that the certifier enumerates, and arbitrary in any other."""
    model = random_model(task, task.relations, 0, hardened=False, **WIDE, **settings)
    cases = ColumnProof(task).cases(model)
    fit_readout(model, task, cases, cases.targets)
    return model


def certify(task, model):
    return check(ColumnProof(task), model)[0]


def shown_of(stored, model, task):
    return withdraw_if_stale(stored, [ColumnProof(task)], model, task)


@pytest.fixture
def flip():
    """A task, a model that is right, and its certificate."""
    task = Flip()
    model = fitted(task)
    certificate = certify(task, model)
    assert certificate.certified
    return task, model, certificate


def subclassed(settings):
    """The same settings, as an instance of a user's subclass."""
    mine = type("Mine", (type(settings),), {"__module__": __name__})
    return mine(**{name: getattr(settings, name) for name in type(settings).model_fields})


def with_format(task, **changes):
    task.layout = task.layout.model_copy(update={"format": task.layout.format.model_copy(update=changes)})


def become_subclass(module, kind):
    assert type(module) is kind
    module.__class__ = type("Mine", (kind,), {})


def with_relation(model, relation):
    model.prior = Prior([relation.named("relation 0")], model.settings.heads).double()


SUBCLASSES = {
    "layout": lambda task, model: setattr(task, "layout", subclassed(task.layout)),
    "format": lambda task, model: setattr(task, "layout", ColumnLayout(format=subclassed(task.layout.format))),
    "field": lambda task, model: with_format(task, fields=(subclassed(task.layout.format.fields[0]),)),
    "answer": lambda task, model: with_format(task, answer=subclassed(task.layout.format.answer)),
    "relation": lambda task, model: with_relation(model, subclassed(ABOVE)),
    "part of a relation": lambda task, model: with_relation(model, KeyIn("a") & subclassed(Offset(1))),
    "machine": lambda task, model: setattr(task, "machine", type("Mine", (Machine,), {})(0, task.machine.step)),
    "settings": lambda task, model: setattr(model, "settings", subclassed(model.settings)),
    "prior": lambda task, model: become_subclass(model.prior, Prior),
    "model": lambda task, model: become_subclass(model, Transformer),
    "block": lambda task, model: become_subclass(model.blocks[0], Block),
    "embedder": lambda task, model: become_subclass(model.embedder, TokenEmbedder),
    "readout": lambda task, model: become_subclass(model.readout, torch.nn.Linear),
    "hook": lambda task, model: model.blocks[0].register_forward_hook(lambda *_: None),
}


@pytest.mark.parametrize("part", SUBCLASSES)
def test_a_users_subclass_is_unsupported_and_inherits_no_certificate(flip, part):
    task, model, stored = flip
    SUBCLASSES[part](task, model)
    assert certify(task, model).status == "unsupported"
    assert not shown_of(stored, model, task).certified


@pytest.mark.parametrize("step", ["encode", "locate", "batch", "room", "place", "prompts", "write", "read", "predict"])
@pytest.mark.parametrize("where", ["class", "instance"])
def test_a_task_that_changes_the_way_from_text_to_answer_is_unsupported(flip, step, where):
    task = type("Mine", (Flip,), {})()
    setattr(type(task) if where == "class" else task, step, lambda *arguments: None)
    certificate = certify(task, flip[1])
    assert certificate.status == "unsupported"
    assert f"`{step}`" in certificate.reason


def test_a_target_that_is_not_the_machines_trace_is_unsupported():
    task = Flip()
    task.target = lambda example, shape: Flip.target(task, Example(example.input, example.input), shape)
    certificate = certify(task, random_model(task, task.relations, 0))
    assert certificate.status == "unsupported"
    assert "not what its machine writes" in certificate.reason


@pytest.mark.parametrize("kind", [Field, Answer, Format, ColumnLayout, Offset, KeyIn, rulebound.ModelSettings])
def test_a_new_option_is_unsupported_until_it_is_listed(flip, kind, monkeypatch):
    task, model, _ = flip
    added = {**kind.model_fields, "novelty": next(iter(kind.model_fields.values()))}
    monkeypatch.setattr(kind, "__pydantic_fields__", added)
    certificate = certify(task, model)
    assert certificate.status == "unsupported"
    assert f"{kind.__name__}.novelty" in certificate.reason


def test_a_new_value_of_an_option_is_unsupported(flip):
    task, model, _ = flip
    with_format(task, fields=(task.layout.format.fields[0].model_copy(update={"align": "centre"}),))
    assert "Field.align to 'centre'" in certify(task, model).reason


def test_the_list_names_the_options_that_exist():
    assert {kind: set(options) for kind, options in coverage.OPTIONS.items()} == {
        kind: set(kind.model_fields) for kind in coverage.OPTIONS
    }


def test_a_format_whose_text_loses_symbols_is_unsupported():
    """With a prefix, white space at the text's end is stripped, even where it is a symbol."""
    task = Flip()
    task.layout = ColumnLayout(
        format=Format(fields=[Field(name="a", symbols=("0", "1", " "))], prefix=">", answer=Answer(symbols=BITS))
    )
    task.machine = Machine(0, lambda state, column: (0, "1" if column[0] == "0" else "0"))
    certificate = certify(task, random_model(task, task.relations, 0))
    assert certificate.status == "unsupported"
    assert "does not read" in certificate.reason


class Masked(ColumnTask):
    """XOR a number of any length with a mask of 16 bits."""

    layout = ColumnLayout(
        format=Format(
            fields=[
                Field(name="a", symbols=BITS, align="right"),
                Field(name="b", symbols=BITS, align="right", size=16),
            ],
            separators=["^"],
            answer=Answer(symbols=BITS, direction="right-to-left", width_of="a", closed=False),
        )
    )
    window = (0,)
    machine = Machine(0, lambda state, column: (0, str(int(column[0] or 0) ^ int(column[1] or 0))))

    def draw(self, random, length):
        number, mask = ("".join(random.choices(BITS, k=count)) for count in (length, 16))
        return Example(f"{number}^{mask}", f"{int(number, 2) ^ int(mask, 2):0{length}b}"[-length:])


def test_columns_beyond_a_sized_field_are_checked():
    task = Masked()
    model = fitted(task)
    assert certify(task, model).certified
    assert task.predict(model, ["1" * 20 + "^1"]) == ["1" * 19 + "0"]

    # Right wherever the mask reaches, as after training on short numbers, and wrong beyond it.
    cases = ColumnProof(task).cases(model)
    beyond = torch.tensor([cases.origins[source].input.index("^") > 16 for source in cases.sources])
    fit_readout(model, task, cases, cases.targets.masked_fill(beyond, task.vocabulary.index("0")))
    refuted = certify(task, model)
    assert refuted.status == "refuted"
    assert refuted.counterexample.index("^") > 16


class Alphabet(ColumnTask):
    """Write the alphabet and then Z for ever. The last symbol of b is seen from every column."""

    layout = ColumnLayout(
        format=Format(
            fields=[Field(name="a", symbols=("0",)), Field(name="b", symbols=("0",))],
            separators=["+"],
            answer=Answer(symbols=tuple(ascii_uppercase), width_of="a", closed=False),
        ),
        relation_levels=("from_end",),
    )
    machine = Machine(0, lambda count, column: (min(count + 1, 25), ascii_uppercase[count]))
    last = KeyIn("b") & KeyAt(level="from_end", value=1) & QueryIn("answer", "equals")
    relations = (last, KeyIn("opening") & QueryIn("b") & Offset(-3))

    def draw(self, random, length):
        return Example("0" * length + "+0", (ascii_uppercase + "Z" * length)[:length])


def test_a_distant_symbol_may_see_the_opening_token_only_wherever_it_stands():
    task, opening = Alphabet(), KeyIn("opening") & QueryIn("b")
    assert "second window" in certify(task, random_model(task, task.relations, 0, hardened=False, layers=2)).reason

    shadowed = random_model(task, [*task.relations, opening], 0, hardened=False, layers=2)
    shadowed.prior.open[..., 1] = False
    assert "second window" in certify(task, shadowed).reason

    task.relations = (task.last, opening)
    assert certify(task, fitted(task, layers=2)).certified


def test_the_second_check_catches_a_window_that_is_too_small(monkeypatch):
    monkeypatch.setattr(window, "_check_anchors_are_leaves", lambda *_: None)
    task = Alphabet()
    certificate = certify(task, fitted(task, layers=2))
    assert certificate.failing_contexts == 0
    assert not certificate.certified


def test_the_second_check_catches_a_lost_context_even_if_the_model_is_right(flip, monkeypatch):
    collect = columns.collect_cases

    def losing_one(*arguments):
        cases = collect(*arguments)
        return replace(cases, rows=cases.rows[:-1], targets=cases.targets[:-1], sources=cases.sources[:-1])

    monkeypatch.setattr(columns, "collect_cases", losing_one)
    certificate = certify(*flip[:2])
    assert certificate.status == "inconclusive"
    assert "was not enumerated" in certificate.reason


def test_the_second_check_catches_other_logits(flip, monkeypatch):
    logits = Contexts.logits
    monkeypatch.setattr(Contexts, "logits", lambda self, rows: 1.1 * logits(self, rows))
    certificate = certify(*flip[:2])
    assert certificate.status == "inconclusive"
    assert "other logits" in certificate.reason


def test_the_second_check_finds_long_inputs_for_a_machine_that_refuses_most():
    task = Flip()
    task.machine = Machine("1", lambda last, column: None if column[0] == last else (column[0], last))
    task.sample = lambda random, count: []
    lengths = {len(example.input) for trial in columns.column_trials(task) for example in trial.examples}
    assert {1, 40, 120} <= lengths


def test_a_wrong_answer_on_a_test_split_withdraws_the_certificate(flip):
    right = {"train": {"exact_match": 1.0, "count": 1000}}
    assert withdraw_if_contradicted(flip[2], right) is flip[2]
    withdrawn = withdraw_if_contradicted(flip[2], {**right, "length-100": {"exact_match": 0.999, "count": 1000}})
    assert withdrawn.status == "inconclusive"
    assert "length-100" in withdrawn.reason


CHANGES = {
    "weights": lambda task, model: model.readout.weight.data[0, 0].add_(1e-9),
    "precision": lambda task, model: model.float(),
    "layout": lambda task, model: with_format(task, prefix=">"),
    "relations": lambda task, model: setattr(model.prior, "relations", (Offset(1).named("relation 0"),)),
    "settings": lambda task, model: setattr(model, "settings", model.settings.model_copy(update={"sharpness": 2})),
    "machine has changed": lambda task, model: setattr(task, "machine", Machine(0, lambda _, column: (0, column[0]))),
    "no machine": lambda task, model: setattr(task, "machine", None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_stored_certificate_is_shown_only_for_what_it_was_made_for(flip, change):
    task, model, certificate = flip
    stored = Certificate.model_validate_json(certificate.model_dump_json())
    assert shown_of(stored, copy.deepcopy(model), Flip()) is stored
    CHANGES[change](task, model)
    shown = shown_of(stored, model, task)
    assert not shown.certified
    assert change in shown.reason
    assert "rulebound certify" in shown.reason


def test_a_certificate_that_names_no_machine_is_still_shown():
    run = rulebound.load(ROOT / "tests" / "stored" / "run-1")
    stored = Certificate.model_validate({k: v for k, v in run.results["certificate"].items() if k != "certified"})
    assert (stored.certified, stored.machine_sha256) == (True, None)
    assert shown_of(stored, run.model, run.task) is stored


def test_an_early_certificate_of_a_sized_field_is_not_trusted():
    task = Masked()
    model = fitted(task)
    early = certify(task, model).model_copy(update={"machine_sha256": None})
    assert early.certified
    assert not shown_of(early, model, task).certified


def fingerprint(machine):
    return machine_fingerprint(Addition.layout.format, machine, 100_000)


def test_the_fingerprint_follows_what_a_machine_does_and_not_how():
    def with_idle_state(state, column):
        carry, digit = add_column(state[0], column)
        return (carry, not state[1]), digit

    def wrong_once(state, column):
        carry, digit = add_column(state[0], column)
        return (carry, min(state[1] + 1, 31)), "0" if (state, column) == ((1, 30), ("7", "3")) else digit

    plain = fingerprint(Addition.machine)
    assert fingerprint(Machine((0, False), with_idle_state)) == plain
    assert fingerprint(Machine((0, 0), wrong_once)) not in (plain, None)
    assert fingerprint(replace(Addition.machine, accepts=lambda carry: False)) not in (plain, None)


def test_the_fingerprint_is_the_same_in_another_process():
    program = (
        "from rulebound.certificate.fingerprint import machine_fingerprint;"
        "from rulebound.tasks.arithmetic.addition import Addition;"
        "print(machine_fingerprint(Addition.layout.format, Addition.machine, 100_000))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "123"}
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment).stdout
    assert printed.strip() == fingerprint(Addition.machine)
