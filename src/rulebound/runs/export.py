"""A run's model as an ONNX file, with coordinates as inputs."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError, first_line, missing_extra
from rulebound.files import write_atomically
from rulebound.nn.transformer import Transformer
from rulebound.runs.run import Run
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.layouts.fixed import FixedLayout
from rulebound.training.devices import threads

_INPUTS = ("tokens", "segments", "levels", "features")
_TOLERANCE = 1e-3  # the runtimes sum in other orders; a wrong graph differs by far more
_MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
_CHECKS = 8  # draws of problems, so that several lengths occur


class _Graph(nn.Module):
    def __init__(self, model: Transformer, example: Coordinates) -> None:
        super().__init__()
        self.model, self.example = model, example

    def forward(self, inputs: dict[str, Any]) -> Tensor:
        return self.model(replace(self.example, **inputs), sparse=False)


def export_run(run: Run, out: Path, overwrite: bool) -> dict[str, Any]:
    """Write the file only once onnxruntime has agreed with torch on other problems than the traced ones."""
    if run.rule is not None:
        with run.naming_errors():
            run.rule.check_graph()
    run.check_unaltered()
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("export", "onnx")
    if out.exists() and not (overwrite and out.is_file() and out.suffix == ".onnx"):
        raise RuleboundError(f"{out}: this exists already. Choose another --out, or pass --overwrite for a .onnx file.")
    if sum(tensor.nbytes for tensor in run.model.state_dict().values()) > _MAX_BYTES:
        raise RuleboundError(f"{run.path}: the model exceeds ONNX's limit of 2 GiB for one file.")
    with threads(1), _quiet():
        samples = [_sample(run, seed) for seed in range(_CHECKS)]
        example = max(samples, key=lambda sample: sample.length)
        graph, traced = _Graph(run.model, example).eval(), _inputs(example)
        fixed = isinstance(run.task.layout, FixedLayout) and not run.model.settings.causal
        batch, length = (
            torch.export.Dim("batch"),
            torch.export.Dim("length", max=getattr(run.model.prior, "length", None)),
        )
        axes = {name: {0: batch} if fixed else {0: batch, 1: length} for name in traced}
        try:
            program = torch.export.export(graph, (traced,), dynamic_shapes=(axes,), strict=False)
            names: dict[str, Any] = {"input_names": list(traced), "output_names": ["outputs"]}
            converted = torch.onnx.export(program, dynamic_shapes=(axes,), verbose=False, **names)
        except Exception as error:  # a user's own parts can stop the exporter in many ways
            reason = first_line(error.__cause__ or error)
            raise RuleboundError(f"{run.path}: torch cannot export this model: {reason}") from error
        assert converted is not None
        proto = converted.model_proto
        for node in proto.graph.node:
            del node.metadata_props[:]  # stack traces, with this machine's paths
        described = {name: getattr(example, name) for name in ("segment_names", "level_names")}
        described |= {"vocabulary": run.task.vocabulary, "layout": run.task.layout.model_dump(mode="json")}
        for key, value in described.items():
            proto.metadata_props.add(key=key, value=json.dumps(value))
        content = proto.SerializeToString()
        checked = [sample[:1, :] for sample in samples] + ([] if fixed else [example[:, : example.length - 1]])
        difference = _difference(content, graph, checked)
    if not difference <= _TOLERANCE:
        raise RuleboundError(f"{run.path}: onnxruntime differs from torch by {difference:.2g}, so nothing was written.")
    write_atomically(out, content)
    lengths = sorted({sample.length for sample in checked})
    return {"out": str(out), "inputs": list(traced), "checked_lengths": lengths, "max_difference": difference}


def _sample(run: Run, seed: int) -> Coordinates:
    task, random = run.task, Random(f"export/{seed}")
    # A file's model may train on single steps, but is used on whole rows.
    whole = task.from_file
    coordinates = (task.batch(task.sample(random, 3)) if whole else task.draw_batch(random, 3)).coordinates
    hints = None if run.model.positions is None else run.model.positions.hints
    return coordinates if hints is None else hints.insert(coordinates)[0]


def _inputs(coordinates: Coordinates) -> dict[str, Tensor]:
    given = {name: getattr(coordinates, name) for name in _INPUTS}
    return {
        name: tensor.clone(memory_format=torch.contiguous_format)
        for name, tensor in given.items()
        if tensor is not None
    }


@torch.no_grad()
def _difference(content: bytes, graph: _Graph, samples: list[Coordinates]) -> float:
    """The largest difference in an output, relative to the largest output if that is above 1."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    differences = []
    for inputs in map(_inputs, samples):
        found = torch.from_numpy(session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})[0])
        expected = graph(inputs)
        size = expected[expected.isfinite()].abs().max().clamp(min=1)
        differences.append((found - expected).masked_fill(found == expected, 0).abs().max() / size)
    return float(torch.stack(differences).max())


@contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
