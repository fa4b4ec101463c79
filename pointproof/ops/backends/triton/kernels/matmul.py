"""Matrix multiplications with a fused activation or max pool. Weights are (C, K) and already rounded."""

import triton
import triton.language as tl

from pointproof.ops.backends.triton.kernels.common import (
    compute_mean_and_scale,
    load_pair,
    locate_block,
    locate_tile,
    round_operand,
    scale_negative,
    store_moments,
)


@triton.jit(do_not_specialize=["row_count"])
def apply_linear(
    x_ptr, gate_ptr, weight_ptr, bias_ptr, out_ptr, row_count, depth, width, slope,
    PRECISION: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    """x (R, K) → out (R, C). The forward pass has a `bias`; the backward pass may have a `gate` (R, K)."""
    _, _, rows, columns = locate_tile(row_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    is_row, is_column = rows[:, None] < row_count, columns[None, :] < width
    rows = rows.to(tl.int64)
    y = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float32)
    for start in range(0, depth, BLOCK_DEPTH):
        depths = start + tl.arange(0, BLOCK_DEPTH)
        offsets, mask = rows[:, None] * depth + depths[None, :], is_row & (depths[None, :] < depth)
        x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
        if gate_ptr is not None:
            x = scale_negative(x, tl.load(gate_ptr + offsets, mask=mask, other=0.0), slope)
        weight_pointers = weight_ptr + columns[None, :] * depth + depths[:, None]
        weight = tl.load(weight_pointers, mask=is_column & (depths[:, None] < depth), other=0.0)
        y = tl.dot(round_operand(x, PRECISION), weight, y, input_precision=PRECISION)
    if bias_ptr is not None:
        y += tl.load(bias_ptr + columns[None, :], mask=is_column, other=0.0)
        y = scale_negative(y, y, slope)
    tl.store(out_ptr + rows[:, None] * width + columns[None, :], y, mask=is_row & is_column)


@triton.jit(do_not_specialize=["row_count"])
def pool_tiles(
    x_ptr, weight_ptr, maxima_ptr, argmax_ptr, moments_ptr, row_count, depth, width,
    PRECISION: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    """x (G, N, K) → the maxima and argmax (G, T, C) of each of T row tiles, and optionally their moments."""
    group, tile, rows, columns = locate_tile(row_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    is_row, is_column = rows[None, :] < row_count, columns < width
    x_ptr += group * row_count * depth
    # The product is transposed, so that each reduction stays within a warp.
    y = tl.zeros([BLOCK_COLUMNS, BLOCK_ROWS], tl.float32)
    for start in range(0, depth, BLOCK_DEPTH):
        depths = start + tl.arange(0, BLOCK_DEPTH)
        weight_pointers = weight_ptr + columns[:, None] * depth + depths[None, :]
        weight = tl.load(weight_pointers, mask=is_column[:, None] & (depths[None, :] < depth), other=0.0)
        x = tl.load(x_ptr + rows[None, :] * depth + depths[:, None], is_row & (depths[:, None] < depth), 0.0)
        y = tl.dot(weight, x, y, input_precision=PRECISION)
    if moments_ptr is not None:
        count = tl.sum((rows < row_count).to(tl.float32), 0)
        mean = tl.sum(y, 1) / count
        deviations = tl.where(is_row, y - mean[:, None], 0.0)
        store_moments(moments_ptr, tile, columns, width, mean, tl.sum(deviations * deviations, 1), count)
    y = tl.where(is_row, y, float("-inf"))
    maxima = tl.max(y, 1)
    argmax = tl.min(tl.where(y == maxima[:, None], rows[None, :], row_count - 1), 1)
    tl.store(maxima_ptr + tile * width + columns, maxima, mask=is_column)
    tl.store(argmax_ptr + tile * width + columns, argmax, mask=is_column)


@triton.jit(do_not_specialize=["tile_count", "row_count"])
def merge_tiles(
    maxima_ptr, argmax_ptr, moments_ptr, bias_ptr, out_ptr, out_argmax_ptr, statistics_ptr,
    tile_count, row_count, width, slope, BLOCK_TILES: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Reduce the outputs of `pool_tiles` over T, then add the bias or normalize, and activate.

    `statistics` (G, 3, C) receives the mean, the reciprocal standard deviation and the normalized maximum.
    """
    group, columns = locate_block(width, BLOCK_COLUMNS)
    is_column = columns < width
    best = tl.full([BLOCK_TILES, BLOCK_COLUMNS], float("-inf"), tl.float32)
    best_rows = tl.zeros([BLOCK_TILES, BLOCK_COLUMNS], tl.int32)
    total = tl.zeros([BLOCK_TILES, BLOCK_COLUMNS], tl.float64)
    square_total = total
    for start in range(0, tile_count, BLOCK_TILES):
        tiles = start + tl.arange(0, BLOCK_TILES)[:, None]
        mask, tile_offsets = (tiles < tile_count) & is_column, (group * tile_count + tiles) * width
        maxima = tl.load(maxima_ptr + tile_offsets + columns, mask=mask, other=float("-inf"))
        best_rows = tl.where(maxima > best, tl.load(argmax_ptr + tile_offsets + columns, mask, 0), best_rows)
        best = tl.maximum(best, maxima)
        if moments_ptr is not None:
            total += tl.load(moments_ptr + 2 * tile_offsets + columns, mask=mask, other=0.0)
            square_total += tl.load(moments_ptr + 2 * tile_offsets + width + columns, mask=mask, other=0.0)
    y = tl.max(best, 0)
    argmax = tl.min(tl.where(best == y[None, :], best_rows, row_count - 1), 0)
    if moments_ptr is None:
        y += tl.load(bias_ptr + columns, mask=is_column, other=0.0)
    else:
        mean, scale = compute_mean_and_scale(tl.sum(total, 0), tl.sum(square_total, 0), row_count)
        y = (y - mean) * scale
        statistics_ptr += group * 3 * width
        tl.store(statistics_ptr + columns, mean, mask=is_column)
        tl.store(statistics_ptr + width + columns, scale, mask=is_column)
        tl.store(statistics_ptr + 2 * width + columns, y, mask=is_column)
    tl.store(out_ptr + group * width + columns, scale_negative(y, y, slope), mask=is_column)
    tl.store(out_argmax_ptr + group * width + columns, argmax, mask=is_column)


@triton.jit(do_not_specialize=["row_count"])
def pool_linear_max_backward(
    grad_ptr, out_ptr, argmax_ptr, statistics_ptr, x_ptr, weight_ptr, transposed_ptr, grad_x_ptr,
    row_count, depth, width, slope,
    PRECISION: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    """grad (G, C) → grad_x (G, N, K), as a product with a one-hot matrix, which needs no atomics.

    With `statistics`, every row also contributes through the mean and variance, and K must fit BLOCK_DEPTH.
    """
    group, _, rows, depths = locate_tile(row_count, depth, BLOCK_ROWS, BLOCK_DEPTH)
    offsets = (group * row_count + rows[:, None]) * depth + depths[None, :]
    mask = (rows[:, None] < row_count) & (depths[None, :] < depth)
    if statistics_ptr is not None:
        x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
        statistics_ptr += group * 3 * width
    grad_x = tl.zeros([BLOCK_ROWS, BLOCK_DEPTH], tl.float32)
    for start in range(0, width, BLOCK_COLUMNS):
        columns = start + tl.arange(0, BLOCK_COLUMNS)
        is_column, flat_columns = columns < width, group * width + columns
        grad = tl.load(grad_ptr + flat_columns, mask=is_column, other=0.0)
        grad = scale_negative(grad, tl.load(out_ptr + flat_columns, mask=is_column, other=0.0), slope)
        is_argmax = tl.load(argmax_ptr + flat_columns, mask=is_column, other=0)[None, :] == rows[:, None]
        if statistics_ptr is None:
            grad_y = tl.where(is_argmax, grad[None, :], 0.0)
        else:
            mean, scale = load_pair(statistics_ptr, 0, columns, width)
            normalized_max = tl.load(statistics_ptr + 2 * width + columns, mask=is_column, other=0.0)
            weight_pointers = weight_ptr + columns[None, :] * depth + depths[:, None]
            weight = tl.load(weight_pointers, mask=is_column[None, :] & (depths[:, None] < depth), other=0.0)
            centered = tl.dot(x, weight, input_precision=PRECISION) - mean[None, :]
            correction = (1 + centered * (scale * normalized_max)[None, :]) * (1.0 / row_count)
            grad_y = (is_argmax.to(tl.float32) - correction) * (grad * scale)[None, :]
        transposed_pointers = transposed_ptr + depths[None, :] * width + columns[:, None]
        transposed = tl.load(transposed_pointers, is_column[:, None] & (depths[None, :] < depth), 0.0)
        grad_x = tl.dot(grad_y, transposed, grad_x, input_precision=PRECISION)
    tl.store(grad_x_ptr + offsets, grad_x, mask=mask)
