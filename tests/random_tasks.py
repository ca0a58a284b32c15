"""Seeded random tasks that try to get a false certificate, or a fast decoding that differs from the plain one.

The readout is solved by least squares to be right in exactly the contexts that the certifier enumerates. In any other
context it is arbitrary, so a context that the certifier overlooks soon gives a wrong answer.

    python tests/random_tasks.py 2000  # and a quarter as many again with cursors
"""

import copy
import sys
from collections import Counter
from contextlib import suppress
from random import Random
from typing import NamedTuple

import torch

from rulebound import (
    AfterSameSymbol,
    Answer,
    ColumnLayout,
    ColumnTask,
    Example,
    Field,
    Format,
    KeyAt,
    KeyIn,
    Machine,
    ModelSettings,
    Offset,
    Other,
    Prior,
    QueryIn,
    RuleboundError,
    SameSymbol,
    Transformer,
)
from rulebound.certificate.checker import check
from rulebound.certificate.columns import ColumnProof
from rulebound.certificate.proof import TooManyError, UnsupportedError
from rulebound.decoding.contexts import Contexts
from rulebound.decoding.greedy import decode, decode_cached, decode_plain
from rulebound.structure.format import BOUNDARY

FAULTS = ("one context", "noise", "swapped outputs")
_MAX_CONTEXTS = 400
_MAX_WIDTH = 200
_NEVER = -1


def random_format(random):
    spaced, answer_spaced = random.random() < 0.2, random.random() < 0.2
    names = "abc"[: random.choice([1, 1, 1, 2, 2, 2, 2, 3])]
    width_of = random.choice(["longest", "longest", "shortest", random.choice(names)])
    fields = []
    for name in names:
        symbols = (("no", "yes") if spaced else ("0", "1"))[: 2 if random.random() < 1.2 / len(names) else 1]
        size = random.randint(1, 6) if random.random() < 0.25 else None
        is_padded = width_of == "longest" and random.random() < (0.1 if size else 0.5)
        fields.append(
            Field(
                name=name,
                symbols=symbols,
                align=random.choice(["left", "right"]),
                mirrored=random.random() < 0.3,
                backwards=random.random() < 0.3,
                pad=random.choice(symbols) if is_padded else None,
                size=size,
                may_be_empty=copy.copy(random).random() > 0.99,  # from a copy, so that it shifts no other draw
            )
        )
    symbols = ("off", "on") if answer_spaced else random.choice([("0", "1"), ("x", "y")])
    answer = Answer(
        symbols=symbols,
        direction=random.choice(["left-to-right", "right-to-left"]),
        width_of=width_of,
        extra=random.choice([0, 0, 0, 1, 2, -1, -2][: 5 if any(field.size for field in fields) else 7]),
        pad=random.choice([None, None, *symbols]),
        pad_side=random.choice(["left", "right"]),
        least=random.choice([1, 1, 2]),
        closed=random.random() < 0.25,
        scratchpad=random.random() < 0.1,
        spaced=answer_spaced,
    )
    return Format(
        fields=fields,
        separators=[random.choice(["+", "*", "by"]) for _ in names[1:]],
        prefix=random.choice(["", "", "f("]),
        suffix=random.choice(["", "", ")"]),
        spaced=spaced,
        answer=answer,
        spare=int(random.random() < 0.03),
    )


def random_machine(random, format, remembers):
    """A table over the column and, if it `remembers`, the symbol written last. Some refuse steps or count columns."""
    seed, symbols = random.random(), format.answer.symbols
    kind = random.choice(["plain"] * 7 + ["refuses", "accepts some", "counts"])
    table = {}

    def step(state, column):
        if (state, column) not in table:
            last, count = state
            bit = Random(f"{seed}/{last}/{column}/{count == 5}").randrange(2)
            following = (bit * remembers, min(count + 1, 5) * (kind == "counts"))
            is_refused = kind == "refuses" and bit and column[0] == format.fields[0].symbols[-1]
            table[state, column] = None if is_refused else (following, symbols[bit])
        return table[state, column]

    return Machine((0, 0), step, lambda state: kind != "accepts some" or state[0] == 0)


