import io

import numpy as np
import pytest
import trimesh

from pointproof.shapes.mesh_export import export_mesh
from pointproof.shapes.read import read_shape
from pointproof.shapes.shape import COLOR_CHANNELS, Shape


@pytest.mark.parametrize("offset", [0, 5e6])
@pytest.mark.parametrize("format", ["ply", "obj", "stl", "glb"])
def test_mesh_reads_back_in_its_frame_with_its_colors(format, offset):
    sphere = trimesh.creation.icosphere(1)
    vertices, faces = np.array(sphere.vertices) * [1, 2, 3] + offset, np.array(sphere.faces)
    colors = np.random.default_rng(0).integers(0, 256, (3, len(vertices))).astype(float)
    data = export_mesh(Shape(vertices, faces, dict(zip(COLOR_CHANNELS, colors, strict=True))), format)

    mesh = read_shape(io.BytesIO(data), f"mesh.{format}")
    tolerance = 0 if format in ("ply", "obj") else 1e-6
    np.testing.assert_allclose(mesh.vertices[mesh.faces], vertices[faces], rtol=0, atol=tolerance)
    if format != "stl":
        np.testing.assert_allclose([mesh.channels[name] for name in COLOR_CHANNELS], colors, atol=1e-3)
    assert trimesh.load_mesh(io.BytesIO(data), format).is_watertight


def test_stl_stays_watertight_when_an_edge_rounds_to_a_point():
    sphere = trimesh.creation.icosphere(1)
    vertices, (first, second, _) = np.array(sphere.vertices) + 3, sphere.faces[0]
    vertices[second] = vertices[first].astype(np.float32) + np.float64(1e-10)
    mesh = trimesh.load_mesh(io.BytesIO(export_mesh(Shape(vertices, np.array(sphere.faces)), "stl")), "stl")
    assert (len(mesh.faces), mesh.is_watertight) == (78, True)
