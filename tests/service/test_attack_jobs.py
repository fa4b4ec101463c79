import io
import json

import numpy as np
import pytest
import trimesh
from PIL import Image

import pointproof
from pointproof.shapes.read import read_shape
from tests.factories import make_test_clouds
from tests.service.servers import wait_until

SHORT_ATTACK = {"name": "aof", "steps": 30, "restarts": 1}
WEAK_ATTACK = {"name": "noise", "epsilon": 0.001}
LONG_ATTACK = {"name": "pgd", "steps": 100_000}


def wait_for_progress(job):
    return wait_until(lambda: job.refresh().job.progress > 0)


def test_attack_without_spec_uses_the_defaults(service, chair_file):
    accepted = service.post_file("/attacks", "chair.ply", chair_file.read_bytes())
    assert (accepted.status_code, accepted.json()["status"], accepted.json()["result"]) == (
        202,
        "queued",
        None,
    )
    job = service.http.get(accepted.headers["location"], params={"wait": 100}).json()
    assert (job["status"], job["progress"], job["error"]) == ("succeeded", 1, None)
    spec, result = job["spec"], job["result"]
    assert (spec["model"], spec["up"], spec["attack"]["name"], spec["attack"]["steps"]) == (
        "pointnet-modelnet40-aug",
        "z",
        "aof",
        200,
    )
    assert (result["clean"]["label"], result["label_source"], result["success"]) == (
        "chair",
        "predicted",
        True,
    )
    assert len(result["clean"]["top"]) == 3
    assert result["adversarial"]["label"] != "chair"
    assert (result["input"]["kind"], result["input"]["points"]) == ("mesh", 1024)
    assert 0 < result["distances"]["surface"] <= result["distances"]["max_shift"] <= 0.18 + 1e-6
    assert service.fetch_rows("SELECT success FROM scores WHERE job_id = :id", id=job["id"]) == [(True,)]
    preview = service.http.get(f"/attacks/{job['id']}/preview.png")
    assert Image.open(io.BytesIO(preview.content)).format == "PNG"


@pytest.mark.parametrize("format", ["ply", "npy", "xyz"])
def test_downloaded_cloud_reproduces_every_reported_prediction(service, chair, format, tmp_path):
    x, y, z = chair.vertices.T
    path = tmp_path / "far.obj"  # y up, and georeferenced
    trimesh.Trimesh(np.column_stack([x, z, -y]) + np.array([4e5, 90, 5e6]), chair.faces).export(path)
    scoring = {"up": "y", "seed": 5, "defenses": ["srs", ["srs", "sor"]]}
    job = service.client.attack(
        path, attack=SHORT_ATTACK, label="chair", transfer_to=["pointnet-modelnet40"], **scoring
    ).wait()
    assert job.result.success
    files = {which: job.download(f"{which}.{format}", tmp_path) for which in ("clean", "adversarial")}
    prediction = service.client.predict(files["adversarial"], **scoring).wait().result
    assert prediction.undefended == job.result.adversarial
    reported = {
        (evaluation.model, evaluation.defense): evaluation.adversarial
        for evaluation in job.result.evaluations
    }
    assert [defended.top for defended in prediction.defenses] == [
        reported["pointnet-modelnet40-aug", name].top for name in ("srs", "srs+sor")
    ]
    other = (
        service.client.predict(files["adversarial"], model="pointnet-modelnet40", up="y", seed=5)
        .wait()
        .result
    )
    assert other.undefended == reported["pointnet-modelnet40", None]
    clean, adversarial = (
        read_shape(io.BytesIO(file.read_bytes()), file.name).vertices for file in files.values()
    )
    assert clean.mean(0) == pytest.approx([4e5, 90, 5e6], abs=2)
    assert np.linalg.norm(adversarial - clean) == pytest.approx(job.result.input_distances.l2)


def test_ply_download_records_its_axes(service, chair, tmp_path):
    x, y, z = chair.vertices.T
    trimesh.Trimesh(np.column_stack([x, z, -y]), chair.faces).export(tmp_path / "chair.glb")
    job = service.client.attack(tmp_path / "chair.glb", attack=WEAK_ATTACK).wait()
    prediction = service.client.predict(job.download("adversarial.ply", tmp_path)).wait().result
    assert (prediction.input.up, prediction.undefended) == ("y", job.result.adversarial)