def random_relation(random, names, offset, depth=0):
    """Mostly a relation with few keys; sometimes one that the certifier must refuse and fast decoding must heed."""
    segments = random.sample([*names, "answer", "opening", "separator", "equals"], random.randint(1, 2))
    near = offset(random.randint(-3, 2))
    place = KeyAt(level=random.choice(["from_start", "from_end"]), value=random.randint(1, 2))
    anchor = place & KeyIn(random.choice(names))
    beyond = random.choice([Offset(high=random.randint(-3, 0)), Offset(low=random.randint(-2, 2))])
    if not depth and random.random() < 0.25:
        first, second = (random_relation(random, names, offset, 1) for _ in range(2))
        return random.choice([first | second, first & ~second])
    if random.random() < 0.1:
        return random.choice(
            [
                Other(),
                beyond,
                SameSymbol(),
                AfterSameSymbol() & near,
                near & KeyAt(level="token", value=random.randint(2, 5)),
                KeyAt(level="token", value=random.randint(2, 5)),
                Offset(random.randint(-1, 1), level="token"),
                Offset(-1, level="position"),
                Offset(0, level="from_start", key_level="from_end"),
                KeyAt(level="column", value=3),
            ]
        )
    return random.choice(
        [
            near & KeyIn(*segments),
            near & KeyIn(*segments),
            near & QueryIn(*segments),
            near & place,
            near & ~place & KeyIn(random.choice(names)),
            Offset(low=-1, high=0, key_level="column") & KeyIn(*segments),
            KeyIn(random.choice(["opening", "separator", "equals"])),
            KeyIn("opening") & random.choice([near, beyond]),
            anchor,
            anchor & QueryIn("answer", "equals"),
            anchor & QueryIn("answer", "equals") & beyond,
        ]
    )


class RandomTask(ColumnTask):
    def __init__(self, random):
        super().__init__()
        format = random_format(random)
        names = [field.name for field in format.fields]
        descending = random.random() < 0.15
        levels = ("descending", "column") if descending else ("column",)
        places = ("from_start", "from_end")
        if random.random() < 0.5:
            self.layout = ColumnLayout(format=format, levels=levels, relation_levels=places)
        else:
            self.layout = ColumnLayout(format=format, levels=levels + places)
        remembers = random.random() < 0.3
        self.machine = random_machine(random, format, remembers)

        def offset(step):
            return Offset(-step, level="descending") if descending else Offset(step)

        asking = QueryIn("answer", "equals")
        relations = [KeyIn(name) & offset(1) & asking for name in names]
        relations += [KeyIn("answer") & offset(0)] * remembers
        for _ in range(random.choice([0, 1, 1, 2])):
            place = random.choice([0, len(relations), len(relations)])
            relations.insert(place, random_relation(random, names, offset))
        self.relations = [relation.named(f"relation {number}") for number, relation in enumerate(relations)]

    def problem(self, random, lengths):
        """A problem with fields of these lengths, or None if the format or the machine refuses it."""
        format = self.layout.format
        fields = []
        for field, length in zip(format.fields, lengths, strict=False):
            weights = [random.random() ** 3 + 1e-3 for _ in field.symbols]
            fields.append(random.choices(field.symbols, weights, k=min(length, field.size or length)))
        text = format.join(fields)
        with suppress(RuleboundError):
            if (answer := self.machine.answer(format, text)) is not None:
                return Example(text, answer)
        return None

    def draw(self, random, length):
        return self.problem(random, [random.randint(1, length) for _ in range(3)])

    def sample(self, random, count):
        return list(filter(None, [self.draw(random, 5)]))

    def target(self, example, shape):
        format = self.layout.format
        if not format.answer.scratchpad:
            return super().target(example, shape)
        written = self.machine.trace(format, example.input)
        return [*map(format.symbol_ids.get, written), *[BOUNDARY] * format.answer.closed]


def random_settings(random):
    options = {
        "layers": random.choice([1, 1, 1, 2]),
        "heads": random.randint(2, 3),
        "head_width": 8,
        "feed_forward_layers": random.choice([1, 1, 2]),
        "activation": random.choice(["geglu", "gelu", "relu"]),
        "norm": random.choice(["rms", "layer", "none"]),
        "sharpness": random.choice([0.0, 1.0]),
        **{name: random.random() < 0.3 for name in ("null_key", "identity", "blind_queries")},
        **{name: random.random() < 0.7 for name in ("norm_after_attention", "final_norm", "embed_segments")},
    }
    return {**options, "dropout": 0.5 * (options["heads"] == 3)}


def fit_readout(model, task, cases, targets):
    readout, model.readout = model.readout, torch.nn.Identity()
    features = Contexts(model, task.layout.segment_names, cases.widths).logits(cases.rows).double()
    wanted = torch.nn.functional.one_hot(targets, readout.out_features).double()
    readout.weight.data[:] = torch.linalg.lstsq(features, wanted, rcond=1e-9, driver="gelsd").solution.T
    model.readout = readout


class Outcome(NamedTuple):
    """`errors` are the promises that were broken. `tried` counts the inputs put to a certified model."""

    status: str
    fault: str | None
    tried: int
    errors: list[str]


