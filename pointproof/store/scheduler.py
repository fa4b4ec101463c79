"""Fair scheduling: between owners first, and then between one owner's jobs.

At each level, the next task goes to whoever has the fewest running tasks, and then the earliest virtual time.
That is a clock which each second of work advances, and which is never behind the time of that work (the
VirtualClock algorithm; Zhang, SIGCOMM 1990). So short tasks get as much time as long ones.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, exists, func, select
from sqlalchemy.orm import Session

from pointproof.store.tables import CheckpointRow, JobRow, OwnerRow, TaskRow, get_utc_now
from pointproof.store.workers import WorkerInfo, list_live_workers

PredictionOrder = Literal["first", "last", "only"]

# Work that ran while nobody else waited, or that could not yield, costs its owner at most this delay later.
_MAX_CLOCK_LEAD = timedelta(seconds=10)
_IS_PREDICTION = JobRow.kind == "prediction"


def find_next_task(
    session: Session, worker: WorkerInfo, predictions: PredictionOrder, skipped_job_ids: Collection[str]
) -> TaskRow | None:
    is_job_eligible, task_query = _build_eligibility(session, worker)
    has_task = task_query.where(TaskRow.job_id == JobRow.id).scalar_subquery().is_not(None)
    job_query = _select_next_job(predictions).where(
        JobRow.id.not_in(skipped_job_ids), is_job_eligible, has_task
    )
    if (job_id := session.scalar(job_query)) is None:
        return None
    task_id = task_query.where(TaskRow.job_id == job_id).correlate(None).scalar_subquery()
    return session.scalar(select(TaskRow).where(TaskRow.id == task_id))


def is_other_job_next(session: Session, worker: WorkerInfo, task: TaskRow) -> bool:
    """Return whether the worker would take another job's task if it requeued its running `task`."""
    is_job_eligible, task_query = _build_eligibility(session, worker)
    has_task = task_query.where(TaskRow.job_id == JobRow.id).scalar_subquery().is_not(None)
    job_query = _select_next_job("first", task.id).where(
        (JobRow.id == task.job_id) | (is_job_eligible & has_task)
    )
    return session.scalar(job_query) != task.job_id


def has_queued_prediction(session: Session, min_age_seconds: float) -> bool:
    is_old = JobRow.created_at < get_utc_now() - timedelta(seconds=min_age_seconds)
    return bool(session.scalar(select(exists().where(JobRow.status == "queued", _IS_PREDICTION, is_old))))


def charge_time(session: Session, job: JobRow, seconds: float) -> None:
    """Advance the virtual times of the locked `job` and of its owner by `seconds` of work."""
    job.virtual_time = _advance_clock(job.virtual_time, seconds)
    # Missing a charge is harmless, whereas waiting for a frozen worker's lock would stall the owner's jobs.
    owner_query = select(OwnerRow).filter_by(name=job.owner).with_for_update(key_share=True, skip_locked=True)
    if owner := session.scalar(owner_query):
        owner.virtual_time = _advance_clock(owner.virtual_time, seconds)


def _advance_clock(virtual_time: datetime | None, seconds: float) -> datetime:
    now = get_utc_now()
    return min(max(virtual_time or now, now) + timedelta(seconds=seconds), now + _MAX_CLOCK_LEAD)


def _build_eligibility(session: Session, worker: WorkerInfo) -> tuple[ColumnElement[bool], Select[int]]:
    """Return a condition on the jobs that `worker` may take, and a query for the first such task.

    An audit stays on one type of device, and a checkpoint with one profile, while such a worker is alive.
    """
    live_workers = list_live_workers(session)
    other_types = {other.device_type for other in live_workers} - {worker.device_type}
    other_profiles = {other.profile for other in live_workers} - {worker.profile}
    # An audit that has not started goes to an accelerator if there is one.
    default_type = min(other_types, default="cpu") if worker.device_type == "cpu" else worker.device_type
    device_type = func.coalesce(JobRow.device_type, default_type)
    task_query = select(TaskRow.id).filter_by(status="queued").order_by(TaskRow.stage, TaskRow.id).limit(1)
    if other_profiles:
        task_query = task_query.where(
            ~exists().where(CheckpointRow.task_id == TaskRow.id, CheckpointRow.profile.in_(other_profiles))
        )
    return (JobRow.kind != "audit") | device_type.not_in(other_types), task_query


def _select_next_job(predictions: PredictionOrder, ignored_task_id: int | None = None) -> Select[str]:
    def count_running_tasks(column: Any) -> Any:
        query = (
            select(column.label("key"), func.count().label("task_count")).select_from(TaskRow).join(JobRow)
        )
        return (
            query.where(TaskRow.status == "running", TaskRow.id != ignored_task_id)
            .group_by(column)
            .subquery()
        )

    by_owner, by_job = count_running_tasks(JobRow.owner), count_running_tasks(JobRow.id)
    query = (
        select(JobRow.id)
        .join(OwnerRow)
        .outerjoin(by_owner, by_owner.c.key == JobRow.owner)
        .outerjoin(by_job, by_job.c.key == JobRow.id)
        .where(JobRow.status.in_(("queued", "running")))
        .order_by(
            _IS_PREDICTION.desc() if predictions == "first" else _IS_PREDICTION,
            func.coalesce(by_owner.c.task_count, 0),
            func.coalesce(OwnerRow.virtual_time, OwnerRow.created_at),
            func.coalesce(by_job.c.task_count, 0),
            func.coalesce(JobRow.virtual_time, JobRow.created_at),
            JobRow.sequence_number,
        )
        .limit(1)
    )
    return query.where(_IS_PREDICTION) if predictions == "only" else query
