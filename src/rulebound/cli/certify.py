from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import AsJson, PluginNames, RunPath, TaskName
from rulebound.cli.output import say, say_json


def certify(
    run: RunPath,
    max_contexts: Annotated[int | None, typer.Option(help="Give up beyond this many. [default: 1000000]")] = None,
    rule: Annotated[str | None, typer.Option(metavar="MODULE:NAME", help="Check against this Machine instead.")] = None,
    task: TaskName = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Prove a run right at every length, or find a counterexample.

    A run from a file is checked against the rule that was inferred from its rows.
    """
    certificate = rulebound.load(run, task=task, plugins=plugins).certify(rule=rule, max_contexts=max_contexts)
    if as_json:
        say_json(certificate.to_dict())
    else:
        say(f"{certificate.status}: {certificate.reason}")
        if certificate.min_margin is not None:
            say(f"Contexts checked: {certificate.contexts:,}, of which {certificate.failing_contexts:,} fell short.")
            say(f"Smallest logit margin: {certificate.min_margin:.3g} (required: {certificate.required_margin:.3g}).")
        say(f"Weights: {certificate.precision}, SHA-256 {certificate.weights_sha256}")
    if not certificate.certified:
        raise typer.Exit(1)
