"""Storage usage, quotas, and the reuse of data set versions."""

import io
import os

import numpy as np
import pytest
from pointproof.workers.runner import Runner
from typer.testing import CliRunner

import pointproof
from pointproof import cli
from pointproof.store import keys, usage
from pointproof.store.tables import JobRow
from tests.service.deployment import MODEL
from tests.store.factories import add_job, count_rows
from tests.store.local import create_test_client, post_attack

AUDIT_SPEC = {"models": [MODEL], "attacks": ["noise"], "low_frequencies": [], "check_accuracy": False}


def make_dataset(shape_count=3):
    """Return an NPZ that is much smaller than its stored shapes."""
    clouds = np.random.default_rng(0).integers(0, 9, size=(shape_count, 1024, 3)).astype(np.float32)
    np.savez_compressed(file := io.BytesIO(), points=clouds, labels=["chair"] * shape_count)
    return {"file": ("set.npz", file.getvalue())}


def run_all_tasks(settings):
    runner = Runner(settings, "worker")
    while runner.run_next_task():
        pass
    runner.database.engine.dispose()


def set_quota(database, quota_bytes):
    with database.write() as session:
        usage.set_quota(session, "local", quota_bytes)


def test_usage_counts_each_of_an_owners_blobs_once(settings, database):
    api = create_test_client(settings, database)
    first = add_job(database, blob_contents=[b"a" * 100, b"b" * 10])
    add_job(database, blob_contents=[b"a" * 100])
    add_job(database, blob_contents=[b"a" * 100, b"c" * 1000], owner="bob")
    assert api.get("/usage").json() == {"owner": "local", "stored_bytes": 110, "quota_bytes": None}
    api.delete(f"/attacks/{first}")
    assert api.get("/usage").json()["stored_bytes"] == 100


def test_upload_past_the_quota_is_refused_until_a_job_is_deleted(settings, database, chair_file):
    api = create_test_client(settings.model_copy(update={"quota_bytes": 100_000}), database)
    large_job = add_job(database, blob_contents=[bytes(99_999)])
    refusal = post_attack(api, chair_file.read_bytes())
    assert (refusal.status_code, "quota is 100,000 bytes" in refusal.json()["detail"]) == (413, True)
    assert count_rows(database, JobRow) == 1
    with database.write() as session:
        headers = {"Authorization": f"Bearer {keys.create_key(session, 'local')}"}
        other_headers = {"Authorization": f"Bearer {keys.create_key(session, 'bob')}"}
    api.headers.update(other_headers)
    assert post_attack(api, chair_file.read_bytes()).status_code == 202
    api.headers.update(headers)
    assert api.delete(f"/attacks/{large_job}").status_code == 204
    assert post_attack(api, chair_file.read_bytes()).status_code == 202


def test_job_that_outgrows_the_quota_fails_and_resumes_once_it_is_raised(settings, database, monkeypatch):
    monkeypatch.setattr(usage, "_REUSE_FACTOR", 0)
    api = create_test_client(settings, database)

    def assert_stopped_by_quota(response):
        job_path = response.raise_for_status().headers["location"]
        run_all_tasks(settings)
        assert "storage quota" in api.get(job_path).json()["error"]
        set_quota(database, None)
        api.post(f"{job_path}/resume")
        run_all_tasks(settings)
        assert api.get(job_path).json()["status"] == "succeeded"

    set_quota(database, 30_000)
    assert_stopped_by_quota(api.post("/datasets", files=make_dataset()))
    set_quota(database, api.get("/usage").json()["stored_bytes"] + 1)
    assert_stopped_by_quota(api.post("/audits", json=AUDIT_SPEC | {"dataset": "set", "batch_size": 1}))


def test_quota_command_sets_and_lists_quotas(settings, database):
    environment = {
        "POINTPROOF_HOME": str(settings.home),
        "POINTPROOF_DATABASE_URL": settings.database_url,
        "POINTPROOF_QUOTA_BYTES": "1GB",
    }

    def list_rows(*arguments):
        result = CliRunner().invoke(cli.app, ["quota", *arguments], env=environment, catch_exceptions=False)
        return [line.split() for line in result.output.splitlines() if "B" in line]

    add_job(database, blob_contents=[bytes(2000)], owner="ada")
    assert list_rows("ada", "50GB") == [["ada", "2.0KB", "50.0GB"], ["local", "0B", "1.0GB"]]
    assert list_rows("ada", "default")[0] == ["ada", "2.0KB", "1.0GB"]
    with pytest.raises(pointproof.errors.NotFoundError, match="no owner called 'eve'"):
        list_rows("eve", "1GB")


def test_auditing_a_path_again_reuses_its_version_until_its_content_changes(settings, database, tmp_path):
    api, client = create_test_client(settings, database), pointproof.Client("http://localhost")
    api.event_hooks["response"] = [lambda response: run_all_tasks(settings)]
    client._transport._http = api
    (directory := tmp_path / "shapes" / "chair").mkdir(parents=True)

    def audit_directory():
        return client.audit(directory.parent, **AUDIT_SPEC).job.spec["dataset"]

    np.save(directory / "a.npy", np.random.default_rng(0).normal(size=(64, 3)))
    assert audit_directory() == "shapes@1"
    os.utime(directory / "a.npy", (1, 1))  # as a fresh checkout would
    assert audit_directory() == "shapes@1"
    np.save(directory / "a.npy", np.random.default_rng(1).normal(size=(64, 3)))
    assert audit_directory() == "shapes@2"
    next(client.jobs("dataset")).delete()
    assert audit_directory() == "shapes@3"
    assert client.add_dataset(directory.parent).wait().result.version == 4
    assert client.usage().stored_bytes > 0
