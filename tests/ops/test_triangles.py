import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from pointproof.ops.triangles import TriangleProjector

CORNERS = torch.tensor([[-1.0, -1, 0], [2, -1, 0], [-1, 2, 0]], dtype=torch.float64)


@pytest.mark.parametrize(
    ("offset", "nearest", "central"),
    [
        ([0.2, 0.3, 5], [0.2, 0.3, 0], [0.2, 0.3, 0]),
        ([1, -3, 0], [1, -1, 0], [1 / 3, -1, 0]),
        ([5, -2, 1], [2, -1, 0], [5 / 3, -2 / 3, 0]),
        ([-3, -3, 0], [-1, -1, 0], [-1, -1, 0]),
    ],
)
def test_projections_match_known_answers(offset, nearest, central):
    triangle, offset = (
        TriangleProjector(CORNERS[None], torch.float64),
        torch.tensor([offset], dtype=torch.float64),
    )
    assert triangle.project_nearest(offset)[0].tolist() == pytest.approx(nearest)
    assert triangle.project_central(offset)[0].tolist() == pytest.approx(central)


def compute_distances(points, corners):
    """Distances to triangles by dense linear algebra, with none of the code under test."""
    edges = np.roll(corners, -1, 1) - corners
    positions = np.einsum("nkc,nkc->nk", points[:, None] - corners, edges) / np.maximum(
        (edges**2).sum(-1), 1e-300
    )
    to_edges = np.linalg.norm(
        corners + positions.clip(0, 1)[..., None] * edges - points[:, None], axis=-1
    ).min(1)
    spans = np.stack([edges[:, 0], -edges[:, 2]], -1)
    weights = (np.linalg.pinv(spans) @ (points - corners[:, 0])[..., None])[..., 0]
    to_plane = np.linalg.norm(corners[:, 0] + (spans @ weights[..., None])[..., 0] - points, axis=-1)
    return np.where((weights >= 0).all(1) & (weights.sum(1) <= 1), np.minimum(to_plane, to_edges), to_edges)


@pytest.mark.parametrize("projection", ["project_nearest", "project_central"])
@given(
    seed=st.integers(0, 10**6),
    thinness=st.sampled_from([1, 1e-2, 1e-5, 1e-8, 1e-13, 0]),
    size=st.sampled_from([1, 1e-3, 1e-7, 0]),
    radius=st.sampled_from([1e-3, 1, 4]),
)
def test_projected_points_lie_on_their_triangles(projection, seed, thinness, size, radius):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-1, 1, (500, 3, 3))
    on_line = corners[:, 0] + rng.uniform(-0.5, 1.5, (500, 1)) * (corners[:, 1] - corners[:, 0])
    corners[:, 2] = on_line + thinness * (corners[:, 2] - on_line)
    corners = size * (corners - np.einsum("nk,nkc->nc", rng.dirichlet([0.5] * 3, 500), corners)[:, None])
    offsets = radius * rng.standard_normal((500, 3))
    offsets[::2] = radius * (corners[::2, 1] - corners[::2, 0])  # Parallel to a sliver, past its tip.
    project = getattr(TriangleProjector(torch.from_numpy(corners), torch.float32), projection)
    assert (
        compute_distances(project(torch.from_numpy(offsets).float()).double().numpy(), corners).max() < 3e-6
    )


@given(seed=st.integers(0, 10**6))
def test_project_nearest_matches_trimesh(seed):
    rng = np.random.default_rng(seed)
    corners, offsets = rng.standard_normal((200, 3, 3)), 2 * rng.standard_normal((200, 3))
    corners -= corners.mean(1, keepdims=True)
    projected = TriangleProjector(torch.from_numpy(corners), torch.float64).project_nearest(
        torch.from_numpy(offsets)
    )
    np.testing.assert_allclose(projected, trimesh.triangles.closest_point(corners, offsets), atol=1e-9)
