import hashlib
import io
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import event, literal, select

from pointproof.errors import ConflictError
from pointproof.store import blobs
from pointproof.store.tables import BlobRow, ChunkRow, get_utc_now
from tests.store.factories import add_job, count_rows, delete_job

CHUNK_COUNT = 12


@pytest.fixture(scope="module")
def large_blob():
    data = os.urandom(CHUNK_COUNT * blobs.CHUNK_BYTES - 1)
    return io.BytesIO(data), hashlib.sha256(data).hexdigest()


def compute_stored_digest(database, digest):
    with database.read() as session:
        return hashlib.sha256(blobs.read_blob(session, digest)).hexdigest()


def test_large_blob_uses_short_transactions_and_bounded_memory(database, large_blob):
    job_id, commits = add_job(database), []
    event.listen(database.engine, "commit", commits.append)
    tracemalloc.start()
    with blobs.stage_blob(database, *large_blob), database.write() as session:
        blobs.put_blob(session, job_id, *large_blob)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < CHUNK_COUNT * blobs.CHUNK_BYTES / 2
    assert len(commits) > CHUNK_COUNT
    assert compute_stored_digest(database, large_blob[1]) == large_blob[1]
    commits.clear()
    delete_job(database, job_id)
    assert len(commits) > 3
    assert count_rows(database, BlobRow) == count_rows(database, ChunkRow) == 0


def test_staged_blob_is_collected_if_its_job_is_rejected(database, large_blob):
    with pytest.raises(ConflictError), blobs.stage_blob(database, *large_blob):
        raise ConflictError
    blobs.collect_garbage(database)
    assert count_rows(database, BlobRow) == 0


def test_abandoned_blob_expires_and_a_late_job_stores_it_again(database, large_blob, monkeypatch):
    job_id = add_job(database)
    with blobs.stage_blob(database, *large_blob):
        blobs.collect_garbage(database)
        assert count_rows(database, ChunkRow) == CHUNK_COUNT
        monkeypatch.setattr(blobs, "get_utc_now", lambda: get_utc_now() + timedelta(hours=1))
        blobs.collect_garbage(database)
        assert count_rows(database, ChunkRow) == 0
        with database.write() as session:
            blobs.put_blob(session, job_id, *large_blob)
    assert compute_stored_digest(database, large_blob[1]) == large_blob[1]


def test_referencing_a_deleted_blob_raises(database):
    delete_job(database, add_job(database, blob_contents=[b"gone"]))
    job_id = add_job(database)
    with pytest.raises(ConflictError, match="was deleted"), database.write() as session:
        blobs.add_references(session, job_id, select(literal(hashlib.sha256(b"gone").hexdigest())))


def test_concurrent_delete_keeps_shared_blobs(database):
    shared = [bytes([index]) * 100 for index in range(4)]

    def create_and_delete_job(index):
        job_id = add_job(database, blob_contents=shared[:: 1 if index % 2 else -1])
        with database.read() as session:
            contents = [blobs.read_blob(session, hashlib.sha256(data).hexdigest()) for data in shared]
        delete_job(database, job_id)
        return contents

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(create_and_delete_job, range(40))) == [shared] * 40
    assert count_rows(database, BlobRow) == 0


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_deleted_bytes_are_erased_from_the_sqlite_file(database, settings):
    def is_on_disk():
        database.engine.dispose()  # closing the last connection deletes the write-ahead log
        return any(b"secret" in path.read_bytes() for path in settings.home.glob("pointproof.db*"))

    job_id = add_job(database, blob_contents=[b"secret" * 10_000])
    assert is_on_disk()
    delete_job(database, job_id)
    assert not is_on_disk()
