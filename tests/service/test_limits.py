"""Input over a limit is rejected with that limit's name, by a service whose memory is capped."""

import io
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
import pytest

import pointproof
from pointproof.settings import ServiceLimits, Settings
from tests.factories import make_test_clouds
from tests.service.conftest import open_deployment
from tests.service.deployment import MODEL
from tests.service.servers import wait_until

MIB = 2**20
LIMITS = {
    "max_shape_bytes": 8 * MIB,
    "max_dataset_bytes": 300 * MIB,
    "max_unpacked_bytes": 4 * MIB,
    "max_dataset_entries": 20,
    "max_model_bytes": 1000,
    "max_json_bytes": 10_000,
    "max_audit_tasks": 10,
    "max_queued_jobs": 2,
}
SPEC = {"model": MODEL}


@pytest.fixture(scope="module")
def limited_service(request, tmp_path_factory):
    settings = {f"POINTPROOF_LIMITS__{name.upper()}": str(value) for name, value in LIMITS.items()}
    temporary_directory = tmp_path_factory.mktemp("temporary")
    with open_deployment(request, "embedded", TMPDIR=str(temporary_directory), **settings) as service:
        service.temporary_directory = temporary_directory
        service.client.predict(make_test_clouds()[0], **SPEC).wait()
        if sys.platform == "linux":
            for process in service.api, *service.list_worker_processes():
                process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 1024 * MIB,) * 2)
        yield service


def make_zip(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def make_npy_header(row_count):
    header = {"descr": "<f8", "fortran_order": False, "shape": (row_count, 3)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def assert_limit_error(response, limit):
    assert (response.status_code, response.headers["content-type"]) == (413, "application/problem+json")
    assert f"`{limit}`" in response.json()["detail"]


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("/attacks", "max_shape_bytes"),
        ("/predictions", "max_shape_bytes"),
        ("/datasets", "max_dataset_bytes"),
        ("/models", "max_model_bytes"),
        ("/audits", "max_json_bytes"),
    ],
)
def test_content_length_is_rejected_before_the_body_is_read(limited_service, path, limit):
    assert_limit_error(limited_service.send_headers_only(path, 2**40), limit)


def test_chunked_body_is_rejected_at_the_limit(limited_service):
    start = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.xyz"\r\n\r\n'
    body, form = iter([start, *[bytes(MIB)] * 12]), {"Content-Type": "multipart/form-data; boundary=b"}
    assert_limit_error(limited_service.http.post("/attacks", content=body, headers=form), "max_shape_bytes")


def test_non_multipart_body_has_the_json_limit_on_upload_routes(limited_service):
    assert_limit_error(limited_service.http.post("/datasets", data={"spec": "x" * 20_000}), "max_json_bytes")


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("a.xyz", lambda: bytes(8 * MIB + 1), "max_shape_bytes"),
        ("a.off", lambda: b"OFF\n2000000000 1 0\n0 0 0\n", "max_points"),
        ("a.off", lambda: b"OFF\n3 2000000000 0\n0 0 0\n", "max_triangles"),
        ("a.xyz", lambda: b"0.5 " * 300, "max_columns"),
        (
            "a.npz",
            lambda: make_zip({"points.npy": make_npy_header(10**6) + bytes(24 * 10**6)}),
            "max_shape_bytes",
        ),
    ],
)
def test_shape_over_a_limit_is_rejected(limited_service, name, content, limit):
    assert_limit_error(limited_service.post_file("/attacks", name, content(), SPEC), limit)


def test_model_over_the_limit_is_rejected(limited_service):
    card = {"name": "big", "architecture": "onnx", "classes": ["a", "b"]}
    assert_limit_error(limited_service.post_file("/models", "a.onnx", bytes(1001), card), "max_model_bytes")


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        (lambda: {"a/a.xyz": bytes(5 * MIB)}, "max_unpacked_bytes"),
        (lambda: {f"a/{index}.xyz": b"" for index in range(21)}, "max_dataset_entries"),
    ],
)
def test_archive_over_a_limit_fails_its_job(limited_service, files, limit):
    job = limited_service.post_file("/datasets", "set.zip", make_zip(files())).json()
    with pytest.raises(pointproof.JobFailedError, match=f"`{limit}`"):
        limited_service.client.job("dataset", job["id"]).wait()