def try_task(seed):
    """Build one task and its model, certify it, and hold the result against decoding."""
    random = Random(f"random task/{seed}")
    torch.manual_seed(seed)
    task, options = RandomTask(random), random_settings(random)
    prior = Prior(task.relations, options["heads"], options["layers"])
    torch.nn.init.normal_(prior.gates, mean=1.0)
    if options["layers"] == 2 and random.random() < 0.5:
        prior.gates.data[0, :, :-1] = -1  # with less to see in the first layer, more deep models have few contexts
    prior.harden_()

    def build(width):
        settings = ModelSettings(width=width, feed_forward=width, readout_scale=3.0, **options)
        return Transformer(settings, *task.make_ends(settings), prior=prior).double()

    model, proof = build(16), ColumnProof(task)
    errors = _decoding_errors(model, task, random)
    fault, suspects = random.choice([None] * 6 + list(FAULTS)), []
    with suppress(UnsupportedError, TooManyError):
        proof.check_covered(model)
        cases = proof.cases(model, _MAX_CONTEXTS)
        model = build(min(len(cases.rows) + 16, _MAX_WIDTH))
        targets = cases.targets.clone()
        outputs = [task.layout.format.symbol_ids[symbol] for symbol in task.layout.format.answer.symbols]
        if fault == "one context":
            case = random.randrange(len(targets))
            targets[case] = outputs[int(targets[case] == outputs[0])]
            suspects = proof.witnesses(cases, [case])
        fit_readout(model, task, cases, targets)
        weight = model.readout.weight.data
        if fault == "noise":
            weight += torch.randn_like(weight) * 10 ** random.uniform(-1.5, 0)
        if fault == "swapped outputs":
            weight[outputs] = weight[outputs[::-1]]
        if random.random() < 0.3:
            model.float()

    certificate, _ = check(proof, model, _MAX_CONTEXTS)
    tried = []
    if certificate.certified:
        shapes = [[random.choice([1, 2, 3, 5, 8, 13, 30, 70]) for _ in range(3)] for _ in range(8)]
        tried = [*suspects, *filter(None, (task.problem(random, shape) for shape in shapes for _ in range(5)))]
        answers = task.predict(model, [example.input for example in tried])
        wrong = [example for example, answer in zip(tried, answers, strict=True) if answer != example.output]
        errors += [f"certified, but wrong on {example.input}" for example in wrong[:1]]
    if certificate.status == "refuted":
        text = certificate.counterexample
        if task.predict(model, [text]) == [task.machine.answer(task.layout.format, text)]:
            errors.append(f"refuted, but right on {text}")
    if "second check failed" in certificate.reason or (certificate.trials and not certificate.certified):
        errors.append(f"only the second check objected: {certificate.reason}")
    return Outcome(certificate.status, fault, len(tried), [f"task {seed}: {error}" for error in errors])


def _decoding_errors(model, task, random):
    """Compared on random weights, whose answers depend on all that they see."""
    format = task.layout.format
    lengths = [field.size or random.randint(3, 7) for field in format.fields]
    fields = list(zip(format.fields, lengths, strict=True))
    texts = [format.join([random.choices(field.symbols, k=length) for field, length in fields]) for _ in range(3)]
    (group,) = task.prompts(texts)
    arguments = (model, group.coordinates, group.prompt_length, _NEVER)
    ways = {
        "the chosen way": decode(*arguments, waves=random.random() < 0.3),
        "the cache": decode_cached(*arguments, sparse=random.random() < 0.7),
    }
    plain = decode_plain(*arguments)
    return [f"{way} differs from plain decoding on {texts}" for way, written in ways.items() if written != plain]


def main(count):
    import random_cursors  # which builds on this file

    torch.set_num_threads(1)
    return _report("relations", try_task, FAULTS, count) | _report(
        "cursors", random_cursors.try_task, random_cursors.FAULTS, count // 4
    )


def _report(kind, try_one, faults, count):
    print(f"Models with {kind}")
    outcomes = []
    for seed in range(count):
        outcomes.append(try_one(seed))
        for error in outcomes[-1].errors:
            print(error, flush=True)
        if (seed + 1) % 100 == 0:
            print(f"{seed + 1:,} tasks", file=sys.stderr)
    for fault in (None, *faults):
        statuses = Counter(outcome.status for outcome in outcomes if outcome.fault == fault)
        print(f"{fault or 'no fault'}: {dict(sorted(statuses.items()))}")
    broken = sum(bool(outcome.errors) for outcome in outcomes)
    print(f"{sum(outcome.tried for outcome in outcomes):,} inputs put to certified models; {broken} tasks with errors")
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
