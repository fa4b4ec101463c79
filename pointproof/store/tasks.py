"""The task queue: claims, leases, and recovery from lost workers.

Neither a claim nor the expiry sweep waits for a row lock, so one frozen client cannot stall other jobs.
"""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from pointproof.errors import PointproofError
from pointproof.planning.plans import TaskSpec
from pointproof.store import checkpoints, jobs, scheduler, workers
from pointproof.store.database import Database
from pointproof.store.tables import JobRow, TaskRow, WorkerRow, get_utc_now

MAX_CRASHES = 3
# One crash may have any cause, and a smaller batch would change the results.
_CRASHES_BEFORE_SHRINKING = 2
# A job is usually locked only briefly, by another worker's claim or commit.
_MAX_LOCK_ATTEMPTS, _LOCK_RETRY_SECONDS = 10, 0.01

_logger = logging.getLogger(__name__)


class LeaseLostError(PointproofError):
    """The job was canceled or deleted, or the task was reassigned to another worker."""


@dataclass(frozen=True)
class Claim:
    task_id: int
    job_id: str
    lease_token: str
    task: TaskSpec
    max_batch_size: int | None
    progress: float


def count_queued_tasks(session: Session, limit: int) -> int:
    queued_tasks = select(TaskRow.id).filter_by(status="queued").limit(limit).subquery()
    return session.scalars(select(func.count()).select_from(queued_tasks)).one()


def claim_task(
    database: Database,
    worker: workers.WorkerInfo,
    lease_seconds: float,
    predictions: scheduler.PredictionOrder = "first",
) -> Claim | None:
    """Lease the task that the scheduler selects, skipping jobs that stay locked."""
    lock_failures = Counter[str]()
    while True:
        with database.read() as session:
            if not count_queued_tasks(session, limit=1):  # much cheaper, and idle workers poll often
                return None
            skipped_job_ids = [
                job_id for job_id, count in lock_failures.items() if count >= _MAX_LOCK_ATTEMPTS
            ]
            task = scheduler.find_next_task(session, worker, predictions, skipped_job_ids)
        if task is None:
            return None
        with database.write() as session:
            job = jobs.lock_job(session, task.job_id, skip_locked=True)
            if job and (claim := _acquire_lease(session, task, worker.name, lease_seconds)):
                job.device_type = job.device_type or worker.device_type
                if job.status == "queued":
                    jobs.transition_status(job, "running")
                return claim
        if job is None:
            lock_failures[task.job_id] += 1
            time.sleep(_LOCK_RETRY_SECONDS)


def _acquire_lease(session: Session, task: TaskRow, worker_name: str, lease_seconds: float) -> Claim | None:
    lease_token = uuid.uuid4().hex
    statement = update(TaskRow).filter_by(id=task.id, job_id=task.job_id, status="queued")
    statement = statement.values(
        status="running",
        lease_token=lease_token,
        worker_name=worker_name,
        leased_until=get_utc_now() + timedelta(seconds=lease_seconds),
    )
    row = session.execute(statement.returning(TaskRow.spec, TaskRow.max_batch_size, TaskRow.progress)).first()
    if row is None:
        return None
    return Claim(
        task.id, task.job_id, lease_token, TaskSpec.model_validate(row.spec), row.max_batch_size, row.progress
    )


def renew_lease(
    session: Session,
    claim: Claim,
    lease_seconds: float,
    progress: float,
    estimated_seconds: float | None = None,
) -> bool:
    """Extend the lease, and store the task's progress and speed. Return False if the lease was lost."""
    statement = update(TaskRow).filter_by(id=claim.task_id, lease_token=claim.lease_token)
    statement = statement.values(
        leased_until=get_utc_now() + timedelta(seconds=lease_seconds),
        progress=progress,
        estimated_seconds=estimated_seconds or TaskRow.estimated_seconds,
    )
    return bool(session.scalar(statement.returning(TaskRow.id)))


def lock_job_if_leased(session: Session, claim: Claim) -> JobRow:
    """Lock the job for a write by the task's worker. Raises LeaseLostError if `claim` is stale."""
    job = jobs.lock_job(session, claim.job_id)
    lease_query = select(TaskRow.id).filter_by(id=claim.task_id, lease_token=claim.lease_token)
    if job is None or not session.scalar(lease_query):
        raise LeaseLostError
    return job


def record_work(session: Session, job: JobRow, claim: Claim, seconds: float) -> TaskRow:
    """Charge `seconds` of work that is being stored to the task, its locked `job` and its owner."""
    scheduler.charge_time(session, job, seconds)
    task = session.get_one(TaskRow, claim.task_id)
    task.duration_seconds, task.consecutive_crash_count = (task.duration_seconds or 0) + seconds, 0
    return task


