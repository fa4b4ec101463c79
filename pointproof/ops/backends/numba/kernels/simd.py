"""A vector of `LANES` floats as a Numba value, so that kernels can keep their sums in registers.

The vectors are LLVM's generic ones, which compile for any CPU. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.cpu import ParallelOptions
from numba.extending import intrinsic, models, register_model

from pointproof.ops.cpu_features import get_cpu_features

# Six sums and one operand must fit in the register file: 4 registers each with AVX-512, 2 with AVX2.
LANES = 64 if "avx512f" in get_cpu_features() else 16

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANES)
_ALIGNMENT = ir.IntType(32)(1)

Kernel = Callable[..., Any]


def compile_inline(function: Kernel) -> Kernel:
    """Compile a function that only kernels call. Omitting its Python and C wrappers shortens compilation."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Kernel, numba.njit(forceinline=True, error_model="numpy", **options)(function))


def compile_kernel(function: Kernel, **options: Any) -> Kernel:
    """Compile a function whose `prange` loops run in parallel."""
    # Only the explicit loops: turning array expressions into loops too is slow to compile.
    implicit = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion")
    parallel = ParallelOptions(dict.fromkeys(implicit, False))
    options |= {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Kernel, numba.njit(parallel=parallel, **options)(function))


def compile_reduction_kernel(function: Kernel) -> Kernel:
    """Compile a kernel whose sums may be reordered, so that they vectorize."""
    return compile_kernel(function, fastmath={"reassoc", "contract", "nsz"})


class _Vector(types.Type):
    pass


_vector = _Vector("Vector")
register_model(_Vector)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _FLOAT_VECTOR))


def _broadcast(builder: Any, value: Any, value_type: Any) -> Any:
    first = builder.insert_element(value_type(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INT32_VECTOR(None))


def _call_intrinsic(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    value_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), arguments)


