"""Neighbor searches and kernel density. No kernel stores an N × N matrix."""

import triton
import triton.language as tl

from pointproof.ops.backends.triton.kernels.common import locate_block


@triton.jit
def _compute_squared_distances(
    queries_ptr, queries, query_count, points_ptr, points, point_count, DIMENSION: tl.constexpr
):
    squared_distances = tl.zeros([queries.shape[0], points.shape[0]], tl.float32)
    for axis in tl.static_range(DIMENSION):
        query = tl.load(queries_ptr + queries * DIMENSION + axis, mask=queries < query_count, other=0.0)
        point = tl.load(points_ptr + points * DIMENSION + axis, mask=points < point_count, other=float("inf"))
        difference = query[:, None] - point[None, :]
        squared_distances += difference * difference
    return squared_distances


@triton.jit(do_not_specialize=["row_count", "point_count"])
def prepare_features(
    x_ptr, points_ptr, features_ptr, norms_ptr, row_count, point_count, width,
    PADDED_WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """x (B, R, C) → features (B, R, PADDED_WIDTH) relative to the first point, and their squared norms."""
    batch, rows = locate_block(row_count, BLOCK)
    columns, flat_rows = tl.arange(0, PADDED_WIDTH), batch * row_count + rows
    is_row = rows[:, None] < row_count
    x = tl.load(x_ptr + flat_rows[:, None] * width + columns, mask=is_row & (columns < width), other=0.0)
    x -= tl.load(points_ptr + batch * point_count * width + columns, mask=columns < width, other=0.0)
    if features_ptr.dtype.element_ty == tl.float16:
        x = tl.minimum(tl.maximum(x, -65504.0), 65504.0).to(tl.float16)
    tl.store(features_ptr + flat_rows[:, None] * PADDED_WIDTH + columns, x, mask=is_row)
    x = x.to(tl.float32)
    tl.store(norms_ptr + flat_rows, tl.sum(x * x, 1), mask=rows < row_count)


@triton.jit(do_not_specialize=["query_count", "point_count", "k", "index_mask"])
def find_knn(
    queries_ptr, points_ptr, query_norms_ptr, point_norms_ptr, indices_ptr,
    query_count, point_count, k, index_mask,
    WIDTH: tl.constexpr, WIDE_KEYS: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr, BLOCK_POINTS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    """Select the k smallest keys of each query. A key is a squared distance's bits, then the point's index.

    A 32-bit key gives the distance's low bits (`index_mask`) to the index; a wide key loses nothing. A scan
    keeps the four smallest keys of each of BLOCK_POINTS lanes, so it finds all keys below the smallest one
    that it dropped. If those are fewer than k, which is rare, another scan continues from the last key.
    """
    key_type: tl.constexpr = tl.uint64 if WIDE_KEYS else tl.uint32
    max_key: tl.constexpr = 0xFFFFFFFFFFFFFFFF if WIDE_KEYS else 0xFFFFFFFF
    batch, queries = locate_block(query_count, BLOCK_QUERIES)
    is_query, depths = queries < query_count, tl.arange(0, BLOCK_DEPTH)
    queries_ptr += batch * query_count * WIDTH
    points_ptr += batch * point_count * WIDTH
    if query_norms_ptr is not None:
        query_norms = tl.load(query_norms_ptr + batch * query_count + queries, mask=is_query, other=0.0)
        query_pointers = queries_ptr + queries[:, None] * WIDTH + depths[None, :]
        leading_features = tl.load(query_pointers, mask=is_query[:, None], other=0.0)
    empty = tl.full([BLOCK_QUERIES, BLOCK_POINTS], max_key, key_type)
    floor = tl.zeros([BLOCK_QUERIES], key_type)
    found_count = 0
    while found_count < k:
        first, second, third, fourth = empty, empty, empty, empty
        min_dropped = tl.full([BLOCK_QUERIES], max_key, key_type)
        for start in range(0, point_count, BLOCK_POINTS):
            points = start + tl.arange(0, BLOCK_POINTS)
            if query_norms_ptr is None:
                distances = _compute_squared_distances(
                    queries_ptr, queries, query_count, points_ptr, points, point_count, WIDTH
                )
            else:
                is_point = points < point_count
                point_pointers = points_ptr + points[None, :] * WIDTH + depths[:, None]
                features = tl.load(point_pointers, mask=is_point[None, :], other=0.0)
                products = tl.dot(leading_features, features, input_precision="ieee")
                if WIDTH > BLOCK_DEPTH:
                    for depth in range(BLOCK_DEPTH, WIDTH, BLOCK_DEPTH):
                        left = tl.load(query_pointers + depth, mask=is_query[:, None], other=0.0)
                        right = tl.load(point_pointers + depth, mask=is_point[None, :], other=0.0)
                        products = tl.dot(left, right, products, input_precision="ieee")
                point_norms = tl.load(point_norms_ptr + batch * point_count + points, is_point, float("inf"))
                distances = query_norms[:, None] + point_norms[None, :] - 2 * products
            bits = distances.to(tl.int32, bitcast=True)
            if WIDE_KEYS:
                keys = ((bits & 0x7FFFFFFF).to(tl.int64) << 32) | points[None, :]
            else:
                keys = (bits & (0x7FFFFFFF - index_mask)) | points[None, :]
            # Unsigned subtraction moves the keys of earlier scans to the top of the range.
            keys = keys.to(key_type, bitcast=True) - floor[:, None]
            first, keys = tl.minimum(first, keys), tl.maximum(first, keys)
            second, keys = tl.minimum(second, keys), tl.maximum(second, keys)
            third, keys = tl.minimum(third, keys), tl.maximum(third, keys)
            fourth, keys = tl.minimum(fourth, keys), tl.maximum(fourth, keys)
            min_dropped = tl.minimum(min_dropped, tl.min(keys, 1))
        limit = min_dropped[:, None]
        counts = (first < limit).to(tl.int32) + (second < limit).to(tl.int32)
        counts += (third < limit).to(tl.int32) + (fourth < limit).to(tl.int32)
        stop = tl.minimum(found_count + tl.min(tl.where(is_query, tl.sum(counts, 1), k), 0), k)
        smallest = floor
        for slot in range(found_count, stop):
            smallest = tl.min(first, 1)
            is_taken = first == smallest[:, None]
            first, second = tl.where(is_taken, second, first), tl.where(is_taken, third, second)
            third, fourth = tl.where(is_taken, fourth, third), tl.where(is_taken, empty, fourth)
            # NaN distances sort after the padding, whose indices are out of range.
            index = tl.minimum((smallest + floor).to(tl.int32) & index_mask, point_count - 1)
            tl.store(indices_ptr + (batch * query_count + queries) * k + slot, index, mask=is_query)
        floor += smallest + 1
        found_count = stop


@triton.jit
def _load_coordinates(points_ptr, points, mask):
    pointers = points_ptr + points * 3
    return tl.load(pointers, mask, 0.0), tl.load(pointers + 1, mask, 0.0), tl.load(pointers + 2, mask, 0.0)


@triton.jit
def _compute_distance_to(x, y, z, point_ptr):
    dx, dy, dz = x - tl.load(point_ptr), y - tl.load(point_ptr + 1), z - tl.load(point_ptr + 2)
    return dx * dx + dy * dy + dz * dz


@triton.jit
def _find_first_max(distances, points, point_count):
    # Non-negative floats are ordered like their bits, and integer reductions are single warp instructions.
    bits = distances.to(tl.int32, bitcast=True)
    max_bits = tl.max(bits, 0)
    return max_bits, tl.min(tl.where(bits == max_bits, tl.minimum(points, point_count - 1), point_count), 0)


@triton.jit(do_not_specialize=["point_count", "sample_count"])
def sample_farthest_points(
    points_ptr, starts_ptr, distances_ptr, indices_ptr, point_count, sample_count, BLOCK: tl.constexpr
):
    """One program per cloud. Points past the first BLOCK keep their distances in `distances` (B, N)."""
    batch, points = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    points_ptr += batch * point_count * 3
    x, y, z = _load_coordinates(points_ptr, points, points < point_count)
    distances = tl.where(points < point_count, float("inf"), -1.0)
    latest = tl.load(starts_ptr + batch).to(tl.int32)
    for slot in range(sample_count):
        tl.store(indices_ptr + batch * sample_count + slot, latest)
        latest_ptr = points_ptr + latest * 3
        distances = tl.minimum(distances, _compute_distance_to(x, y, z, latest_ptr))
        max_bits, latest = _find_first_max(distances, points, point_count)
        if distances_ptr is not None:
            for start in range(BLOCK, point_count, BLOCK):
                others = start + points
                is_point, pointers = others < point_count, distances_ptr + batch * point_count + others
                other_x, other_y, other_z = _load_coordinates(points_ptr, others, is_point)
                stored = tl.load(pointers, mask=is_point, other=-1.0)
                stored = tl.minimum(stored, _compute_distance_to(other_x, other_y, other_z, latest_ptr))
                tl.store(pointers, stored, mask=is_point)
                bits, index = _find_first_max(stored, others, point_count)
                latest, max_bits = tl.where(bits > max_bits, index, latest), tl.maximum(bits, max_bits)
            tl.debug_barrier()


@triton.jit(do_not_specialize=["center_count", "point_count", "k"])
def query_ball(
    centers_ptr, points_ptr, indices_ptr, center_count, point_count, k, squared_radius, BLOCK: tl.constexpr
):
    """One program per center. It stops as soon as it has found k points."""
    center, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    points_ptr += center // center_count * point_count * 3
    indices_ptr += center * k
    first_index, found_count, start = point_count, 0, 0
    while (start < point_count) & (found_count < k):
        points = start + lanes
        x, y, z = _load_coordinates(points_ptr, points, points < point_count)
        distances = _compute_distance_to(x, y, z, centers_ptr + center * 3)
        is_inside = (distances <= squared_radius) & (points < point_count)
        slots = found_count + tl.cumsum(is_inside.to(tl.int32), 0) - 1
        tl.store(indices_ptr + slots, points, mask=is_inside & (slots < k))
        first_index = tl.minimum(first_index, tl.min(tl.where(is_inside, points, point_count), 0))
        found_count += tl.sum(is_inside.to(tl.int32), 0)
        start += BLOCK
    for slot in range(found_count, k, BLOCK):
        tl.store(indices_ptr + slot + lanes, first_index % point_count, mask=slot + lanes < k)


@triton.jit(do_not_specialize=["point_count"])
def compute_density(
    points_ptr, grad_ptr, out_ptr, point_count, inverse_variance,
    BLOCK_QUERIES: tl.constexpr, BLOCK_POINTS: tl.constexpr,
):  # fmt: skip
    """points (B, N, 3) → the density (B, N) or, given its gradient `grad`, that of the points (B, N, 3)."""
    batch, queries = locate_block(point_count, BLOCK_QUERIES)
    is_query, flat_queries = queries < point_count, batch * point_count + queries
    points_ptr += batch * point_count * 3
    query_x, query_y, query_z = _load_coordinates(points_ptr, queries, is_query)
    sum_x = tl.zeros([BLOCK_QUERIES, BLOCK_POINTS], tl.float32)
    sum_y, sum_z = sum_x, sum_x
    if grad_ptr is not None:
        query_grad = tl.load(grad_ptr + flat_queries, mask=is_query, other=0.0)
    for start in range(0, point_count, BLOCK_POINTS):
        points = start + tl.arange(0, BLOCK_POINTS)
        is_point = points < point_count
        x, y, z = _load_coordinates(points_ptr, points, is_point)
        dx = x[None, :] - query_x[:, None]
        dy = y[None, :] - query_y[:, None]
        dz = z[None, :] - query_z[:, None]
        weights = tl.exp((dx * dx + dy * dy + dz * dz) * (-0.5 * inverse_variance))
        weights = tl.where(is_point[None, :], weights, 0.0)
        if grad_ptr is None:
            sum_x += weights
        else:
            point_grad = tl.load(grad_ptr + batch * point_count + points, mask=is_point, other=0.0)
            weights *= query_grad[:, None] + point_grad[None, :]
            sum_x, sum_y, sum_z = sum_x + weights * dx, sum_y + weights * dy, sum_z + weights * dz
    if grad_ptr is None:
        tl.store(out_ptr + flat_queries, tl.sum(sum_x, 1) / point_count, mask=is_query)
    else:
        scale = inverse_variance / point_count
        tl.store(out_ptr + flat_queries * 3, tl.sum(sum_x, 1) * scale, mask=is_query)
        tl.store(out_ptr + flat_queries * 3 + 1, tl.sum(sum_y, 1) * scale, mask=is_query)
        tl.store(out_ptr + flat_queries * 3 + 2, tl.sum(sum_z, 1) * scale, mask=is_query)