def test_cloud_keeps_its_rows_and_the_seed_determines_the_result(service):
    cloud = make_test_clouds(700)[0]
    first, second, other = (
        service.client.attack(cloud, attack=WEAK_ATTACK, seed=seed).wait() for seed in (1, 1, 2)
    )
    assert np.array_equal(first.points("clean"), cloud)
    assert first.read() == second.read() != other.read()
    assert (first.status, first.result.success) == ("succeeded", False)


def test_success_is_null_if_the_clean_shape_is_misclassified(service, chair_file):
    assert (
        service.client.attack(chair_file, attack=WEAK_ATTACK, label="airplane").wait().result.success is None
    )


def test_small_cloud_is_padded_and_nan_rows_are_reported(service):
    cloud = make_test_clouds(200)[0]
    cloud[:3] = np.nan
    job = service.client.predict(cloud).wait()
    assert (job.result.label, job.result.input.points) == ("chair", 1024)
    assert "3" in job.warnings[0]
    assert "some of the 197 were repeated" in job.warnings[1]


@pytest.mark.parametrize("format", ["off", "obj", "stl", "glb", "ply"])
def test_every_mesh_format_is_classified(service, chair, format):
    x, y, z = chair.vertices.T
    vertices = np.column_stack([x, z, -y]) if format == "glb" else chair.vertices
    content = trimesh.Trimesh(vertices, chair.faces).export(file_type=format)
    accepted = service.post_file("/predictions", f"CHAIR.{format.upper()}", content)
    job = service.client.job("prediction", accepted.json()["id"]).wait()
    assert (job.result.label, job.job.spec["up"]) == ("chair", "y" if format == "glb" else "z")