def test_job_over_a_cost_limit_is_rejected(limited_service, chair_file, furniture):
    expensive_spec = SPEC | {"attack": {"name": "aof", "steps": 100_000, "restarts": 100}}
    assert_limit_error(
        limited_service.post_file("/attacks", "a.ply", chair_file.read_bytes(), expensive_spec),
        "max_task_passes",
    )
    limited_service.client.add_dataset(furniture).wait()
    audit = {"dataset": "furniture", "models": [MODEL], "attacks": ["noise"], "batch_size": 1}
    assert_limit_error(limited_service.http.post("/audits", json=audit), "max_audit_tasks")


def test_job_quota_rejects_until_a_job_ends(limited_service, chair_file):
    def post_attack():
        expensive_spec = SPEC | {"attack": {"name": "pgd", "steps": 100_000}}
        return limited_service.post_file("/attacks", "a.ply", chair_file.read_bytes(), expensive_spec)

    first, second, response = post_attack(), post_attack(), post_attack()
    assert (response.status_code, response.headers["retry-after"]) == (429, "2")
    assert "`max_queued_jobs`" in response.json()["detail"]
    limited_service.http.post(f"{second.headers['location']}/cancel")
    third = post_attack()
    assert limited_service.http.post(f"{second.headers['location']}/resume").status_code == 429
    for accepted in third, first:
        assert limited_service.http.delete(accepted.headers["location"]).status_code == 204


def test_upload_is_streamed(limited_service, tmp_path):
    with (tmp_path / "set.zip").open("wb") as file:
        file.truncate(200 * MIB)
    initial_rss = peak_rss = limited_service.api.memory_info().rss
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(limited_service.client.add_dataset, tmp_path / "set.zip")
        while not wait([upload], 0.02).done:
            peak_rss = max(peak_rss, limited_service.api.memory_info().rss)
    upload.result().delete()
    assert peak_rss - initial_rss < 100 * MIB


@pytest.fixture
def scan(tmp_path):
    np.savetxt(path := tmp_path / "scan.xyz", make_test_clouds(20_000)[0])
    assert path.stat().st_size > MIB
    return path


def test_large_file_is_parsed_in_a_child_process_that_may_crash(limited_service, scan):
    assert limited_service.client.predict(scan, **SPEC).wait().result.label == "chair"
    [parser_process] = set(limited_service.api.children()) - set(limited_service.list_worker_processes())
    parser_process.suspend()  # simulates an arbitrarily slow parse
    with ThreadPoolExecutor() as pool:
        large_upload = pool.submit(limited_service.client.predict, scan, **SPEC)
        try:
            wait_until(lambda: list(limited_service.temporary_directory.glob("*/upload")))
            assert (
                limited_service.client.predict(make_test_clouds()[0], **SPEC).wait(timeout=60).result.label
                == "chair"
            )
            assert not large_upload.done()
        finally:
            parser_process.kill()
    with pytest.raises(pointproof.ServiceError, match=r"scan\.xyz: The parser crashed"):
        large_upload.result()
    assert_limit_error(
        limited_service.post_file("/attacks", "a.off", b"OFF\n2000000000 1 0\n" + bytes(MIB), SPEC),
        "max_points",
    )
    assert not list(limited_service.temporary_directory.glob("*/upload"))


def test_docs_list_every_limit_and_setting():
    docs = Path(__file__).parents[2] / "docs"
    formats, deployment = ((docs / f"{name}.md").read_text() for name in ("formats", "deployment"))
    assert [name for name in ServiceLimits.model_fields if f"| `{name}` |" not in formats] == []
    assert [name for name in Settings.model_fields if f"| `POINTPROOF_{name.upper()}" not in deployment] == []
