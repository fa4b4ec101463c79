import io
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image

from pointproof.errors import PointproofError
from pointproof.shapes.read import read_shape

ATTACK = "mesh-deform:steps=10,epsilon=0.15"


def test_downloaded_mesh_reproduces_the_prediction(service, chair, tmp_path):
    x, y, z = chair.vertices.T
    path = tmp_path / "far.obj"  # y up, and georeferenced
    trimesh.Trimesh(np.column_stack([x, z, -y]) + np.array([4e5, 90, 5e6]), chair.faces).export(path)
    job = service.client.attack(path, attack=ATTACK, label="chair", up="y", seed=5).wait()
    result = job.result
    assert result.success
    assert result.resampled.interval[0] < result.resampled.rate
    for format in "ply", "glb", "npy":
        file = job.download(f"adversarial.{format}", tmp_path)
        prediction = service.client.predict(file, up="y", seed=5).wait().result
        expected = result.downloaded or result.adversarial
        assert prediction.label == expected.label
        assert prediction.confidence == pytest.approx(expected.confidence, abs=1e-3)

    clean, deformed = (
        read_shape(io.BytesIO(job.read(f"{name}.ply")), "mesh.ply") for name in ("clean", "adversarial")
    )
    max_shift = np.linalg.norm(deformed.vertices - clean.vertices, axis=1).max()
    assert max_shift == pytest.approx(result.input_distances.max_shift)
    assert (deformed.up, deformed.channels) == ("y", {})
    scene = service.http.get(f"/attacks/{job.id}/scene").json()
    assert scene["mesh"]["faces"] == deformed.faces.ravel().tolist()
    assert max(scene["adversarial_mesh"]["shifts"]) == pytest.approx(result.distances.max_shift, abs=1e-4)
    assert Image.open(io.BytesIO(job.read("preview.png"))).format == "PNG"


def test_audit_serves_its_meshes_and_refuses_a_mesh_format_for_a_cloud(service, furniture):
    attacks = ["noise:bound=deformation,epsilon=0.02", "noise"]
    audit = service.client.audit(furniture, attacks=attacks, limit=1, low_frequencies=[]).wait()
    assert [cell.resampled_asr for cell in audit.result.cells] == [0, None]
    assert len(zipfile.ZipFile(io.BytesIO(audit.read("meshes.zip"))).namelist()) == 1
    assert np.load(io.BytesIO(audit.read("adversarial.npz")))["points"].shape == (2, 1024, 3)
    assert len(trimesh.load_mesh(io.BytesIO(audit.read("samples/0/1/adversarial.stl")), "stl").faces) > 1000
    with pytest.raises(PointproofError, match="is a cloud"):
        audit.read("samples/0/2/adversarial.stl")
