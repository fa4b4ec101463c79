import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pointproof.errors import LimitError
from pointproof.shapes.lattice import CELL_COUNT, PLANE_NORMALS, Lattice
from pointproof.shapes.shape import Shape
from pointproof.shapes.subdivision import cut_mesh, split_faces


def make_solid(seed, is_on_grid):
    """A convex polyhedron. On a grid of half cells, many vertices, edges and faces lie in cutting planes."""
    points = np.random.default_rng(seed).uniform(-3, 3, (12, 3))
    return trimesh.PointCloud(np.rint(2 * points) / 2 if is_on_grid else points).convex_hull


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), is_on_grid=st.booleans(), is_soup=st.booleans())
def test_cutting_preserves_the_solid_and_leaves_no_face_across_a_plane(seed, is_on_grid, is_soup):
    solid = make_solid(seed, is_on_grid)
    vertices, faces = np.array(solid.vertices), np.array(solid.faces)
    if is_soup:
        vertices, faces = vertices[faces.ravel()], np.arange(faces.size).reshape(-1, 3)
    mesh = cut_mesh(Shape(vertices, faces, {"red": vertices @ [1, 2, 3]}), vertices @ PLANE_NORMALS.T)

    positions, indices = np.unique(mesh.vertices, axis=0, return_inverse=True)
    welded = trimesh.Trimesh(positions, indices[mesh.faces], process=False)
    assert welded.is_watertight
    assert welded.is_winding_consistent
    assert (welded.area, welded.volume) == pytest.approx((solid.area, solid.volume))
    levels = (mesh.vertices @ PLANE_NORMALS.T)[mesh.faces]
    assert (np.ceil(levels.max(1) - 1e-6) - np.floor(levels.min(1) + 1e-6) <= 1).all()
    np.testing.assert_allclose(mesh.channels["red"], mesh.vertices @ [1, 2, 3], atol=1e-9)


def test_splitting_quadruples_faces_up_to_the_minimum():
    box = trimesh.creation.box()
    mesh = split_faces(Shape(np.array(box.vertices), np.array(box.faces)), 49)
    result = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert (len(mesh.faces), result.is_watertight) == (192, True)
    assert result.volume == pytest.approx(1)


@pytest.mark.parametrize("length", [1e7, 1e30])
def test_cutting_past_the_limit_is_refused_before_allocation(length):
    vertices = np.array([[0, 0, 0], [length, 0, 0], [0, 0.5, 0]])
    with pytest.raises(LimitError, match="past the limit of 2,000,000"):
        cut_mesh(Shape(vertices, np.array([[0, 1, 2]])), vertices)


def test_lattice_interpolation_reproduces_positions_and_directions():
    points = np.random.default_rng(0).uniform(-1, 1, (500, 3)) * [1, 0.5, 0]
    lattice = Lattice.fit(points)
    node_indices, weights, gradients = lattice.locate(points)
    nodes = lattice.nodes[node_indices]
    assert len(lattice.nodes) == (CELL_COUNT + 1) ** 3
    assert weights.min() >= 0
    np.testing.assert_allclose(np.einsum("nk,nki->ni", weights, nodes), points, atol=1e-12)
    np.testing.assert_allclose(gradients.mT @ nodes, np.tile(np.eye(3), (500, 1, 1)), atol=1e-12)
