import uuid

from sqlalchemy import func, select

from pointproof.planning.plans import TaskSpec
from pointproof.store import blobs, deletion, jobs, tasks
from pointproof.store.tables import JobRow, OwnerRow
from pointproof.store.workers import WorkerInfo


def add_job(database, kind="attack", stages=(0,), blob_contents=(), owner="local", batch_size=1):
    """Create a job with one task for each item of `stages`, and return its id."""
    job = JobRow(id=str(uuid.uuid4()), owner=owner, kind=kind, request_sha256="", spec={}, plan={})
    with database.write() as session:
        session.merge(OwnerRow(name=owner))
        session.flush()
        positions = tuple(range(batch_size))
        jobs.create_job(
            session, job, [TaskSpec(action="run", stage=stage, positions=positions) for stage in stages]
        )
        blobs.put_blobs(session, job.id, blob_contents)
    return job.id


def delete_job(database, job_id):
    deletion.delete_job(database, job_id)
    blobs.collect_garbage(database)


def claim_task(database, worker_name="worker", lease_seconds=60, **options):
    return tasks.claim_task(database, WorkerInfo(worker_name), lease_seconds, **options)


def complete_task(database, claim, seconds=0):
    with database.write() as session:
        tasks.complete_task(session, tasks.lock_job_if_leased(session, claim), claim, seconds)


def count_rows(database, table):
    with database.read() as session:
        return session.scalar(select(func.count()).select_from(table))