@pytest.mark.parametrize(
    ("name", "content", "spec", "cause"),
    [
        ("a.off", b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 7\n", None, "vert"),
        ("a.off", b"OFF\n3 1 0\n0 0 0\n1 0 0\n2 0 0\n3 0 1 2\n", None, "area"),
        ("a.docx", b"hello", None, "docx"),
        ("a.xyz", b"", None, "empty"),
        (None, None, "{not json", "Invalid JSON"),
        (None, None, {"modle": "x"}, "modle: unknown field"),
        (None, None, {"model": "nope"}, "no model called 'nope'"),
        (None, None, {"attack": "nope"}, "'aof'"),
        (None, None, {"attack": {"name": "pgd", "epsilon": -1}}, "epsilon: Input should be greater than 0"),
        (None, None, '{"attack": {"name": "pgd", "epsilon": NaN}}', "finite"),
        (None, None, {"attack": {"name": "eps-mesh", "epsilon": 2}}, "at most 1"),
        (None, None, {"label": "chiar"}, "did you mean 'chair'"),
        (None, None, {"label": "chair", "target": "chair"}, "must differ"),
        (None, None, {"up": "w"}, "names no axes"),
        (None, None, {"attack": {"name": "aof", "m": 1500}}, "needs at least 1501 points"),
    ],
)
def test_invalid_input_is_rejected_with_the_cause_and_not_queued(
    service, chair_file, name, content, spec, cause
):
    initial_counts = service.fetch_rows("SELECT count(*) FROM jobs")
    response = service.post_file(
        "/attacks",
        name or "chair.ply",
        chair_file.read_bytes() if content is None else content,
        spec,
    )
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert cause in response.json()["detail"]
    assert service.fetch_rows("SELECT count(*) FROM jobs") == initial_counts


def test_spec_is_accepted_as_a_file_part(service, chair_file):
    files = {
        "file": ("chair.ply", chair_file.read_bytes()),
        "spec": ("spec.json", b'\xef\xbb\xbf{"seed": 9}'),
    }
    assert service.http.post("/predictions", files=files).json()["spec"]["seed"] == 9


def test_failed_job_reports_the_cause_and_the_worker_survives(service, chair_file):
    workers = service.list_worker_processes()
    with pytest.raises(pointproof.JobFailedError, match="already classifies the clean shape as 'chair'"):
        service.client.attack(chair_file, target="chair").wait()
    assert service.client.predict(chair_file).wait().result.label == "chair"
    assert service.list_worker_processes() == workers


def test_cancel_frees_the_worker(service, chair_file):
    jobs = [service.client.attack(chair_file, attack=LONG_ATTACK) for _ in service.workers or [None]]
    for job in jobs:
        wait_for_progress(job)
        assert wait_until(lambda job=job: job.refresh().job.seconds_left) > 0
        assert service.http.get(f"/attacks/{job.id}", params={"wait": 0.1}).json()["status"] == "running"
        assert service.http.get(f"/attacks/{job.id}/adversarial.ply").status_code == 409
    queued_job = service.client.predict(chair_file)
    assert {job.cancel().status for job in jobs} == {"canceled"}
    queued_job.wait(timeout=30)
    assert {job.refresh().status for job in jobs} == {"canceled"}
    with pytest.raises(pointproof.ServiceError, match="succeeded, and cannot become canceled"):
        queued_job.cancel()


def test_delete_removes_only_unshared_data(service):
    def count_stored_rows():
        return service.fetch_rows(
            "SELECT count(*), (SELECT count(*) FROM blob_chunks), (SELECT count(*) FROM scores) FROM blobs"
        )

    wait_until(lambda: not service.fetch_rows("SELECT 1 FROM blobs WHERE free_after IS NOT NULL"))
    initial_counts, cloud = count_stored_rows(), make_test_clouds(613)[1]
    first, second = (service.client.attack(cloud, attack=WEAK_ATTACK).wait() for _ in range(2))
    assert (
        count_stored_rows()[0][0] == initial_counts[0][0] + 2
    )  # one blob each for the clean and the adversarial cloud
    first.delete()
    assert service.http.get(f"/attacks/{first.id}").status_code == 404
    assert np.array_equal(second.points("clean"), cloud)
    second.delete()
    assert count_stored_rows() == initial_counts


def test_deleting_a_running_job_leaves_no_tasks(service, chair_file):
    job = service.client.attack(chair_file, attack=LONG_ATTACK)
    wait_for_progress(job)
    job.delete()
    wait_until(lambda: f'"task aborted", "job": "{job.id}"' in service.log_path.read_text())
    assert service.fetch_rows("SELECT 1 FROM tasks WHERE job_id = :id", id=job.id) == []


def test_lists_are_paginated_newest_first(service, chair_file):
    ids = [service.client.predict(chair_file, seed=seed).wait().id for seed in range(3)][::-1]
    first = service.http.get("/predictions", params={"limit": 2}).json()
    second = service.http.get("/predictions", params={"limit": 2, "cursor": first["next"]}).json()
    assert [job["id"] for job in first["items"] + second["items"]][:3] == ids
    assert [job.id for job in service.client.jobs("prediction", "succeeded")][:3] == ids


def test_idempotency_key_deduplicates_jobs(service, chair_file):
    def post_prediction(seed):
        form = {
            "files": {"file": ("a.ply", chair_file.read_bytes())},
            "data": {"spec": json.dumps({"seed": seed})},
        }
        return service.http.post("/predictions", headers={"Idempotency-Key": "once"}, **form)

    assert post_prediction(1).json()["id"] == post_prediction(1).json()["id"]
    assert post_prediction(2).status_code == 409


def test_documentation_and_metadata_routes_work_offline(service):
    methods = service.client.methods()
    aof = next(attack for attack in methods["attacks"] if attack["name"] == "aof")
    assert aof["parameters"]["properties"]["epsilon"]["default"] == 0.18
    assert service.http.get("/models/pointnet-modelnet40").json() in service.client.models()
    assert service.http.get("/health").json() == {"status": "ok"}
    assert "/attacks/{job_id}/adversarial.{format}" in service.http.get("/openapi.json").json()["paths"]
    assert "://" not in service.http.get("/docs").text
    assert service.http.get("/static/docs/swagger-ui-bundle.js").is_success
    assert "\npointproof_queue_depth " in service.http.get("/metrics").text


def test_api_process_never_loads_torch(service):
    assert not any("libtorch" in part.path for part in service.api.memory_maps())