def _get_address(context: Any, builder: Any, value_type: Any, array: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(value_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _build_prefix_mask(builder: Any, count: Any) -> Any:
    limit = _broadcast(builder, builder.trunc(count, ir.IntType(32)), _INT32_VECTOR)
    return builder.icmp_signed("<", _INT32_VECTOR(list(range(LANES))), limit)


def _store(context: Any, builder: Any, value_type: Any, args: Any, values: Any, element: str) -> None:
    array, offset, count = args[:3]
    address = _get_address(context, builder, value_type, array, offset, values.type)
    # Before AVX-512, a masked store takes many times as long as a plain one.
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (
        full,
        partition,
    ):
        with full:
            builder.store(values, address, align=1)
        with partition:
            name, mask = f"llvm.masked.store.v{LANES}{element}.p0", _build_prefix_mask(builder, count)
            _call_intrinsic(builder, name, ir.VoidType(), values, address, _ALIGNMENT, mask)


def _define_intrinsic(define: Kernel) -> Kernel:
    return cast(Kernel, intrinsic(define))


@_define_intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _vector(types.float32), lambda context, builder, _, args: _broadcast(
        builder, args[0], _FLOAT_VECTOR
    )


@_define_intrinsic
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to `count` values from a flat offset; the other lanes are zero."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _get_address(context, builder, array, args[0], args[1], _FLOAT_VECTOR)
        mask = _build_prefix_mask(builder, args[2])
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _call_intrinsic(builder, name, _FLOAT_VECTOR, address, _ALIGNMENT, mask, _FLOAT_VECTOR(None))

    return _vector(array, types.intp, types.intp), emit


@_define_intrinsic
def store(typing: Any, array: Any, offset: Any, count: Any, values: Any) -> Any:
    """Write up to `count` lanes at a flat offset."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        _store(context, builder, array, args, args[3], "f32")

    return types.void(array, types.intp, types.intp, _vector), emit


@_define_intrinsic
def store_rounded(typing: Any, array: Any, offset: Any, count: Any, values: Any) -> Any:
    """`store`, into an array of 16-bit integers."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        full = builder.fptosi(
            _call_intrinsic(builder, f"llvm.rint.v{LANES}f32", _FLOAT_VECTOR, args[3]), _INT32_VECTOR
        )
        _store(context, builder, array, args, builder.trunc(full, _INT16_VECTOR), "i16")

    return types.void(array, types.intp, types.intp, _vector), emit


@_define_intrinsic
def multiply(typing: Any, a: Any, b: Any) -> Any:
    return _vector(a, b), lambda context, builder, _, args: builder.fmul(*args)


@_define_intrinsic
def sum_lanes(typing: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lane_sum = _call_intrinsic(
            builder, f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType(), ir.FloatType()(0), *args
        )
        lane_sum.fastmath.add("reassoc")
        return lane_sum

    return types.float32(a), emit


@_define_intrinsic
def add_pair_products(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a₀ · b₀ + a₁ · b₁ + c, where a lane of a or b holds two 16-bit integers and one of c a 32-bit one."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        products = builder.mul(
            *(builder.sext(builder.bitcast(operand, narrow), wide) for operand in args[:2])
        )
        even, odd = (
            builder.shuffle_vector(products, products, _INT32_VECTOR(list(range(first, 2 * LANES, 2))))
            for first in (0, 1)
        )
        sums = builder.add(builder.bitcast(args[2], _INT32_VECTOR), builder.add(even, odd))
        return builder.bitcast(sums, _FLOAT_VECTOR)

    return _vector(a, b, c), emit


@_define_intrinsic
def add_byte_products(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a₀ · b₀ + a₁ · b₁ + c in each int16 half lane, where a holds two uint8 and b two int8."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), 4 * LANES) for bits in (8, 32))
        shorts, pairs = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        a, b = (builder.bitcast(operand, narrow) for operand in args[:2])
        products = []
        for first in (0, 1):
            lanes = pairs(list(range(first, wide.count, 2)))
            unsigned, signed = (builder.shuffle_vector(x, x, lanes) for x in (a, b))
            products.append(builder.mul(builder.zext(unsigned, pairs), builder.sext(signed, pairs)))
        # LLVM selects the single x86 instruction only if the sum saturates.
        sums = builder.add(*products)
        for name, limit in ("smax", -(2**15)), ("smin", 2**15 - 1):
            sums = _call_intrinsic(builder, f"llvm.{name}.v{2 * LANES}i32", pairs, sums, pairs(limit))
        sums = builder.add(builder.bitcast(args[2], shorts), builder.trunc(sums, shorts))
        return builder.bitcast(sums, _FLOAT_VECTOR)

    return _vector(a, b, c), emit


@_define_intrinsic
def add_half_lanes(typing: Any, a: Any) -> Any:
    """The sum of the two int16 values in each lane, as a float."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes, shift = builder.bitcast(args[0], _INT32_VECTOR), _INT32_VECTOR(16)
        sums = builder.add(builder.ashr(lanes, shift), builder.ashr(builder.shl(lanes, shift), shift))
        return builder.sitofp(sums, _FLOAT_VECTOR)

    return _vector(a), emit


@_define_intrinsic
def dequantize(typing: Any, a: Any, scale: Any) -> Any:
    """The 32-bit integers that the lanes of a hold, times `scale`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.fmul(builder.sitofp(builder.bitcast(args[0], _INT32_VECTOR), _FLOAT_VECTOR), args[1])

    return _vector(a, scale), emit


@_define_intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c."""
    name = f"llvm.fmuladd.v{LANES}f32"
    return _vector(a, b, c), lambda context, builder, _, args: _call_intrinsic(
        builder, name, _FLOAT_VECTOR, *args
    )


@_define_intrinsic
def select_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, else `otherwise`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return _vector(a, b, then, otherwise), emit


@_define_intrinsic
def compare_greater_equal(typing: Any, a: Any, b: Any) -> Any:
    """A bit for each lane where a ≥ b."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), emit


@_define_intrinsic
def clear_lanes(typing: Any, a: Any, bits: Any) -> Any:
    """a, with zero in each lane whose bit is set."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        mask = builder.bitcast(builder.trunc(args[1], ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, _FLOAT_VECTOR(None), args[0])

    return _vector(a, types.int64), emit


@_define_intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])
