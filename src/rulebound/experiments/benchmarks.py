"""Benchmarks: each sets a fast path beside its reference in one process, and checks that they agree."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rulebound.analysis.evaluation import draw_split
from rulebound.errors import RuleboundError, quote
from rulebound.nn.decoding import decode_cached
from rulebound.settings import suggest
from rulebound.structure.format import BOUNDARY
from rulebound.tasks.columns import ColumnTask
from rulebound.training.folder import Config
from rulebound.training.recipe import bundled_recipe
from rulebound.training.run import threads, train_run

Result = TypeVar("Result")


def timed(work: Callable[[], Result], repeats: int = 3) -> tuple[float, Result]:
    """The least CPU time of a few repeats, and the result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def decoding() -> dict[str, Any]:
    """Decoding by remembered contexts, against sparse, cached, token-by-token decoding. Both go from text to text."""
    recipe = bundled_recipe("addition").updated({"evaluation.lengths": [10]})
    with tempfile.TemporaryDirectory() as folder:
        run = train_run(Config.new(recipe, 100), Path(folder))
    task = run.task
    assert isinstance(task, ColumnTask)

    def token_by_token(text: str) -> str:
        (group,) = task.prompts([text])
        (tokens,) = decode_cached(run.model, group.coordinates, group.prompt_length, BOUNDARY, sparse=True)
        return task.layout.format.decode_answer(tokens, group.width)

    figures: dict[str, Any] = {}
    for family in ("length", "carry-chain"):
        seconds = {}
        right = True
        for split in task.splits([10_000, 100_000, 1_000_000]):
            if split.family == family:
                (example,) = draw_split(split, 1, 0)
                # Nothing is remembered from one call to the next, so every repeat starts cold.
                seconds[split.length], answer = timed(partial(run.predict, example.input))
                right &= answer == example.output
                if split.length == 10_000:
                    reference, expected = timed(partial(token_by_token, example.input), repeats=2)
                    right &= answer == expected
        figures["random digits" if family == "length" else "one carry chain"] = {
            **{f"seconds_at_{length}": value for length, value in seconds.items()},
            "token_by_token_seconds_at_10000": reference,
            "speed_up_at_10000": reference / seconds[10_000],
            "growth_10000_to_100000": seconds[100_000] / seconds[10_000],
            "growth_100000_to_1000000": seconds[1_000_000] / seconds[100_000],
            "all_right": right,
        }
    return figures


BENCHMARKS: dict[str, Callable[[], dict[str, Any]]] = {"decoding": decoding}


def run_benchmark(name: str) -> dict[str, Any]:
    if name not in BENCHMARKS:
        raise RuleboundError(f"There is no benchmark named {quote(name)}.{suggest(name, BENCHMARKS)}")
    with threads(1):
        return BENCHMARKS[name]()
