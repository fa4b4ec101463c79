import io
import json

import numpy as np
import onnx
import pytest
import torch
from scipy.special import softmax

import pointproof
from pointproof import zoo
from pointproof.shapes.write import write_cloud
from tests.factories import make_test_clouds
from tests.onnx_models.networks import AttentionClassifier
from tests.service.deployment import MODEL, PLUGIN
from tests.shared import SHARED, needs_shared

SHORT_ATTACK = {"name": "aof", "steps": 40, "restarts": 1}


def train_module(module, inputs, labels, steps=60):
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(inputs), labels).backward()
        optimizer.step()
    return module.eval()


@needs_shared
def test_third_party_checkpoint_is_added_by_the_cli_and_attacked(service, chair_file):
    checkpoint = SHARED / "data" / "checkpoints" / "pointnet_learning3d.t7"
    added = service.run_command(
        "models", "add", checkpoint, "--classes", "modelnet40", "--up", "x,z,y", "--url", service.url
    )
    assert added.stdout == "Added pointnet_learning3d@1: pointnet, fused\n", added.stderr
    result = service.client.attack(chair_file, model="pointnet_learning3d", attack=SHORT_ATTACK).wait().result
    assert (result.clean.label, result.success) == ("chair", True)


@needs_shared
def test_published_autoencoder_works_with_advpc(service, chair_file):
    service.client.add_model(
        SHARED / "data" / "checkpoints" / "advpc_ae_aof.pth", name="their-autoencoder", up="x,z,y"
    )
    attack = SHORT_ATTACK | {"name": "advpc", "autoencoder": "their-autoencoder", "restarts": 4}
    assert service.client.attack(chair_file, attack=attack).wait().result.success
    with pytest.raises(pointproof.ServiceError, match="of the kind 'autoencoder'"):
        service.client.predict(chair_file, model="their-autoencoder")


def test_onnx_upload_is_attacked_as_strongly_as_in_process(service):
    torch.manual_seed(0)
    points = torch.from_numpy(make_test_clouds(128)).float()
    points = points - points.mean(1, keepdim=True)
    points = points / points.norm(dim=2).amax(1)[:, None, None]
    module, card = (
        train_module(AttentionClassifier(2), points, torch.arange(2)),
        {"classes": ["chair", "table"], "points": 128},
    )
    assert service.client.add_model(module, name="attention", **card).fused_patterns
    attack = {"name": "3d-adv", "epsilon": 0.5, "steps": 60, "restarts": 3, "learning_rate": 0.02}
    service_result = (
        service.client.attack(points[0].numpy(), model="attention", label="chair", attack=attack)
        .wait()
        .result
    )
    [library_result] = pointproof.attack(
        pointproof.load_model(module, **card), points[:1], ["chair"], attack
    ).results
    assert (service_result.success, library_result.success) == (True, True)
    assert service_result.distances.l2 == pytest.approx(library_result.distances.l2, rel=0.02)


class LidarClassifier(torch.nn.Module):
    """Takes (B, 4, N) in meters. Over 1 m tall is a pole, or a sign if the mean intensity exceeds 0.5."""

    def forward(self, x):
        height_margin = 100 * (x[:, 2].amax(1) - x[:, 2].amin(1) - 1)
        return torch.stack([-height_margin, height_margin, height_margin + 10 * (x[:, 3].mean(1) - 0.5)], 1)


def test_lidar_model_takes_meters_intensity_and_variable_point_counts(service, tmp_path):
    card = {"classes": ["bollard", "pole", "sign"], "channels": ["intensity"], "normalization": "centered"}
    service.client.add_model(
        LidarClassifier(), name="lidar", layout="channels-first", points=256, point_range=(40, 8000), **card
    )
    attack, rng = {"name": "pgd-l2", "epsilon": 0.02, "units": "input", "steps": 10}, np.random.default_rng(0)
    for point_count, height, fooled in (40, 1.02, True), (5000, 1.02, True), (300, 1.05, False):
        scan = rng.uniform(0, 0.1, (point_count, 3)) + np.array([30, -12, 0.5])
        scan[:2, 2], intensity = (0, height), rng.uniform(0, 0.4, point_count)
        (tmp_path / "scan.ply").write_bytes(write_cloud(scan, {"intensity": intensity}, "ply"))
        job = service.client.attack(
            tmp_path / "scan.ply", model="lidar", attack=attack | {"name": "pgd"}
        ).wait()
        assert (job.result.clean.label, job.result.success, job.result.input.points) == (
            "pole",
            fooled,
            point_count,
        )
        adversarial = job.points()
        assert np.abs(adversarial[:, :3] - scan).max() == pytest.approx(0.02)
        assert np.array_equal(adversarial[:, 3], intensity)
        assert (
            service.client.predict(adversarial, model="lidar").wait().result.undefended
            == job.result.adversarial
        )
    with pytest.raises(pointproof.ServiceError, match="takes intensity after x, y and z"):
        service.client.predict(scan, model="lidar")


