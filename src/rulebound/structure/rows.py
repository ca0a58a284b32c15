"""Many problems of one shape as tokens at once. `Format.encode_prompt` and `encode_answer` are the reference."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from rulebound.structure.coordinates import Coordinates
from rulebound.structure.format import BOUNDARY, EQUALS
from rulebound.structure.layouts.columns import ColumnLayout

_MAX_SHAPES = 256  # whose coordinates are kept; then all are forgotten, which bounds memory


class RowEncoder:
    """Encodes problems together, and works out the coordinates of each shape of problem only once."""

    def __init__(self, layout: ColumnLayout) -> None:
        self.layout = layout
        self.format = format = layout.format
        self._located: dict[tuple[int, ...], Coordinates] = {}
        symbols = format.symbol_ids
        marks = "".join(("=", *format.separators))
        self.applies = not (
            format.spaced
            or format.answer.spaced
            or format.prefix
            or format.suffix
            or any(symbol.isspace() or symbol in marks for symbol in symbols)
        )
        if self.applies:
            groups = (f"({_any_of(field.symbols)}{{{field.size or '1,'}}})" for field in format.fields)
            ends = map(re.escape, (*format.separators, ""))
            self._input = re.compile("".join(group + end for group, end in zip(groups, ends, strict=True)))
            self._outputs = re.compile(f"{_any_of(format.answer.symbols)}*")
            self._ids = np.zeros(max(map(ord, symbols)) + 1, dtype=np.int64)
            self._ids[list(map(ord, symbols))] = list(symbols.values())

    def batch(self, examples: Sequence[tuple[str, str]]) -> tuple[Coordinates, torch.Tensor] | None:
        """What a model reads and what it should write, or None where `encode` gives None."""
        if (encoded := self.encode(examples)) is None:
            return None
        tokens, shape = torch.from_numpy(encoded[0]), encoded[1]
        if shape not in self._located:
            if len(self._located) >= _MAX_SHAPES:
                self._located.clear()
            self._located[shape] = self.layout.locate(tokens[:1].clone())[:, :-1]
        one = self._located[shape]
        segments, levels = one.segments.repeat(len(tokens), 1), one.levels.repeat(len(tokens), 1, 1)
        written = self.format.width(shape) + self.format.answer.closed
        return replace(one, tokens=tokens[:, :-1], segments=segments, levels=levels), tokens[:, -written:].clone()

    def encode(self, examples: Sequence[tuple[str, str]]) -> tuple[np.ndarray, tuple[int, ...]] | None:
        """Whole rows and their fields' lengths; or None if shapes differ, or anything needs the reference's care."""
        if not self.applies:
            return None
        format, answer = self.format, self.format.answer
        inputs, outputs = zip(*examples, strict=True)
        rows = [match.groups() for match in map(self._input.fullmatch, inputs) if match]
        if len(rows) < len(inputs) or not all(outputs) or not self._outputs.fullmatch("".join(outputs)):
            return None
        longest = {max(map(len, row)) + format.spare for row in rows}
        ends = [*(format.marks.index(separator, EQUALS + 1) for separator in format.separators), EQUALS]
        parts: list[np.ndarray | int] = [BOUNDARY]
        shape: list[int] = []
        for field, texts, end in zip(format.fields, zip(*rows, strict=True), ends, strict=True):
            lengths = set(map(len, texts)) if field.pad is None else longest
            if len(lengths) > 1:
                return None
            shape += lengths
            parts += [self._block(texts, shape[-1], field.pad, field.pad_side, field.backwards), end]
        width = format.width(shape)
        if max(map(len, outputs)) > width or (answer.pad is None and min(map(len, outputs)) < width):
            return None
        parts.append(self._block(outputs, width, answer.pad, answer.pad_side, answer.direction == "right-to-left"))
        if answer.closed:
            parts.append(BOUNDARY)
        blocks = [np.full((len(rows), 1), part) if isinstance(part, int) else part for part in parts]
        return np.concatenate(blocks, 1), tuple(shape)

    def _block(self, texts: Sequence[str], length: int, pad: str | None, side: str, backwards: bool) -> np.ndarray:
        if pad is not None:
            fill = str.rjust if side == "left" else str.ljust
            texts = [fill(text, length, pad) for text in texts]
        codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        return self._ids[codes].reshape(-1, length)[:, :: -1 if backwards else 1]


def _any_of(symbols: Sequence[str]) -> str:
    return f"[{''.join(map(re.escape, symbols))}]"
