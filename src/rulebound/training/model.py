"""Building the model that a recipe describes, and moving its weights to and from files."""

from pathlib import Path

import safetensors
import torch
from torch import Tensor

from rulebound.errors import RuleboundError
from rulebound.nn.positions import PositionTable
from rulebound.nn.prior import Prior
from rulebound.nn.transformer import Transformer
from rulebound.tasks.task import Task
from rulebound.training.recipe import Recipe


def build_model(recipe: Recipe, task: Task, seed: int) -> Transformer:
    """A model with random weights that depend on the seed alone. The caller's random state is left as it was."""
    settings = recipe.model
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        prior = None
        if recipe.prior.enabled:
            start = recipe.prior
            prior = Prior(
                task.relations,
                settings.heads,
                settings.layers,
                aims=start.aims,
                strength=start.strength,
                keep=start.keep,
            )
        positions = None
        if recipe.positions.scheme != "none":
            positions = PositionTable(recipe.positions, len(task.layout.level_names), settings.width)
        return Transformer(settings, *task.make_ends(settings), prior=prior, positions=positions)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and its metadata."""
    if not path.is_file():
        raise RuleboundError(f"{path}: the file is missing.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise RuleboundError(f"{path}: the file is damaged or cut short ({error}).") from error


def load_weights(model: Transformer, weights: dict[str, Tensor], path: Path) -> None:
    """Load weights exactly as stored, refusing any that the model would have to cast, drop or make up."""
    expected = model.state_dict()
    for name in sorted({*expected, *weights}):
        wanted, found = (_describe(tensors.get(name)) for tensors in (expected, weights))
        if wanted != found:
            raise RuleboundError(f"{path}: the run's settings make {name!r} {wanted}, but in the file it is {found}.")
        if not weights[name].isfinite().all():
            raise RuleboundError(f"{path}: the tensor {name!r} holds NaN or infinity.")
    model.load_state_dict(weights)


def _describe(tensor: Tensor | None) -> str:
    return "absent" if tensor is None else f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"