def complete_task(
    session: Session, job: JobRow, claim: Claim, seconds: float, loading_seconds: float = 0
) -> None:
    """`seconds` is the work since the last checkpoint, of which `loading_seconds` went to loading models."""
    task = record_work(session, job, claim, seconds)
    task.status, task.lease_token, task.progress = "done", None, 1
    task.estimated_seconds = (task.duration_seconds or 0) - loading_seconds
    checkpoints.delete_checkpoint(session, task.id)
    jobs.enqueue_next_stage(session, job)


def requeue_task(session: Session, task_id: int) -> None:
    statement = update(TaskRow).filter_by(id=task_id)
    session.execute(statement.values(status="queued", lease_token=None, progress=checkpoints.SAVED_PROGRESS))


def requeue_expired_tasks(
    database: Database, on_expiry: Callable[[str], None] = lambda worker_name: None
) -> None:
    """Requeue tasks whose lease has expired. `on_expiry` gets each worker's name before any lock is taken."""
    is_expired = TaskRow.leased_until < get_utc_now()
    for job_id, worker_name in _list_running_tasks(database, is_expired):
        on_expiry(worker_name)
        _requeue_tasks(database, job_id, is_expired, crashed=True, skip_locked=True)


def unregister_expired_workers(database: Database, on_expiry: Callable[[str], None]) -> None:
    """`on_expiry` gets each worker's name before any lock is taken."""
    is_expired = WorkerRow.alive_until < get_utc_now()
    with database.read() as session:
        worker_names = session.scalars(select(WorkerRow.name).where(is_expired)).all()
    for worker_name in worker_names:
        on_expiry(worker_name)
    if worker_names:
        with database.write() as session:
            workers.unregister_workers(session, is_expired)


def requeue_worker_tasks(database: Database, worker_name: str, crashed: bool) -> None:
    """Requeue a worker's tasks without waiting for their leases to expire."""
    is_assigned = TaskRow.worker_name == worker_name
    for job_id, _ in _list_running_tasks(database, is_assigned):
        _requeue_tasks(database, job_id, is_assigned, crashed, skip_locked=False)
    if not crashed:  # a crashed worker is restarted, and its checkpoints wait for it
        with database.write() as session:
            workers.unregister_workers(session, WorkerRow.name == worker_name)


def _list_running_tasks(database: Database, condition: ColumnElement[bool]) -> list[tuple[str, str]]:
    with database.read() as session:
        running_tasks = session.scalars(select(TaskRow).where(TaskRow.status == "running", condition))
        return [(task.job_id, str(task.worker_name)) for task in running_tasks]


def _requeue_tasks(
    database: Database, job_id: str, condition: ColumnElement[bool], crashed: bool, skip_locked: bool
) -> None:
    query = select(TaskRow).filter_by(job_id=job_id, status="running").where(condition)
    with database.write() as session:
        if (job := jobs.lock_job(session, job_id, skip_locked)) is None:
            return
        fatal_crash_count = 0
        lost_tasks = session.scalars(query.with_for_update(skip_locked=skip_locked)).all()
        for task in lost_tasks:
            task.crash_count += crashed
            task.consecutive_crash_count += crashed
            is_shrunk = crashed and _shrink_batch(session, task)
            if crashed and not is_shrunk and task.consecutive_crash_count >= MAX_CRASHES:
                fatal_crash_count = task.consecutive_crash_count
            requeue_task(session, task.id)
            log_fields = {
                "job": job_id,
                "task": task.id,
                "worker": task.worker_name,
                "crashes": task.crash_count,
            }
            _logger.log(logging.WARNING if crashed else logging.INFO, "task requeued", extra=log_fields)
        if fatal_crash_count:
            error = (
                f"a worker crashed or hung on one task {fatal_crash_count} times, most likely out of memory: "
                "use a smaller input, or a worker with more memory"
            )
            jobs.stop_job(session, job, "failed", error)


def _shrink_batch(session: Session, task: TaskRow) -> bool:
    """After repeated crashes, halve the batches of the task's run. Return False if they are unchanged."""
    shape_count = len(task.spec["positions"])
    batch_size = min(task.max_batch_size or shape_count, shape_count)
    if task.consecutive_crash_count < _CRASHES_BEFORE_SHRINKING or batch_size == 1:
        return False
    # A running task is left alone, since a frozen worker may hold the lock on its row.
    is_pending = (TaskRow.id == task.id) | TaskRow.status.in_(("waiting", "queued"))
    statement = update(TaskRow).filter_by(job_id=task.job_id, run_index=task.run_index).where(is_pending)
    session.execute(statement.values(max_batch_size=-(-batch_size // 2)))
    checkpoints.delete_checkpoint(session, task.id)
    return True
