"""Matrix multiplications that apply their activation or pooling to each tile while it is in registers.

A weight (C, K) comes as `panels` (⌈C / LANES⌉, K, LANES), zero-padded, and `scales`: see `packing`.
If `scales` is not empty, both operands are quantized to int16, and each float32 holds the bits of two.
Rows are scaled to a norm of `FULL_SCALE`, so no sum can overflow int32.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from pointproof.ops.backends.numba.kernels.simd import (
    LANES,
    add_pair_products,
    compare_greater_equal,
    compile_inline,
    compile_kernel,
    dequantize,
    load,
    multiply,
    multiply_add,
    select_greater,
    splat,
    store,
    store_rounded,
    sum_lanes,
)

Array = NDArray[Any]
PackedWeight = tuple[Array, Array, Array]
"""Panels, scales and a bias."""

FULL_SCALE = 32767
MIN_NORM = 1e-16
TILE_ROWS = 6
_BLOCK_ROWS = 16 * TILE_ROWS


@compile_inline
def _quantize_rows(x: Array) -> tuple[Array, Array]:
    """x (R, K) → its rows as int16 pairs (R, ⌈K / 2⌉), and the quantization step of each row (R,)."""
    depth, padded_depth = x.shape[1], (x.shape[1] + 1) // 2 * 2
    integers, scales = np.empty((len(x), padded_depth), np.int16), np.empty(len(x), np.float32)
    for row in range(len(x)):
        squares = splat(0)
        for k in range(0, depth, LANES):
            values = load(x, row * depth + k, depth - k)
            squares = multiply_add(values, values, squares)
        scales[row] = np.sqrt(sum_lanes(squares) + np.float32(MIN_NORM**2)) * np.float32(1 / FULL_SCALE)
    for row in range(len(x)):
        scale = splat(np.float32(1) / scales[row])
        for k in range(0, depth, LANES):
            values = multiply(load(x, row * depth + k, depth - k), scale)
            store_rounded(integers, row * padded_depth + k, padded_depth - k, values)
    return integers.view(np.float32), scales


@compile_inline
def _multiply_tile(x: Array, scales: Array, offset: int, panels: Array, panel: int) -> tuple[Any, ...]:
    """Multiply `x[offset : offset + TILE_ROWS]` by one panel. A short tile repeats its last row."""
    last, depth = len(x) - 1, x.shape[1]
    r1, r2, r3 = min(offset + 1, last), min(offset + 2, last), min(offset + 3, last)
    r4, r5 = min(offset + 4, last), min(offset + 5, last)
    first, stride = panel * (panels.strides[0] >> 2), panels.strides[1] >> 2
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
    if not len(scales):
        for k in range(depth):
            weights = load(panels, first + k * stride, LANES)
            s0 = multiply_add(splat(x[offset, k]), weights, s0)
            s1 = multiply_add(splat(x[r1, k]), weights, s1)
            s2 = multiply_add(splat(x[r2, k]), weights, s2)
            s3 = multiply_add(splat(x[r3, k]), weights, s3)
            s4 = multiply_add(splat(x[r4, k]), weights, s4)
            s5 = multiply_add(splat(x[r5, k]), weights, s5)
        return s0, s1, s2, s3, s4, s5
    for k in range(depth):
        weights = load(panels, first + k * stride, LANES)
        s0 = add_pair_products(splat(x[offset, k]), weights, s0)
        s1 = add_pair_products(splat(x[r1, k]), weights, s1)
        s2 = add_pair_products(splat(x[r2, k]), weights, s2)
        s3 = add_pair_products(splat(x[r3, k]), weights, s3)
        s4 = add_pair_products(splat(x[r4, k]), weights, s4)
        s5 = add_pair_products(splat(x[r5, k]), weights, s5)
    return (
        dequantize(s0, splat(scales[offset])),
        dequantize(s1, splat(scales[r1])),
        dequantize(s2, splat(scales[r2])),
        dequantize(s3, splat(scales[r3])),
        dequantize(s4, splat(scales[r4])),
        dequantize(s5, splat(scales[r5])),
    )


@compile_inline
def _prepare_operand(x: Array, scales: Array) -> tuple[Array, Array]:
    return _quantize_rows(x) if len(scales) else (x, scales)


@compile_inline
def _load_column_scales(scales: Array, column: int) -> Any:
    return load(scales, column, len(scales) - column) if len(scales) else splat(1)


@compile_inline
def partition_range(count: int, partition: int, partition_count: int) -> tuple[int, int]:
    return count * partition // partition_count, count * (partition + 1) // partition_count


@compile_inline
def multiply_rows(
    x: Array,
    panels: Array,
    scales: Array,
    panel_range: tuple[int, int],
    bias: Array,
    slope: float,
    out: Array,
    rows: Array,
) -> None:
    """Set `out[rows]` to `leaky_relu(x @ weight.T + bias, slope)`, in the columns of `panel_range`."""
    width, zero = out.shape[1], splat(0)
    x, row_scales = _prepare_operand(x, scales)
    for panel in range(panel_range[0], panel_range[1]):
        column = panel * LANES
        for offset in range(0, len(x), TILE_ROWS):
            sums = _multiply_tile(x, row_scales, offset, panels, panel)
            column_scales, offsets = _load_column_scales(scales, column), load(bias, column, width - column)
            for i in range(TILE_ROWS):
                value = multiply_add(sums[i], column_scales, offsets)
                value = select_greater(value, zero, value, multiply(value, splat(slope)))
                store(out, rows[min(offset + i, len(x) - 1)] * width + column, width - column, value)


@compile_inline
def _gate_rows(grad_output: Array, y: Array, slope: float, start: int, rows: Array) -> Array:
    """Backpropagate a block of rows through the activation. Return those with a gradient, listed in `rows`.

    Most rows below a max pool have none.
    """
    width, row_count, zero = y.shape[1], 0, splat(0)
    gated, all_lanes = np.empty((len(rows), width), np.float32), compare_greater_equal(zero, zero)
    for row in range(start, start + len(rows)):
        zero_mask = all_lanes
        for c in range(0, width, LANES):
            values = load(grad_output, row * width + c, width - c)
            zero_mask &= compare_greater_equal(values, zero) & compare_greater_equal(zero, values)
        if zero_mask == all_lanes:
            continue
        for c in range(0, width, LANES):
            offset = row * width + c
            values = load(grad_output, offset, width - c)
            values = select_greater(load(y, offset, width - c), zero, values, multiply(values, splat(slope)))
            store(gated, row_count * width + c, width - c, values)
        rows[row_count] = row
        row_count += 1
    return gated[:row_count]


@compile_kernel
def apply_linear(
    x: Array, y: Array, weight: PackedWeight, slope: float, thread_count: int, out: Array
) -> None:
    """x (R, K) → out (R, C). With fewer row blocks than threads, the columns are partitioned too.

    If `y` (R, K) is not empty, this is the backward pass of the layer with output `y`: `x` is the gradient
    and `weight` is transposed. One kernel does both because it compiles in half the time of two.
    """
    (panels, scales, bias), width = weight, out.shape[1]
    block_count = (len(x) + _BLOCK_ROWS - 1) // _BLOCK_ROWS
    partition_count = max(thread_count // block_count, 1)
    for task in prange(block_count * partition_count):
        start = np.int64(task) // partition_count * _BLOCK_ROWS
        panel_range = partition_range(len(panels), np.int64(task) % partition_count, partition_count)
        block = x[start : start + _BLOCK_ROWS]
        rows = np.arange(start, start + len(block))
        if len(y):
            block, position = _gate_rows(x, y, slope, start, rows), 0
            for row in range(start, start + len(rows)):
                if position < len(block) and rows[position] == row:
                    position += 1
                    continue
                for c in range(panel_range[0] * LANES, panel_range[1] * LANES, LANES):
                    store(out, row * width + c, width - c, splat(0))
        multiply_rows(block, panels, scales, panel_range, bias, 1.0 if len(y) else slope, out, rows)


@compile_inline
def pool_rows(
    x: Array, panels: Array, scales: Array, panel_range: tuple[int, int], out: Array, argmax_indices: Array
) -> None:
    """x (N, K) → the largest products (C,) in `panel_range`, and their rows (C,) as floats."""
    x, row_scales = _prepare_operand(x, scales)
    for panel in range(panel_range[0], panel_range[1]):
        best, argmax = splat(-np.inf), splat(0)
        for offset in range(0, len(x), TILE_ROWS):
            sums = _multiply_tile(x, row_scales, offset, panels, panel)
            for i in range(TILE_ROWS):
                argmax = select_greater(sums[i], best, splat(offset + i), argmax)
                best = select_greater(sums[i], best, sums[i], best)
        column = panel * LANES
        store(out, column, len(out) - column, multiply(best, _load_column_scales(scales, column)))
        store(argmax_indices, column, len(out) - column, argmax)


@compile_kernel
def pool_linear_max(
    x: Array, weight: PackedWeight, thread_count: int, out: Array, argmax_indices: Array
) -> None:
    """x (G, N, K) → `pool_rows` of each group, (G, C) twice. The bias is not added."""
    partition_count = thread_count if len(x) < 8 * thread_count else 1
    for task in prange(len(x) * partition_count):
        group, partition = divmod(np.int64(task), partition_count)
        panel_range = partition_range(len(weight[0]), partition, partition_count)
        pool_rows(x[group], weight[0], weight[1], panel_range, out[group], argmax_indices[group])


@compile_inline
def add_row(factor: float, source: Array, row: int, target: Array, target_row: int) -> None:
    """`target[target_row] += factor * source[row]`, with leading axes counted as rows."""
    depth = source.shape[-1]
    for k in range(0, depth, LANES):
        current, addend = (
            load(target, target_row * depth + k, depth - k),
            load(source, row * depth + k, depth - k),
        )
        store(target, target_row * depth + k, depth - k, multiply_add(splat(factor), addend, current))


@compile_kernel
def pool_linear_max_backward(grad_output: Array, argmax_indices: Array, weight: Array, out: Array) -> None:
    """The gradient (G, C) at the output of `pool_linear_max` → that at its input (G, N, K)."""
    size = out.shape[1] * out.shape[2]
    for task in prange(len(out)):
        group = np.int64(task)
        for offset in range(0, size, LANES):
            store(out, group * size + offset, size - offset, splat(0))
        for c in range(len(weight)):
            if grad_output[group, c] != 0:
                add_row(
                    grad_output[group, c],
                    weight,
                    c,
                    out,
                    group * out.shape[1] + int(argmax_indices[group, c]),
                )


@compile_kernel
def accumulate_weight_gradient(grad_output: Array, argmax_indices: Array, x: Array, out: Array) -> None:
    """Add the gradient (G, C) at the output of `pool_linear_max` to that at its weight (C, K)."""
    for partition in prange((len(out) + 63) // 64):
        for group in range(len(x)):
            for c in range(partition * 64, min(partition * 64 + 64, len(out))):
                add_row(grad_output[group, c], x, group * x.shape[1] + int(argmax_indices[group, c]), out, c)
