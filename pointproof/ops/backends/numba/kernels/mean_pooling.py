"""A linear layer and a leaky ReLU under a max pool and a mean pool, as at the end of DGCNN.

The mean gives every point the same output gradient, apart from the activation's sign. The input gradient is
therefore a product with a binary matrix, which table lookups compute (the method of Four Russians).
"""

import numpy as np
from numba import prange

from pointproof.ops.backends.numba.kernels.matmul import Array, add_row
from pointproof.ops.backends.numba.kernels.simd import (
    LANES,
    compare_greater_equal,
    compile_inline,
    compile_kernel,
    load,
    multiply_add,
    select_greater,
    splat,
    store,
)

WORD_BITS = 64
"""The signs of this many channels are packed together. The channel count must be a multiple of it."""

# Each table covers this many signs, so that those of one word fit in the L1 cache.
_TABLE_BITS = 4
_TABLE_SIZE, _TABLE_COUNT = 2**_TABLE_BITS, WORD_BITS // _TABLE_BITS
_ROW_BLOCK_SIZE = 8


@compile_kernel
def pool_with_signs(values: Array, out: Array, argmax_indices: Array, signs: Array) -> None:
    """values (B, N, C) → maxima and means (B, 2, C), the argmax (B, C) as floats, and signs (B, C / 64, N).

    `signs` must be zero. Its bits are set where a value is not positive.
    """
    point_count, width = values.shape[1], values.shape[2]
    for task in prange(len(values)):
        cloud = np.int64(task)
        maxima, means, argmax = out[cloud, 0], out[cloud, 1], argmax_indices[cloud]
        for column in range(width):
            maxima[column], means[column], argmax[column] = -np.inf, 0, 0
        for first_row in range(0, point_count, _ROW_BLOCK_SIZE):
            for column in range(0, width, LANES):
                best, best_row = load(maxima, column, LANES), load(argmax, column, LANES)
                mean, words = load(means, column, LANES), signs[cloud, column // WORD_BITS]
                for row in range(first_row, min(first_row + _ROW_BLOCK_SIZE, point_count)):
                    value = load(values, (cloud * point_count + row) * width + column, LANES)
                    best_row = select_greater(value, best, splat(row), best_row)
                    best = select_greater(value, best, value, best)
                    mean = multiply_add(value, splat(1 / point_count), mean)
                    words[np.uint64(row)] |= compare_greater_equal(splat(0), value) << column % WORD_BITS
                store(maxima, column, LANES, best)
                store(argmax, column, LANES, best_row)
                store(means, column, LANES, mean)


@compile_inline
def _fill_table(table: Array, grad_mean: Array, weight: Array, first: int, column: int, slope: float) -> None:
    """Set each row of `table` to the input gradient from the channels at `first`, for one set of signs."""
    depth, total = weight.shape[1], splat(0)
    for channel in range(first, first + _TABLE_BITS):
        row = load(weight, channel * depth + column, depth - column)
        total = multiply_add(splat(grad_mean[channel]), row, total)
    store(table, 0, LANES, total)
    for bit in range(_TABLE_BITS):
        row = load(weight, (first + bit) * depth + column, depth - column)
        factor, size = splat((slope - 1) * grad_mean[first + bit]), LANES << bit
        for offset in range(0, size, LANES):
            store(table, size + offset, LANES, multiply_add(factor, row, load(table, offset, LANES)))


@compile_kernel
def backpropagate_mean(grad_mean: Array, signs: Array, weight: Array, slope: float, out: Array) -> None:
    """Set `out` (B, N, K) to the input gradient, given that (B, C) at each point's activation."""
    point_count, depth = out.shape[1], out.shape[2]
    block_count = (depth + LANES - 1) // LANES
    for task in prange(len(out) * block_count):
        cloud, column = np.int64(task) // block_count, np.int64(task) % block_count * LANES
        tables = np.empty((_TABLE_COUNT, _TABLE_SIZE, LANES), np.float32)
        sums = np.zeros((point_count, LANES), np.float32)
        for word_index in range(signs.shape[1]):
            for index in range(_TABLE_COUNT):
                first = word_index * WORD_BITS + index * _TABLE_BITS
                _fill_table(tables[index], grad_mean[cloud], weight, first, column, slope)
            for row in range(point_count):
                total, word = load(sums, row * LANES, LANES), signs[cloud, word_index, row]
                for index in range(_TABLE_COUNT):
                    entry = index * _TABLE_SIZE + (word >> index * _TABLE_BITS & _TABLE_SIZE - 1)
                    total = multiply_add(splat(1), load(tables, entry * LANES, LANES), total)
                store(sums, row * LANES, LANES, total)
        for row in range(point_count):
            offset = (cloud * point_count + row) * depth + column
            store(out, offset, depth - column, load(sums, row * LANES, LANES))


@compile_kernel
def backpropagate_max(grad_max: Array, argmax_indices: Array, weight: Array, out: Array) -> None:
    """Add to `out` (B, N, K) the input gradient, given that (B, C) before each maximum's activation."""
    for task in prange(len(out)):
        cloud = np.int64(task)
        for c in range(len(weight)):
            add_row(grad_max[cloud, c], weight, c, out, cloud * out.shape[1] + int(argmax_indices[cloud, c]))
