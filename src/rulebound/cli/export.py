from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import AsJson, PluginNames, RunPath, TaskName
from rulebound.cli.output import say, say_json


def export(
    run: RunPath,
    out: Annotated[Path | None, typer.Option(help="The file to write. [default: RUN/model.onnx]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    task: TaskName = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's model as ONNX, with coordinates as inputs."""
    result = rulebound.export(run, out=out, overwrite=overwrite, task=task, plugins=plugins)
    if as_json:
        say_json(result)
        return
    say(
        f"Wrote {result['out']}, with the inputs {', '.join(result['inputs'])}. At lengths of "
        f"{', '.join(map(str, result['checked_lengths']))} tokens, onnxruntime is within "
        f"{result['max_difference']:.2g} of torch."
    )
