"""Jobs and their status transitions. Lock a job's row before changing the job or the status of its tasks."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.orm import Session, undefer

from pointproof.errors import BusyError, ConflictError, NotFoundError
from pointproof.planning.plans import TaskSpec
from pointproof.specs.status import TERMINAL_STATUSES, JobKind, Status
from pointproof.store.checkpoints import SAVED_PROGRESS
from pointproof.store.tables import JobRow, TaskRow, get_utc_now

_TRANSITIONS: dict[Status, tuple[Status, ...]] = {
    "queued": ("running", "canceled"),
    "running": ("succeeded", "failed", "canceled"),
    "succeeded": (),
    "failed": ("queued",),
    "canceled": ("queued",),
}
_IS_UNFINISHED = JobRow.status.in_(("queued", "running"))


def create_job(session: Session, job: JobRow, tasks: Sequence[TaskSpec]) -> int:
    """Insert the job and its tasks, and return the number of tasks that were queued."""
    session.add(job)
    session.flush()
    return _insert_tasks(session, job, tasks)


def replace_tasks(session: Session, job: JobRow, tasks: Sequence[TaskSpec]) -> None:
    """Replace the tasks of a job that has finished none. The running ones lose their leases."""
    session.execute(delete(TaskRow).filter_by(job_id=job.id))
    _insert_tasks(session, job, tasks)


def has_finished_task(session: Session, job_id: str) -> bool:
    return session.scalar(select(TaskRow.id).filter_by(job_id=job_id, status="done").limit(1)) is not None


def _insert_tasks(session: Session, job: JobRow, tasks: Sequence[TaskSpec]) -> int:
    rows = [
        {
            "job_id": job.id,
            "status": "waiting",
            "stage": task.stage,
            "run_index": None if task.action in ("check", "summarize") else task.run,
            "cost": task.cost,
            "spec": task.model_dump(mode="json"),
        }
        for task in tasks
    ]
    session.execute(insert(TaskRow).execution_options(render_nulls=True), rows)
    return enqueue_next_stage(session, job)


def get_job(session: Session, owner: str, kind: JobKind, job_id: str, lock: bool = False) -> JobRow:
    query = select(JobRow).filter_by(id=job_id, owner=owner, kind=kind)
    if (job := session.scalar(query.with_for_update(key_share=True) if lock else query)) is None:
        raise NotFoundError(f"there is no {kind} with the id {job_id!r}")
    return job


def lock_job(session: Session, job_id: str, skip_locked: bool = False) -> JobRow | None:
    """Return None if the job was deleted or, with `skip_locked`, is locked by another transaction."""
    query = select(JobRow).filter_by(id=job_id)
    return session.scalar(query.with_for_update(key_share=True, skip_locked=skip_locked))


def list_jobs(
    session: Session,
    owner: str,
    kind: JobKind,
    status: Status | None,
    cursor: int | None,
    limit: int,
    include_results: bool,
) -> Sequence[JobRow]:
    """Return the jobs whose `sequence_number` is below `cursor`, newest first."""
    query = (
        select(JobRow).filter_by(owner=owner, kind=kind).order_by(JobRow.sequence_number.desc()).limit(limit)
    )
    query = query.filter_by(status=status) if status else query
    query = query if cursor is None else query.where(JobRow.sequence_number < cursor)
    return session.scalars(query.options(undefer(JobRow.result)) if include_results else query).all()


def find_by_idempotency_key(session: Session, owner: str, key: str) -> JobRow | None:
    return session.scalar(select(JobRow).filter_by(owner=owner, idempotency_key=key))


def check_job_quota(session: Session, owner: str, max_queued_jobs: int) -> None:
    job_count = session.scalars(select(func.count()).where(_IS_UNFINISHED, JobRow.owner == owner)).one()
    if job_count >= max_queued_jobs:
        raise BusyError(
            f"you have {job_count:,} unfinished jobs, and `max_queued_jobs` is {max_queued_jobs:,}: "
            "wait, or cancel some"
        )


def filter_unfinished(session: Session, job_ids: Collection[str]) -> set[str]:
    return set(session.scalars(select(JobRow.id).where(JobRow.id.in_(job_ids), _IS_UNFINISHED)))


def transition_status(job: JobRow, status: Status) -> None:
    if status not in _TRANSITIONS[job.status]:
        raise ConflictError(f"this {job.kind} is {job.status}, and cannot become {status}")
    job.status = status
    job.ended_at = get_utc_now() if status in TERMINAL_STATUSES else None
    if status not in TERMINAL_STATUSES:
        job.started_at = get_utc_now() if status == "running" else None


def enqueue_next_stage(session: Session, job: JobRow) -> int:
    """Queue the waiting tasks of the first unfinished stage and return their count, or complete the job."""
    is_pending = TaskRow.status.in_(("waiting", "queued", "running"))
    stage = session.scalar(select(func.min(TaskRow.stage)).where(TaskRow.job_id == job.id, is_pending))
    if stage is None:
        transition_status(job, "succeeded")
        return 0
    statement = (
        update(TaskRow).filter_by(job_id=job.id, status="waiting", stage=stage).values(status="queued")
    )
    return session.connection().execute(statement).rowcount


def stop_job(session: Session, job: JobRow, status: Status, error: str | None = None) -> None:
    """Cancel or fail a job, and revoke the leases of its running tasks."""
    transition_status(job, status)
    job.error = error and error.replace("\x00", "")
    statement = update(TaskRow).where(TaskRow.job_id == job.id, TaskRow.status.in_(("queued", "running")))
    session.execute(statement.values(status="waiting", lease_token=None, progress=SAVED_PROGRESS))


def resume_job(session: Session, job: JobRow) -> int:
    """Requeue a canceled or failed job, and return the number of tasks that were queued."""
    transition_status(job, "queued")
    job.error = None
    session.execute(
        update(TaskRow).filter_by(job_id=job.id, status="waiting").values(consecutive_crash_count=0)
    )
    return enqueue_next_stage(session, job)
