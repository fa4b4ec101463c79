"""Neighbor searches, and pooling over neighbors. No kernel holds an N × N matrix."""

import numpy as np
from numba import prange

from pointproof.ops.backends.numba.kernels.matmul import TILE_ROWS, Array, multiply_rows
from pointproof.ops.backends.numba.kernels.simd import (
    LANES,
    compare_greater_equal,
    compile_inline,
    compile_kernel,
    compile_reduction_kernel,
    count_bits,
    load,
    select_greater,
    splat,
    store,
)

_QUERY_BLOCK_SIZE = 8 * TILE_ROWS


@compile_inline
def _compute_threshold(scores: Array, k: int, maxima: Array) -> float:
    """Return a lower bound on the k-th largest score: the k-th largest of the maxima of strided groups."""
    for lane in range(0, len(maxima), LANES):
        best = splat(-np.inf)
        for offset in range(lane, len(scores), len(maxima)):
            values = load(scores, offset, LANES)
            best = select_greater(values, best, values, best)
        store(maxima, lane, LANES, best)
    threshold = np.float32(-np.inf)
    for group in range(len(maxima)):
        rank = 0
        for lane in range(0, len(maxima), LANES):
            rank += count_bits(compare_greater_equal(load(maxima, lane, LANES), splat(maxima[group])))
        threshold = max(threshold, maxima[group] if rank >= k else np.float32(-np.inf))
    return float(threshold)


@compile_inline
def _select_top_k(scores: Array, point_count: int, maxima: Array, candidates: Array, out: Array) -> None:
    """Fill `out` with the indices of the highest of the first `point_count` scores, unordered."""
    k, found_count = len(out), 0
    threshold = splat(_compute_threshold(scores, k, maxima))
    for offset in range(0, len(scores), LANES):
        bits = compare_greater_equal(load(scores, offset, LANES), threshold)
        while bits:
            candidates[found_count] = offset + count_bits((bits & -bits) - 1)
            found_count += candidates[found_count] < point_count
            bits &= bits - 1
    for slot in range(k):
        out[slot] = candidates[slot] if slot < found_count else slot  # NaN scores are never candidates.
    for extra in range(k, found_count):
        worst, lowest = 0, scores[out[0]]
        for slot in range(1, k):
            score = scores[out[slot]]
            worst, lowest = (slot, score) if score <= lowest else (worst, lowest)
        if scores[candidates[extra]] > lowest:
            out[worst] = candidates[extra]


@compile_kernel
def find_knn(
    queries: Array, panels: Array, scales: Array, offsets: Array, point_count: int, out: Array
) -> None:
    """queries (B, Q, K) → out (B, Q, k): the points with the highest `query · point + offset`.

    `panels` (B, P, K, LANES) and `offsets` (B, P · LANES) are padded past the `point_count` real points.
    """
    block_count = (queries.shape[1] + _QUERY_BLOCK_SIZE - 1) // _QUERY_BLOCK_SIZE
    group_count = (2 * out.shape[2] + LANES - 1) // LANES * LANES
    for task in prange(len(queries) * block_count):
        cloud, start = np.int64(task) // block_count, np.int64(task) % block_count * _QUERY_BLOCK_SIZE
        block = queries[cloud, start : start + _QUERY_BLOCK_SIZE]
        scores = np.empty((len(block), offsets.shape[1]), np.float32)
        maxima, candidates = np.empty(group_count, np.float32), np.empty(point_count + 1, np.int64)
        rows = np.arange(len(block))
        multiply_rows(
            block, panels[cloud], scales[cloud], (0, panels.shape[1]), offsets[cloud], 1.0, scores, rows
        )
        for row in range(len(block)):
            _select_top_k(scores[row], point_count, maxima, candidates, out[cloud, start + row])


@compile_inline
def _compute_squared_distance(coordinates: Array, i: int, x: float, y: float, z: float) -> float:
    dx, dy, dz = coordinates[0, i] - x, coordinates[1, i] - y, coordinates[2, i] - z
    return dx * dx + dy * dy + dz * dz


@compile_kernel
def sample_farthest_points(coordinates: Array, start_indices: Array, out: Array) -> None:
    """coordinates (B, 3, N), start_indices (B,) → out (B, S): by farthest point sampling."""
    for cloud in prange(len(coordinates)):
        points, current = coordinates[cloud], start_indices[cloud]
        distances = np.full(points.shape[1], np.inf, np.float32)
        # Floats that are not negative sort like their bits, and an integer maximum vectorizes.
        bits = distances.view(np.int32)
        for slot in range(out.shape[1]):
            out[cloud, slot] = current
            x, y, z = points[0, current], points[1, current], points[2, current]
            for i in range(len(distances)):
                distances[i] = min(distances[i], _compute_squared_distance(points, i, x, y, z))
            max_bits = np.int32(0)
            for i in range(len(distances)):
                max_bits = max(max_bits, bits[i])
            current = len(distances) - 1
            for i in range(len(distances)):
                current = min(current, i if bits[i] == max_bits else len(distances))


