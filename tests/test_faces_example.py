import runpy
from pathlib import Path

import numpy as np
import pytest
import trimesh

import pointproof
from pointproof.shapes.shape import Shape
from tests.shared import SHARED, needs_shared

faces = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "faces.py"))


@pytest.fixture(scope="module")
def unseen_faces(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faces")
    faces["synthesize"](
        SHARED / "data" / "ict_face_model.npz", directory, train=0, test=2, seed=99, triangles=4000
    )
    return directory


@needs_shared
@pytest.mark.parametrize("model", ["pointnet-faces", "dgcnn-faces"])
def test_face_models_classify_unseen_identities(model, unseen_faces):
    report = pointproof.audit(model, unseen_faces, attacks=["noise"], low_frequencies=[])
    assert (report.shapes, len(report.cells[0].classes)) == (14, 7)
    assert report.clean[0].accuracy.count >= 12


@needs_shared
def test_eps_mesh_fools_face_model_and_stays_on_surface(unseen_faces):
    attacks = [{"name": "eps-mesh", "steps": 60}]
    [cell] = pointproof.audit(
        "pointnet-faces", unseen_faces, attacks=attacks, limit=3, low_frequencies=[]
    ).cells
    assert cell.fooled >= 2
    assert cell.distances.surface < 1e-5


@needs_shared
def test_decimation_reaches_triangle_count_and_preserves_area():
    kit = faces["read_kit"](SHARED / "data" / "ict_face_model.npz")
    fine, coarse = (
        trimesh.Trimesh(face_kit.neutral, face_kit.faces) for face_kit in (kit, kit.decimate(4000))
    )
    assert (len(fine.faces), len(coarse.faces)) == (13_120, pytest.approx(4000, rel=0.05))
    assert coarse.area == pytest.approx(fine.area, rel=0.1)


def test_crop_keeps_front_half(tmp_path):
    head = trimesh.creation.icosphere(2)
    faces["save_mesh"](
        Shape(head.vertices + np.array([0, 0, 50]), np.array(head.faces)),
        tmp_path / "heads" / "smile" / "a.ply",
    )
    faces["crop"](tmp_path / "heads", tmp_path / "faces")
    face = faces["read_mesh"](tmp_path / "faces" / "smile" / "a.ply")
    assert len(face.faces) == pytest.approx(len(head.faces) / 2, rel=0.1)
    assert face.vertices[face.faces].mean(1)[:, 2].min() > 50 - 1e-6
