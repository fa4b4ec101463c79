"""How far an unfinished job is, how long it will take, and what it waits for."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pointproof.specs.status import TERMINAL_STATUSES
from pointproof.store.tables import JobRow, TaskRow
from pointproof.store.workers import list_live_workers


def compute_progress(session: Session, job: JobRow) -> float:
    """Return the completed fraction of the job's estimated cost."""
    if job.status == "succeeded":
        return 1
    fraction = func.sum(TaskRow.cost * TaskRow.progress) / func.sum(TaskRow.cost)
    return min(session.scalar(select(fraction).where(TaskRow.job_id == job.id)) or 0, 1)


def estimate_seconds_left(session: Session, job: JobRow) -> float | None:
    """Extrapolate each run's measured speed, at the current load. Return None until one is measured."""
    if job.status != "running":
        return None
    rates = _measure_rates(session, job.id)
    remaining_query = select(
        TaskRow.run_index, func.sum(TaskRow.cost * (1 - TaskRow.progress)), func.count()
    ).where(TaskRow.job_id == job.id, TaskRow.status != "done", TaskRow.run_index.is_not(None))
    work_seconds, task_count = 0.0, 0
    for run_index, cost, run_task_count in session.execute(remaining_query.group_by(TaskRow.run_index)):
        if (rate := rates.get(run_index, rates.get(None))) is None:
            return None
        work_seconds, task_count = work_seconds + rate * cost, task_count + run_task_count
    return work_seconds / min(_estimate_worker_share(session, job), max(task_count, 1))


def _measure_rates(session: Session, job_id: str) -> dict[int | None, float]:
    """Return the seconds per unit of cost by run index, and under None, for a run that has not started."""
    is_done, seconds = TaskRow.status == "done", TaskRow.estimated_seconds
    query = select(
        TaskRow.run_index,
        func.min(TaskRow.stage),
        func.count(),
        func.sum(TaskRow.cost),
        func.sum(seconds),
        func.max(seconds),
    ).where(TaskRow.job_id == job_id, seconds.is_not(None), TaskRow.run_index.is_not(None))
    totals: dict[int | None, tuple[float, float]] = {}
    attack_run_indices = set()
    # Finished tasks come last and take precedence, since they include early stopping and scoring.
    for run_index, stage, task_count, cost, total_seconds, max_seconds in session.execute(
        query.group_by(TaskRow.run_index, is_done).order_by(is_done)
    ):
        assert total_seconds is not None
        assert max_seconds is not None
        if task_count > 1:  # the slowest task may have compiled kernels
            total_seconds, cost = total_seconds - max_seconds, cost * (1 - 1 / task_count)
        totals[run_index] = total_seconds, cost
        if stage:  # a clean run's time is mostly overhead, so it says nothing about an attack's
            attack_run_indices.add(run_index)
    if attack_totals := [totals[run_index] for run_index in attack_run_indices]:
        totals[None] = sum(total[0] for total in attack_totals), sum(total[1] for total in attack_totals)
    return {run_index: total_seconds / cost for run_index, (total_seconds, cost) in totals.items()}


def _estimate_worker_share(session: Session, job: JobRow) -> float:
    """Return how many workers the scheduler gives the job on average, among the jobs that have started."""
    owners = session.scalars(select(JobRow.owner).filter_by(status="running")).all()
    worker_count = max(len(_list_running_jobs(session)), 1)
    return worker_count / max(len(set(owners)) * owners.count(job.owner), 1)


def describe_wait(session: Session, job: JobRow) -> str | None:
    """Return what an unfinished job without a running task waits for. Other owners' jobs stay anonymous."""
    if job.status in TERMINAL_STATUSES:
        return None
    running_jobs = {other.id: other for other in _list_running_jobs(session)}
    if job.id in running_jobs:
        return None
    if not running_jobs:
        return "a worker" if list_live_workers(session) else "a worker to start: none is running"
    own_jobs = [other for other in running_jobs.values() if other.owner == job.owner]
    causes = [f"your {own_jobs[0].kind} {own_jobs[0].id}"] if own_jobs else []
    causes += [f"{len(own_jobs) - 1} more of your jobs"] if len(own_jobs) > 1 else []
    causes += ["other owners' jobs"] if len(own_jobs) < len(running_jobs) else []
    return f"its turn on a worker, after {' and '.join(causes)}"


def _list_running_jobs(session: Session) -> Sequence[JobRow]:
    """Return the job of each running task."""
    query = select(JobRow).join(TaskRow).where(TaskRow.status == "running").order_by(JobRow.sequence_number)
    return session.scalars(query).all()
