"""Instance normalization of x (B, N, C), followed by a leaky ReLU.

`moments` (B, 2, C) holds the sum and the sum of squares of `count` values. `sums` (B, 2, C) holds the sums of
the gradient at the normalized values, and of its product with them. Both are first computed per row tile.
"""

import triton
import triton.language as tl

from pointproof.ops.backends.triton.kernels.common import (
    compute_mean_and_scale,
    load_pair,
    locate_tile,
    scale_negative,
    store_moments,
)


@triton.jit
def _locate_elements(row_count, width, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr):
    batch, tile, rows, columns = locate_tile(row_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    offsets = (batch * row_count + rows[:, None]) * width + columns[None, :]
    return batch, tile, columns, offsets, (rows[:, None] < row_count) & (columns[None, :] < width)


@triton.jit
def load_mean_and_scale(moments_ptr, batch, columns, width, count):
    total, square_total = load_pair(moments_ptr, batch, columns, width)
    mean, scale = compute_mean_and_scale(total, square_total, count)
    return mean[None, :], scale[None, :]


@triton.jit(do_not_specialize=["row_count"])
def compute_tile_moments(
    x_ptr, moments_ptr, row_count, width, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr
):
    _, tile, columns, offsets, mask = _locate_elements(row_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
    count = tl.minimum(row_count - tile % tl.cdiv(row_count, BLOCK_ROWS) * BLOCK_ROWS, BLOCK_ROWS)
    count = count.to(tl.float32)
    mean = tl.sum(x, 0) / count
    deviations = tl.where(mask, x - mean[None, :], 0.0)
    store_moments(moments_ptr, tile, columns, width, mean, tl.sum(deviations * deviations, 0), count)


@triton.jit(do_not_specialize=["row_count", "count"])
def normalize(
    x_ptr, moments_ptr, out_ptr, row_count, width, count, slope,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    batch, _, columns, offsets, mask = _locate_elements(row_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    mean, scale = load_mean_and_scale(moments_ptr, batch, columns, width, count)
    normalized = (tl.load(x_ptr + offsets, mask=mask, other=0.0) - mean) * scale
    tl.store(out_ptr + offsets, scale_negative(normalized, normalized, slope), mask=mask)


@triton.jit(do_not_specialize=["row_count", "count"])
def normalize_backward(
    grad_ptr, x_ptr, moments_ptr, sums_ptr, grad_x_ptr, row_count, width, count, slope,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Without `grad_x`, write each tile's `sums`. With it, read their totals and write `grad_x`."""
    batch, tile, columns, offsets, mask = _locate_elements(row_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    mean, scale = load_mean_and_scale(moments_ptr, batch, columns, width, count)
    normalized = (tl.load(x_ptr + offsets, mask=mask, other=0.0) - mean) * scale
    grad = scale_negative(tl.load(grad_ptr + offsets, mask=mask, other=0.0), normalized, slope)
    if grad_x_ptr is None:
        pointers = sums_ptr + tile * 2 * width + columns
        tl.store(pointers, tl.sum(grad, 0), mask=columns < width)
        tl.store(pointers + width, tl.sum(grad * normalized, 0), mask=columns < width)
    else:
        grad_sum, product_sum = load_pair(sums_ptr, batch, columns, width)
        correction = (grad_sum / count)[None, :] + normalized * (product_sum / count)[None, :]
        tl.store(grad_x_ptr + offsets, (grad - correction) * scale, mask=mask)
