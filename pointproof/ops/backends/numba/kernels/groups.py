"""Three ReLU layers over each group of points, computed one group at a time so that it stays in cache.

The first layer's pre-activation is `values` (B, N, C) at the points minus `centers` (B, S, C).
`indices` (B, S, k) lists each group's points. Only `relu_mask` (B · S, 2, k, ⌈C / LANES⌉) is kept for the
backward pass: one bit for each inactive unit of the first two layers.
"""

import numpy as np
from numba import prange

from pointproof.ops.backends.numba.kernels.matmul import (
    Array,
    PackedWeight,
    add_row,
    multiply_rows,
    partition_range,
    pool_rows,
)
from pointproof.ops.backends.numba.kernels.simd import (
    LANES,
    clear_lanes,
    compare_greater_equal,
    compile_inline,
    compile_kernel,
    load,
    multiply_add,
    select_greater,
    splat,
    store,
)


@compile_inline
def _apply_layer(x: Array, weight: PackedWeight, slope: float, out: Array) -> Array:
    panels, scales, bias = weight
    multiply_rows(x, panels, scales, (0, len(panels)), bias, slope, out, np.arange(len(x)))
    return out


@compile_inline
def _apply_two_layers(
    values: Array, center: Array, indices: Array, second: PackedWeight, relu_mask: Array
) -> Array:
    """values (N, C), center (C,), indices (k,) → (k, C₂)."""
    width, zero = values.shape[1], splat(0)
    x = np.empty((len(indices), width), np.float32)
    for c in range(0, width, LANES):
        offset = load(center, c, width - c)
        for slot in range(len(indices)):
            value = multiply_add(offset, splat(-1), load(values, indices[slot] * width + c, width - c))
            relu_mask[0, slot, c // LANES] = compare_greater_equal(zero, value)
            store(x, slot * width + c, width - c, select_greater(value, zero, value, zero))
    width = len(second[2])
    y = _apply_layer(x, second, 0.0, np.empty((len(indices), width), np.float32))
    for slot in range(len(indices)):
        for c in range(0, width, LANES):
            relu_mask[1, slot, c // LANES] = compare_greater_equal(zero, load(y, slot * width + c, width - c))
    return y


@compile_inline
def _apply_two_layers_backward(
    grad_output: Array,
    indices: Array,
    second: PackedWeight,
    relu_mask: Array,
    grad_values: Array,
    grad_center: Array,
) -> None:
    """Add the gradient (k, C₂) of `_apply_two_layers` to `grad_values`, and set `grad_center`."""
    width = grad_output.shape[1]
    for slot in range(len(indices)):
        for c in range(0, width, LANES):
            grad = load(grad_output, slot * width + c, width - c)
            store(grad_output, slot * width + c, width - c, clear_lanes(grad, relu_mask[1, slot, c // LANES]))
    width = len(grad_center)
    grad_first = _apply_layer(grad_output, second, 1.0, np.empty((len(indices), width), np.float32))
    for c in range(0, width, LANES):
        center_sum = splat(0)
        for slot in range(len(indices)):
            grad = clear_lanes(load(grad_first, slot * width + c, width - c), relu_mask[0, slot, c // LANES])
            target = indices[slot] * width + c
            store(
                grad_values,
                target,
                width - c,
                multiply_add(grad, splat(1), load(grad_values, target, width - c)),
            )
            center_sum = multiply_add(grad, splat(-1), center_sum)
        store(grad_center, c, width - c, center_sum)


@compile_inline
def _strip_padding(indices: Array) -> Array:
    """A ball with too few points repeats its first, which cannot change a maximum."""
    count = len(indices)
    while count > 1 and indices[count - 1] == indices[0]:
        count -= 1
    return indices[:count]


@compile_kernel
def pool_groups_max(
    values: Array,
    centers: Array,
    indices: Array,
    second: PackedWeight,
    third: PackedWeight,
    relu_mask: Array,
    out: Array,
    argmax_indices: Array,
) -> None:
    """Set each group's largest third products (B · S, C₃), before the bias, and their slots."""
    for task in prange(len(out)):
        cloud, group = divmod(np.int64(task), indices.shape[1])
        rows = _strip_padding(indices[cloud, group])
        x = _apply_two_layers(values[cloud], centers[cloud, group], rows, second, relu_mask[task])
        pool_rows(x, third[0], third[1], (0, len(third[0])), out[task], argmax_indices[task])


@compile_kernel
def pool_groups_max_backward(
    grad_output: Array,
    argmax_indices: Array,
    third: Array,
    second: PackedWeight,
    indices: Array,
    relu_mask: Array,
    grad_values: Array,
    grad_centers: Array,
) -> None:
    """`third` is (C₃, C₂) and `second` is transposed. `grad_values` (B, P, N, C) has one sum per thread."""
    group_count, partition_count = indices.shape[1], grad_values.shape[1]
    for task in prange(len(indices) * partition_count):
        cloud, partition = divmod(np.int64(task), partition_count)
        start, stop = partition_range(group_count, partition, partition_count)
        for group in range(start, stop):
            flat_group, rows = cloud * group_count + group, _strip_padding(indices[cloud, group])
            grad_second = np.zeros((len(rows), third.shape[1]), np.float32)
            for c in range(len(third)):
                if grad_output[flat_group, c] != 0:
                    add_row(
                        grad_output[flat_group, c], third, c, grad_second, int(argmax_indices[flat_group, c])
                    )
            sums = grad_values[cloud, partition], grad_centers[cloud, group]
            _apply_two_layers_backward(grad_second, rows, second, relu_mask[flat_group], sums[0], sums[1])


@compile_inline
def _multiply(x: Array, y: Array, out: Array) -> Array:
    """`x @ y`, for a y whose width is a multiple of LANES."""
    panels = y.reshape(len(y), -1, LANES).transpose(1, 0, 2)
    return _apply_layer(x, (panels, np.empty(0, np.float32), np.zeros(y.shape[1], np.float32)), 1.0, out)


@compile_kernel
def pool_groups_weighted(
    values: Array,
    centers: Array,
    indices: Array,
    second: PackedWeight,
    third: PackedWeight,
    weights: Array,
    relu_mask: Array,
    features: Array,
    out: Array,
) -> None:
    """Set the third layer's `features` (B · S, k, C₃), and their sums by `weights` (B · S, W, k)."""
    for task in prange(len(out)):
        cloud, group = divmod(np.int64(task), indices.shape[1])
        x = _apply_two_layers(
            values[cloud], centers[cloud, group], indices[cloud, group], second, relu_mask[task]
        )
        _multiply(weights[task], _apply_layer(x, third, 0.0, features[task]), out[task])


@compile_kernel
def pool_groups_weighted_backward(
    grad_output: Array,
    weights: Array,
    features: Array,
    third: PackedWeight,
    second: PackedWeight,
    indices: Array,
    relu_mask: Array,
    grad_values: Array,
    grad_centers: Array,
) -> None:
    """Like `pool_groups_max_backward`. `weights` (B · S, k, W) and both weights are transposed."""
    group_count, partition_count, zero = indices.shape[1], grad_values.shape[1], np.float32(0)
    for task in prange(len(indices) * partition_count):
        cloud, partition = divmod(np.int64(task), partition_count)
        start, stop = partition_range(group_count, partition, partition_count)
        grad_third = np.empty((features.shape[1], features.shape[2]), np.float32)
        grad_second = np.empty((len(grad_third), len(third[2])), np.float32)
        for group in range(start, stop):
            flat_group = cloud * group_count + group
            _multiply(weights[flat_group], grad_output[flat_group], grad_third)
            for c in range(0, grad_third.size, LANES):
                output = load(features, flat_group * grad_third.size + c, LANES)
                store(
                    grad_third,
                    c,
                    LANES,
                    select_greater(output, splat(zero), load(grad_third, c, LANES), splat(zero)),
                )
            _apply_layer(grad_third, third, 1.0, grad_second)
            sums = grad_values[cloud, partition], grad_centers[cloud, group]
            _apply_two_layers_backward(
                grad_second, indices[cloud, group], second, relu_mask[flat_group], sums[0], sums[1]
            )
