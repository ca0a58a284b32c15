"""Decoding along a pointer, whose time should grow as the length does."""

from functools import partial
from random import Random
from typing import Any

import torch
from torch.nn import functional

from rulebound.decoding.generation import generate, with_room
from rulebound.decoding.greedy import decode_plain
from rulebound.experiments.speed.timing import timed
from rulebound.nn.prior import Prior
from rulebound.nn.readouts import Outputs, make_readout
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import TokenEmbedder, Transformer
from rulebound.structure.format import BOUNDARY
from rulebound.structure.layouts.pointer import FIELD_END, TURN, PointerLayout
from rulebound.structure.relation import KeyIn, Offset

_RIGHT = 3  # the token `>`, which moves the pointer
_LAYOUT = PointerLayout(fields=("text",), vocabulary=tuple("$|=>abcd"), moves={_RIGHT: "right"})
_TRAINED, _PLAIN = 6, 100  # the length in training, and one at which decoding without a cache is still quick
_SHORT, _LONG = 1_000, 10_000  # linear time shows as a ratio of 10


def pointer() -> dict[str, Any]:
    """A model copies a text by writing the symbol under its pointer and then a move, so two tokens for each symbol."""
    model = _trained()
    problems = {length: _problem(Random(0), length) for length in (_PLAIN, _SHORT, _LONG)}
    cases = {
        str(length): partial(generate, model, _LAYOUT, [prompt], BOUNDARY, len(answer))
        for length, (prompt, answer) in problems.items()
    }
    prompt, answer = problems[_PLAIN]
    room = with_room(_LAYOUT, [prompt], len(prompt) + len(answer) - 1)
    seconds, written = timed(
        {**cases, "plain": partial(decode_plain, model, room, len(prompt), BOUNDARY, locate=_LAYOUT.locate)}
    )
    figures = {
        **{f"seconds_at_{length}": seconds[length] for length in cases},
        f"plain_seconds_at_{_PLAIN}": seconds["plain"],
        f"growth_{_SHORT}_to_{_LONG}": seconds[str(_LONG)] / seconds[str(_SHORT)],
        "all_right": list(written.values()) == [[problems[length][1]] for length in (*problems, _PLAIN)],
    }
    return {"copying": figures}


def _problem(random: Random, length: int) -> tuple[list[int], list[int]]:
    """A prompt and its answer."""
    symbols = random.choices(range(_RIGHT + 1, len(_LAYOUT.vocabulary)), k=length)
    answer = [token for symbol in symbols for token in (symbol, _RIGHT)]
    return [BOUNDARY, *symbols, FIELD_END, TURN], [*answer, BOUNDARY]


def _trained() -> Transformer:
    """One hardened layer that sees the symbol under the pointer and the latest move."""
    relations = [KeyIn("text") & Offset(0, level="pointer"), KeyIn("move") & Offset(0, level="step")]
    settings, size = ModelSettings(), len(_LAYOUT.vocabulary)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        prior = Prior(relations, settings.heads, aims=[[relation.label] for relation in relations]).harden()
        ends = TokenEmbedder(size, settings.width), make_readout(settings, Outputs(size))
        model = Transformer(settings, *ends, prior=prior)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
    random = Random(0)
    for _ in range(100):
        problems = [_problem(random, _TRAINED) for _ in range(16)]
        rows = _LAYOUT.locate(torch.tensor([prompt + answer for prompt, answer in problems]))
        count = len(problems[0][1])
        optimiser.zero_grad()
        functional.cross_entropy(model(rows[:, :-1], last=count).mT, rows.tokens[:, -count:]).backward()
        optimiser.step()
    return model
