from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import Assignments, PluginNames, parse_settings
from rulebound.cli.output import say_json


def data(
    task: Annotated[str, typer.Argument(metavar="TASK", help="See `rulebound tasks`.")],
    split: Annotated[str, typer.Option(help="A split's name, such as length-50 or ood_cons_len_7.")] = "train",
    count: Annotated[int, typer.Option(help="How many examples.")] = 10,
    seed: Annotated[int, typer.Option(help="Decides the examples.")] = 0,
    assignments: Assignments = None,
    recipe: Annotated[str, typer.Option(help="Whose format to use.")] = "default",
    plugins: PluginNames = None,
) -> None:
    """Print examples as JSON Lines, with their tokens and position IDs."""
    settings = parse_settings(assignments)
    for record in rulebound.data(
        task, split=split, count=count, seed=seed, settings=settings, recipe=recipe, plugins=plugins
    ):
        say_json(record)
