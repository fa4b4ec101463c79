"""Deleting jobs, which must work on a full disk too."""

from datetime import timedelta

from sqlalchemy import delete, select, tuple_
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from pointproof.store import blobs, jobs
from pointproof.store.database import Database, is_disk_full_error
from pointproof.store.tables import CloudRow, JobRow, ScoreRow, ShapeRow, TaskRow, get_utc_now

_PURGE_BATCH_ROWS = 200


def delete_job(database: Database, job_id: str) -> None:
    """Delete the job's rows and a few megabytes of its blobs. `blobs.collect_garbage` deletes the rest."""
    try:
        with database.write() as session:
            if jobs.lock_job(session, job_id):
                blobs.remove_references(session, job_id)
                session.execute(delete(JobRow).filter_by(id=job_id))
        blobs.collect_garbage_batch(database)
    except DBAPIError as error:
        if not is_disk_full_error(error):
            raise
        with database.release_reserve():
            _purge_job(database, job_id)


def delete_expired_jobs(database: Database, keep_days: float) -> None:
    """Delete up to 100 attacks, predictions and audits that ended more than `keep_days` ago."""
    query = select(JobRow.id).where(
        JobRow.ended_at < get_utc_now() - timedelta(keep_days), JobRow.kind.not_in(("model", "dataset"))
    )
    with database.read() as session:
        job_ids = session.scalars(query.limit(100)).all()
    for job_id in job_ids:
        delete_job(database, job_id)


def _purge_job(database: Database, job_id: str) -> None:
    """Delete in small transactions and without an UPDATE, so that neither a table nor the log must grow."""
    is_deleted = False
    while not is_deleted:
        with database.write(overwrite_freed_pages=False) as session:
            is_deleted = jobs.lock_job(session, job_id) is None or _purge_batch(session, job_id)


def _purge_batch(session: Session, job_id: str) -> bool:
    """Return True once the job is gone. Its tasks go first, which stops its workers."""
    if _delete_rows(session, TaskRow, job_id) or blobs.delete_referenced_blobs(session, job_id):
        return False
    if any(_delete_rows(session, table, job_id) for table in (ScoreRow, CloudRow, ShapeRow)):
        return False
    session.execute(delete(JobRow).filter_by(id=job_id))
    return True


def _delete_rows(
    session: Session, table: type[TaskRow | ScoreRow | CloudRow | ShapeRow], job_id: str
) -> bool:
    key = list(table.__table__.primary_key)
    batch = select(*key).where(table.job_id == job_id).limit(_PURGE_BATCH_ROWS).correlate(None)
    return bool(session.connection().execute(delete(table).where(tuple_(*key).in_(batch))).rowcount)
