"""Safetensors files that carry their own checksum, and reading them with errors that name the file and the tensor."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor, nn

from rulebound.errors import RuleboundError

_CHECKSUM = "rulebound_sha256"
_METADATA = "__metadata__"
_SIZE_BYTES = 8  # a file begins with the size of its header, which is JSON, padded to a multiple of this


def with_checksum(content: bytes) -> bytes:
    """A safetensors file with the hash of its content among its metadata, for `read_tensors` to check.

    The header is written here since the library orders metadata at random, and equal runs should give equal files.
    """
    start = _SIZE_BYTES + int.from_bytes(content[:_SIZE_BYTES], "little")
    header, tensors = json.loads(content[_SIZE_BYTES:start]), memoryview(content)[start:]
    header.setdefault(_METADATA, {})
    digest = hashlib.sha256(_encoded(header))
    digest.update(tensors)
    header[_METADATA][_CHECKSUM] = digest.hexdigest()
    encoded = _encoded(header)
    encoded += b" " * (-len(encoded) % _SIZE_BYTES)
    return len(encoded).to_bytes(_SIZE_BYTES, "little") + encoded + tensors


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and its metadata. One that has a checksum must match it."""
    if not path.is_file():
        raise RuleboundError(f"{path}: the file is missing.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            if metadata.pop(_CHECKSUM, None) is not None:
                _check_sum(path)
            return {name: file.get_tensor(name).clone() for name in file.keys()}, metadata  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise RuleboundError(f"{path}: the file is damaged or cut short ({error}).") from error


def _check_sum(path: Path) -> None:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(_SIZE_BYTES), "little")))
        stored = header.get(_METADATA, {}).pop(_CHECKSUM, None)
        found = hashlib.file_digest(file, lambda: hashlib.sha256(_encoded(header))).hexdigest()
    if found != stored:
        raise RuleboundError(f"{path}: the file is damaged; it does not match its checksum. Restore it from a copy.")


def _encoded(header: dict[str, Any]) -> bytes:
    return json.dumps(header, sort_keys=True, separators=(",", ":")).encode()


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
