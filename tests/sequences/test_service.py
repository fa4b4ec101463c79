"""Sequences through the client, HTTP and the command line, against one embedded deployment."""

import json
from contextlib import closing

import numpy as np
import pytest
import torch

from pointproof import ServiceError
from pointproof.shapes.example import make_example_chair
from pointproof.shapes.shape import Shape
from pointproof.shapes.write import write_mesh
from tests.factories import make_table_mesh
from tests.sequences.factories import CLASSES, make_cloud_sequence
from tests.service.deployment import Deployment
from tests.shapes.files import make_npz, read_entries


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with closing(Deployment(tmp_path_factory.mktemp("service"))) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    for label, mesh, frame_count in ("chair", make_example_chair(), 3), ("table", make_table_mesh(), 2):
        (directory / label / "take").mkdir(parents=True)
        for index in range(frame_count):
            frame = Shape(mesh.vertices * [1 + index / 20, 1, 1], mesh.faces)
            (directory / label / "take" / f"{index}.ply").write_bytes(write_mesh(frame))
    return directory


def test_downloaded_sequence_reproduces_each_label_and_plays(deployment, dataset, tmp_path):
    client = deployment.client
    job = client.attack(dataset / "chair" / "take", attack="pgd:epsilon=0.1,steps=10").wait()
    assert (job.result.label, job.result.success, job.result.input.frames) == ("chair", True, 3)
    for name in "adversarial.npz", "adversarial.zip":
        prediction = client.predict(job.download(name, tmp_path)).wait().result
        assert (prediction.top, prediction.frames) == (
            job.result.adversarial.top,
            job.result.adversarial.frames,
        )
    flicker = np.linalg.norm(np.diff(job.points() - job.points("clean"), axis=0), axis=-1).mean()
    assert job.result.input_distances.flicker == pytest.approx(flicker)
    with pytest.raises(ServiceError, match="is a sequence"):
        job.read("adversarial.ply")
    scene, page = (json.loads(job.read(name)) for name in ("scene", "scene/frames"))
    first, middle, _ = page["items"]
    assert (middle["adversarial"], middle["mesh"]["vertices"]) == (
        scene["adversarial"],
        scene["mesh"]["vertices"],
    )
    assert (first["mesh"]["faces"], middle["mesh"]["faces"], page["next_start"]) == (
        scene["mesh"]["faces"],
        [],
        None,
    )
    assert job.read("preview.png").startswith(b"\x89PNG")


def test_audit_of_sequences_exports_them_and_scores_the_export(deployment, dataset, tmp_path):
    client, options = deployment.client, {"sequences": True, "low_frequencies": []}
    job = client.audit(dataset, attacks=["pgd:epsilon=0.1,steps=10"], **options).wait()
    assert job.result.shapes == 2
    export = job.download("adversarial.npz", tmp_path)
    assert [len(entry.shape.frames) for entry in read_entries(export.read_bytes(), "a.npz")] == [3, 2]
    rescored = client.audit(dataset, adversarial=export, **options).wait()
    assert rescored.result.cells[0].fooled == job.result.cells[0].fooled > 0
    assert rescored.result.cells[0].distances.flicker == pytest.approx(job.result.cells[0].distances.flicker)
    assert b"/take" in job.read("report.html")


def test_command_line_attacks_a_directory(deployment, dataset, tmp_path):
    arguments = [
        "attack",
        dataset / "chair" / "take",
        "--attack",
        "eps-mesh:steps=2",
        "--url",
        deployment.url,
        "-o",
    ]
    refused = deployment.run_command(*map(str, arguments), str(tmp_path / "a.ply"))
    assert "is a sequence" in refused.stderr
    attacked = deployment.run_command(*map(str, arguments), str(tmp_path / "a.npz"))
    assert "3 × chair when clean" in attacked.stdout
    assert np.load(tmp_path / "a.npz")["frames"].shape == (3, 1024, 3)


class MotionClassifier(torch.nn.Module):
    def forward(self, clips):
        rise = 10 * (clips[:, -1, :, 2] - clips[:, 0, :, 2]).mean(1)
        return torch.stack([-rise, rise], 1)


def test_uploaded_module_takes_whole_sequences(deployment, tmp_path):
    client = deployment.client
    client.add_model(
        MotionClassifier(), name="motion", classes=CLASSES, frames=3, points=64, layout="channels-last"
    )
    (path := tmp_path / "a.npz").write_bytes(make_npz(frames=make_cloud_sequence([0, 0.05, 0.1]).numpy()))
    result = client.attack(path, model="motion", attack="auto:epsilon=0.08").wait().result
    assert (result.clean.label, result.adversarial.label) == ("high", "low")
