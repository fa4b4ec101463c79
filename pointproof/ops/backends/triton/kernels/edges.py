"""Max pooling over the edges `indices` (B, Q, k).

With CENTERED, `terms` is (B, N, 2C), Q = N, and the value of the edge from i to j is
`terms[j, :C] + terms[i, C:]`. Otherwise `terms` is (B, N, C) and the value is `terms[j]`.
"""

import triton
import triton.language as tl

from pointproof.ops.backends.triton.kernels.common import (
    load_pair,
    locate_tile,
    scale_negative,
    store_moments,
)
from pointproof.ops.backends.triton.kernels.normalization import load_mean_and_scale
from pointproof.ops.backends.triton.kernels.scatter import accumulate, load_unit


@triton.jit(do_not_specialize=["query_count", "point_count", "k"])
def pool_edges(
    terms_ptr, indices_ptr, out_ptr, slots_ptr, moments_ptr, query_count, point_count, k, width, slope,
    CENTERED: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write the activated maxima and their slots in [0, k), both (B, Q, C), and optionally tile moments."""
    batch, tile, queries, columns = locate_tile(query_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    is_query, flat_queries = queries[:, None] < query_count, batch * query_count + queries[:, None]
    mask, stride = is_query & (columns[None, :] < width), 2 * width if CENTERED else width
    term_pointers = terms_ptr + batch * point_count * stride + columns[None, :]
    neighbors = tl.load(indices_ptr + flat_queries * k, mask=is_query, other=0).to(tl.int32)
    pivot = tl.load(term_pointers + neighbors * stride, mask=mask, other=0.0)
    best, best_slots = pivot, tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.int32)
    total = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float32)
    square_total = total
    for slot in tl.range(1, k, loop_unroll_factor=4):
        neighbors = tl.load(indices_ptr + flat_queries * k + slot, mask=is_query, other=0).to(tl.int32)
        values = tl.load(term_pointers + neighbors * stride, mask=mask, other=0.0)
        best_slots, best = tl.where(values > best, slot, best_slots), tl.maximum(values, best)
        if moments_ptr is not None:
            total += values - pivot
            square_total += (values - pivot) * (values - pivot)
    if CENTERED:
        center_terms = tl.load(term_pointers + queries[:, None] * stride + width, mask=mask, other=0.0)
        best, pivot = best + center_terms, pivot + center_terms
    offsets = flat_queries * width + columns[None, :]
    tl.store(out_ptr + offsets, scale_negative(best, best, slope), mask=mask)
    tl.store(slots_ptr + offsets, best_slots, mask=mask)
    if moments_ptr is not None:
        count, query_means = tl.sum((queries < query_count).to(tl.float32), 0), pivot + total / k
        mean = tl.sum(query_means, 0) / count
        deviations = tl.where(mask, query_means - mean[None, :], 0.0)
        squared_deviation = tl.sum(square_total - total * total / k + k * deviations * deviations, 0)
        store_moments(moments_ptr, tile, columns, width, mean, squared_deviation, count * k)


@triton.jit(do_not_specialize=["partition_count", "query_count", "point_count", "k"])
def pool_edges_backward(
    grad_ptr, maxima_ptr, slots_ptr, indices_ptr, terms_ptr, moments_ptr, sums_ptr, grad_terms_ptr,
    scales_ptr, accumulator_ptr, bounds_ptr, partition_count, resolution,
    query_count, point_count, k, width, slope,
    CENTERED: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write the center half of `grad_terms`, and add the neighbor half to `accumulator` (B, N, C).

    With `moments`, every edge has a gradient, and the sums must still be multiplied by `scales` (B, C).
    """
    batch, tile, queries, columns = locate_tile(query_count, width, BLOCK_ROWS, BLOCK_COLUMNS)
    is_query, flat_queries = queries[:, None] < query_count, batch * query_count + queries[:, None]
    mask, offsets = is_query & (columns[None, :] < width), flat_queries * width + columns[None, :]
    grad = tl.load(grad_ptr + offsets, mask=mask, other=0.0)
    maxima = tl.load(maxima_ptr + offsets, mask=mask, other=0.0)
    best_slots = tl.load(slots_ptr + offsets, mask=mask, other=0)
    unit = load_unit(bounds_ptr, batch, partition_count)
    sum_pointers = accumulator_ptr + batch * point_count * width + columns[None, :]
    if moments_ptr is None:
        grad_center = scale_negative(grad, maxima, slope)
        neighbors = tl.load(indices_ptr + flat_queries * k + best_slots, mask=mask, other=0)
        accumulate(sum_pointers + neighbors * width, grad_center, mask, unit, resolution)
    else:
        edge_count = query_count * k
        mean, scale = load_mean_and_scale(moments_ptr, batch, columns, width, edge_count)
        if tile % tl.cdiv(query_count, BLOCK_ROWS) == 0:
            tl.store(scales_ptr + batch * width + columns[None, :], scale, mask=columns[None, :] < width)
        grad = scale_negative(grad, maxima - mean, slope)
        grad_sum, product_sum = load_pair(sums_ptr, batch, columns, width)
        term_pointers = terms_ptr + batch * point_count * 2 * width + columns[None, :]
        shifts = tl.load(term_pointers + queries[:, None] * 2 * width + width, mask=mask, other=0.0) - mean
        factors, grad_mean = scale * product_sum[None, :] / edge_count, grad_sum[None, :] / edge_count
        grad_center = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float32)
        for slot in range(k):
            neighbors = tl.load(indices_ptr + flat_queries * k + slot, mask=is_query, other=0).to(tl.int32)
            centered = tl.load(term_pointers + neighbors * 2 * width, mask=mask, other=0.0) + shifts
            grad_edge = tl.where(best_slots == slot, grad, 0.0) - grad_mean - centered * factors
            accumulate(sum_pointers + neighbors * width, grad_edge, mask, unit, resolution)
            grad_center += grad_edge
        grad_center *= scale
    if CENTERED:
        tl.store(grad_terms_ptr + offsets + (flat_queries + 1) * width, grad_center, mask=mask)
