"""Device functions shared by the kernels."""

import triton
import triton.language as tl


@triton.jit
def locate_block(size, BLOCK: tl.constexpr):
    """Return this program's batch index and its indices in [0, size), for a grid over (batch, block)."""
    block_count = tl.cdiv(size, BLOCK)
    program = tl.program_id(0)
    return (program // block_count).to(tl.int64), program % block_count * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def locate_tile(row_count, width, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr):
    """For a grid over (batch, row tile, column tile), return the batch, flat row tile, rows and columns."""
    row_tile_count, column_tile_count = tl.cdiv(row_count, BLOCK_ROWS), tl.cdiv(width, BLOCK_COLUMNS)
    tile = tl.program_id(0) // column_tile_count
    rows = tile % row_tile_count * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    columns = tl.program_id(0) % column_tile_count * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    return (tile // row_tile_count).to(tl.int64), tile.to(tl.int64), rows, columns


@triton.jit
def scale_negative(values, gate, slope):
    """Multiply `values` by `slope` where `gate` is not positive: a leaky ReLU, or its backward pass."""
    return tl.where(gate > 0, values, values * slope)


@triton.jit
def round_operand(x, PRECISION: tl.constexpr):
    """Round to the nearest TF32 value. Tensor cores truncate, which would bias every product toward zero."""
    if PRECISION == "tf32":
        power_of_two = (x.to(tl.int32, bitcast=True) & -0x800000).to(tl.float32, bitcast=True)
        x = x + power_of_two * 0.00048828125
        x = (x.to(tl.int32, bitcast=True) & -0x2000).to(tl.float32, bitcast=True)
    return x


@triton.jit
def store_moments(moments_ptr, tile, columns, width, mean, squared_deviation, count):
    """Store the sum and the sum of squares of a tile, in float64 so that the variance does not cancel."""
    total = mean.to(tl.float64) * count
    pointers = moments_ptr + tile * 2 * width + columns
    tl.store(pointers, total, mask=columns < width)
    tl.store(pointers + width, squared_deviation.to(tl.float64) + total * mean, mask=columns < width)


@triton.jit
def compute_mean_and_scale(total, square_total, count):
    """Return the mean and the reciprocal standard deviation. The epsilon is torch's default."""
    inverse_count = 1.0 / count.to(tl.float64)
    mean = total * inverse_count
    variance = (square_total * inverse_count - mean * mean).to(tl.float32)
    return mean.to(tl.float32), tl.rsqrt(tl.maximum(variance, 0.0) + 1e-5)


@triton.jit
def load_pair(pairs_ptr, batch, columns, width):
    """Load `columns` of both rows of a (B, 2, C) tensor."""
    pointers = pairs_ptr + batch * 2 * width + columns
    return tl.load(pointers, mask=columns < width, other=0), tl.load(pointers + width, columns < width, 0)
