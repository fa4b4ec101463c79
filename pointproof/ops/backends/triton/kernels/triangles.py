"""Projection onto triangles. `pointproof.ops.triangles` defines the layout of the parameters."""

import triton
import triton.language as tl


@triton.jit
def _load_triple(pointers, stride, mask):
    return (
        tl.load(pointers, mask=mask, other=0.0),
        tl.load(pointers + stride, mask=mask, other=0.0),
        tl.load(pointers + 2 * stride, mask=mask, other=0.0),
    )


@triton.jit(do_not_specialize=["count"])
def project_onto_triangles(
    offsets_ptr, u_axes_ptr, v_axes_ptr, edges_ptr, half_planes_ptr, out_ptr, count,
    CENTRAL: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    points = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask, count = points < count, count.to(tl.int64)
    offset_x, offset_y, offset_z = _load_triple(offsets_ptr + 3 * points, 1, mask)
    u_x, u_y, u_z = _load_triple(u_axes_ptr + 3 * points, 1, mask)
    v_x, v_y, v_z = _load_triple(v_axes_ptr + 3 * points, 1, mask)
    u = offset_x * u_x + offset_y * u_y + offset_z * u_z
    v = offset_x * v_x + offset_y * v_y + offset_z * v_z
    fraction, is_inside = tl.full([BLOCK], 1.0, tl.float32), mask
    for plane in tl.static_range(5):
        normal_u, normal_v, limit = _load_triple(half_planes_ptr + plane * count + points, 5 * count, mask)
        height = normal_u * u + normal_v * v
        is_outside = height > limit
        fraction = tl.where(
            is_outside, tl.minimum(fraction, limit / tl.where(is_outside, height, 1.0)), fraction
        )
        is_inside &= ~is_outside
    if CENTRAL:
        best_u, best_v = u * fraction, v * fraction
    else:
        best_u, best_v, best_distance = u, v, tl.where(is_inside, -1.0, float("inf"))
        for edge in tl.static_range(3):
            pointers = edges_ptr + edge * count + points
            start_u, start_v = tl.load(pointers, mask, 0.0), tl.load(pointers + 3 * count, mask, 0.0)
            direction_u, direction_v, length = _load_triple(pointers + 6 * count, 3 * count, mask)
            position = (u - start_u) * direction_u + (v - start_v) * direction_v
            position = tl.minimum(tl.maximum(position, 0.0), length)
            edge_u, edge_v = start_u + position * direction_u, start_v + position * direction_v
            distance = (edge_u - u) * (edge_u - u) + (edge_v - v) * (edge_v - v)
            is_closer = distance < best_distance
            best_u, best_v = tl.where(is_closer, edge_u, best_u), tl.where(is_closer, edge_v, best_v)
            best_distance = tl.minimum(distance, best_distance)
    tl.store(out_ptr + 3 * points, best_u * u_x + best_v * v_x, mask=mask)
    tl.store(out_ptr + 3 * points + 1, best_u * u_y + best_v * v_y, mask=mask)
    tl.store(out_ptr + 3 * points + 2, best_u * u_z + best_v * v_z, mask=mask)