def test_model_check_publishes_the_probed_card_and_the_fused_patterns(service):
    # A channels-first graph that ends in a softmax, uploaded with a card that states neither.
    nodes = [
        onnx.helper.make_node("ReduceMax", ["points"], ["extents"], axes=[2], keepdims=0),
        onnx.helper.make_node("MatMul", ["extents", "weight"], ["logits"]),
        onnx.helper.make_node("Softmax", ["logits"], ["probabilities"]),
    ]
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in [("points", ["B", 3, "N"]), ("probabilities", ["B", 3])]
    )
    weight = onnx.numpy_helper.from_array(np.eye(3, dtype=np.float32), "weight")
    graph = onnx.helper.make_graph(nodes, "longest-axis", inputs, outputs, [weight])
    content = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)]
    ).SerializeToString()
    card = {
        "name": "longest-axis",
        "architecture": "onnx",
        "classes": ["x", "y", "z"],
        "normalization": "none",
    }
    service.client.job("model", service.post_file("/models", "a.onnx", content, card).json()["id"]).wait()
    published = service.http.get("/models/longest-axis").json()
    assert (published["layout"], published["output"]) == ("channels-first", "probabilities")
    cloud = np.random.default_rng(0).uniform(0, 1, (32, 3)) * [1, 3, 1]
    result = service.client.predict(cloud, model="longest-axis").wait().result
    assert (result.label, result.confidence) == ("y", pytest.approx(softmax(cloud.max(0))[1]))

    added = service.client.add_model(zoo.get_zoo_directory(MODEL), name="fused")
    assert added.fused_patterns == list(pointproof.load_model(MODEL).fused_patterns) != []


def test_plugins_add_a_network_an_attack_and_a_defense(service, monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN)
    from pointproof_example.methods import DeepSets

    torch.manual_seed(0)
    points = torch.from_numpy(make_test_clouds(256)).float()
    module = train_module(DeepSets(3, 2), points, torch.arange(2), steps=200)
    card = {"classes": ["chair", "table"], "points": 256, "normalization": "none"}
    service.client.add_model(
        module, name="sets", architecture={"name": "plugin", "entry_point": "deep-sets"}, **card
    )
    attack = {"name": "fgsm", "epsilon": 0.3, "adaptive": True}
    result = (
        service.client.attack(points[1].numpy(), model="sets", attack=attack, defenses=["snap"]).wait().result
    )
    assert result.clean.confidence == pytest.approx(module(points).softmax(1)[1, 1].item(), abs=1e-5)
    assert (result.success, result.evaluations[0].defense) == (True, "snap")
    with pytest.raises(
        pointproof.JobFailedError, match="no network plug-in 'os' is installed; found: deep-sets"
    ):
        service.client.add_model(name="missing", architecture={"name": "plugin", "entry_point": "os"}, **card)


def test_model_versions_are_immutable_and_pinned_by_jobs(service, chair_file):
    model_directory, classes = (
        zoo.get_zoo_directory("pointnet-modelnet40"),
        [f"thing {index}" for index in range(40)],
    )
    service.client.add_model(model_directory, name="mine")
    assert service.client.add_model(model_directory, name="mine", classes=classes).version == 2
    labels = [
        service.client.predict(chair_file, model=name).wait().result.label for name in ("mine@1", "mine")
    ]
    assert labels == ["chair", "thing 8"]
    job = service.client.attack(chair_file, model="mine", attack={"name": "pgd", "steps": 200}).cancel()
    assert service.run_command("models", "delete", "mine", "--url", service.url).returncode == 2
    for version in "mine@1", "mine@2":
        assert service.run_command("models", "delete", version, "--url", service.url).returncode == 0
    assert job.resume().wait().result.clean.label == "thing 8"
    assert service.client.add_model(model_directory, name="mine").version == 3


def test_invalid_model_uploads_are_rejected_with_the_cause(service):
    def upload_model(content, **card):
        spec = {"name": "bad", "architecture": "pointnet", "classes": ["a", "b"]} | card
        return service.http.post("/models", files={"file": ("w", content)}, data={"spec": json.dumps(spec)})

    torch.save({}, pickled := io.BytesIO())
    assert "pickled checkpoint" in upload_model(pickled.getvalue()).json()["detail"]
    assert "is reserved" in upload_model(b"x", name="pointnet-modelnet40").json()["detail"]
    for architecture, cause in ("pointnet", "not a safetensors file"), ("onnx", "ONNX"):
        job = service.http.get(
            upload_model(b"junk", architecture=architecture).headers["location"], params={"wait": 60}
        ).json()
        assert job["status"] == "failed"
        assert cause in job["error"]
    assert service.http.get("/models/bad").status_code == 404
