"""A certificate as data, and the hashes that tie it to one model."""

import hashlib
import json
from typing import Any, Literal

import torch

from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings
from rulebound.tasks.task import Task


class Certificate(Settings):
    """The outcome of `certify`. It holds for the weights, structure and machine with these hashes, in this precision.

    `trials` counts the problems on which the plain forward pass confirmed the enumeration. No logit can be further
    than `rounding_bound` from its exact value, and `rounding_error` is the furthest that one was.
    """

    status: Literal["certified", "refuted", "inconclusive", "unsupported"]
    reason: str
    weights_sha256: str
    structure_sha256: str
    precision: str
    contexts: int = 0
    failing_contexts: int = 0
    min_margin: float | None = None
    required_margin: float | None = None
    rounding_error: float | None = None
    rounding_bound: float | None = None
    counterexample: str | None = None
    expected: str | None = None
    predicted: str | None = None
    machine_sha256: str | None = None
    trials: int = 0

    @property
    def certified(self) -> bool:
        return self.status == "certified"

    def to_dict(self) -> dict[str, Any]:
        return {"certified": self.certified, **self.model_dump()}


def identify(model: Transformer, task: Task) -> dict[str, str]:
    """All that decides a model's answers: its weights, and the layout, relations and settings that they act through."""
    # Settings at their defaults are left out, so that one which a later release adds changes no hash.
    parts = [part.model_dump(exclude_defaults=True) for part in (task.layout, model.settings)]
    parts += [relation.model_dump(exclude_none=True) for relation in (model.prior.relations if model.prior else ())]
    structure = json.dumps(parts, sort_keys=True)
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())
    return {
        "weights_sha256": digest.hexdigest(),
        "structure_sha256": hashlib.sha256(structure.encode()).hexdigest(),
        "precision": str(next(model.parameters()).dtype).removeprefix("torch."),
    }
