"""A checkpoint's embedding matrices, read a few rows at a time, and token ids as users write them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from rulebound.errors import RuleboundError, quote
from rulebound.nn.symbols import row_number
from rulebound.pretrained.sources import Source

_INPUT = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|shared|tok_embeddings|embeddings)\.weight$")
_OUTPUT = re.compile(r"(^|\.)(lm_head|embed_out|predictions\.decoder|lm_head\.decoder|vocab_projector)\.weight$")
_TYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_ENTRIES_PER_CHUNK = 2**21  # 8 MiB in float32, whatever the size of the matrix


@dataclass(frozen=True)
class Matrix:
    """Where a tensor lies in a safetensors file. Plain reads keep only the current rows in memory."""

    name: str
    path: Path
    start: int
    rows: int
    width: int
    dtype: torch.dtype

    def offset(self, row: int) -> int:
        return self.start + row * self.width * self.dtype.itemsize

    def read(self, ids: Sequence[int]) -> Tensor:
        """These rows, in float32."""
        rows = torch.empty(len(ids), self.width, dtype=self.dtype)
        memory = rows.view(torch.uint8).numpy()
        pieces = [(ids[0], memory)] if isinstance(ids, range) and ids else zip(ids, memory, strict=True)
        with self.path.open("rb") as file:
            for row, room in pieces:
                file.seek(self.offset(row))
                file.readinto(room.data)
        return rows.float()

    def chunks(self, ids: Sequence[int] | None = None) -> Iterator[tuple[Sequence[int], Tensor]]:
        ids = range(self.rows) if ids is None else ids
        size = max(1, _ENTRIES_PER_CHUNK // self.width)
        for start in range(0, len(ids), size):
            yield ids[start : start + size], self.read(ids[start : start + size])


def find_matrices(source: Source) -> dict[str, list[Matrix]]:
    """The `tied` matrix, or the `input` and the `output` one, each with any copies of it that the files hold."""
    names = source.shards or {}
    files = (
        {names[name] for name in names if _INPUT.search(name) or _OUTPUT.search(name)} if names else {source.weights}
    )
    found = [matrix for file in sorted(files) for matrix in _embeddings_in(source.shard(file))]
    inputs = sorted((one for one in found if _INPUT.search(one.name)), key=lambda one: (-one.rows, -one.width))
    if not inputs:
        kind = source.config.get("model_type", "this architecture")
        raise RuleboundError(f"{source.name}: it has no tensor of token embeddings, so {kind} is not supported.")
    first = inputs[0]
    if first.rows < 2:
        raise RuleboundError(f"{source.name}: {first.name} has fewer than two rows.")
    sample = range(0, first.rows, max(1, first.rows // 64))
    alike = [one for one in found if (one.rows, one.width) == (first.rows, first.width)]
    copies = [one for one in alike if one == first or torch.equal(one.read(list(sample)), first.read(list(sample)))]
    outputs = [one for one in found if _OUTPUT.search(one.name) and one.rows == first.rows]
    if outputs and (outputs[0] not in copies or source.config.get("tie_word_embeddings") is False):
        return {"input": [one for one in copies if one not in outputs], "output": outputs}
    return {"input" if source.config.get("tie_word_embeddings") is False else "tied": copies}


def _embeddings_in(path: Path) -> Iterator[Matrix]:
    try:
        with safetensors.safe_open(path, "np"):  # checks the header against the file
            pass
    except (safetensors.SafetensorError, OSError) as error:
        raise RuleboundError(f"{path}: the file is damaged or cut short ({error}).") from error
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    for name, entry in header.items():
        if (_INPUT.search(name) or _OUTPUT.search(name)) and len(entry["shape"]) == 2 and all(entry["shape"]):
            if entry["dtype"] not in _TYPES:
                raise RuleboundError(f"{path}: {name} is quantised, as {entry['dtype']}. Use the original model.")
            rows, width = entry["shape"]
            yield Matrix(name, path, 8 + size + entry["data_offsets"][0], rows, width, _TYPES[entry["dtype"]])


def read_ids(ids: str | Iterable[int], rows: int) -> list[int]:
    """Distinct ids in order, from numbers or from text such as `5,7-16`."""
    spans = []
    if isinstance(ids, str):
        for part in ids.strip().removesuffix(",").split(","):
            span = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
            if span is None or int(span[1]) > int(span[2] or span[1]):
                raise RuleboundError(f"--ids: {quote(part)} is neither an id nor a rising range. Write them as 5,7-16.")
            spans.append((int(span[1]), int(span[2] or span[1])))
    else:
        spans = [(row, row) for row in map(row_number, ids)]
    if not spans:
        raise RuleboundError("Name at least one id.")
    for row in (row for span in spans for row in span):
        if not 0 <= row < rows:
            raise RuleboundError(f"The id {row} is out of range: the model has rows 0 to {rows - 1}.")
    return sorted({row for low, high in spans for row in range(low, high + 1)})


def write_ids(ids: Sequence[int]) -> str:
    """Ids in order as text that `read_ids` takes."""
    spans: list[list[int]] = []
    for row in ids:
        if spans and spans[-1][1] == row - 1:
            spans[-1][1] = row
        else:
            spans.append([row, row])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
