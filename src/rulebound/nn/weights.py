"""Reading weights from safetensors files, with errors that name the file and the tensor."""

from pathlib import Path

import safetensors
from torch import Tensor, nn

from rulebound.errors import RuleboundError


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and its metadata."""
    if not path.is_file():
        raise RuleboundError(f"{path}: the file is missing.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise RuleboundError(f"{path}: the file is damaged or cut short ({error}).") from error


def load_weights(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    """Load weights exactly as stored, refusing any that the model would have to cast, drop or make up."""
    expected = model.state_dict()
    for name in sorted({*expected, *weights}):
        wanted, found = (_describe(tensors.get(name)) for tensors in (expected, weights))
        if wanted != found:
            raise RuleboundError(f"{path}: the stored settings make {name!r} {wanted}, but in the file it is {found}.")
        if not weights[name].isfinite().all():
            raise RuleboundError(f"{path}: the tensor {name!r} holds NaN or infinity.")
    model.load_state_dict(weights)


def _describe(tensor: Tensor | None) -> str:
    return "absent" if tensor is None else f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"
