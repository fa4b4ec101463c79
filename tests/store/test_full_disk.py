import errno
import hashlib
import os
import tempfile
from contextlib import contextmanager

import pytest
from pointproof.workers.runner import Runner
from sqlalchemy import event, text

from pointproof.store import blobs
from pointproof.store.tables import BlobRow, CloudRow, JobRow
from tests.store.factories import add_job, count_rows
from tests.store.local import create_test_client, post_attack

DISK_FULL_TRIGGER = """
CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file'; END $$;
CREATE TRIGGER raise_disk_full BEFORE INSERT ON blob_chunks EXECUTE FUNCTION raise_disk_full();
CREATE TRIGGER raise_disk_full BEFORE UPDATE ON blobs EXECUTE FUNCTION raise_disk_full()
"""


@contextmanager
def simulate_full_disk(database):
    """Cap SQLite at its current size. Postgres has no such setting, so a trigger raises `disk_full`."""
    if database.engine.name == "postgresql":
        with database.write() as session:
            session.execute(text(DISK_FULL_TRIGGER))
        yield
        with database.write() as session:
            session.execute(text("DROP FUNCTION raise_disk_full CASCADE"))
        return

    def limit_page_count(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")

    event.listen(database.engine, "checkout", limit_page_count)
    yield
    event.remove(database.engine, "checkout", limit_page_count)
    database.engine.dispose()
    with database.read() as session:
        assert session.scalar(text("PRAGMA integrity_check")) == "ok"


def test_upload_is_rejected_and_stores_nothing(settings, database):
    api, archive = create_test_client(settings, database), {"file": ("set.zip", os.urandom(5 * 2**20))}
    with simulate_full_disk(database):
        response = api.post("/datasets", files=archive)
        assert api.get("/datasets").json()["items"] == []
    assert (response.status_code, "disk is full" in response.json()["detail"]) == (507, True)
    assert count_rows(database, JobRow) == count_rows(database, BlobRow) == 0
    assert api.post("/datasets", files=archive).status_code == 202


def test_deletion_works_and_keeps_shared_blobs(settings, database):
    contents = [str(index).encode() for index in range(450)]
    job_id = add_job(database, "audit", stages=[0] * 450, blob_contents=contents)
    add_job(database, blob_contents=contents[:3])
    with simulate_full_disk(database):
        assert create_test_client(settings, database).delete(f"/audits/{job_id}").status_code == 204
    assert (count_rows(database, JobRow), count_rows(database, BlobRow)) == (1, 3)
    with database.read() as session:
        assert blobs.read_blob(session, hashlib.sha256(b"2").hexdigest()) == b"2"


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_reserve_is_free_only_during_a_deletion(settings, database):
    """`tests.store.full_disk` exercises it on a file system that is really full."""
    reserve_path = settings.home / "pointproof.db.reserve"
    with database.release_reserve():
        assert not reserve_path.exists()
    assert reserve_path.stat().st_size == 2**25
    for overwrite_freed_pages, mode in [(False, 2), (True, 1)] * 2:
        with database.write(overwrite_freed_pages) as session:
            assert session.scalar(text("PRAGMA secure_delete")) == mode


def test_job_fails_with_the_cause_and_resumes_when_space_is_free(settings, database, chair_file):
    api, runner = create_test_client(settings, database), Runner(settings, "worker")
    job_path = post_attack(api, chair_file.read_bytes()).headers["location"]
    with simulate_full_disk(runner.database):
        assert runner.run_next_task()
    assert "disk is full" in api.get(job_path).json()["error"]
    assert count_rows(database, CloudRow) == 0
    api.post(f"{job_path}/resume")
    assert runner.run_next_task()
    assert api.get(f"{job_path}/adversarial.ply").status_code == 200


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_full_temporary_directory_gives_507(settings, database, monkeypatch):
    def raise_enospc(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    api = create_test_client(settings, database)
    monkeypatch.setattr(tempfile, "TemporaryFile", raise_enospc)
    assert post_attack(api, bytes(2**21)).status_code == 507
