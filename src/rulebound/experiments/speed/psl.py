"""The PSL back ends beside their plain references."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from rulebound import psl
from rulebound.example_files.reader import read_examples
from rulebound.experiments.speed.timing import peak_mib, timed
from rulebound.psl.backends.dat.dense import DenseDAT
from rulebound.psl.backends.dat.model import DAT
from rulebound.psl.backends.execution import MAX_ROUNDS
from rulebound.psl.backends.reference import interpret
from rulebound.structure.example import Example
from rulebound.tasks.templatic.lexicons import LETTER_PAIRS
from rulebound.tasks.templatic.templates import TemplateSizes

_TOKEN_LIMIT = 64  # room for the continuation of a one-shot problem
_DAT_TOKEN_LIMIT = 32
"""The dense matrices grow with the limit. This one keeps a short prompt's blocks at their least width, 96."""


def programs(data: Path | None = None) -> dict[str, Any]:
    """`parse-gen` runs on the one-shot problems in `data`, or on 16 generated ones."""
    examples = TemplateSizes(LETTER_PAIRS).draw(Random(0), 16) if data is None else list(read_examples(data).values())
    shortest = min(examples, key=lambda example: len(example.input.split()))
    return {"engine": _engine(examples), "dat": _dat(shortest), "long prompts": _growth()}


def _engine(examples: list[Example]) -> dict[str, Any]:
    engine = psl.compile("parse-gen")
    prompts = [example.input for example in examples]

    def naive() -> list[str]:
        runs = (interpret(engine.program, prompt, _TOKEN_LIMIT, MAX_ROUNDS) for prompt in prompts)
        return [" ".join(str(token) for _, token in passes) for passes in runs]

    def fast() -> list[str]:
        return engine.run(prompts, max_new_tokens=_TOKEN_LIMIT)

    seconds, answers = timed({"engine": fast, "naive": naive}, 1)
    return {
        "prompts": len(prompts),
        "seconds_per_prompt": seconds["engine"] / len(prompts),
        "naive_seconds_per_prompt": seconds["naive"] / len(prompts),
        "speed_up": seconds["naive"] / seconds["engine"],
        "peak_mib": peak_mib(fast),
        "all_right": answers["engine"] == answers["naive"] == [example.output for example in examples],
    }


def _dat(example: Example) -> dict[str, Any]:
    model = psl.compile("parse-gen", "dat")
    assert isinstance(model, DAT)
    dense = DenseDAT(model)
    # Writing the matrices out is compilation, so it is done before the clock starts.
    matrices = dense.matrices(example.input, max_new_tokens=_DAT_TOKEN_LIMIT)
    backends = {"sparse": model, "dense": dense}
    cases = {name: partial(one.run, example.input, max_new_tokens=_DAT_TOKEN_LIMIT) for name, one in backends.items()}
    seconds, answers = timed(cases, 1)
    return {
        "prompt_tokens": len(example.input.split()),
        "seconds": seconds["sparse"],
        "dense_seconds": seconds["dense"],
        "speed_up": seconds["dense"] / seconds["sparse"],
        "peak_mib": peak_mib(cases["sparse"]),
        "megabytes": sum(tensor.nbytes for tensor in model.state_dict().values()) / 1e6,
        "dense_megabytes": sum(tensor.nbytes for layer in matrices.values() for tensor in layer.values()) / 1e6,
        "all_right": set(answers.values()) == {example.output},
    }


def _growth() -> dict[str, Any]:
    """Two constituents change places. They grow, so the continuation grows with the prompt."""
    engine = psl.compile("templatic")
    examples = {}
    for length in (1_000, 10_000, 100_000):
        first, second, third, fourth = (" ".join(f"{name}{n}" for n in range(length // 6)) for name in "abcd")
        prompt = f"Q {first} + {second} A {second} - {first} . Q {third} + {fourth} A"
        examples[length] = Example(prompt, f"{fourth} - {third} .")
    cases: dict[int, Callable[[], str]] = {
        length: partial(engine.run, example.input, max_new_tokens=length) for length, example in examples.items()
    }
    seconds, answers = timed(cases)
    return {
        **{f"seconds_at_{length}": seconds[length] for length in examples},
        "growth_1000_to_10000": seconds[10_000] / seconds[1_000],
        "growth_10000_to_100000": seconds[100_000] / seconds[10_000],
        "all_right": all(answers[length] == example.output for length, example in examples.items()),
    }
