"""Products of small matrices. Torch's cost as much again to call, and use half of an AMD processor's vector."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy import float32, ndarray

from rulebound.compiling import compiled
from rulebound.training.compiled.vectors import (
    FLOATS,
    LANES,
    MATRIX,
    has_wide_registers,
    in_lanes,
    intrinsic,
    times_plus,
)

TILE = 4  # rows of a product that are summed side by side, so that no addition waits for the one before

# Vectors of each of those rows. The sums must fill at most half of the registers, of which AVX2 has a quarter.
_WIDEST = 4 if has_wide_registers() else 1
_STRETCH = 128  # steps along the inner axis at a time, so that a tile's part of `right` stays in the nearest cache


def _tile(rows: int, vectors: int) -> Any:
    """A loop that sums one tile of `left[:, begin:end] @ right[begin:end]` in registers. Unless it `adds`, from 0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, column, begin, end, adds = arguments[3:]
        arrays = [
            (kind, context.make_array(kind)(context, builder, own))
            for kind, own in zip(signature.args, arguments[:3], strict=False)
        ]

        def place(array: int, first: Any, down: int, second: Any, across: int) -> Any:
            index = [builder.add(first, first.type(down)), builder.add(second, second.type(across * LANES))]
            pointer = cgutils.get_item_pointer(context, builder, *arrays[array], index)
            return builder.bitcast(pointer, FLOATS.as_pointer()) if array else pointer

        zero = ir.Constant(FLOATS, None)
        sums = {
            (down, across): cgutils.alloca_once_value(builder, zero)
            for down in range(rows)
            for across in range(vectors)
        }
        with builder.if_then(adds):
            for (down, across), own in sums.items():
                builder.store(builder.load(place(2, row, down, column, across), align=4), own)
        with cgutils.for_range(builder, end, start=begin) as step:
            rights = [builder.load(place(1, step.index, 0, column, across), align=4) for across in range(vectors)]
            for down in range(rows):
                factor = in_lanes(builder, builder.load(place(0, row, down, step.index, 0)))
                for across, right in enumerate(rights):
                    builder.store(
                        times_plus(builder, factor, right, builder.load(sums[down, across])), sums[down, across]
                    )
        for (down, across), own in sums.items():
            builder.store(builder.load(own), place(2, row, down, column, across), align=4)

    @intrinsic
    def tile(
        _: Any, left: Any, right: Any, product: Any, row: Any, column: Any, begin: Any, end: Any, adds: Any
    ) -> Any:
        return types.none(left, right, product, *[types.intp] * 4, types.boolean), build

    return tile


_wide, _narrow, _single = _tile(TILE, _WIDEST), _tile(TILE, 1), _tile(1, 1)


@compiled(types.none(MATRIX.copy(layout="A"), MATRIX, MATRIX, types.intp, types.intp))
def multiply(left: ndarray, right: ndarray, product: ndarray, rows: int, inner: int) -> None:
    """Set `product[:rows]` to `left[:rows, :inner] @ right[:inner]`. The columns must be whole vectors."""
    columns, tiled = product.shape[1], rows - rows % TILE
    wide = columns - columns % (_WIDEST * LANES)
    for begin in range(0, inner, _STRETCH):
        end, adds = min(inner, begin + _STRETCH), begin > 0
        for column in range(0, wide, _WIDEST * LANES):
            for row in range(0, tiled, TILE):
                _wide(left, right, product, row, column, begin, end, adds)
        for column in range(wide, columns, LANES):
            for row in range(0, tiled, TILE):
                _narrow(left, right, product, row, column, begin, end, adds)
        for row in range(tiled, rows):
            for column in range(0, columns, LANES):
                _single(left, right, product, row, column, begin, end, adds)


@compiled()
def _to_cache_line(room: ndarray) -> np.intp:
    return -np.intp(room.ctypes.data) // room.itemsize % LANES


def empty(*shape: int) -> ndarray:
    """An array that begins on a cache line. A vector that lies across two takes twice as long to read."""
    size = math.prod(shape)
    room = np.empty(size + LANES, float32)
    start = _to_cache_line(room)
    return room[start : start + size].reshape(shape)


def times(left: ndarray, right: ndarray) -> ndarray:
    if not right.flags.c_contiguous:
        right, given = empty(*right.shape), right
        right[...] = given
    product = empty(len(left), right.shape[1])
    multiply(left, right, product, *left.shape)
    return product
