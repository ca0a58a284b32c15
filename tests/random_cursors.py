"""Random tasks whose models have hardened cursors, with faults in their moves as well as in their weights.

As in `random_tasks.py`, the readout is right in exactly the contexts that the certifier enumerates.
"""

from contextlib import suppress
from random import Random

import torch
from random_tasks import Outcome, RandomTask, random_format, random_machine

from rulebound import ColumnLayout, Format, ModelSettings, Transformer
from rulebound.certificate.checker import check
from rulebound.certificate.proof import TooManyError, UnsupportedError
from rulebound.nn.cursor_prior import CursorPrior
from rulebound.nn.cursors import JUMP, STEPS
from rulebound.rules.cursors import decoding
from rulebound.rules.cursors.reading import logits_of_contexts
from rulebound.rules.cursors.rule import coded_proof
from rulebound.rules.cursors.task import CodedCursorTask
from rulebound.structure.format import BOUNDARY, EQUALS

FAULTS = ("one context", "noise", "one move", "the start", "random moves")
_MAX_CONTEXTS, _MAX_WIDTH = 300, 160


class ColumnsInStep(RandomTask):
    """Mostly a format that the proof for cursors covers."""

    def __init__(self, random):
        super().__init__(random)
        content = random_format(random).model_dump() | {"spare": 0}
        answer = content["answer"]
        if random.random() < 0.9:
            end = "left" if answer["direction"] == "left-to-right" else "right"
            answer |= {"extra": max(0, answer["extra"]), "scratchpad": False}
            answer |= {"pad_side": {"left": "right", "right": "left"}[end]}
            answer["pad"] = answer["pad"] if random.random() < 0.3 else None
            for field in content["fields"]:
                field |= {"align": end, "size": None, "backwards": False, "may_be_empty": False}
        self.layout = ColumnLayout(format=Format.model_validate(content))
        self.machine = random_machine(random, self.layout.format, random.random() < 0.3)


def follow_fields(cursors, task, random):
    """A cursor for each field that steps along it, and then rests on its mark, jumps away or walks on."""
    format, states = task.form, cursors.states
    marks = [BOUNDARY, *task.separator_ids, EQUALS]
    for table in cursors.parameters():
        table.data.zero_()
    for number, field in enumerate(format.fields):
        step = 1 if format.runs_with_answer(field) else -1
        before, after = marks[number : number + 2][::step]
        cursors.places.data[STEPS.index(-step), before, 0, number] = 4
        cursors.places.data[STEPS.index(0), after, 1, number] = 4
        cursors.bias.data[:, :states, number] = torch.eye(states)
        cursors.bias.data[:, states + STEPS.index(step), number] = 1
        ending = random.choice(["rests", "rests", "jumps", "walks on"])
        if ending == "walks on":
            cursors.around.data[STEPS.index(0), after, :, 1, number] = 4
        else:
            move = JUMP if ending == "jumps" else STEPS.index(0)
            cursors.around.data[STEPS.index(0), after, :, states + move, number] = 4


def plant(fault, cursors, random):
    tables = {"one move": random.choice([cursors.around, cursors.around, cursors.written]), "the start": cursors.places}
    if fault in tables:
        entries = tables[fault].data.view(-1)
        entries[random.sample(range(len(entries)), 3)] = 6.0
    if fault == "random moves":
        for table in (cursors.around, cursors.bias, cursors.written):
            table.data[..., random.randrange(cursors.count)].normal_(std=0.5)


def try_task(seed):
    random = Random(f"random cursors/{seed}")
    torch.manual_seed(seed)
    coded = ColumnsInStep(random)
    task, count = CodedCursorTask(coded), len(coded.layout.format.fields)
    prior = CursorPrior(len(task.vocabulary), heads=3 * count, states=2)
    fault = random.choice([None] * 5 + list(FAULTS))
    follow_fields(prior.cursors, task, random)
    plant(fault, prior.cursors, random)
    prior.cursors.harden_()
    prior.open[0, :, 0] = torch.tensor([random.random() < chance for chance in (0.97, 0.3, 0.3) * count])
    prior.backwards.fill_((coded.layout.format.answer.direction == "right-to-left") != (random.random() < 0.03))

    def build(width):
        sizes = {"width": width, "feed_forward": width, "heads": 3 * count, "head_width": 8}
        settings = ModelSettings(**sizes, null_key=True, sharpness=float(seed % 2), readout_scale=3.0)
        return Transformer(settings, *task.make_ends(settings), prior=prior).double().eval()

    model = build(16)
    task = task.for_model(model)
    proof, errors, suspects = coded_proof(task, coded.machine), _decoding_errors(model, task, coded, random), []
    with suppress(UnsupportedError, TooManyError):
        proof.check_covered(model)
        cases = proof.cases(model, _MAX_CONTEXTS)
        proof.cases = lambda model, limit: cases  # they depend on the cursors alone
        if missed := proof.second_check(model, cases, 1e-6).fault:
            errors.append(f"the enumeration is incomplete: {missed}")
        model, targets = build(min(len(cases.targets) + 16, _MAX_WIDTH)), cases.targets.clone()
        if fault == "one context":
            case = random.randrange(len(targets))
            targets[case] = (targets[case] + 1) % len(task.vocabulary)
            suspects = proof.witnesses(cases, [case])
        _fit_readout(model, cases.contexts, targets)
        if fault == "noise":
            model.readout.weight.data += torch.randn_like(model.readout.weight) * 10 ** random.uniform(-1.5, 0)
    certificate, _ = check(proof, model, _MAX_CONTEXTS)
    tried = []
    if certificate.certified:
        shapes = [[random.choice([1, 2, 3, 4, 5, 6, 7, 8, 13, 30, 70]) for _ in range(3)] for _ in range(20)]
        tried = [*suspects, *filter(None, (coded.problem(random, shape) for shape in shapes for _ in range(2)))]
        answers = task.predict(model, [example.input for example in tried])
        wrong = [example for example, answer in zip(tried, answers, strict=True) if answer != example.output]
        errors += [f"certified, but wrong on {example.input}" for example in wrong[:1]]
    if (text := certificate.counterexample) and task.predict(model, [text]) == [coded.machine.answer(task.form, text)]:
        errors.append(f"refuted, but right on {text}")
    return Outcome(certificate.status, fault, len(tried), [f"cursor task {seed}: {error}" for error in errors])


@torch.no_grad()
def _fit_readout(model, contexts, targets):
    readout, model.readout = model.readout, torch.nn.Identity()
    wanted = torch.nn.functional.one_hot(targets, readout.out_features).double()
    fitted = torch.linalg.lstsq(logits_of_contexts(model, contexts), wanted, rcond=1e-9, driver="gelsd")
    readout.weight.data[:] = fitted.solution.T
    model.readout = readout


def _decoding_errors(model, task, coded, random):
    """Compared on random weights, whose answers depend on all that they see."""
    format = coded.layout.format
    text = format.join([random.choices(field.symbols, k=field.size or random.randint(1, 4)) for field in format.fields])
    prompt, length = task.encode(text)
    (fast,) = decoding.write(model, [prompt], [task.room(length)])
    return [] if fast == task.write_plainly(model, prompt) else [f"fast decoding differs from plain on {text}"]
