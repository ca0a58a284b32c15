from pathlib import Path
from typing import Annotated

import typer

import rulebound
from rulebound.cli.options import AsJson, PluginNames, RunPath, TaskName
from rulebound.cli.output import say, say_json


def export(
    run: RunPath,
    to: Annotated[str, typer.Option(help="onnx, or python for a run from a file of examples.")] = "onnx",
    out: Annotated[Path | None, typer.Option(help="The file to write. [default for onnx: RUN/model.onnx]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    task: TaskName = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's model as ONNX, or as one Python module with predict(text)."""
    result = rulebound.export(run, to=to, out=out, overwrite=overwrite, task=task, plugins=plugins)
    if as_json:
        say_json(result)
    elif to == "python":
        say(
            f"Wrote {result['out']}. Its predict(text) agrees with the model on {result['checked_inputs']:,} inputs of "
            f"up to {result['longest_checked']:,} characters."
        )
        say("\n".join(result["notes"]))
    else:
        say(
            f"Wrote {result['out']}, with the inputs {', '.join(result['inputs'])}. At lengths of "
            f"{', '.join(map(str, result['checked_lengths']))} tokens, onnxruntime is within "
            f"{result['max_difference']:.2g} of torch."
        )
