"""Content-addressed blobs, stored in chunks and garbage-collected when no job references them.

SQLite allows one writer at a time, so large blobs are written and deleted in many short transactions.
"""

import hashlib
import io
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import IO, Any, cast

from sqlalchemy import Select, delete, exists, insert, literal, select, tuple_, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from pointproof.errors import ConflictError
from pointproof.store.database import Database, build_upsert, is_disk_full_error
from pointproof.store.tables import BlobReferenceRow, BlobRow, ChunkRow, get_utc_now

CHUNK_BYTES = 2**22
DELETED_INPUT_MESSAGE = (
    "a model, data set or audit that this job uses was deleted while the job was submitted"
)
_STAGING_LIFETIME = timedelta(minutes=10)
_GARBAGE_BATCH_BLOBS, _GARBAGE_BATCH_BYTES = 200, 2 * CHUNK_BYTES


def compute_digest(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(io.BufferedIOBase, file), "sha256").hexdigest()


@contextmanager
def stage_blob(database: Database, file: IO[bytes], digest: str) -> Iterator[None]:
    """Upload `file` in one transaction per chunk if it exceeds CHUNK_BYTES.

    The blob is garbage-collected after 10 minutes, or when the block raises, unless `put_blob` adds a
    reference to `digest`.
    """
    byte_count = file.seek(0, io.SEEK_END)
    if byte_count <= CHUNK_BYTES:
        yield
        return
    try:
        for chunk_index in _get_chunk_indices(byte_count):
            with database.write() as session:
                _upsert_blob_row(session, digest, byte_count, free_after=get_utc_now() + _STAGING_LIFETIME)
                _insert_missing_chunks(session, file, digest, range(chunk_index, chunk_index + 1))
        yield
    except Exception:
        with database.write() as session:
            session.execute(update(BlobRow).filter_by(digest=digest).values(free_after=get_utc_now()))
        collect_garbage_batch(database)
        raise


def put_blob(session: Session, job_id: str, file: IO[bytes], digest: str) -> None:
    """Insert the missing chunks of `file`, and add a reference from `job_id`."""
    byte_count = file.seek(0, io.SEEK_END)
    _upsert_blob_row(session, digest, byte_count, free_after=None)
    _insert_missing_chunks(session, file, digest, _get_chunk_indices(byte_count))
    session.execute(
        build_upsert(session, BlobReferenceRow).values(job_id=job_id, digest=digest).on_conflict_do_nothing()
    )


def put_blobs(session: Session, job_id: str, contents: Iterable[bytes | None]) -> list[str | None]:
    """Store each item of `contents` and return the digests. An item that is None gives None."""
    pairs = [(None if data is None else hashlib.sha256(data).hexdigest(), data) for data in contents]
    data_by_digest = {digest: data for digest, data in pairs if digest and data is not None}
    # Locking in digest order prevents a deadlock between jobs that store the same blobs.
    for digest, data in sorted(data_by_digest.items()):
        put_blob(session, job_id, io.BytesIO(data), digest)
    return [digest for digest, _ in pairs]


def add_references(session: Session, job_id: str, digest_query: Select[Any]) -> None:
    """Reference existing blobs from `job_id`. Raises ConflictError if one has lost its last reference."""
    digest = digest_query.subquery().c[0]
    if session.scalar(select(digest).where(digest.is_not(None), ~_is_referenced(digest)).limit(1)):
        raise ConflictError(DELETED_INPUT_MESSAGE)
    rows = select(literal(job_id), digest).where(digest.is_not(None)).order_by(digest)
    session.execute(
        build_upsert(session, BlobReferenceRow)
        .from_select(["job_id", "digest"], rows)
        .on_conflict_do_nothing()
    )


def iterate_chunks(session: Session, digest: str) -> Iterator[bytes]:
    for chunk_index in _get_chunk_indices(session.get_one(BlobRow, digest).byte_count):
        yield session.scalars(select(ChunkRow.data).filter_by(digest=digest, chunk_index=chunk_index)).one()


def read_blob(session: Session, digest: str) -> bytes:
    return b"".join(iterate_chunks(session, digest))


def remove_references(session: Session, job_id: str, digest: str | None = None) -> None:
    """Remove the job's reference to `digest` (default: to every blob), and schedule garbage collection."""
    filters = {"job_id": job_id} | ({"digest": digest} if digest else {})
    is_released = BlobRow.digest.in_(select(BlobReferenceRow.digest).filter_by(**filters))
    session.execute(select(BlobRow.digest).where(is_released).order_by(BlobRow.digest).with_for_update())
    session.execute(update(BlobRow).where(is_released).values(free_after=get_utc_now()))
    session.execute(delete(BlobReferenceRow).filter_by(**filters))


