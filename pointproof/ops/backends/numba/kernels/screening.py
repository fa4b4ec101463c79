"""A linear layer under a max pool, with int8 screening: int8 has twice the throughput of int16.

Approximate products select a few candidate rows for each channel, and only those are multiplied in float32.
"""

import numpy as np
from numba import prange

from pointproof.ops.backends.numba.kernels.matmul import MIN_NORM, TILE_ROWS, Array, partition_range
from pointproof.ops.backends.numba.kernels.simd import (
    LANES,
    add_byte_products,
    add_half_lanes,
    compare_greater_equal,
    compile_inline,
    compile_kernel,
    count_bits,
    load,
    multiply_add,
    select_greater,
    splat,
    store,
    sum_lanes,
)

# Rounding adds at most √MAX_DEPTH / 2 to each norm, so no product exceeds 248 · 128, which fits in int16.
INPUT_NORM, WEIGHT_NORM, MAX_DEPTH = 240, 120, 256
# Three times the largest standard deviation of a product's rounding error, √((240² + 120²) / 12).
_CANDIDATE_MARGIN = 232


@compile_inline
def _quantize(x: Array, padded_depth: int) -> Array:
    """x (N, K) → uint8 rows, padded to whole tiles by repeating the last row.

    Subtracting each column's minimum shifts all products of a channel equally, so their order is unchanged.
    """
    row_count, depth = x.shape
    minima, max_square = np.empty(depth, np.float32), np.float32(MIN_NORM**2)
    for k in range(0, depth, LANES):
        minimum = splat(np.inf)
        for row in range(row_count):
            values = load(x, row * depth + k, depth - k)
            minimum = select_greater(minimum, values, values, minimum)
        store(minima, k, depth - k, minimum)
    for row in range(row_count):
        squares = splat(0)
        for k in range(0, depth, LANES):
            values = multiply_add(load(minima, k, depth - k), splat(-1), load(x, row * depth + k, depth - k))
            squares = multiply_add(values, values, squares)
        max_square = max(max_square, sum_lanes(squares))
    scale = np.float32(INPUT_NORM) / np.sqrt(max_square)
    integers = np.empty(((row_count + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS, padded_depth), np.uint8)
    for row in range(len(integers)):
        source = np.uint32(min(row, row_count - 1))
        for k in range(np.uint32(depth)):  # The weights of the padding columns are zero.
            integers[row, k] = np.int32((x[source, k] - minima[k]) * scale + np.float32(0.5))
    return integers.view(np.float32)


@compile_inline
def _find_candidates(x: Array, panels: Array, panel: int, scores: Array, rows: Array, masks: Array) -> int:
    """Fill `rows` with one panel's candidates and `masks` with their channel bits. Return their count."""
    depth, best = x.shape[1], splat(-np.inf)
    for row in range(0, len(x), TILE_ROWS):
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
        start = np.uint32(row)
        for k in range(depth):
            weights = load(panels, (panel * depth + k) * LANES, LANES)
            s0 = add_byte_products(splat(x[start, k]), weights, s0)
            s1 = add_byte_products(splat(x[start + 1, k]), weights, s1)
            s2 = add_byte_products(splat(x[start + 2, k]), weights, s2)
            s3 = add_byte_products(splat(x[start + 3, k]), weights, s3)
            s4 = add_byte_products(splat(x[start + 4, k]), weights, s4)
            s5 = add_byte_products(splat(x[start + 5, k]), weights, s5)
        sums = s0, s1, s2, s3, s4, s5
        for i in range(TILE_ROWS):
            values = add_half_lanes(sums[i])
            best = select_greater(values, best, values, best)
            store(scores, (row + i) * LANES, LANES, values)
    threshold, count = multiply_add(splat(-_CANDIDATE_MARGIN), splat(1), best), np.uint32(0)
    for row in range(len(x)):
        mask = compare_greater_equal(load(scores, row * LANES, LANES), threshold)
        rows[count], masks[count] = row, mask
        count = np.uint32(count + (mask != 0))
    return int(count)


@compile_inline
def _compute_dot(x: Array, row: int, weight: Array, channel: int) -> np.float32:
    depth, sums = x.shape[1], splat(0)
    for k in range(0, depth, LANES):
        sums = multiply_add(
            load(x, row * depth + k, depth - k), load(weight, channel * depth + k, depth - k), sums
        )
    return sum_lanes(sums)


@compile_kernel
def pool_linear_max(
    x: Array, weight: Array, panels: Array, thread_count: int, out: Array, argmax_indices: Array
) -> None:
    """Like `matmul.pool_linear_max`. `panels` is `weight` (C, K) as packed by `pack_int8_weight`."""
    partition_count = max(thread_count // len(x), 1)
    for task in prange(len(x) * partition_count):
        group, partition = divmod(np.int64(task), partition_count)
        points, maxima, argmax = x[group], out[group], argmax_indices[group]
        quantized = _quantize(points, 4 * panels.shape[1])
        scores = np.empty(len(quantized) * LANES, np.float32)
        rows, masks = np.empty(len(quantized), np.int64), np.empty(len(quantized), np.int64)
        first_panel, stop_panel = partition_range(len(panels), partition, partition_count)
        for panel in range(first_panel, stop_panel):
            column = panel * LANES
            store(maxima, column, len(weight) - column, splat(-np.inf))
            store(argmax, column, len(weight) - column, splat(0))
            for candidate in range(_find_candidates(quantized, panels, panel, scores, rows, masks)):
                row, mask = min(rows[candidate], len(points) - 1), masks[candidate]
                while mask:
                    channel = column + count_bits((mask & -mask) - 1)
                    if channel >= len(weight):
                        break
                    value, best = _compute_dot(points, row, weight, channel), maxima[channel]
                    argmax[channel] = np.float32(row) if value > best else argmax[channel]
                    maxima[channel] = max(best, value)
                    mask &= mask - 1
