"""Projection onto triangles, computed in the (u, v) coordinates of each triangle's plane."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.ops.dispatch import find_implementation


class TriangleProjector:
    """One triangle per point. Inputs and outputs are offsets from an anchor that lies in the triangle.

    A degenerate triangle projects every offset to zero.
    """

    def __init__(self, corners: Tensor, dtype: torch.dtype) -> None:
        """`corners` (..., 3, 3) are offsets from the anchors, in float64 so that slivers keep their plane."""
        edges = corners.roll(-1, -2) - corners
        longest = edges.take_along_dim(edges.norm(dim=-1).argmax(-1)[..., None, None], -2)[..., 0, :]
        normal = torch.linalg.cross(edges[..., 0, :], edges[..., 1, :])
        has_area = normal.norm(dim=-1, keepdim=True) > 1e-12 * longest.square().sum(-1, keepdim=True)
        u_axis = F.normalize(longest, dim=-1, eps=1e-300) * has_area
        v_axis = F.normalize(torch.linalg.cross(normal, u_axis), dim=-1, eps=1e-300)
        self._u_axis, self._v_axis = u_axis.to(dtype).contiguous(), v_axis.to(dtype).contiguous()

        # The corner or edge axis comes first from here on, so that elementwise operations are contiguous.
        u, v = (torch.linalg.vecdot(corners, axis[..., None, :]).movedim(-1, 0) for axis in (u_axis, v_axis))
        du, dv = u.roll(-1, 0) - u, v.roll(-1, 0) - v
        length = du.hypot(dv)
        du, dv = du / length.clamp(min=1e-300), dv / length.clamp(min=1e-300)
        # (5, 3, ...): the start, unit direction and length of each edge.
        self._edges = torch.stack([u, v, du, dv, length]).to(dtype).contiguous()
        # (3, 5, ...): the outward normal and limit of each half-plane. After rounding, the almost parallel
        # edges of a sliver no longer bound it, so two more half-planes cap its ends.
        one, zero = torch.ones_like(u[:1]), torch.zeros_like(u[:1])
        limits = torch.cat([u * dv - v * du, u.amax(0, keepdim=True), -u.amin(0, keepdim=True)]).clamp(min=0)
        half_planes = torch.stack([torch.cat([dv, one, -one]), torch.cat([-du, zero, zero]), limits])
        self._half_planes = half_planes.to(dtype).contiguous()

    def project_nearest(self, offsets: Tensor) -> Tensor:
        """(..., 3) → (..., 3): the nearest point of each triangle."""
        if (projected := self._try_kernel(offsets, is_central=False)) is not None:
            return projected
        u, v = self._to_plane(offsets)
        start_u, start_v, du, dv, length = self._edges
        position = ((u - start_u) * du + (v - start_v) * dv).clamp(min=0).minimum(length)
        edge_u, edge_v = start_u + position * du, start_v + position * dv
        first, second, third = (edge_u - u).square() + (edge_v - v).square()
        nearest_edge = torch.where(third < first.minimum(second), 2, (second < first).long())[None]
        normal_u, normal_v, limits = self._half_planes
        is_inside = (normal_u * u + normal_v * v - limits).amax(0) <= 0
        return self._from_plane(
            u.where(is_inside, edge_u.gather(0, nearest_edge)[0]),
            v.where(is_inside, edge_v.gather(0, nearest_edge)[0]),
        )

    def project_central(self, offsets: Tensor) -> Tensor:
        """(..., 3) → (..., 3): project each offset onto the plane, then scale it down until it is inside."""
        if (projected := self._try_kernel(offsets, is_central=True)) is not None:
            return projected
        u, v = self._to_plane(offsets)
        normal_u, normal_v, limits = self._half_planes
        heights = normal_u * u + normal_v * v
        fraction = torch.where(heights > limits, limits / heights, 1).amin(0)
        return self._from_plane(u * fraction, v * fraction)

    def _try_kernel(self, offsets: Tensor, is_central: bool) -> Tensor | None:
        """Return None if there is no kernel, or if `offsets` needs a gradient, broadcasting or a cast."""
        if (
            offsets.requires_grad
            or offsets.shape != self._u_axis.shape
            or offsets.dtype != self._u_axis.dtype
        ):
            return None
        kernel = find_implementation("project_onto_triangles", offsets)
        parameters = self._u_axis, self._v_axis, self._edges, self._half_planes
        return kernel(offsets, *parameters, is_central=is_central) if kernel else None

    def _to_plane(self, offsets: Tensor) -> tuple[Tensor, Tensor]:
        return torch.linalg.vecdot(offsets, self._u_axis), torch.linalg.vecdot(offsets, self._v_axis)

    def _from_plane(self, u: Tensor, v: Tensor) -> Tensor:
        return u[..., None] * self._u_axis + v[..., None] * self._v_axis
