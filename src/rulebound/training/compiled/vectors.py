"""Vectors of 16 floats for numba, whose own vectoriser gives up on loops as short as a head's width.

LLVM maps them to the registers that the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

LANES = 16
MATRIX = types.Array(types.float32, 2, "C")

FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FUSED = ("contract",)  # a product and a sum may be one instruction; infinities and NaN keep their meaning
_MANTISSA_BITS = 23
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # a sum with it has the nearest integer in its lowest bits
_LEAST_EXPONENT = -40.0  # below it exp is 0, so that no later product is denormal, which is slow
_EXP_DEGREE = 6  # of the Taylor series, whose error within half of log 2 is that of float32


# Numba passes an intrinsic's first argument itself, which its own types do not say.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def has_wide_registers() -> bool:
    """Whether numba compiles for AVX-512. It keeps a cache for each set of features."""
    return "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]


class _Vector(types.Type):
    pass


_vector = _Vector(name="Vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * LANES)


def in_lanes(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_constant(FLOATS, 0.0), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _constant(_INTEGERS, 0))


def times_plus(builder: Any, left: Any, right: Any, added: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=_FUSED), added, flags=_FUSED)


def _lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A vector as it is, or a number in every lane."""
    return value if kind == _vector else in_lanes(builder, context.cast(builder, value, kind, types.float32))


def _address(context: Any, builder: Any, arguments: Any) -> Any:
    array = context.make_array(MATRIX)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, MATRIX, array, arguments[1:3])
    return builder.bitcast(pointer, FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + LANES]`, with no check of the bounds."""
    signature = _vector(MATRIX, types.intp, types.intp)
    return signature, lambda context, builder, _, own: builder.load(_address(context, builder, own), align=4)


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, arguments), align=4)

    return types.none(MATRIX, types.intp, types.intp, _vector), build


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Begin to bring a vector into the second cache. Beyond the array's end this does no harm."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        for_reading, second_cache, of_data = map(cgutils.int32_t, (0, 2, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, second_cache, of_data])

    return types.none(MATRIX, types.intp, types.intp), build


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _vector(number), lambda context, builder, _, arguments: _lanes(context, builder, number, arguments[0])


def _of_two(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def combined(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(
                builder, *(_lanes(context, builder, *pair) for pair in zip(signature.args, arguments, strict=True))
            )

        return _vector(left, right), build

    return combined


def _define(operations: tuple[Callable[..., Any], ...], instruction: str) -> None:
    combined = _of_two(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FUSED))
    for operation in operations:
        overload(operation)(
            lambda left, right: (lambda left, right: combined(left, right)) if _vector in (left, right) else None
        )


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _with_sign(builder: Any, size: Any, sign: Any) -> Any:
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(FLOATS, [FLOATS] * 2), f"llvm.copysign.v{LANES}f32"
    )
    return builder.call(function, [size, sign])


larger, with_sign = _of_two(_larger), _of_two(_with_sign)


def _across(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A reduction whose result stands in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        for bit in reversed(range(LANES.bit_length() - 1)):
            partners = ir.Constant(_INTEGERS, [lane ^ (1 << bit) for lane in range(LANES)])
            vector = emit(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return vector

    return intrinsic(lambda _, vector: (_vector(_vector), build))


total, largest = _across(lambda builder, left, right: builder.fadd(left, right)), _across(_larger)


@intrinsic
def first_lane(_: Any, vector: Any) -> Any:
    return types.float32(_vector), lambda _, builder, __, own: builder.extract_element(own[0], ir.IntType(32)(0))


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """For exponents of at most 0, as a power of 2 times a series."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (exponent,) = arguments
        shifted = times_plus(builder, exponent, _constant(FLOATS, 1 / math.log(2)), _constant(FLOATS, _ROUNDER + 127))
        twos = builder.fsub(shifted, _constant(FLOATS, _ROUNDER + 127))
        rest = times_plus(builder, twos, _constant(FLOATS, -math.log(2)), exponent)
        series = _constant(FLOATS, 1 / math.factorial(_EXP_DEGREE))
        for degree in reversed(range(_EXP_DEGREE)):
            series = times_plus(builder, series, rest, _constant(FLOATS, 1 / math.factorial(degree)))
        power = builder.shl(builder.bitcast(shifted, _INTEGERS), _constant(_INTEGERS, _MANTISSA_BITS))
        vanishes = builder.fcmp_ordered("<", exponent, _constant(FLOATS, _LEAST_EXPONENT))
        return builder.select(vanishes, _constant(FLOATS, 0.0), builder.fmul(series, builder.bitcast(power, FLOATS)))

    return _vector(_vector), build
