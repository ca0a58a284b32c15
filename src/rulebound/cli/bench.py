from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import AsJson
from rulebound.cli.output import say, say_json, say_table

_NAMES = "training, target, compile, stack, decoding, pointer, peer-decoding, attention, prior, psl or audit"


def bench(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help=f"{_NAMES}. Without one, run them all.")] = None,
    data: Annotated[Path | None, typer.Option(help="For psl: a file of one-shot templatic problems.")] = None,
    as_json: AsJson = False,
    device: Annotated[str, typer.Option(help="cpu, or cuda for training, schedule and stack.")] = "cpu",
) -> None:
    """Time the fast paths against their references and other libraries."""
    results = rulebound.bench(name, data=data, device=device)
    if as_json:
        say_json(results)
        return
    for benchmark, cases in results.items():
        say(benchmark)
        say_table(
            ["case", "figure", "value"],
            ([case, figure, value] for case, figures in cases.items() for figure, value in figures.items()),
        )
