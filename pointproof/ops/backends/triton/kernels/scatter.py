"""Deterministic scatter-add. Integer addition is associative, so sums are accumulated in int64 fixed point.

Each cloud has its own unit: the largest power of two that does not exceed its largest gradient magnitude.
One unit is `resolution` integer steps. A non-finite gradient makes the whole cloud's result non-finite.
"""

import triton
import triton.language as tl

from pointproof.ops.backends.triton.kernels.common import locate_block

MAX_PARTITION_COUNT = tl.constexpr(512)


@triton.jit(do_not_specialize=["partition_count"])
def prepare_accumulator(
    grad_ptr, bounds_ptr, accumulator_ptr, grad_size, accumulator_size, partition_count, BLOCK: tl.constexpr
):
    """Zero `accumulator`, and set `bounds` (B, P) to the bits of the largest magnitudes in `grad`."""
    batch, partition = (tl.program_id(0) // partition_count).to(tl.int64), tl.program_id(0) % partition_count
    lanes, bounds = tl.arange(0, BLOCK), tl.zeros([BLOCK], tl.int32)
    for block in range(partition, tl.cdiv(grad_size, BLOCK), partition_count):
        elements = block * BLOCK + lanes
        grad = tl.load(grad_ptr + batch * grad_size + elements, mask=elements < grad_size, other=0.0)
        bounds = tl.maximum(bounds, grad.to(tl.int32, bitcast=True) & 0x7FFFFFFF)
    tl.store(bounds_ptr + tl.program_id(0), tl.max(bounds, 0))
    for block in range(partition, tl.cdiv(accumulator_size, BLOCK), partition_count):
        elements = block * BLOCK + lanes
        tl.store(accumulator_ptr + batch * accumulator_size + elements, 0, mask=elements < accumulator_size)


@triton.jit
def load_unit(bounds_ptr, batch, partition_count):
    partitions = tl.arange(0, MAX_PARTITION_COUNT)
    bounds = tl.load(bounds_ptr + batch * partition_count + partitions, partitions < partition_count, 0)
    return tl.maximum(tl.max(bounds, 0) & 0x7F800000, 0x800000).to(tl.float32, bitcast=True)


@triton.jit
def accumulate(pointers, values, mask, unit, resolution):
    steps = (values * (1.0 / unit) * resolution).to(tl.int64)
    tl.atomic_add(pointers, steps, mask=mask & (steps != 0), sem="relaxed")


@triton.jit(do_not_specialize=["partition_count", "source_count", "target_count", "width"])
def scatter_rows(
    grad_ptr, indices_ptr, accumulator_ptr, bounds_ptr, partition_count, resolution,
    source_count, target_count, width, BLOCK: tl.constexpr,
):  # fmt: skip
    """Add the rows of grad (B, M, C) to the rows `indices` (B, M) of accumulator (B, N, C)."""
    batch, elements = locate_block(source_count * width, BLOCK)
    mask = elements < source_count * width
    grad = tl.load(grad_ptr + batch * source_count * width + elements, mask=mask, other=0.0)
    targets = tl.load(indices_ptr + batch * source_count + elements // width, mask=mask, other=0)
    pointers = accumulator_ptr + (batch * target_count + targets) * width + elements % width
    accumulate(pointers, grad, mask, load_unit(bounds_ptr, batch, partition_count), resolution)


@triton.jit(do_not_specialize=["partition_count", "row_count"])
def read_accumulator(
    accumulator_ptr, bounds_ptr, partition_count, resolution, factors_ptr, out_ptr,
    row_count, width, out_stride, BLOCK: tl.constexpr,
):  # fmt: skip
    """Convert accumulator (B, N, C) to float32 rows of `out`, times the optional `factors` (B, C)."""
    batch, elements = locate_block(row_count * width, BLOCK)
    mask, rows, columns = elements < row_count * width, elements // width, elements % width
    steps = tl.load(accumulator_ptr + batch * row_count * width + elements, mask=mask, other=0)
    values = steps.to(tl.float32) * (1.0 / resolution) * load_unit(bounds_ptr, batch, partition_count)
    if factors_ptr is not None:
        values *= tl.load(factors_ptr + batch * width + columns)
    tl.store(out_ptr + (batch * row_count + rows) * out_stride + columns, values, mask=mask)