def delete_referenced_blobs(session: Session, job_id: str) -> bool:
    """Remove a batch of the job's references, and delete the blobs that have no other, without an UPDATE.

    Returns False if the job had no reference left.
    """
    digests = session.scalars(
        select(BlobReferenceRow.digest).filter_by(job_id=job_id).limit(_GARBAGE_BATCH_BLOBS)
    ).all()
    is_selected = BlobRow.digest.in_(digests)
    session.execute(select(BlobRow.digest).where(is_selected).order_by(BlobRow.digest).with_for_update())
    session.execute(
        delete(BlobReferenceRow).filter_by(job_id=job_id).where(BlobReferenceRow.digest.in_(digests))
    )
    session.execute(delete(BlobRow).where(is_selected, ~_is_referenced(BlobRow.digest)))
    return bool(digests)


def collect_garbage(database: Database) -> None:
    """Delete every unreferenced blob whose `free_after` has passed."""
    start_time = time.monotonic()
    while collect_garbage_batch(database):
        time.sleep(time.monotonic() - start_time)  # a 50% duty cycle, so that other writers are not starved
        start_time = time.monotonic()


def collect_garbage_batch(database: Database) -> bool:
    """Run one short transaction of `collect_garbage`. Return False if no blob was due."""
    try:
        return _collect_due_blobs(database, overwrite_freed_pages=True)
    except DBAPIError as error:
        if not is_disk_full_error(error):
            raise
    with database.release_reserve():
        return _collect_due_blobs(database, overwrite_freed_pages=False)


def _collect_due_blobs(database: Database, overwrite_freed_pages: bool) -> bool:
    due_query = select(BlobRow.digest).where(BlobRow.free_after <= get_utc_now())
    with database.read() as session:
        digests = session.scalars(
            due_query.order_by(BlobRow.free_after.desc()).limit(_GARBAGE_BATCH_BLOBS)
        ).all()
    if digests:
        with database.write(overwrite_freed_pages) as session:
            # Lock first, so that the next statements see references that were being added concurrently.
            lock_query = (
                due_query.where(BlobRow.digest.in_(digests)).order_by(BlobRow.digest).with_for_update()
            )
            _delete_unreferenced(session, session.scalars(lock_query).all())
    return bool(digests)


def _delete_unreferenced(session: Session, digests: Iterable[str]) -> None:
    is_selected, is_referenced = BlobRow.digest.in_(digests), _is_referenced(BlobRow.digest)
    session.execute(update(BlobRow).where(is_selected, is_referenced).values(free_after=None))
    chunk_query = select(ChunkRow.digest, ChunkRow.chunk_index, BlobRow.byte_count).join(BlobRow)
    chunks_to_delete, total_bytes = [], 0
    for digest, chunk_index, byte_count in session.execute(
        chunk_query.where(is_selected, ~is_referenced)
    ).all():
        if (total_bytes := total_bytes + min(byte_count, CHUNK_BYTES)) <= _GARBAGE_BATCH_BYTES:
            chunks_to_delete.append((digest, chunk_index))
    session.execute(
        delete(ChunkRow).where(
            ChunkRow.digest.in_({digest for digest, _ in chunks_to_delete}),  # a tuple IN may miss the index
            tuple_(ChunkRow.digest, ChunkRow.chunk_index).in_(chunks_to_delete),
        )
    )
    has_chunks = exists().where(ChunkRow.digest == BlobRow.digest)
    session.execute(delete(BlobRow).where(is_selected, ~is_referenced, ~has_chunks))


def _is_referenced(digest: Any) -> Any:
    return exists().where(BlobReferenceRow.digest == digest).correlate_except(BlobReferenceRow)


def _upsert_blob_row(session: Session, digest: str, byte_count: int, free_after: datetime | None) -> None:
    """Insert or update the blob's row, which also locks it against garbage collection."""
    statement = build_upsert(session, BlobRow).values(
        digest=digest, byte_count=byte_count, free_after=free_after
    )
    session.execute(
        statement.on_conflict_do_update(index_elements=["digest"], set_={"free_after": free_after})
    )


def _insert_missing_chunks(session: Session, file: IO[bytes], digest: str, chunk_indices: range) -> None:
    stored_query = select(ChunkRow.chunk_index).where(
        ChunkRow.digest == digest, ChunkRow.chunk_index.between(chunk_indices.start, chunk_indices.stop)
    )
    for chunk_index in sorted(set(chunk_indices) - set(session.scalars(stored_query))):
        file.seek(chunk_index * CHUNK_BYTES)
        session.execute(
            insert(ChunkRow), {"digest": digest, "chunk_index": chunk_index, "data": file.read(CHUNK_BYTES)}
        )


def _get_chunk_indices(byte_count: int) -> range:
    return range(-(-byte_count // CHUNK_BYTES))
