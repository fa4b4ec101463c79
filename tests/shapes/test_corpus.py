"""Files written by other programs, against values from other readers."""

import json

import numpy as np
import pytest

from pointproof.shapes.triangles import compute_face_areas
from tests.shapes.files import read_bytes
from tests.shared import SHARED, needs_shared

pytestmark = needs_shared

MANIFEST = SHARED / "formats" / "manifest.json"
CORPUS = json.loads(MANIFEST.read_text())["files"] if MANIFEST.exists() else []


def read_sample(name):
    return read_bytes((SHARED / "formats" / "files" / name).read_bytes(), name)


@pytest.mark.parametrize("entry", CORPUS, ids=lambda entry: entry["name"])
def test_reads_to_the_manifests_values(entry):
    shape, expected = read_sample(entry["name"]), entry["expected"]
    assert shape.kind == entry["kind"]
    bounds = [shape.vertices.min(axis=0), shape.vertices.max(axis=0)]
    tolerance = 1e-5 * np.ptp(expected["bbox"], axis=0).max()
    np.testing.assert_allclose(bounds, expected["bbox"], rtol=0, atol=tolerance)
    if shape.kind == "cloud":
        assert len(shape.vertices) == expected["points"]
        return
    assert len(shape.faces) == expected["triangles"]
    if expected["area"]:
        area = compute_face_areas(shape.vertices, shape.faces).sum()
        assert area == pytest.approx(expected["area"], rel=expected["area_rtol"])


@pytest.mark.parametrize(
    ("name", "up", "channels"),
    [
        ("made_modelnet_resampled.txt", "x,z,y", "nx ny nz"),
        ("made_modelnet_2048.h5", "x,z,y", ""),
        ("trimesh_nested.glb", "y", ""),
        ("made_points_normals.npz", "z", "nx ny nz"),
        ("pyntcloud_diamond.xyz", "z", "column4 column5 column6"),
        ("pdal_test.pts", "z", "intensity red green blue"),
        ("pdal_crlf_test.txt", "z", "intensity"),
        ("pcl_colored_cloud.pcd", "z", "red green blue nx ny nz curvature"),
    ],
)
def test_axes_and_channels(name, up, channels):
    shape = read_sample(name)
    assert (shape.up, list(shape.channels)) == (up, channels.split())
