import numpy as np
import trimesh
from pointproof.app.routes.scenes import build_scene_mesh

from pointproof.shapes.shape import Shape
from pointproof.shapes.write import write_mesh

from .page_actions import MODEL


def test_scene_is_z_up_on_unit_sphere_for_any_input_frame(service, chair, tmp_path):
    x, y, z = chair.vertices.T
    far_and_y_up = np.column_stack([x, z, -y]) * 100 + 5e8
    (tmp_path / "far.ply").write_bytes(write_mesh(Shape(far_and_y_up, chair.faces)))
    job = service.client.attack(tmp_path / "far.ply", model=MODEL, attack="noise", up="y").wait()
    scene = service.http.get(f"/attacks/{job.id}/scene").json()
    clean, adversarial, vertices = (
        np.reshape(flat, (-1, 3))
        for flat in (scene["clean"], scene["adversarial"], scene["mesh"]["vertices"])
    )

    np.testing.assert_allclose(np.linalg.norm(clean, axis=1).max(), 1, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(adversarial - clean, axis=1), scene["shifts"], atol=1e-4)
    np.testing.assert_allclose(max(scene["shifts"]), job.result.distances.max_shift, rtol=1e-6)
    scale = np.ptp(vertices[:, 2]) / np.ptp(z)
    np.testing.assert_allclose(
        vertices - vertices[0], (chair.vertices - chair.vertices[0]) * scale, atol=1e-4
    )
    np.testing.assert_allclose([clean.min(0), clean.max(0)], [vertices.min(0), vertices.max(0)], atol=0.05)
    assert scene["mesh"]["faces"] == chair.faces.ravel().tolist()


def test_large_mesh_is_decimated_and_preserves_area():
    sphere = trimesh.creation.icosphere(subdivisions=7)
    mesh = build_scene_mesh(np.array(sphere.vertices), np.array(sphere.faces))
    decimated = trimesh.Trimesh(
        np.reshape(mesh.vertices, (-1, 3)), np.reshape(mesh.faces, (-1, 3)), process=False
    )
    assert mesh.simplified
    assert len(decimated.faces) <= 100_000 < len(sphere.faces)
    np.testing.assert_allclose(decimated.area, sphere.area, rtol=0.05)
