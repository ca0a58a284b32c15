"""A compiled program on disk: `config.json` with the program and the names of the dimensions, and its weights."""

import os
from pathlib import Path
from typing import Literal, Self

import pydantic
import safetensors.torch
from torch import nn

from rulebound.errors import RuleboundError, quote
from rulebound.files import partial_beside, read_json, read_versioned, remove_atomically, write_atomically, write_json
from rulebound.nn.weights import with_checksum
from rulebound.psl.ir import Mask, Program, Ref
from rulebound.psl.sources import CONFIG, WEIGHTS
from rulebound.settings import Settings

FORMAT_VERSION = 1  # of a compiled folder; counted apart from a run's
MAX_LENGTH = 16_384  # cells of a softmax model, whose attention scores then take 1 GiB


class Sublayer(Settings):
    """A block of the softmax model. Without a `mask` it has no attention."""

    units: int = pydantic.Field(ge=1)
    mask: Mask | None = None
    head_width: int = pydantic.Field(default=0, ge=0)


class StoredSizes(Settings):
    """All that is needed to rebuild a softmax model around its weights, without compiling it again."""

    max_length: int = pydantic.Field(ge=1, le=MAX_LENGTH)
    bits: int = pydantic.Field(ge=1, le=32)
    symbols: tuple[str, ...]
    layers: tuple[tuple[Sublayer, ...], ...]
    stops: tuple[tuple[Sublayer, ...], ...]


class Compiled(Settings):
    format_version: int = FORMAT_VERSION
    backend: Literal["dat", "softmax"]
    dimensions: tuple[str, ...]
    shape: StoredSizes | None = None
    program: Program

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        program = self.program
        writes = [assignment for production in program.productions for assignment in production.assignments]
        used = {*program.roles.values(), *(ref.register for term in program.terms() for ref in term.refs)}
        used |= {one.target for one in writes} | {one.value.register for one in writes if isinstance(one.value, Ref)}
        if unknown := used.difference(program.registers):
            raise ValueError(f"the program uses the undeclared register {quote(min(unknown))}")
        if not program.productions or not {"symbol", "output"} <= program.roles.keys():
            raise ValueError("the program lacks productions, or the roles symbol and output")
        counts = (len(program.productions), len(program.loops))
        if self.backend == "softmax" and (not self.shape or (len(self.shape.layers), len(self.shape.stops)) != counts):
            raise ValueError("the shape does not match the program")
        return self

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / CONFIG
        # A run's versions are counted apart, so the kind of folder comes first.
        if isinstance(content := read_json(path), dict) and "backend" not in content:
            raise RuleboundError(f"{folder}: not a compiled program. For a trained run, use `rulebound predict`.")
        return cls.parse(read_versioned(path, "compiled program", FORMAT_VERSION), str(path))


def save_compiled(description: Compiled, model: nn.Module, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Write the folder beside its place and rename it, so that it is never seen half written."""
    folder = Path(path).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        if not overwrite:
            raise RuleboundError(f"{path}: this exists already. Choose another --out, or pass --overwrite.")
        if not folder.is_dir() or {entry.name for entry in folder.iterdir()} != {CONFIG, WEIGHTS}:
            raise RuleboundError(f"{path}: this holds other things than a compiled program. Choose another --out.")
        Compiled.read(folder)
    content = description.model_dump(mode="json")
    content["program"]["name"] = Path(description.program.name).name
    # A folder cannot be renamed onto another. If a kill comes between the two renames, the old one is kept here.
    previous = folder.with_name(f".{folder.name}.previous")
    with partial_beside(folder) as new:
        write_atomically(new / WEIGHTS, with_checksum(safetensors.torch.save(model.state_dict())))
        write_json(new / CONFIG, content)
        if folder.exists():
            remove_atomically(previous)
            folder.rename(previous)
        new.rename(folder)
    remove_atomically(previous)