@compile_kernel
def query_ball(centers: Array, coordinates: Array, radius: float, out: Array) -> None:
    """centers (B, S, 3), coordinates (B, 3, N) → out (B, S, k): the first points in each ball."""
    limit = splat(radius * radius)
    for cloud in range(len(coordinates)):
        points, point_count = coordinates[cloud], coordinates.shape[2]
        for center in prange(centers.shape[1]):
            x, y, z = centers[cloud, center, 0], centers[cloud, center, 1], centers[cloud, center, 2]
            ball_indices, found_count = out[cloud, center], 0
            squared_distances = np.full(point_count + LANES, np.inf, np.float32)
            for i in range(point_count):
                squared_distances[i] = _compute_squared_distance(points, i, x, y, z)
            for offset in range(0, point_count, LANES):
                bits = compare_greater_equal(limit, load(squared_distances, offset, LANES))
                while bits and found_count < len(ball_indices):
                    ball_indices[found_count] = offset + count_bits((bits & -bits) - 1)
                    found_count += 1
                    bits &= bits - 1
            ball_indices[found_count:] = ball_indices[0] if found_count else 0


@compile_inline
def _compute_gaussian(squared_distance: np.float32) -> np.float32:
    """exp(−squared_distance / 2) to about 1e-6, from a vectorizable series raised to the 16th power."""
    t = min(squared_distance, np.float32(40)) * np.float32(1 / 32)
    series = np.float32(1)
    for order in range(9, 0, -1):
        series = np.float32(1) + series * t * np.float32(1 / order)
    for _ in range(4):
        series *= series
    return np.float32(1) / series


@compile_reduction_kernel
def compute_density(coordinates: Array, out: Array) -> None:
    """coordinates (B, 3, N) → out (B, N): the mean of a unit Gaussian of the distance to every point."""
    point_count = coordinates.shape[2]
    for task in prange(len(coordinates) * point_count):
        cloud, i = np.int64(task) // point_count, np.int64(task) % point_count
        points, weight_sum = coordinates[cloud], np.float32(0)
        x, y, z = points[0, i], points[1, i], points[2, i]
        for j in range(point_count):
            weight_sum += _compute_gaussian(_compute_squared_distance(points, j, x, y, z))
        out[cloud, i] = weight_sum / point_count


@compile_reduction_kernel
def compute_density_backward(coordinates: Array, grad_output: Array, out: Array) -> None:
    """The gradient (B, N) at the output of `compute_density` → the gradient (B, N, 3) at its points."""
    point_count = coordinates.shape[2]
    for task in prange(len(coordinates) * point_count):
        cloud, i = np.int64(task) // point_count, np.int64(task) % point_count
        points = coordinates[cloud]
        x, y, z = points[0, i], points[1, i], points[2, i]
        dx = dy = dz = np.float32(0)
        for j in range(point_count):
            weight = (grad_output[cloud, i] + grad_output[cloud, j]) * _compute_gaussian(
                _compute_squared_distance(points, j, x, y, z)
            )
            dx += weight * (points[0, j] - x)
            dy += weight * (points[1, j] - y)
            dz += weight * (points[2, j] - z)
        out[cloud, i, 0], out[cloud, i, 1], out[cloud, i, 2] = (
            dx / point_count,
            dy / point_count,
            dz / point_count,
        )


@compile_kernel
def gather_max(values: Array, indices: Array, out: Array, argmax_indices: Array) -> None:
    """values (B, N, C), indices (B, Q, k) → the maxima (B, Q, C) and their argmax as floats."""
    point_count, width, queries = values.shape[1], values.shape[2], indices.shape[1]
    for task in prange(len(values) * queries):
        cloud, query = np.int64(task) // queries, np.int64(task) % queries
        for column in range(0, width, LANES):
            best, argmax = splat(-np.inf), splat(0)
            for slot in range(indices.shape[2]):
                row = indices[cloud, query, slot]
                value = load(values, (cloud * point_count + row) * width + column, width - column)
                argmax = select_greater(value, best, splat(row), argmax)
                best = select_greater(value, best, value, best)
            store(out, task * width + column, width - column, best)
            store(argmax_indices, task * width + column, width - column, argmax)


@compile_kernel
def gather_max_backward(grad_output: Array, argmax_indices: Array, partition_count: int, out: Array) -> None:
    """Add the gradient (B, Q, C) at the output of `gather_max` to that at its values (B, N, C).

    The channels are partitioned among the threads, so no two threads add to the same element.
    """
    width = grad_output.shape[2]
    for task in prange(len(grad_output) * partition_count):
        cloud, partition = np.int64(task) // partition_count, np.int64(task) % partition_count
        cloud_grad, rows, sums = grad_output[cloud], argmax_indices[cloud], out[cloud]
        for query in range(len(cloud_grad)):
            for c in range(
                np.uint32(width * partition // partition_count),
                np.uint32(width * (partition + 1) // partition_count),
            ):
                sums[np.uint32(rows[query, c]), c] += cloud_grad[query, c]
