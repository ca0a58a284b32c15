"""Benchmarks: each sets a fast path beside its reference in one process, and checks that they agree."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import torch

from rulebound.decoding.greedy import decode_cached
from rulebound.errors import RuleboundError, RuleboundWarning, quote
from rulebound.experiments.speed.attention import attention, prior
from rulebound.experiments.speed.gpu import ON_A_GPU
from rulebound.experiments.speed.pointer import pointer
from rulebound.experiments.speed.psl import programs
from rulebound.experiments.speed.stacking import stacking
from rulebound.experiments.speed.timing import peak_mib, timed
from rulebound.experiments.speed.training import compiling, decoding_beside_peers, target, training
from rulebound.runs.folder import Config
from rulebound.runs.train_run import train_run
from rulebound.settings import suggest
from rulebound.structure.format import BOUNDARY
from rulebound.tasks.arithmetic.addition import Addition
from rulebound.training.devices import find_device, threads
from rulebound.training.recipe import bundled_recipe


def decoding() -> dict[str, Any]:
    """Decoding by remembered contexts, against sparse, cached, token-by-token decoding. Both go from text to text."""
    recipe = bundled_recipe("addition").updated({"evaluation.lengths": [10]})
    with tempfile.TemporaryDirectory() as folder:
        run = train_run(Config.new(recipe, 100), Path(folder))
    task = Addition(run.task.settings)

    def token_by_token(text: str) -> str:
        (group,) = task.prompts([text])
        (tokens,) = decode_cached(run.model, group.coordinates, group.prompt_length, BOUNDARY, sparse=True)
        return task.read(tokens, group.shape)

    figures: dict[str, Any] = {}
    for title, family in (("random digits", "length"), ("one carry chain", "carry-chain")):
        examples = {length: task.families()[family](Random(0), length) for length in (10_000, 100_000, 1_000_000)}
        # Nothing is remembered from one call to the next, so every call starts cold.
        cases: dict[int | str, Callable[[], str]] = {
            length: partial(run.predict, example.input) for length, example in examples.items()
        }
        cases["reference"] = partial(token_by_token, examples[10_000].input)
        seconds, answers = timed(cases)
        expected = [example.output for example in (*examples.values(), examples[10_000])]
        figures[title] = {
            **{f"seconds_at_{length}": seconds[length] for length in examples},
            "token_by_token_seconds_at_10000": seconds["reference"],
            "speed_up_at_10000": seconds["reference"] / seconds[10_000],
            "growth_10000_to_100000": seconds[100_000] / seconds[10_000],
            "growth_100000_to_1000000": seconds[1_000_000] / seconds[100_000],
            "peak_mib_at_1000000": peak_mib(cases[1_000_000]),
            "all_right": list(answers.values()) == expected,
        }
    return figures


def _audit() -> dict[str, Any]:
    from rulebound.experiments.speed.audit import audit  # needs the extra hf

    return audit()


BENCHMARKS: dict[str, Callable[[], dict[str, Any]]] = {
    "training": training,
    "target": target,
    "compile": compiling,
    "stack": stacking,
    "decoding": decoding,
    "pointer": pointer,
    "peer-decoding": lambda: {"100 digits": decoding_beside_peers()},
    "attention": attention,
    "prior": prior,
    "psl": programs,
    "audit": _audit,
}


def run_benchmarks() -> dict[str, Any]:
    """All that this installation can run."""
    results = {}
    for name in BENCHMARKS:
        try:
            results[name] = run_benchmark(name)
        except RuleboundError as error:
            warnings.warn(f"Left out {name}: {error}", RuleboundWarning, stacklevel=1)
    return results


def run_on_gpu(name: str | None, device: str) -> dict[str, Any]:
    if name is not None and name not in ON_A_GPU:
        raise RuleboundError(f"--device: the benchmarks for a GPU are {', '.join(ON_A_GPU)}, and not {quote(name)}.")
    gpu = find_device(device)
    if gpu.type != "cuda":
        raise RuleboundError(f"--device: benchmarks run on cpu or on a CUDA GPU, and not on {quote(device)}.")
    results = {one: ON_A_GPU[one](gpu) for one in ([name] if name else ON_A_GPU)}
    return {"hardware": {"card": {"name": torch.cuda.get_device_name(gpu), "torch": torch.__version__}}} | results


def run_benchmark(name: str, data: Path | None = None) -> dict[str, Any]:
    if name in ON_A_GPU.keys() - BENCHMARKS.keys():
        raise RuleboundError(f"The benchmark {name} needs --device cuda.")
    if name not in BENCHMARKS:
        raise RuleboundError(f"There is no benchmark named {quote(name)}.{suggest(name, BENCHMARKS)}")
    with threads(1):
        return programs(data) if name == "psl" else BENCHMARKS[name]()
